// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Computes the switches' routes: up*/down* paths for unicast, and one spanning tree for multicast.
//!
//! Each link has an upper end, which is the one nearer to a root switch. A route may go up and then
//! down, but never up again. So no cycle of switches can wait for each other's credits, whatever the
//! topology. The root is a leaf, because then the rule allows every shortest path of a fat tree.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cnuas_wire::{Guid, Lid};

use crate::topology::{LinkEnd, Node, Subnet};

type Distances = BTreeMap<Guid, usize>;

/// Returns the number of hops from the nearest of `starts` to each node. A hop from one node to
/// another counts only if `may_hop` allows it.
fn distances(
    subnet: &Subnet,
    starts: impl IntoIterator<Item = Guid>,
    may_hop: impl Fn(Guid, Guid) -> bool,
) -> Distances {
    let mut frontier = VecDeque::from_iter(starts.into_iter().map(|guid| (guid, 0)));
    let mut distances = Distances::from_iter(frontier.iter().copied());
    while let Some((guid, distance)) = frontier.pop_front() {
        let node = subnet.nodes.get(&guid);
        let ends = node.iter().flat_map(|node| node.links.values());
        for end in ends.filter(|end| may_hop(guid, end.node)) {
            if let Entry::Vacant(entry) = distances.entry(end.node) {
                frontier.push_back((end.node, *entry.insert(distance + 1)));
            }
        }
    }
    distances
}

/// The ports of `switch` that lead to other switches, each with that switch's GUID.
fn trunks<'a>(subnet: &'a Subnet, switch: &'a Node) -> impl Iterator<Item = (Guid, u8)> + 'a {
    let links = switch.links.iter().map(|(&port, end)| (end.node, port));
    links.filter(|(guid, _)| subnet.nodes.get(guid).is_some_and(Node::is_switch))
}

/// The ports of `switch` that lead to adapters, each with that adapter's LID.
fn adapters<'a>(subnet: &'a Subnet, switch: &'a Node) -> impl Iterator<Item = (Lid, u8)> + 'a {
    switch.links.iter().filter_map(|(&port, end)| {
        let node = subnet.nodes.get(&end.node)?;
        (!node.is_switch()).then_some((node.lid, port))
    })
}

/// Which way is up.
struct Orientation {
    /// The number of hops from the root to each node.
    levels: Distances,
}

impl Orientation {
    fn new(subnet: &Subnet) -> Self {
        let switches = subnet.switches();
        let root = switches.min_by_key(|it| Reverse(adapters(subnet, it).count()));
        Self {
            levels: distances(subnet, root.map(Node::guid), |_, _| true),
        }
    }

    /// Orders the nodes from the top down. The GUID decides within a level.
    fn rank(&self, guid: Guid) -> (usize, Guid) {
        (self.levels.get(&guid).copied().unwrap_or(usize::MAX), guid)
    }

    fn is_up(&self, from: Guid, to: Guid) -> bool {
        self.rank(to) < self.rank(from)
    }

    /// Returns, for each switch, the first hops of its shortest allowed paths to the switch `last`.
    ///
    /// A table cannot tell whether a packet has gone down already. So a switch from which a path
    /// leads only downwards always takes such a path.
    fn next_hops(&self, subnet: &Subnet, last: Guid) -> BTreeMap<Guid, Vec<(Guid, u8)>> {
        let above_last = distances(subnet, [last], |from, to| self.is_up(from, to));
        let (mut lengths, mut next_hops) = (above_last.clone(), BTreeMap::new());
        let mut switches = Vec::from_iter(subnet.switches());
        switches.sort_by_cached_key(|it| self.rank(it.guid()));
        for switch in switches.into_iter().filter(|it| it.guid() != last) {
            let (here, goes_down) = (switch.guid(), above_last.contains_key(&switch.guid()));
            let length_from = |&(next, _): &(Guid, u8)| match goes_down {
                true => above_last
                    .get(&next)
                    .copied()
                    .filter(|_| self.is_up(next, here)),
                false => lengths
                    .get(&next)
                    .copied()
                    .filter(|_| self.is_up(here, next)),
            };
            let Some(shortest) = trunks(subnet, switch)
                .filter_map(|it| length_from(&it))
                .min()
            else {
                continue;
            };
            let mut hops = Vec::from_iter(
                trunks(subnet, switch).filter(|it| length_from(it) == Some(shortest)),
            );
            hops.sort_unstable();
            next_hops.insert(here, hops);
            lengths.insert(here, shortest + 1);
        }
        next_hops
    }
}

/// Chooses among equally good ports by the rule that is known as D-mod-k.
///
/// The adapters are numbered leaf by leaf. A destination's number, written as digits, picks one link
/// between each two tiers: the lowest digit that between the leaves and the tier above, and so on. In
/// a full fat tree, no two destinations then share a link downwards.
struct Balance {
    /// The number of hops from the nearest switch with an adapter.
    tiers: Distances,
    /// The value of each tier's digit: the product of the numbers of uplinks in the tiers below.
    digit_values: Vec<usize>,
    /// How many numbers each switch has for its adapters.
    width: usize,
}

impl Balance {
    fn new(subnet: &Subnet) -> Self {
        let leaves = subnet
            .switches()
            .filter(|it| adapters(subnet, it).next().is_some());
        let tiers = distances(subnet, leaves.map(Node::guid), |_, _| true);
        let mut uplinks = BTreeMap::new();
        for switch in subnet.switches() {
            let tier = tiers.get(&switch.guid());
            let count = trunks(subnet, switch)
                .filter(|(next, _)| tiers.get(next) > tier)
                .count();
            let most = uplinks.entry(tier).or_insert(1);
            *most = count.max(*most);
        }
        let digit_values = uplinks.into_values().scan(1_usize, |product, count| {
            Some(std::mem::replace(product, product.saturating_mul(count)))
        });
        let places = subnet.switches().flat_map(|switch| {
            adapters(subnet, switch).map(|(_, port)| Self::place(subnet, switch, port))
        });
        Self {
            digit_values: digit_values.collect(),
            width: places.max().unwrap_or(0) + 1,
            tiers,
        }
    }

    /// The place of an adapter's port among those that lead to no switch. Empty ports count, so an
    /// adapter keeps its place when its neighbour leaves.
    fn place(subnet: &Subnet, switch: &Node, port: u8) -> usize {
        let trunks_before = trunks(subnet, switch)
            .filter(|&(_, trunk)| trunk < port)
            .count();
        usize::from(port).saturating_sub(1 + trunks_before)
    }

    /// The port of `hops` by which the switch `here` sends to the destination with this `number`.
    fn choose(&self, here: Guid, hops: &[(Guid, u8)], number: usize) -> Option<u8> {
        let ends = [here, hops.first()?.0].map(|guid| self.tiers.get(&guid).copied().unwrap_or(0));
        let digit = number / self.digit_values.get(ends[0].min(ends[1])).unwrap_or(&1);
        hops.get(digit % hops.len()).map(|&(_, port)| port)
    }
}

/// Returns, for each switch, the output port for each LID.
pub fn unicast(subnet: &Subnet) -> BTreeMap<Guid, BTreeMap<Lid, u8>> {
    let (orientation, balance) = (Orientation::new(subnet), Balance::new(subnet));
    let mut tables: BTreeMap<Guid, BTreeMap<Lid, u8>> = BTreeMap::new();
    for (index, last) in subnet.switches().enumerate() {
        let local = adapters(subnet, last).chain([(last.lid, 0)]);
        let local = Vec::from_iter(local.filter(|(lid, _)| lid.is_unicast()));
        let number = |port| index * balance.width + Balance::place(subnet, last, port);
        let numbered = Vec::from_iter(local.iter().map(|&(lid, port)| (lid, number(port))));
        tables.entry(last.guid()).or_default().extend(local);
        for (here, hops) in orientation.next_hops(subnet, last.guid()) {
            let routes = numbered
                .iter()
                .filter_map(|&(lid, number)| Some((lid, balance.choose(here, &hops, number)?)));
            tables.entry(here).or_default().extend(routes);
        }
    }
    tables
}

/// A spanning tree of the subnet. All multicast follows this tree, so no packet can loop. It has the
/// same root as the unicast routes, so its paths also go up and then down.
pub struct SpanningTree {
    /// For each node but the root: its port towards the root, and the far end of that port's link.
    uplinks: BTreeMap<Guid, (u8, LinkEnd)>,
    switches: Vec<Guid>,
}

impl SpanningTree {
    pub fn new(subnet: &Subnet) -> Self {
        let Orientation { levels } = Orientation::new(subnet);
        let uplinks = subnet.nodes.values().filter_map(|node| {
            let level_above = levels.get(&node.guid())?.checked_sub(1)?;
            let mut links = node.links.iter();
            let (&port, &end) =
                links.find(|(_, end)| levels.get(&end.node) == Some(&level_above))?;
            Some((node.guid(), (port, end)))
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
