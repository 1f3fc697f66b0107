// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which of the lanes that are ready gets the link: enhanced transmission selection on Ethernet,
//! and virtual lane arbitration on InfiniBand.

use cnuas_wire::{PerPriority, Priorities, Priority};

/// What a byte costs a lane of weight 1.
const BYTE: u64 = 1 << 16;

/// How lanes share a link that has more to send than it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shares {
    /// These go before all others, the highest first.
    pub strict: Priorities,
    /// The others divide the bytes in these proportions. Weight 0 gets only what nobody wants.
    pub weights: PerPriority<u16>,
}

impl Default for Shares {
    fn default() -> Self {
        Self {
            strict: Priorities::NONE,
            weights: PerPriority([1; 8]),
        }
    }
}

/// Start-time fair queueing.
#[derive(Clone, Debug, Default)]
pub struct Arbiter {
    /// They may be changed at any time.
    pub shares: Shares,
    /// The weighted bytes by which each lane is ahead of the one that sent last.
    ahead: PerPriority<u64>,
}

impl Arbiter {
    /// Chooses among the lanes that have a frame and may send it.
    #[inline]
    pub fn choose(&self, ready: Priorities) -> Option<Priority> {
        if ready.0.is_power_of_two() || ready.is_empty() {
            return ready.highest();
        }
        let turn = |&lane: &Priority| (self.shares.weights[lane] == 0, self.ahead[lane]);
        let strict = (ready & self.shares.strict).highest();
        strict.or_else(|| ready.iter().rev().min_by_key(turn))
    }

    /// Notes that `lane` has sent `bytes`.
    #[inline]
    pub fn charge(&mut self, lane: Priority, bytes: usize) {
        if self.shares.strict.contains(lane) {
            return;
        }
        // An idle lane stops at zero, so it saves up nothing.
        let start = self.ahead[lane];
        for ahead in &mut self.ahead.0 {
            *ahead = ahead.saturating_sub(start);
        }
        self.ahead[lane] = bytes as u64 * BYTE / u64::from(self.shares.weights[lane].max(1));
    }
}
