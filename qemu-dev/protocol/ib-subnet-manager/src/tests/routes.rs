// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of the routes alone, on subnets that need no discovery.

use std::collections::{BTreeMap, BTreeSet};

use cnuas_ib_mad::{NodeInfo, NodeType};
use cnuas_wire::{Guid, Lid};

use crate::routing::{self, SpanningTree};
use crate::topology::{LinkEnd, Node, Subnet};

/// One direction of a link: a node and its output port.
type Channel = (Guid, u8);
type Tables = BTreeMap<Guid, BTreeMap<Lid, u8>>;

fn add(subnet: &mut Subnet, node_type: NodeType) -> Guid {
    let number = u16::try_from(subnet.nodes.len() + 1).unwrap();
    let port_guid = Guid(number.into());
    let node = Node::new(
        NodeInfo {
            node_type,
            port_guid,
            ..NodeInfo::default()
        },
        &[],
    );
    subnet.nodes.insert(
        port_guid,
        Node {
            lid: Lid(number),
            ..node
        },
    );
    port_guid
}

fn add_switches(subnet: &mut Subnet, count: usize) -> Vec<Guid> {
    (0..count).map(|_| add(subnet, NodeType::SWITCH)).collect()
}

fn connect(subnet: &mut Subnet, a: Guid, b: Guid) {
    let ends = [a, b].map(|node| LinkEnd {
        node,
        port: u8::try_from(subnet.nodes[&node].links.len() + 1).unwrap(),
    });
    for [near, far] in [ends, [ends[1], ends[0]]] {
        subnet
            .nodes
            .get_mut(&near.node)
            .unwrap()
            .links
            .insert(near.port, far);
    }
}

fn connect_all(subnet: &mut Subnet, lower: &[Guid], upper: &[Guid]) {
    lower
        .iter()
        .for_each(|&a| upper.iter().for_each(|&b| connect(subnet, a, b)));
}

fn add_adapters(subnet: &mut Subnet, switches: &[Guid], each: usize) -> Vec<Guid> {
    let sockets = switches.iter().flat_map(|&switch| vec![switch; each]);
    let adapters = sockets.map(|switch| {
        let adapter = add(subnet, NodeType::ADAPTER);
        connect(subnet, switch, adapter);
        adapter
    });
    adapters.collect()
}

/// The cores come first, so the lowest GUID is not that of a leaf.
fn fat_tree(k: usize) -> (Subnet, Vec<Guid>) {
    let (mut subnet, mut hosts) = (Subnet::default(), Vec::new());
    let cores = add_switches(&mut subnet, k * k / 4);
    for _ in 0..k {
        let [leaves, spines] = [(); 2].map(|()| add_switches(&mut subnet, k / 2));
        connect_all(&mut subnet, &leaves, &spines);
        for (&spine, cores) in spines.iter().zip(cores.chunks(k / 2)) {
            connect_all(&mut subnet, &[spine], cores);
        }
        hosts.extend(add_adapters(&mut subnet, &leaves, k / 2));
    }
    (subnet, hosts)
}

fn path(subnet: &Subnet, tables: &Tables, from: Guid, to: Guid) -> Vec<Channel> {
    let (mut channels, mut here) = (Vec::new(), from);
    while here != to {
        let port = tables
            .get(&here)
            .map_or(1, |table| table[&subnet.nodes[&to].lid]);
        channels.push((here, port));
        here = subnet.nodes[&here].links[&port].node;
        assert!(channels.len() <= subnet.nodes.len(), "the packet circles");
    }
    channels
}

/// The most flows on one link, when each host sends to the one that is `shift` places after it.
fn most_flows_on_a_link(subnet: &Subnet, hosts: &[Guid], shift: usize) -> usize {
    let (tables, mut flows) = (routing::unicast(subnet), BTreeMap::new());
    for (&from, &to) in hosts.iter().zip(hosts.iter().cycle().skip(shift)) {
        for channel in path(subnet, &tables, from, to) {
            *flows.entry(channel).or_default() += 1;
        }
    }
    flows.into_values().max().unwrap()
}

#[test]
fn a_fat_tree_takes_shortest_paths_and_no_shift_has_two_flows_on_a_link() {
    for k in [4, 6] {
        let (subnet, hosts) = fat_tree(k);
        let tables = routing::unicast(&subnet);
        for (a, b) in (0..hosts.len()).flat_map(|a| (0..hosts.len()).map(move |b| (a, b))) {
            let groups = [1, k / 2, k * k / 4]
                .into_iter()
                .filter(|size| a / size != b / size);
            assert_eq!(
                path(&subnet, &tables, hosts[a], hosts[b]).len(),
                2 * groups.count()
            );
        }
        for shift in 1..hosts.len() {
            assert_eq!(
                most_flows_on_a_link(&subnet, &hosts, shift),
                1,
                "k = {k}, shift {shift}"
            );
        }
    }
}

#[test]
fn parallel_cables_share_the_load_in_both_directions() {
    let mut subnet = Subnet::default();
    let [spines, leaves] = [2, 3].map(|count| add_switches(&mut subnet, count));
    (0..2).for_each(|_| connect_all(&mut subnet, &leaves, &spines));
    let hosts = add_adapters(&mut subnet, &leaves, 4);
    assert!((1..12).all(|shift| most_flows_on_a_link(&subnet, &hosts, shift) == 1));
}

#[test]
fn an_adapter_that_leaves_a_fat_tree_moves_no_route_between_the_others() {
    let (mut subnet, mut hosts) = fat_tree(4);
    let leaver = hosts.remove(0);
    let paths = |subnet: &Subnet| {
        let (tables, pairs) = (
            routing::unicast(subnet),
            hosts.iter().flat_map(|a| hosts.iter().map(move |b| (a, b))),
        );
        Vec::from_iter(pairs.map(|(&from, &to)| path(subnet, &tables, from, to)))
    };
    let before = paths(&subnet);
    let socket = subnet.nodes.remove(&leaver).unwrap().links[&1];
    subnet
        .nodes
        .get_mut(&socket.node)
        .unwrap()
        .links
        .remove(&socket.port);
    assert_eq!(paths(&subnet), before);
}

/// Each pair of channels such that a packet in the first may wait for credit on the second.
fn dependencies(subnet: &Subnet, adapters: &[Guid]) -> BTreeSet<(Channel, Channel)> {
    let (tables, mut pairs) = (routing::unicast(subnet), BTreeSet::new());
    for &from in subnet.nodes.keys() {
        for &to in subnet.nodes.keys() {
            pairs.extend(
                path(subnet, &tables, from, to)
                    .windows(2)
                    .map(|it| (it[0], it[1])),
            );
        }
    }
    for (switch, ports) in SpanningTree::new(subnet).ports_to(adapters) {
        for (&input, end) in subnet.nodes[&switch]
            .links
            .iter()
            .filter(|(port, _)| ports.contains(port))
        {
            let outputs = ports.iter().filter(|&&output| output != input);
            pairs.extend(outputs.map(|&output| ((end.node, end.port), (switch, output))));
        }
    }
    pairs
}

#[test]
fn no_topology_has_a_credit_loop() {
    for seed in 0..100 {
        let (mut random, mut subnet) = (fastrand::Rng::with_seed(seed), Subnet::default());
        let mut ring = add_switches(&mut subnet, random.usize(3..12));
        random.shuffle(&mut ring);
        ring.iter()
            .zip(ring.iter().cycle().skip(1))
            .for_each(|(&a, &b)| connect(&mut subnet, a, b));
        for _ in 0..random.usize(..8) {
            let pair = random.choose_multiple(ring.iter().copied(), 2);
            connect(&mut subnet, pair[0], pair[1]);
        }
        let adapters = ring
            .iter()
            .flat_map(|&it| add_adapters(&mut subnet, &[it], random.usize(..3)));
        let adapters = Vec::from_iter(adapters);

        // A channel that waits for no other cannot be part of a cycle.
        let mut pairs = dependencies(&subnet, &adapters);
        while !pairs.is_empty() {
            let (count, waiting) = (
                pairs.len(),
                BTreeSet::from_iter(pairs.iter().map(|it| it.0)),
            );
            pairs.retain(|(_, awaited)| waiting.contains(awaited));
            assert!(pairs.len() < count, "seed {seed}: {pairs:?}");
        }
    }
}
