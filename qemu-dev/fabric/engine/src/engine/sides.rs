// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns in which only half of the nodes run.
//!
//! In a Clos fabric every link joins two adjacent tiers, so the nodes fall into two sides with no link
//! within either. A node can run one delay ahead of its neighbours. If the sides take turns to overtake
//! each other, each visit to a node covers two delays, and a simulation needs half as many visits.

use std::time::Duration;

use cnuas_wire::Time;

use super::{Engine, NodeId};

/// One of the two sides of a bipartite graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side(bool);

impl Side {
    /// The opposite side.
    pub fn other(self) -> Self {
        Self(!self.0)
    }
}

/// The side that sits out a turn.
#[derive(Clone, Copy)]
pub(super) struct Rest {
    side: Side,
    /// That side has run no further than this.
    pub until: Time,
}

impl Engine {
    /// Gives each node a side, and returns one of the two. Returns `None` if the links form a cycle of
    /// odd length.
    pub fn divide_into_sides(&mut self) -> Option<Side> {
        let mut unvisited = Vec::from_iter(self.nodes.iter().map(|(id, _)| (id, None)));
        self.nodes
            .iter_mut()
            .for_each(|(_, entry)| entry.side = None);
        while let Some((id, required)) = unvisited.pop() {
            let entry = self.nodes.get_mut(id)?;
            if entry.side.is_none() {
                let side = *entry.side.insert(required.unwrap_or(Side(false)));
                let channels = entry
                    .outputs
                    .iter()
                    .flatten()
                    .filter_map(|&it| self.channels.get(it));
                unvisited.extend(channels.map(|it| (it.to.node.0, Some(side.other()))));
            } else if required.is_some() && entry.side != required {
                return None;
            }
        }
        Some(Side(false))
    }

    /// Takes a turn in which only the deadlines of `side` count. The other side must have done all that
    /// is due by `lookahead` before `now`, and every cable's delay must be longer than `lookahead`.
    pub fn turn_of(&mut self, side: Side, now: Time, lookahead: Duration) {
        self.rest = Some(Rest {
            side: side.other(),
            until: now.before(lookahead),
        });
        self.turn(now);
        self.rest = None;
    }

    /// The first node from the number `first` on that is due, and does not sit out this turn.
    #[inline]
    pub(super) fn next_to_run(&self, mut first: usize, now: Time) -> Option<NodeId> {
        loop {
            let id = self.timers.next_due(first, now)?;
            if self.rest.is_none_or(|rest| {
                self.nodes
                    .get(id)
                    .is_some_and(|it| it.side != Some(rest.side))
            }) {
                return Some(NodeId(id));
            }
            first = id + 1;
        }
    }
}
