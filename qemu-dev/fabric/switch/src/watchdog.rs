// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Notices lanes that a peer keeps shut for too long, by pausing them or by giving no credit.
//!
//! Without a timeout, the frames in such a lane would hold their senders back for ever. A cycle of
//! shut lanes would be a deadlock.

use std::time::Duration;

use cnuas_wire::{PerPriority, Priorities, Priority, Time};

#[derive(Default)]
pub struct LaneWatchdog {
    watched: Priorities,
    until: PerPriority<Time>,
    abandoned: Priorities,
}

impl LaneWatchdog {
    /// Whether `lane` has timed out. Its frames are then dropped until it opens again.
    #[inline]
    pub fn has_abandoned(&self, lane: Priority) -> bool {
        self.abandoned.contains(lane)
    }

    /// Notes that `lane` has sent a frame.
    #[inline]
    pub fn progress(&mut self, lane: Priority) {
        self.watched.set(lane, false);
    }

    /// Starts the timer of each lane that is both `shut` and `occupied`. Returns the lanes whose
    /// timer has run out, which the caller must empty.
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
