// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding PFC deadlocks.
//!
//! A paused queue waits for the queues of the next switch that hold frames from its link. If each of
//! those is paused too, and so on for ever, none of them can move until a watchdog drops frames.

use std::collections::BTreeMap;

use cnuas_scenario::{SwitchPort, Topology};
use cnuas_switch::{PortId, Switch};
use cnuas_wire::Priority;

/// A cycle of paused queues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deadlock {
    /// The priority that is paused.
    pub priority: Priority,
    /// The queues' ports. Each waits for the next, and the last for the first.
    pub cycle: Vec<SwitchPort>,
}

impl Deadlock {
    /// A sentence for users.
    pub fn describe(&self, topology: &Topology) -> String {
        let ports = self.cycle.iter().chain(self.cycle.first());
        let names = Vec::from_iter(ports.map(|&port| topology.spell(port)));
        format!(
            "PFC deadlock on priority {}: {}",
            self.priority,
            names.join(" waits for ")
        )
    }
}

/// `cables` has both directions of each cable between switches.
pub fn find<'a>(
    cables: impl Iterator<Item = [SwitchPort; 2]>,
    switch: impl Fn(usize) -> Option<&'a Switch>,
) -> Option<Deadlock> {
    let mut waits_for = BTreeMap::new();
    for [near, far] in cables {
        for priority in switch(near.switch)?.stuck_lanes(PortId(near.port)).iter() {
            let queues = switch(far.switch)?.queues_behind_pause(PortId(far.port), priority);
            let queues = queues
                .into_iter()
                .map(|PortId(port)| SwitchPort { port, ..far });
            waits_for.insert((priority, near), Vec::from_iter(queues));
        }
    }
    // A queue may yet move if it waits for nothing, or for any queue that may move.
    loop {
        let may_move = |((priority, _), queues): &(&(Priority, SwitchPort), &Vec<SwitchPort>)| {
            queues.is_empty()
                || queues
                    .iter()
                    .any(|&it| !waits_for.contains_key(&(*priority, it)))
        };
        let movable = Vec::from_iter(waits_for.iter().filter(may_move).map(|(&queue, _)| queue));
        if movable.is_empty() {
            break;
        }
        movable.iter().for_each(|queue| _ = waits_for.remove(queue));
    }

    let &(priority, mut port) = waits_for.keys().next()?;
    let mut walk = Vec::new();
    while !walk.contains(&port) {
        walk.push(port);
        port = *waits_for.get(&(priority, port))?.first()?;
    }
    let mut cycle = walk.split_off(walk.iter().position(|&it| it == port)?);
    let lowest = (0..cycle.len()).min_by_key(|&index| cycle.get(index))?;
    cycle.rotate_left(lowest);
    Some(Deadlock { priority, cycle })
}
