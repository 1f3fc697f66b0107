// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pauses that the other end of an Ethernet link has asked for.

use std::time::Duration;

use cnuas_wire::dcb::Pause;
use cnuas_wire::{PerPriority, Priorities, Time};

/// 512 bit times of a 1 Gbit/s link, whatever this link's rate. At 100 Gbit/s the longest pause
/// would end within one time slice of the process that has to renew it.
pub const QUANTUM: Duration = Duration::from_nanos(512);

/// The most that one frame can ask for: 33.6 ms.
pub const LONGEST_PAUSE: Duration = QUANTUM.saturating_mul(u16::MAX as u32);

/// Which priorities may not be sent, and until when.
#[derive(Clone, Debug, Default)]
pub struct Pauses {
    paused: Priorities,
    until: PerPriority<Time>,
}

impl Pauses {
    /// Obeys `pause` as far as it is about the `honoured` priorities.
    pub fn hear(&mut self, pause: &Pause, honoured: Priorities, now: Time) {
        for priority in (pause.priorities & honoured).iter() {
            let quanta = pause.quanta[priority];
            self.until[priority] = now + QUANTUM * quanta.into();
            self.paused.set(priority, quanta != 0);
        }
    }

    /// Ends the pauses of all but the priorities that are still `honoured`.
    pub fn keep(&mut self, honoured: Priorities) {
        self.paused = self.paused & honoured;
    }

    /// The priorities that may be sent.
    #[inline]
    pub fn open(&self) -> Priorities {
        !self.paused
    }

    /// Ends the pauses that have run out. Hand in all waiting frames first: one may renew them.
    #[inline]
    pub fn expire(&mut self, now: Time) {
        if !self.paused.is_empty() {
            let lasting = self.paused.iter().filter(|&it| self.until[it] > now);
            self.paused = lasting.collect();
        }
    }

    /// When [`Self::expire`] will have something to do.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.paused.iter().map(|it| self.until[it]).min()
    }
}
