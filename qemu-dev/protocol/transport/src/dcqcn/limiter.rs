// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sender's side of DCQCN: a rate that each CNP cuts, and that recovers while none comes.
//!
//! A CNP makes the present rate the target, and cuts the rate by α/2, where α estimates how often
//! CNPs come. After each period without one the target rises, ever faster, and the rate goes half
//! of the way to it. No timer runs: the periods that have passed are made up at the next event.
//!
//! Hardware is tuned to one speed of link. These links differ a thousandfold, and the sender does
//! not know which is the slowest on its path. So steps are fractions of the rate, periods grow as
//! it falls, and a cut stays between what is measured to leave and to arrive.

use std::time::Duration;

use cnuas_wire::Time;

/// The lowest rate, in bit/s.
const MIN_RATE: u64 = 1_000_000;
/// The value 1 of α.
const ONE: u64 = 1 << 16;
/// The weight of the latest period or CNP in α is one part in this.
const GAIN: u64 = 128;
/// The shortest period.
const PERIOD: Duration = Duration::from_micros(36);
/// Below this rate the period grows, with the square root of how far below it is.
const FULL_SPEED: u64 = 8_000_000_000;
/// In the nth period after a cut, the target rises by n parts in this.
const STEP: u64 = 320;
/// And by no more than this many.
const MOST_STEPS: u64 = 5;
/// The periods without a CNP after which a sender at the line rate needs no limiter.
const QUIET: u64 = 64;
/// After this long without a packet or a CNP, what was known about the path is forgotten.
const MEMORY: Duration = Duration::from_secs(1);
/// How much lost time a sender may make up with a burst. Timers wake about this late.
const BURST: Duration = Duration::from_micros(100);
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// How often something has happened lately: over the last 16 times or so.
struct EventRate {
    /// Both fade, and are in 256ths.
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

    /// Whether it has seen so many events that the first no longer count.
    fn is_settled(&self) -> bool {
        self.events > 15 * 256
    }

    /// The rate in bit/s if each event stands for `bits`, which is a packet's worth.
    fn rate(&self, bits: u64) -> u64 {
        let bits = bits * self.events * NANOS_PER_SECOND;
        bits.checked_div(self.nanos).unwrap_or(u64::MAX)
    }
}

pub(super) struct RateLimiter {
    /// These three are in bit/s, and at least [`MIN_RATE`].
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

impl RateLimiter {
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

    /// In bit/s.
    pub fn rate(&self) -> u64 {
        self.rate
    }

    /// Whether it has long been without a CNP, and holds nothing back any more.
    pub fn has_recovered(&self) -> bool {
        self.target == self.line_rate && self.stage > QUIET
    }

    /// Obeys a CNP.
    pub fn cut(&mut self, now: Time) {
        self.recover(now);
        self.cnps.note(now);
        // A sender that waits for its window would not notice a cut of a rate far above its own.
        let leaving = match self.packets.is_settled() {
            true => self.packets.rate(self.packet_bits),
            false => u64::MAX,
        };
        self.target = self.rate.min(leaving.saturating_mul(3)).max(MIN_RATE);
        // A long queue marks packets long after their rate has been cut. But each CNP also shows
        // that a packet has arrived, and somewhat less than what arrives will drain the queue.
        let arriving = self.cnps.rate(self.packet_bits);
        let floor = (arriving / 16 * 13).clamp(MIN_RATE, self.target);
        self.rate = (self.target - self.target / ONE * self.alpha / 2).max(floor);
        self.alpha += (ONE - self.alpha) / GAIN;
        (self.stage, self.period_start) = (0, now);
    }

    /// Notes a packet of `length` bytes, and returns when the next may leave, unless at once.
    pub fn sent(&mut self, length: usize, now: Time) -> Option<Time> {
        if now - self.next_packet.max(self.cnps.last) > MEMORY {
            (self.target, self.stage) = (self.line_rate, QUIET + 1);
            return None;
        }
        self.recover(now);
        let bits = 8 * length as u64;
        self.packet_bits = self.packet_bits - self.packet_bits / 8 + bits / 8;
        self.packets.note(now);
        let earliest = Time::ZERO + (now - Time::ZERO).saturating_sub(BURST);
        let duration = Duration::from_nanos(bits * NANOS_PER_SECOND / self.rate);
        self.next_packet = self.next_packet.max(earliest) + duration;
        Some(self.next_packet).filter(|&next| next > now)
    }

    /// Ends the periods that have passed. Of the time in which the sender could have sent and did
    /// not, only one counts: that no CNP came while the host stalled says nothing about the path.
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

    fn period(&self) -> Duration {
        let sixteenths = (256 * FULL_SPEED / self.rate).isqrt().max(16);
        PERIOD * u32::try_from(sixteenths).unwrap_or(u32::MAX) / 16
    }
}
