// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a fabric's controller tells a switch about its links to other switches, and its IP routes.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;

use cnuas_wire::cache::prefetch;
use cnuas_wire::icmp::Station;
use cnuas_wire::MacAddr;
use foldhash::fast::FixedState;

use crate::PortId;

/// How a switch forwards Ethernet frames to the other switches of its fabric.
#[derive(Clone, Debug, Default)]
pub struct ForwardingPlan {
    /// The links to those switches.
    pub trunks: Vec<Trunk>,
    /// The IP routes, if the switch routes.
    pub routes: Option<Routes>,
}

impl ForwardingPlan {
    /// Starts to fetch the routes into the cache.
    pub(crate) fn prefetch(&self) {
        if let Some(routes) = &self.routes {
            prefetch(routes.group_of.as_slice());
            routes.groups.iter().for_each(|it| prefetch(it.as_slice()));
            self.trunks
                .iter()
                .for_each(|it| prefetch(it.ports.as_slice()));
        }
    }
}

/// A link to another switch: one cable, or several that are aggregated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trunk {
    /// The ports of the cables that are up, in the same order at both ends. Each flow takes one.
    pub ports: Vec<PortId>,
    /// The ports of the cables that are down. They forward nothing until a new plan lists them above.
    pub idle_ports: Vec<PortId>,
    /// Whether the link is part of the spanning tree, and so carries bridged frames too.
    pub is_bridged: bool,
    /// The link's share of the flows, among the links that are equally good for them.
    pub weight: u16,
    /// The address of the other switch's router.
    pub peer: MacAddr,
}

/// The addresses of an adapter or a router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    /// The MAC address.
    pub mac: MacAddr,
    /// The IPv4 address.
    pub ipv4: Ipv4Addr,
    /// The IPv6 address.
    pub ipv6: Ipv6Addr,
}

impl Addresses {
    /// The addresses from which to answer `peer`.
    pub fn towards(&self, peer: IpAddr) -> Station {
        let address = match peer {
            IpAddr::V4(_) => self.ipv4.into(),
            IpAddr::V6(_) => self.ipv6.into(),
        };
        Station {
            mac: self.mac,
            address,
        }
    }
}

/// Where an IP address is in the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The number of its switch.
    pub switch: u16,
    /// Its port on that switch, or `None` for the switch's own address.
    pub port: Option<PortId>,
    /// Its MAC address, until the switch sees it use another.
    pub mac: MacAddr,
}

/// Every IP address of a fabric. All switches share one copy. Its size does not depend on what
/// guests send, so its hash function need not be secret.
#[derive(Debug, Default)]
pub struct Destinations {
    ipv4: HashMap<u32, Destination, FixedState>,
    ipv6: HashMap<u128, Destination, FixedState>,
}

impl Destinations {
    /// Adds the IP addresses of an adapter on `port`, or of a switch.
    pub fn insert(&mut self, addresses: &Addresses, switch: u16, port: Option<PortId>) {
        let destination = Destination {
            switch,
            port,
            mac: addresses.mac,
        };
        self.ipv4.insert(addresses.ipv4.to_bits(), destination);
        self.ipv6.insert(addresses.ipv6.to_bits(), destination);
    }

    /// Where `address` is, if it belongs to the fabric.
    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<Destination> {
        match address {
            IpAddr::V4(it) => self.ipv4.get(&it.to_bits()).copied(),
            IpAddr::V6(it) => self.ipv6.get(&it.to_bits()).copied(),
        }
    }
}

/// One switch's IP routes. An address leads to a switch, and a switch to a group of next hops.
#[derive(Clone, Debug)]
pub struct Routes {
    /// This switch's number.
    pub switch: u16,
    /// Its own addresses.
    pub addresses: Addresses,
    /// Where each address is.
    pub destinations: Rc<Destinations>,
    /// For each switch by number, the index of its group in `groups`.
    pub group_of: Vec<u16>,
    /// The groups of equally good next hops, as indices into [`ForwardingPlan::trunks`]. An index
    /// appears as often as its trunk's weight says. The group for an unreachable switch is empty.
    pub groups: Vec<Vec<u8>>,
}

impl Routes {
    /// The group of next hops towards a switch.
    #[inline]
    pub fn next_hops(&self, switch: u16) -> &[u8] {
        let index = self.group_of.get(usize::from(switch));
        let group = index.and_then(|&index| self.groups.get(usize::from(index)));
        group.map_or(&[], Vec::as_slice)
    }
}

/// The item that `hash` picks. Each item gets an equal range of hashes.
#[inline]
pub(crate) fn pick<T: Copy>(items: &[T], hash: u32) -> Option<T> {
    let index = (u64::from(hash) * items.len() as u64) >> 32;
    items.get(usize::try_from(index).ok()?).copied()
}
