// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Chooses which lane sends next when several are ready. This implements both enhanced transmission
//! selection (ETS) on Ethernet and virtual lane arbitration on InfiniBand.

use cnuas_wire::{PerPriority, Priorities, Priority};

/// The cost of sending one byte on a lane of weight 1. A lane of weight `w` pays `BYTE / w`, and
/// the large scale keeps that division precise.
const BYTE: u64 = 1 << 16;

/// How the lanes share a link when they have more to send than it can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shares {
    /// The strict-priority lanes. They go before all others, and the highest of them goes first.
    pub strict: Priorities,
    /// The other lanes share the link's bytes in proportion to these weights. A lane of weight 0
    /// sends only when no lane with a weight is ready.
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

/// A scheduler that divides a link by its [`Shares`], using start-time fair queueing: the lane that
/// has had the least service for its weight goes next.
#[derive(Clone, Debug, Default)]
pub struct Arbiter {
    /// The shares to apply. The owner may change them at any time.
    pub shares: Shares,
    /// Each lane's virtual start time: the cost of what it has sent, relative to the start of the
    /// last frame on the link. The ready lane with the lowest value goes next.
    ahead: PerPriority<u64>,
}

impl Arbiter {
    /// Chooses the next lane from `ready`: the lanes that have a frame and may send it.
    #[inline]
    pub fn choose(&self, ready: Priorities) -> Option<Priority> {
        if ready.0.is_power_of_two() || ready.is_empty() {
            return ready.highest();
        }
        let turn = |&lane: &Priority| (self.shares.weights[lane] == 0, self.ahead[lane]);
        let strict = (ready & self.shares.strict).highest();
        strict.or_else(|| ready.iter().rev().min_by_key(turn))
    }

    /// Records that `lane` has sent `bytes`. Call this after each frame.
    #[inline]
    pub fn charge(&mut self, lane: Priority, bytes: usize) {
        if self.shares.strict.contains(lane) {
            return;
        }
        // Advance virtual time to this frame's start. The subtraction saturates at zero, so an idle
        // lane cannot save up a claim on the link.
        let start = self.ahead[lane];
        for ahead in &mut self.ahead.0 {
            *ahead = ahead.saturating_sub(start);
        }
        self.ahead[lane] = bytes as u64 * BYTE / u64::from(self.shares.weights[lane].max(1));
    }
}
