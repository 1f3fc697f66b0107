// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The switches, the links between them, and the adapters on them.

use std::net::{Ipv4Addr, Ipv6Addr};

use cnuas_switch_settings::Text;
use cnuas_wire::MacAddr;
use serde::{Deserialize, Serialize};

/// A fabric as its lab file describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// The switches.
    pub switches: Vec<SwitchSpec>,
    /// The links between switches.
    pub links: Vec<Link>,
    /// The adapters of all guests and simulated hosts.
    pub endpoints: Vec<Endpoint>,
    /// How Ethernet frames find their way.
    pub forwarding: Forwarding,
}

/// One port of one of a fabric's switches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SwitchPort {
    /// The switch's place in the list of switches.
    pub switch: usize,
    /// The port's number on that switch.
    pub port: u8,
}

/// A switch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SwitchSpec {
    /// Its name in the lab.
    pub name: String,
    /// The addresses of its router, which it uses only in a routed fabric.
    pub addresses: Addresses,
}

/// The addresses of an adapter or a router.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Addresses {
    /// The MAC address.
    pub mac: Text<MacAddr>,
    /// The IPv4 address.
    pub ipv4: Ipv4Addr,
    /// The IPv6 address.
    pub ipv6: Ipv6Addr,
}

/// A link between two switches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// The two ends of each cable. Ethernet aggregates a link's cables.
    pub cables: Vec<[SwitchPort; 2]>,
    /// The link's share of the flows, among the links that are equally good for them.
    pub weight: u16,
}

/// An adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Its name in the lab, such as `host7` or `vm-a:1`.
    pub name: String,
    /// Where it is plugged in.
    pub port: SwitchPort,
    /// Its addresses.
    pub addresses: Addresses,
    /// Whether it is a guest's. A simulation puts a simulated host in the guest's place.
    pub is_guest: bool,
}

/// How a fabric forwards Ethernet frames between switches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Forwarding {
    /// The links form a tree, so each switch is a plain bridge.
    #[default]
    Bridged,
    /// A controller aggregates cables and keeps frames to a spanning tree.
    SpanningTree,
    /// The controller also routes the fabric's own IP addresses over all shortest paths.
    Routed,
}

impl Topology {
    /// A port as users write it, such as `leaf1:8`.
    pub fn spell(&self, port: SwitchPort) -> String {
        let name = self.switches.get(port.switch).map_or("", |it| &it.name);
        format!("{name}:{}", port.port)
    }

    /// Both ends of every cable between switches, each with the other end.
    pub fn cable_ends(&self) -> impl Iterator<Item = [SwitchPort; 2]> {
        let cables = self.links.iter().flat_map(|link| &link.cables);
        cables.flat_map(|&[one, other]| [[one, other], [other, one]])
    }

    /// Each port that is in use, in order, with the name of what is plugged into it.
    pub fn used_ports(&self) -> Vec<(SwitchPort, String)> {
        let adapters = self.endpoints.iter().map(|it| (it.port, it.name.clone()));
        let cables = self.cable_ends().map(|[near, far]| (near, self.spell(far)));
        let mut ports = Vec::from_iter(adapters.chain(cables));
        ports.sort();
        ports
    }
}
