// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Computes the switches' routes: shortest paths for unicast, and one spanning tree for multicast.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cnuas_wire::{Guid, Lid};

use crate::topology::{LinkEnd, Node, Subnet};

/// Returns the number of hops from `start` to each node.
fn distances(subnet: &Subnet, start: Guid) -> BTreeMap<Guid, usize> {
    let mut distances = BTreeMap::from([(start, 0)]);
    let mut frontier = VecDeque::from([(start, 0)]);
    while let Some((guid, distance)) = frontier.pop_front() {
        let node = subnet.nodes.get(&guid);
        for end in node.iter().flat_map(|node| node.links.values()) {
            if let Entry::Vacant(entry) = distances.entry(end.node) {
                frontier.push_back((end.node, *entry.insert(distance + 1)));
            }
        }
    }
    distances
}

/// Returns the ports of `node` that lead one hop closer to the node from which `distances` were
/// measured.
fn ports_towards(node: &Node, distances: &BTreeMap<Guid, usize>) -> Vec<u8> {
    let here = distances.get(&node.guid());
    let links = node.links.iter();
    let closer = links.filter(|(_, end)| distances.get(&end.node) < here);
    closer.map(|(&port, _)| port).collect()
}

/// Returns, for each switch, the output port for each LID, on a shortest path.
///
/// Where several ports are equally good, the LID modulo their number picks one. That spreads the
/// load, and an adapter that joins or leaves moves no other route.
pub fn unicast(subnet: &Subnet) -> BTreeMap<Guid, BTreeMap<Lid, u8>> {
    let mut tables: BTreeMap<Guid, BTreeMap<Lid, u8>> = BTreeMap::new();
    for last in subnet.switches() {
        let adapters = last.links.iter().filter_map(|(&port, end)| {
            let node = subnet.nodes.get(&end.node)?;
            (!node.is_switch()).then_some((node.lid, port))
        });
        let local = adapters.chain([(last.lid, 0)]);
        let local: Vec<_> = local.filter(|(lid, _)| lid.is_unicast()).collect();

        let distances = distances(subnet, last.guid());
        for switch in subnet.switches() {
            let ports = ports_towards(switch, &distances);
            let table = tables.entry(switch.guid()).or_default();
            for &(lid, last_port) in &local {
                let choice = usize::from(lid.0).checked_rem(ports.len());
                let port = choice.and_then(|choice| ports.get(choice).copied());
                table.insert(lid, port.unwrap_or(last_port));
            }
        }
    }
    tables
}

/// A spanning tree of the subnet, rooted at the manager's switch. All multicast follows this tree,
/// so no packet can loop.
pub struct SpanningTree {
    /// For each node but the root: its port towards the root, and the far end of that port's link.
    uplinks: BTreeMap<Guid, (u8, LinkEnd)>,
    switches: Vec<Guid>,
}

impl SpanningTree {
    pub fn new(subnet: &Subnet) -> Self {
        let distances = distances(subnet, subnet.root);
        let uplinks = subnet.nodes.values().filter_map(|node| {
            let port = *ports_towards(node, &distances).first()?;
            Some((node.guid(), (port, *node.links.get(&port)?)))
        });
        Self {
            uplinks: uplinks.collect(),
            switches: subnet.switches().map(Node::guid).collect(),
        }
    }

    /// Returns, for each switch, the ports of the tree that lead to at least one of `receivers`.
    ///
    /// Every switch gets its entry, even one with no member nearby. So a port that only sends to
    /// the group needs no entry of its own.
    pub fn ports_to(&self, receivers: &[Guid]) -> BTreeMap<Guid, BTreeSet<u8>> {
        let mut ports: BTreeMap<Guid, BTreeSet<u8>> = BTreeMap::new();
        let mut below: BTreeMap<Guid, usize> = BTreeMap::new();
        for &receiver in receivers {
            let mut node = receiver;
            while let Some((_, parent)) = self.uplinks.get(&node) {
                ports.entry(parent.node).or_default().insert(parent.port);
                *below.entry(parent.node).or_default() += 1;
                node = parent.node;
            }
        }
        for switch in &self.switches {
            let has_all_below = below.get(switch).copied().unwrap_or(0) == receivers.len();
            if let (Some(&(up, _)), false) = (self.uplinks.get(switch), has_all_below) {
                ports.entry(*switch).or_default().insert(up);
            }
        }
        ports
    }
}
