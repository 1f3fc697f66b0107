// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Notices lanes that a peer keeps shut for too long, with pauses or by giving no credit. Their
//! frames would otherwise hold their senders for good, and so would a cycle of such lanes.

use std::time::Duration;

use cnuas_wire::{PerPriority, Priorities, Priority, Time};

/// How long a lane with frames may stay shut, unless a subnet manager has set a shorter lifetime.
/// A congested link of the lowest rate pauses its senders for seconds, in good faith.
pub const LANE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct LaneWatchdog {
    watched: Priorities,
    until: PerPriority<Time>,
    abandoned: Priorities,
}

impl LaneWatchdog {
    /// Whether frames for `lane` are dropped, as they are from its timeout until it opens.
    #[inline]
    pub fn has_abandoned(&self, lane: Priority) -> bool {
        self.abandoned.contains(lane)
    }

    /// Notes that `lane` has sent a frame.
    #[inline]
    pub fn progress(&mut self, lane: Priority) {
        self.watched.set(lane, false);
    }

    /// Takes the lanes that are `shut` and those that are `occupied`, and returns those to empty.
    #[inline]
    pub fn check(
        &mut self,
        shut: Priorities,
        occupied: Priorities,
        limit: impl Fn() -> Duration,
        now: Time,
    ) -> Priorities {
        let (stuck, known) = (shut & occupied, self.watched);
        self.abandoned = self.abandoned & shut;
        self.watched = stuck;
        if stuck.is_empty() {
            return Priorities::NONE;
        }
        for lane in (stuck & !known).iter() {
            self.until[lane] = now + limit();
        }
        let expired: Priorities = stuck.iter().filter(|&it| self.until[it] <= now).collect();
        self.watched = stuck & !expired;
        self.abandoned = self.abandoned | expired;
        expired
    }

    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.watched.highest()?;
        self.watched.iter().map(|lane| self.until[lane]).min()
    }
}
