// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The addresses of an Ethernet port, and the routes from that port.

use std::collections::HashSet;

use cnuas_wire::roce::{IpHeader, IpVersion, RoceVersion, Route};
use cnuas_wire::{Gid, MacAddr, Priority, Qpn, VlanTag};

use crate::refusal::ModifyRefusal;
use crate::table::Table;
use crate::work::AddressVector;
use crate::Error;

/// One of the port's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    /// The IP address.
    pub gid: Gid,
    /// The MAC address of the interface that has it.
    pub mac: MacAddr,
    /// That interface's VLAN.
    pub vlan: Option<u16>,
    /// The only version of RoCE that the entry sends and receives.
    pub version: RoceVersion,
}

impl GidEntry {
    fn is_destination_of(&self, route: &Route) -> bool {
        self.gid == route.ip.destination
            && self.mac == route.destination_mac
            && self.is_on_network_of(route)
    }

    fn is_on_network_of(&self, route: &Route) -> bool {
        // A tag with VLAN 0 only carries a priority.
        self.version == route.version && self.vlan.unwrap_or(0) == route.vlan.map_or(0, VlanTag::id)
    }
}

pub(crate) struct GidTable {
    gids: Table<GidEntry>,
}

impl GidTable {
    pub fn new(gids: u16) -> Self {
        Self {
            gids: Table::new(gids.into()),
        }
    }

    pub fn set(&mut self, index: u16, entry: GidEntry) -> Result<(), Error> {
        if !is_unicast(entry.gid) || entry.vlan.is_some_and(|id| id >= 0xfff) {
            return Err(Error::Invalid);
        }
        self.gids.remove(index.into());
        self.gids.insert(index.into(), entry)
    }

    pub fn clear(&mut self, index: u16) -> Result<(), Error> {
        let entry = self.gids.remove(index.into());
        entry.map(drop).ok_or(Error::NotFound)
    }

    /// Whether a frame that came by `route` is for this port.
    pub fn is_destination_of(&self, route: &Route) -> bool {
        self.gids.values().any(|own| own.is_destination_of(route))
    }

    /// Whether the port has an address for the VLAN and the version of RoCE that a frame came by.
    pub fn is_on_network_of(&self, route: &Route) -> bool {
        self.gids.values().any(|own| own.is_on_network_of(route))
    }

    /// Whether `route` is the reverse of a connection's `address`.
    pub fn is_from_peer(&self, route: &Route, address: &AddressVector) -> bool {
        let own = self.gids.get(address.sgid_index.into());
        route.ip.source == address.dgid && own.is_some_and(|own| own.is_destination_of(route))
    }

    /// Each address once, although it may have an entry for each version.
    pub fn gids(&self) -> impl Iterator<Item = Gid> {
        let mut seen = HashSet::new();
        self.gids
            .values()
            .map(|own| own.gid)
            .filter(move |&gid| seen.insert(gid))
    }

    /// Fails unless `address` names one of our GIDs and a unicast destination. With RoCEv2, both
    /// must have the same IP version.
    pub fn check_destination(&self, address: &AddressVector) -> Result<(), ModifyRefusal> {
        let (index, destination) = (address.sgid_index, address.dgid);
        let own = self.gids.get(index.into());
        let &GidEntry {
            gid: source,
            version,
            ..
        } = own.ok_or(ModifyRefusal::EmptyGid(index))?;
        if !is_unicast(destination) {
            Err(ModifyRefusal::NotUnicast(destination))
        } else if version == RoceVersion::V2 && IpVersion::of(source) != IpVersion::of(destination)
        {
            Err(ModifyRefusal::GidVersions {
                index,
                source,
                destination,
            })
        } else {
            Ok(())
        }
    }

    /// The priority of the frames that go by `address`.
    pub fn priority(&self, address: &AddressVector) -> Priority {
        let own = self.gids.get(address.sgid_index.into());
        let tagged = own.and_then(|own| own.vlan);
        let code_point = tagged.map_or(0, |_| address.service_level);
        // Switches do not look into a GRH.
        let has_ip = own.is_none_or(|own| own.version == RoceVersion::V2);
        Priority::classify(code_point, if has_ip { address.traffic_class } else { 0 })
    }

    /// Returns the route between two queue pairs, or `None` if the source GID is gone.
    #[inline]
    pub fn route(&self, address: &AddressVector, from: Qpn, to: Qpn) -> Option<Route> {
        let own = self.gids.get(address.sgid_index.into())?;
        Some(Route {
            version: own.version,
            source_mac: own.mac,
            destination_mac: address.dmac,
            vlan: own.vlan.map(|id| VlanTag::new(id, address.service_level)),
            ip: IpHeader {
                source: own.gid,
                destination: address.dgid,
                traffic_class: address.traffic_class,
                flow_label: address.flow_label,
                hop_limit: address.hop_limit,
            },
            source_port: match (address.udp_source_port, address.flow_label) {
                (0, 0) => dynamic_port(flow_between(from, to)),
                (0, flow_label) => dynamic_port(flow_label),
                (port, _) => port,
            },
        })
    }
}

fn is_unicast(gid: Gid) -> bool {
    !gid.ip().is_multicast() && !gid.ip().is_unspecified()
}

/// Computes a flow label from two queue pair numbers, for a connection that was given none. Linux
/// does the same for its adapters.
///
/// A product is the same in both directions, so requests and responses have one UDP source port.
fn flow_between(one: Qpn, other: Qpn) -> u32 {
    let product = u64::from(one.get()) * u64::from(other.get());
    let folded = product ^ (product >> 20);
    ((folded ^ (folded >> 40)) & 0xf_ffff) as u32
}

/// Folds a flow label into a UDP port from 49,152 up.
fn dynamic_port(flow: u32) -> u16 {
    0xc000 | ((flow ^ (flow >> 14)) & 0x3fff) as u16
}
