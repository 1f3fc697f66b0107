// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! From the links that are up to each switch's trunks, spanning tree and shortest paths.

use std::collections::{BTreeMap, VecDeque};
use std::iter;
use std::rc::Rc;

use cnuas_scenario::{Forwarding, Link, Topology};
use cnuas_switch::{Destinations, ForwardingPlan, PortId, Routes, Trunk};

use crate::{addresses, CableState};

/// A link that is up, as one of its switches sees it.
#[derive(Clone, Copy)]
struct Edge {
    /// The link's place among that switch's trunks.
    trunk: u8,
    weight: u16,
    /// The switch at the other end, and the link's place among its trunks.
    peer: usize,
    peer_trunk: u8,
}

/// For each switch, its links that are up.
struct Graph(Vec<Vec<Edge>>);

impl Graph {
    fn edges(&self, switch: usize) -> &[Edge] {
        self.0.get(switch).map_or(&[], Vec::as_slice)
    }

    /// Searches breadth first from `start`, and fills in the number of hops to each switch that has
    /// none yet. Calls `found` with each edge that leads to a new switch, and with the edge's own.
    fn search(&self, start: usize, hops: &mut [Option<u16>], mut found: impl FnMut(usize, Edge)) {
        let mut frontier = VecDeque::new();
        if let Some(own @ None) = hops.get_mut(start) {
            frontier.push_back((start, *own.insert(0)));
        }
        while let Some((switch, distance)) = frontier.pop_front() {
            for &edge in self.edges(switch) {
                if let Some(theirs @ None) = hops.get_mut(edge.peer) {
                    frontier.push_back((edge.peer, *theirs.insert(distance + 1)));
                    found(switch, edge);
                }
            }
        }
    }
}

/// Returns each switch's plan. `cables` has the state of each cable of each link.
pub fn plan(
    topology: &Topology,
    cables: &[Vec<CableState>],
    destinations: &Rc<Destinations>,
) -> Vec<ForwardingPlan> {
    let count = topology.switches.len();
    let (mut plans, mut graph) = (
        vec![ForwardingPlan::default(); count],
        Graph(vec![Vec::new(); count]),
    );
    for (link, states) in topology.links.iter().zip(cables) {
        add_link(topology, link, states, &mut plans, &mut graph);
    }

    // Each group of connected switches gets a spanning tree, from its first switch.
    let mut hops = vec![None; count];
    for root in 0..count {
        graph.search(root, &mut hops, |switch, edge| {
            for (switch, trunk) in [(switch, edge.trunk), (edge.peer, edge.peer_trunk)] {
                if let Some(trunk) = plans
                    .get_mut(switch)
                    .and_then(|it| it.trunks.get_mut(usize::from(trunk)))
                {
                    trunk.is_bridged = true;
                }
            }
        });
    }

    if topology.forwarding == Forwarding::Routed {
        let specs = (0..=u16::MAX).zip(&topology.switches);
        for ((plan, table), (switch, spec)) in
            plans.iter_mut().zip(shortest_paths(&graph)).zip(specs)
        {
            plan.routes = Some(Routes {
                switch,
                addresses: addresses(&spec.addresses),
                destinations: destinations.clone(),
                group_of: table.group_of,
                groups: table.groups,
            });
        }
    }
    plans
}

fn add_link(
    topology: &Topology,
    link: &Link,
    states: &[CableState],
    plans: &mut [ForwardingPlan],
    graph: &mut Graph,
) -> Option<()> {
    let mut add_trunk = |side: usize| {
        let ends = link.cables.first()?;
        let (switch, peer) = (ends.get(side)?.switch, ends.get(1 - side)?.switch);
        let ports = |wanted| {
            let cables = link
                .cables
                .iter()
                .zip(states)
                .filter(|&(_, &state)| state == wanted);
            cables
                .filter_map(|(ends, _)| Some(PortId(ends.get(side)?.port)))
                .collect()
        };
        let trunks = &mut plans.get_mut(switch)?.trunks;
        trunks.push(Trunk {
            ports: ports(CableState::Up),
            idle_ports: ports(CableState::Idle),
            is_bridged: false,
            weight: link.weight,
            peer: topology.switches.get(peer)?.addresses.mac.0,
        });
        Some((switch, u8::try_from(trunks.len() - 1).ok()?))
    };
    let (one, other) = (add_trunk(0)?, add_trunk(1)?);
    states.contains(&CableState::Up).then_some(())?;
    for ((switch, trunk), (peer, peer_trunk)) in [(one, other), (other, one)] {
        let weight = link.weight;
        graph.0.get_mut(switch)?.push(Edge {
            trunk,
            weight,
            peer,
            peer_trunk,
        });
    }
    Some(())
}

/// One switch's next hops. Destinations with the same next hops share a group.
#[derive(Clone, Default)]
struct NextHopTable {
    group_of: Vec<u16>,
    groups: Vec<Vec<u8>>,
    indices: BTreeMap<Vec<u8>, u16>,
}

impl NextHopTable {
    /// Appends the next destination switch.
    fn push(&mut self, group: &[u8]) {
        let index = self.indices.get(group).copied().unwrap_or_else(|| {
            let index = self.groups.len().try_into().unwrap_or(u16::MAX);
            self.groups.push(group.into());
            self.indices.insert(group.into(), index);
            index
        });
        self.group_of.push(index);
    }
}

/// For each switch and each destination, all trunks that lead one hop closer.
fn shortest_paths(graph: &Graph) -> Vec<NextHopTable> {
    let count = graph.0.len();
    let (mut tables, mut group) = (vec![NextHopTable::default(); count], Vec::new());
    for destination in 0..count {
        let mut hops = vec![None; count];
        graph.search(destination, &mut hops, |_, _| {});
        for ((table, edges), own) in tables.iter_mut().zip(&graph.0).zip(&hops) {
            let closer = edges.iter().filter(|edge| hops.get(edge.peer) < Some(own));
            group.clear();
            group.extend(closer.flat_map(|edge| iter::repeat_n(edge.trunk, edge.weight.into())));
            table.push(&group);
        }
    }
    tables
}
