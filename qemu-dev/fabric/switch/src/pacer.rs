// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rate limit of one direction of a link.
//!
//! Each frame occupies the link for its length divided by the rate. If the caller wakes late while
//! the link is busy, the link makes up for the lost time by sending a burst. An idle link saves up
//! no time, so no burst follows a silence.

use std::time::Duration;

use cnuas_switch_settings::Rate;
use cnuas_wire::Time;

/// The most lost time that a link makes up for. Credit that is unused after this long expires.
pub const CATCH_UP: Duration = Duration::from_millis(50);

/// The time during which a frame is being sent.
#[derive(Clone, Copy)]
pub struct TransmitSlot {
    pub start: Time,
    pub end: Time,
    /// How much earlier the frame would have ended if the caller had woken on time.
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
    /// The fraction of a nanosecond that `free_at` leaves out, in units of 1 ns divided by the
    /// rate.
    remainder: u64,
    /// Whether `free_at` was still in the future at the last call of [`Self::wake`] or
    /// [`Self::send`].
    is_busy: bool,
    /// The lost time that the link may still make up for: a frame may start this much before it is
    /// ready. The credit expires at `credit_ends`.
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

    /// Tells the pacer the time. Call this before the other methods, whenever the time has changed.
    pub fn wake(&mut self, now: Time) {
        if self.is_busy && self.free_at <= now {
            self.is_busy = false;
            self.credit = Duration::ZERO;
            self.allow(now - self.free_at, now);
        } else if now > self.credit_ends {
            self.credit = Duration::ZERO;
        }
    }

    /// Gives the link up to `lag` of credit. A frame still cannot start before the last one has
    /// ended.
    #[inline]
    pub fn allow(&mut self, lag: Duration, now: Time) {
        if now > self.credit_ends {
            self.credit = Duration::ZERO;
        }
        if lag > self.credit {
            self.credit = lag.min(CATCH_UP);
            self.credit_ends = now + CATCH_UP;
        }
    }

    #[inline]
    pub fn free_at(&self) -> Time {
        self.free_at
    }

    #[inline]
    pub fn is_free(&self, time: Time) -> bool {
        self.free_at <= time
    }

    /// Finds the slot for a frame of `len` bytes that has been waiting since `ready`.
    #[inline]
    pub fn send(&mut self, len: usize, ready: Time, now: Time) -> TransmitSlot {
        let Some(rate) = self.rate.map(Rate::bits_per_second) else {
            return TransmitSlot::instant(ready);
        };
        let earliest = ready.before(self.credit).max(now.before(CATCH_UP));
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
