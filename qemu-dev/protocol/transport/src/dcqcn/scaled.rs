// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A variant of DCQCN's sender that needs no parameters, for live links of any rate.
//!
//! A CNP makes the present rate the target rate, and then cuts the present rate by α/2, where α
//! estimates how often CNPs come. After each period without a CNP, the target rises by a growing
//! step, and the rate moves halfway to the target. No timer runs. Instead, each packet and each CNP
//! first accounts for the periods that have passed.
//!
//! Hardware is tuned for one link speed. Our links differ a thousandfold, and the sender does not
//! know the slowest one on its path. So each step is a fraction of the rate, and the period grows
//! as the rate falls. A cut is also bounded by two measurements: the rate at which packets leave,
//! and the rate at which they arrive.

use std::time::Duration;

use cnuas_wire::Time;

use super::BURST;

/// The lowest rate, in bit/s.
const MIN_RATE: u64 = 1_000_000;
/// α is a fixed-point number, and this stands for 1.
const ONE: u64 = 1 << 16;
/// Each period or CNP moves α by 1/`GAIN` of the way to 0 or to 1.
const GAIN: u64 = 128;
/// The shortest period.
const PERIOD: Duration = Duration::from_micros(36);
/// Below this rate, in bit/s, the period grows.
const FULL_SPEED: u64 = 8_000_000_000;
/// In the nth period after a cut, the target rises by n/`STEP` of itself.
const STEP: u64 = 320;
/// The largest n for [`STEP`].
const MOST_STEPS: u64 = 5;
/// After this many periods without a CNP, a sender at the line rate drops its limiter.
const QUIET: u64 = 64;
/// After this long without a packet or a CNP, the limiter is dropped, because the path may have
/// changed.
const MEMORY: Duration = Duration::from_secs(1);
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// A moving average of how often an event happens, over about the last 16 events.
struct EventRate {
    /// The number of events and the time that they took. Both are scaled by 256, and lose a
    /// sixteenth at each event.
    events: u64,
    nanos: u64,
    last: Time,
}

impl EventRate {
    fn since(now: Time) -> Self {
        Self {
            events: 0,
            nanos: 0,
            last: now,
        }
    }

    fn note(&mut self, now: Time) {
        let gap = now - std::mem::replace(&mut self.last, now);
        let gap = u64::try_from(gap.min(MEMORY).as_nanos()).unwrap_or_default();
        self.events = self.events - self.events / 16 + 256;
        self.nanos = self.nanos - self.nanos / 16 + 256 * gap;
    }

    /// Whether there have been enough events for the average to be meaningful.
    fn is_settled(&self) -> bool {
        self.events > 15 * 256
    }

    /// The rate in bit/s, if each event stands for one packet of `bits`.
    fn rate(&self, bits: u64) -> u64 {
        let bits = bits * self.events * NANOS_PER_SECOND;
        bits.checked_div(self.nanos).unwrap_or(u64::MAX)
    }
}

pub(super) struct ScaledLimiter {
    /// `rate`, `target` and `line_rate` are in bit/s, and are at least [`MIN_RATE`].
    rate: u64,
    target: u64,
    line_rate: u64,
    alpha: u64,
    /// The periods that have ended since the last cut.
    stage: u64,
    period_start: Time,
    /// When the rate allows the next packet.
    next_packet: Time,
    /// The average size of a packet.
    packet_bits: u64,
    packets: EventRate,
    cnps: EventRate,
}

impl ScaledLimiter {
    pub fn new(now: Time, line_rate: u64) -> Self {
        let line_rate = line_rate.max(MIN_RATE);
        Self {
            rate: line_rate,
            target: line_rate,
            line_rate,
            alpha: ONE,
            stage: 0,
            period_start: now,
            next_packet: now,
            packet_bits: 8 * 4096,
            packets: EventRate::since(now),
            cnps: EventRate::since(now),
        }
    }

    /// The present rate in bit/s.
    pub fn rate(&self) -> u64 {
        self.rate
    }

    /// Whether the limiter can be dropped: the target is the line rate, and no CNP has come for
    /// long.
    pub fn has_recovered(&self) -> bool {
        self.target == self.line_rate && self.stage > QUIET
    }

    /// Lowers the rate in answer to a CNP.
    pub fn cut(&mut self, now: Time) {
        self.recover(now);
        self.cnps.note(now);
        // A sender that is limited by its window may send far below `rate`, and would not notice a
        // cut. So the cut starts from at most three times the measured rate.
        let leaving = match self.packets.is_settled() {
            true => self.packets.rate(self.packet_bits),
            false => u64::MAX,
        };
        self.target = self.rate.min(leaving.saturating_mul(3)).max(MIN_RATE);
        // A long queue goes on marking packets long after the rate has been cut, which would cut it
        // too far. Each CNP also shows that a packet has arrived, and sending a little less than
        // what arrives is enough to drain the queue. So that is the floor.
        let arriving = self.cnps.rate(self.packet_bits);
        let floor = (arriving / 16 * 13).clamp(MIN_RATE, self.target);
        self.rate = (self.target - self.target / ONE * self.alpha / 2).max(floor);
        self.alpha += (ONE - self.alpha) / GAIN;
        (self.stage, self.period_start) = (0, now);
    }

    /// Notes that a packet of `length` bytes was sent. Returns when the next may be sent, or `None`
    /// if it need not wait.
    pub fn sent(&mut self, length: usize, now: Time) -> Option<Time> {
        if now - self.next_packet.max(self.cnps.last) > MEMORY {
            (self.target, self.stage) = (self.line_rate, QUIET + 1);
            return None;
        }
        self.recover(now);
        let bits = 8 * length as u64;
        self.packet_bits = self.packet_bits - self.packet_bits / 8 + bits / 8;
        self.packets.note(now);
        let earliest = now.before(BURST);
        let duration = Duration::from_nanos(bits * NANOS_PER_SECOND / self.rate);
        self.next_packet = self.next_packet.max(earliest) + duration;
        Some(self.next_packet).filter(|&next| next > now)
    }

    /// Raises the rate for each period that has passed without a CNP.
    ///
    /// Time in which the sender could have sent and did not counts as one period at most. If the
    /// host stalled, for example, the lack of CNPs says nothing about the path.
    fn recover(&mut self, now: Time) {
        let period = self.period();
        let end = now.min(self.next_packet.max(self.period_start) + period);
        while self.period_start + period <= end {
            self.period_start += period;
            self.stage += 1;
            let step = self.target / STEP * self.stage.min(MOST_STEPS);
            self.target = self.target.saturating_add(step).min(self.line_rate);
            self.rate = self.rate.div_ceil(2) + self.target / 2;
            self.alpha -= self.alpha / GAIN;
        }
        if end < now {
            self.period_start = now;
        }
    }

    /// The period grows with the 5/8th power of the time for a packet. With a lower power, a sender of
    /// 10 Mbit/s speeds up several times between two packets, faster than marks can slow it. With a
    /// higher one, slow senders gain on fast ones too slowly for the shares to become even.
    fn period(&self) -> Duration {
        // These numbers are in 256ths.
        let root = |number: u64| (256 * number).isqrt();
        let square_root = root(256 * FULL_SPEED / self.rate);
        let factor = (square_root * root(root(square_root)) / 256).max(256);
        PERIOD * u32::try_from(factor).unwrap_or(u32::MAX) / 256
    }
}
