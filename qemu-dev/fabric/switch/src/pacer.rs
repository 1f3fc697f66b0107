// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rate of one direction of a link.
//!
//! Each frame occupies the link for its length, in the link's own time, which need not wait for the
//! process. If we wake late while the link is busy, it makes up for the time that was lost. It earns
//! nothing by being idle, so no burst follows a silence.

use std::time::Duration;

use cnuas_switch_settings::Rate;
use cnuas_wire::Time;

/// The most time that a link makes up for, and for how long it may try.
pub const CATCH_UP: Duration = Duration::from_millis(50);

/// When a frame is on the link.
#[derive(Clone, Copy)]
pub struct TransmitSlot {
    pub start: Time,
    pub end: Time,
    /// How much earlier it would have ended had we been awake.
    pub lag: Duration,
}

impl TransmitSlot {
    /// For a frame that takes no time.
    pub fn instant(time: Time) -> Self {
        Self {
            start: time,
            end: time,
            lag: Duration::ZERO,
        }
    }
}

#[derive(Default)]
pub struct Pacer {
    rate: Option<Rate>,
    /// When the last frame ends.
    free_at: Time,
    /// What that leaves out, in nanoseconds divided by the rate.
    remainder: u64,
    /// Whether `free_at` was still to come when we were last awake.
    is_busy: bool,
    /// How much earlier than it is ready a frame may start, and until when.
    credit: Duration,
    credit_ends: Time,
    /// How many frames have followed each other without a gap.
    run: usize,
}

impl Pacer {
    pub fn set_rate(&mut self, rate: Option<Rate>) {
        if rate != self.rate {
            *self = Self {
                rate,
                ..Self::default()
            };
        }
    }

    /// Takes the time, whenever it has changed.
    pub fn wake(&mut self, now: Time) {
        if self.is_busy && self.free_at <= now {
            self.is_busy = false;
            self.credit = Duration::ZERO;
            self.allow(now - self.free_at, now);
        } else if now > self.credit_ends {
            self.credit = Duration::ZERO;
        }
    }

    /// Lets the link make up for `lag`, as far as it was idle for that long.
    pub fn allow(&mut self, lag: Duration, now: Time) {
        if lag > self.credit {
            self.credit = lag.min(CATCH_UP);
            self.credit_ends = now + CATCH_UP;
        }
    }

    pub fn is_free(&self, time: Time) -> bool {
        self.free_at <= time
    }

    /// Sends `len` bytes that were `ready` at that time.
    pub fn send(&mut self, len: usize, ready: Time, now: Time) -> TransmitSlot {
        let Some(rate) = self.rate.map(Rate::bits_per_second) else {
            return TransmitSlot::instant(ready);
        };
        let earliest = before(ready, self.credit).max(before(now, CATCH_UP));
        let start = earliest.max(self.free_at);
        self.run = if start == self.free_at {
            self.run + 1
        } else {
            0
        };

        let work = len as u64 * 8_000_000_000 + self.remainder;
        let duration = Duration::from_nanos(work / rate);
        self.remainder = work % rate;
        self.credit = self.credit.saturating_sub(duration);
        self.free_at = start + duration;
        self.is_busy = self.free_at > now;
        TransmitSlot {
            start: start.max(ready),
            end: self.free_at.max(ready),
            lag: ready - self.free_at,
        }
    }

    pub fn run(&self) -> usize {
        self.run
    }

    pub fn deadline(&self) -> Option<Time> {
        self.is_busy.then_some(self.free_at)
    }
}

fn before(time: Time, duration: Duration) -> Time {
    Time::ZERO + (time - Time::ZERO).saturating_sub(duration)
}
