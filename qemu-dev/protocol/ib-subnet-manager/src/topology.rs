// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The manager's model of the subnet: the nodes, their links, and copies of their attributes.

use std::collections::BTreeMap;

use cnuas_ib_mad::{
    Attribute, AttributeId, Capabilities, NodeInfo, NodeType, PkeyTable, PortInfo, PortState,
};
use cnuas_wire::{Gid, Guid, Lid, Pkey};

/// One end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkEnd {
    pub node: Guid,
    pub port: u8,
}

/// A switch, or one port of an adapter. Either way the node has exactly one end port, and that
/// port's GUID identifies it.
pub struct Node {
    pub info: NodeInfo,
    /// The directed route from the manager to this node.
    pub path: Vec<u8>,
    /// The far end of each link, by the number of the local port.
    pub links: BTreeMap<u8, LinkEnd>,
    /// Copies of the attributes as last read or written, by attribute ID and modifier.
    pub attributes: BTreeMap<(AttributeId, u32), [u8; 64]>,
    /// The LID that the node has, or is about to get. It is 0 if the subnet has run out of LIDs.
    pub lid: Lid,
    /// This master has not yet finished configuring the node. So the node may hold another
    /// manager's settings, and must be asked to join its multicast groups again.
    pub is_new: bool,
    /// The node has failed to answer a Set, so `attributes` may be wrong.
    pub is_silent: bool,
}

impl Node {
    pub fn new(info: NodeInfo, path: &[u8]) -> Self {
        Self {
            info,
            path: path.to_vec(),
            links: BTreeMap::new(),
            attributes: BTreeMap::new(),
            lid: Lid(0),
            is_new: true,
            is_silent: false,
        }
    }

    pub fn guid(&self) -> Guid {
        self.info.port_guid
    }

    pub fn gid(&self) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, self.guid())
    }

    pub fn is_switch(&self) -> bool {
        self.info.node_type == NodeType::SWITCH
    }

    /// The number of the end port, which has the node's LID.
    pub fn end_port(&self) -> u8 {
        if self.is_switch() {
            0
        } else {
            self.info.local_port
        }
    }

    /// The end port, and every other port that has a link.
    pub fn ports_in_use(&self) -> impl Iterator<Item = u8> + '_ {
        let own = self.is_switch().then_some(0);
        own.into_iter().chain(self.links.keys().copied())
    }

    pub fn get<A: Attribute>(&self, modifier: u32) -> Option<A> {
        let bytes = self.attributes.get(&(A::ID, modifier))?;
        Some(A::read(bytes))
    }

    /// Stores `value` as the manager's copy of an attribute. Returns whether it differs from the
    /// previous copy.
    pub fn keep<A: Attribute>(&mut self, modifier: u32, value: &A) -> bool {
        let bytes = value.padded();
        self.attributes.insert((A::ID, modifier), bytes) != Some(bytes)
    }

    /// Lists the copies of the attribute `id`, each with its modifier.
    pub fn copies(&self, id: AttributeId) -> impl Iterator<Item = (u32, &[u8; 64])> {
        let copies = self.attributes.range((id, 0)..=(id, u32::MAX));
        copies.map(|(&(_, modifier), bytes)| (modifier, bytes))
    }

    pub fn port(&self, port: u8) -> PortInfo {
        self.get(port.into()).unwrap_or_default()
    }

    pub fn end_port_info(&self) -> PortInfo {
        self.port(self.end_port())
    }

    pub fn has_manager(&self) -> bool {
        let capabilities = self.end_port_info().capabilities;
        capabilities.contains(Capabilities::IS_SM)
    }

    /// The end port's valid P_Keys, in the order of its table.
    pub fn pkeys(&self) -> impl Iterator<Item = Pkey> {
        let table: PkeyTable = self.get(0).unwrap_or_default();
        table.pkeys.into_iter().filter(|key| key.partition() != 0)
    }

    pub fn is_in_partition(&self, pkey: Pkey) -> bool {
        self.pkeys().any(|key| key.partition() == pkey.partition())
    }

    /// The P_Keys of this port that match one of `other`. If `other` is this same port, all of its
    /// keys count, because a port can always reach itself.
    pub fn pkeys_towards<'a>(&self, other: &'a Self) -> impl Iterator<Item = Pkey> + 'a {
        let (ours, is_loopback) = (
            self.pkeys().collect::<Vec<_>>(),
            self.guid() == other.guid(),
        );
        let theirs: Vec<_> = other.pkeys().collect();
        let is_shared = move |key: &Pkey| theirs.iter().any(|their| their.matches(*key));
        ours.into_iter()
            .filter(move |key| is_loopback || is_shared(key))
    }
}

#[derive(Default)]
pub struct Subnet {
    /// The GUID of the manager's own switch.
    pub root: Guid,
    pub nodes: BTreeMap<Guid, Node>,
}

impl Subnet {
    pub fn own(&self) -> Option<&Node> {
        self.nodes.get(&self.root)
    }

    pub fn own_lid(&self) -> Lid {
        self.own().map_or(Lid(0), |own| own.lid)
    }

    /// Whether any link of the manager's own switch is up, even to a peer that does not answer.
    pub fn has_link(&self) -> bool {
        let is_up = |own: &Node, port| own.port(port).state > PortState::DOWN;
        self.own()
            .is_some_and(|own| (1..=own.info.ports).any(|port| is_up(own, port)))
    }

    pub fn switches(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.is_switch())
    }

    /// The other nodes whose capabilities say that they run a subnet manager.
    pub fn managers(&self) -> impl Iterator<Item = &Node> {
        let others = self.nodes.values().filter(|node| node.guid() != self.root);
        others.filter(|node| node.has_manager())
    }

    pub fn by_lid(&self, lid: Lid) -> Option<&Node> {
        let mut nodes = self.nodes.values();
        nodes.find(|node| node.lid == lid && lid.is_unicast())
    }

    pub fn by_gid(&self, gid: Gid) -> Option<&Node> {
        self.nodes.get(&gid.guid()).filter(|node| node.gid() == gid)
    }

    /// The PortInfo at the other end of a port's link.
    pub fn peer_port(&self, node: &Node, port: u8) -> Option<PortInfo> {
        let end = node.links.get(&port)?;
        Some(self.nodes.get(&end.node)?.port(end.port))
    }
}
