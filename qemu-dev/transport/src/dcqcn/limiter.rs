// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sender's side of DCQCN: a rate that each CNP cuts, and that recovers while none comes.
//!
//! A CNP makes the present rate the target, and cuts the rate by α/2, where α estimates how often
//! CNPs come. After each period without one, the rate goes half of the way back to the target.
//! Once that has happened a few times the target rises too, ever faster.
//!
//! No timer runs: the periods that have passed are made up when a packet leaves.
//!
//! Hardware is tuned to one speed of link. These links differ a thousandfold, and the sender does
//! not know which is the slowest on its path. So steps are fractions of the rate, periods grow as
//! it falls, and two rules keep a long queue or a stalled host from misleading it.

use std::time::Duration;

use cnuas_wire::Time;

/// The lowest rate, in bit/s.
const MIN_RATE: u64 = 1_000_000;
/// The value 1 of α.
const ONE: u64 = 1 << 16;
/// The weight of the latest period in α is one part in this.
const GAIN: u64 = 32;
/// The shortest period.
const PERIOD: Duration = Duration::from_micros(50);
/// Below this rate the period grows, with the square root of how far below it is.
const FULL_SPEED: u64 = 500_000_000;
/// The periods after a cut in which the target stays.
const FAST_RECOVERY: u64 = 5;
/// In the nth period after those, the target rises by n parts in this.
const STEP: u64 = 1024;
/// And by no more than this many.
const MOST_STEPS: u64 = 64;
/// The most periods that a sender makes up for time in which it could have sent, and did not.
/// That no CNP came while the host stalled says nothing about the path.
const IDLE_PERIODS: u32 = 4;
/// After this long without a packet, what was known about the path is forgotten.
const MEMORY: Duration = Duration::from_secs(1);
/// How much lost time a sender may make up with a burst. Timers wake about this late.
const BURST: Duration = Duration::from_micros(100);

pub(super) struct Limiter {
    rate: u64,
    target: u64,
    alpha: u64,
    /// The periods that have ended since the last cut.
    stage: u64,
    period_start: Time,
    /// When the rate allows the next packet.
    next_packet: Time,
    /// Averages of the size of a packet, and of the nanoseconds between two CNPs.
    packet_bits: u64,
    cnp_spacing: u64,
    last_cnp: Time,
}

impl Limiter {
    pub fn new(now: Time, line_rate: u64) -> Self {
        Self {
            rate: line_rate.max(MIN_RATE),
            target: line_rate,
            alpha: ONE,
            stage: 0,
            period_start: now,
            next_packet: now,
            packet_bits: 0,
            cnp_spacing: 0,
            last_cnp: now,
        }
    }

    /// In bit/s.
    pub fn rate(&self) -> u64 {
        self.rate
    }

    /// Obeys a CNP.
    pub fn cut(&mut self, now: Time) {
        self.recover(now);
        average(
            &mut self.cnp_spacing,
            (now - self.last_cnp).min(MEMORY).as_nanos(),
        );
        // A long queue marks packets long after their rate has been cut. But each CNP also shows
        // that a packet has arrived, and half of what arrives is surely not too much.
        let arriving = self.packet_bits * 1_000_000_000 / self.cnp_spacing.max(1);
        let floor = (arriving / 2).clamp(MIN_RATE, self.rate);
        self.target = self.rate;
        self.rate = (self.rate - self.rate / (2 * ONE) * self.alpha).max(floor);
        self.alpha += (ONE - self.alpha) / GAIN;
        (self.stage, self.period_start, self.last_cnp) = (0, now, now);
    }

    /// Notes a packet of `length` bytes, and returns when the next may leave, unless at once.
    pub fn sent(&mut self, length: usize, now: Time) -> Option<Time> {
        if now - self.next_packet.max(self.last_cnp) > MEMORY {
            self.rate = u64::MAX;
            return None;
        }
        self.recover(now);
        let bits = 8 * length as u64;
        average(&mut self.packet_bits, bits.into());
        let earliest = Time::ZERO + (now - Time::ZERO).saturating_sub(BURST);
        let duration = Duration::from_nanos(bits * 1_000_000_000 / self.rate);
        self.next_packet = self.next_packet.max(earliest) + duration;
        Some(self.next_packet).filter(|&next| next > now)
    }

    /// Ends the periods that have passed.
    fn recover(&mut self, now: Time) {
        let period = self.period();
        let end = now.min(self.next_packet.max(self.period_start) + period * IDLE_PERIODS);
        while self.period_start + period <= end {
            self.period_start += period;
            self.stage += 1;
            let steps = self.stage.saturating_sub(FAST_RECOVERY).min(MOST_STEPS);
            self.target = self.target.saturating_add(self.target / STEP * steps);
            self.rate = self.rate / 2 + self.target / 2;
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

/// Moves a running average towards `sample`. One that is zero has seen none yet.
fn average(mean: &mut u64, sample: u128) {
    let sample = u64::try_from(sample).unwrap_or(u64::MAX);
    *mean = match *mean {
        0 => sample,
        old => old - old / 4 + sample / 4,
    };
}
