// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Assigns LIDs to end ports.

use std::collections::{BTreeMap, BTreeSet};

use cnuas_ib_mad::SwitchInfo;
use cnuas_wire::{Guid, Lid};

use crate::topology::{Node, Subnet};

/// Remembers which port last had each LID. When a port leaves the subnet, its LID stays reserved
/// for it until no other LID is free.
#[derive(Default)]
pub struct LidAllocator(BTreeMap<Lid, Guid>);

impl LidAllocator {
    /// Sets each node's `lid` to the first of these that is usable and free:
    ///
    /// 1. The LID that the port has now, so that a change of master breaks no connection. If two
    ///    ports have the same LID, the one that this manager knew with it keeps it.
    /// 2. The LID that the port last had.
    /// 3. The lowest LID that no port has had.
    /// 4. The lowest LID of a port that has left.
    pub fn assign(&mut self, subnet: &mut Subnet) {
        let capacities = subnet.switches().filter_map(|node| node.get(0));
        let capacities = capacities.map(|info: SwitchInfo| info.linear_fdb_cap);
        let usable = 1..capacities.fold(Lid::FIRST_MULTICAST.0, u16::min);

        let former: BTreeMap<Guid, Lid> = self.0.iter().map(|(&lid, &guid)| (guid, lid)).collect();
        let former = |node: &Node| former.get(&node.guid()).copied();
        let found = |node: &Node| Some(node.end_port_info().lid);
        let undisputed = |node: &Node| found(node).filter(|&lid| Some(lid) == former(node));

        let mut nodes: Vec<_> = subnet.nodes.values_mut().collect();
        nodes.sort_by_cached_key(|node| (node.path.len(), node.path.clone()));
        let mut taken = BTreeSet::new();
        for claim in [&undisputed as &dyn Fn(&Node) -> _, &found, &former] {
            nodes.retain_mut(|node| {
                let lid = claim(node).filter(|lid| usable.contains(&lid.0) && taken.insert(*lid));
                node.lid = lid.unwrap_or_default();
                lid.is_none()
            });
        }
        let free = || usable.clone().map(Lid).filter(|lid| !taken.contains(lid));
        let fresh = free().filter(|lid| !self.0.contains_key(lid));
        let abandoned = free().filter(|lid| self.0.contains_key(lid));
        for (node, lid) in nodes.into_iter().zip(fresh.chain(abandoned)) {
            node.lid = lid;
        }

        self.0.retain(|_, guid| !subnet.nodes.contains_key(guid));
        let owners = subnet.nodes.values().filter(|node| node.lid.is_unicast());
        self.0.extend(owners.map(|node| (node.lid, node.guid())));
    }
}
