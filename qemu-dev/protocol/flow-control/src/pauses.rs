// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sending side of Ethernet's priority-based flow control: tracks which priorities the other
//! end of the link has paused.

use std::time::Duration;

use cnuas_wire::dcb::Pause;
use cnuas_wire::{PerPriority, Priorities, Time};

/// The unit of a pause's length: 512 bit times at 1 Gbit/s, whatever the link's real rate.
///
/// The standard scales the unit with the rate. But at 100 Gbit/s the longest pause would last only
/// 0.3 ms, and so could expire before the host next schedules the process that must renew it.
pub const QUANTUM: Duration = Duration::from_nanos(512);

/// The longest pause that one frame can ask for: 33.6 ms.
pub const LONGEST_PAUSE: Duration = QUANTUM.saturating_mul(u16::MAX as u32);

/// Which priorities may not be sent, and until when.
#[derive(Clone, Debug, Default)]
pub struct Pauses {
    paused: Priorities,
    until: PerPriority<Time>,
}

impl Pauses {
    /// Handles a pause frame from the other end. Priorities outside `honoured` ignore it.
    pub fn hear(&mut self, pause: &Pause, honoured: Priorities, now: Time) {
        for priority in (pause.priorities & honoured).iter() {
            let quanta = pause.quanta[priority];
            self.until[priority] = now + QUANTUM * quanta.into();
            self.paused.set(priority, quanta != 0);
        }
    }

    /// Ends the pause of every priority outside `honoured`. Call this when the port's settings
    /// change.
    pub fn keep(&mut self, honoured: Priorities) {
        self.paused = self.paused & honoured;
    }

    /// The priorities that may be sent.
    #[inline]
    pub fn open(&self) -> Priorities {
        !self.paused
    }

    /// Ends the pauses that have run out. First pass any received pause frames to [`Self::hear`],
    /// because one of them may renew a pause.
    #[inline]
    pub fn expire(&mut self, now: Time) {
        if !self.paused.is_empty() {
            let lasting = self.paused.iter().filter(|&it| self.until[it] > now);
            self.paused = lasting.collect();
        }
    }

    /// When the next pause runs out, and [`Self::expire`] should be called.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.paused.iter().map(|it| self.until[it]).min()
    }
}
