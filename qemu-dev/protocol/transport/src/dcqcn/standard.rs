// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sender's side of DCQCN, as section 3.1 of its paper defines it.
//!
//! | Event | Effect |
//! |---|---|
//! | A CNP | target = rate; rate = rate × (1 − α/2); α = (1 − g)α + g. All timers and counts restart. |
//! | The α timer | α = (1 − g)α |
//! | The rate timer, or the byte counter | The target may rise, and the rate moves halfway to it. |
//!
//! No timer really runs. Each packet and each CNP first accounts for those that have run out.

use std::time::Duration;

use cnuas_switch_settings::Dcqcn;
use cnuas_wire::Time;

/// The most timeouts of one timer that one call accounts for, which bounds its work. A connection
/// that has been quiet for longer starts again at the line rate.
const MAX_TIMEOUTS: u64 = 1 << 14;
/// Below this α, a connection at the line rate has nothing left to remember.
const NEGLIGIBLE_ALPHA: f64 = 1e-6;

/// The rates, in bit/s, and how often they have risen since the last cut.
#[derive(Clone, Copy)]
struct Recovery {
    rate: u64,
    target: u64,
    timer_rises: u64,
    byte_rises: u64,
    next_rise: Time,
}

pub(super) struct StandardLimiter {
    parameters: Dcqcn,
    line_rate: u64,
    recovery: Recovery,
    alpha: f64,
    next_decay: Time,
    /// The bytes since the last cut, or since the byte counter last ran out.
    bytes: u64,
    /// When the last packet left, and its length in bits.
    last_packet: (Time, u64),
}

impl Recovery {
    fn rise(&mut self, parameters: &Dcqcn, line_rate: u64) {
        let fast_recovery = u64::from(parameters.fast_recovery);
        let fewer = self.timer_rises.min(self.byte_rises);
        let step = if self.timer_rises.max(self.byte_rises) < fast_recovery {
            0
        } else if fewer > fast_recovery {
            (fewer - fast_recovery).saturating_mul(parameters.hyper_increase.bits_per_second())
        } else {
            parameters.additive_increase.bits_per_second()
        };
        self.target = self.target.saturating_add(step).min(line_rate);
        self.rate = (self.rate + self.target).div_ceil(2);
    }

    /// Handles the rate timer's next timeout.
    fn time_out(&mut self, parameters: &Dcqcn, line_rate: u64) {
        self.timer_rises += 1;
        self.next_rise += parameters.rate_timer.get();
        self.rise(parameters, line_rate);
    }
}

impl StandardLimiter {
    pub fn new(now: Time, line_rate: u64, parameters: Dcqcn) -> Self {
        Self {
            parameters,
            line_rate,
            recovery: Recovery {
                rate: line_rate,
                target: line_rate,
                timer_rises: 0,
                byte_rises: 0,
                next_rise: now + parameters.rate_timer.get(),
            },
            alpha: 1.0,
            next_decay: now + parameters.alpha_timer.get(),
            bytes: 0,
            last_packet: (now, 0),
        }
    }

    /// The present rate in bit/s.
    pub fn rate(&self) -> u64 {
        self.recovery.rate
    }

    pub fn has_recovered(&self) -> bool {
        self.recovery.rate == self.line_rate && self.alpha < NEGLIGIBLE_ALPHA
    }

    /// Lowers the rate in answer to a CNP. Returns when the next packet may be sent.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the rate only falls"
    )]
    pub fn cut(&mut self, now: Time) -> Time {
        self.run_timers(now);
        let (parameters, old) = (&self.parameters, self.recovery.rate);
        let floor = parameters.min_rate.bits_per_second().min(self.line_rate);
        self.recovery = Recovery {
            rate: floor.max((old as f64 * (1.0 - self.alpha / 2.0)) as u64),
            target: old,
            timer_rises: 0,
            byte_rises: 0,
            next_rise: now + parameters.rate_timer.get(),
        };
        self.alpha += (1.0 - self.alpha) * parameters.gain.get();
        (self.next_decay, self.bytes) = (now + parameters.alpha_timer.get(), 0);
        self.next_packet()
    }

    /// Notes that a packet of `length` bytes was sent at `now`, and should have been at `due`.
    /// Returns when the next may be sent.
    pub fn sent(&mut self, length: usize, due: Time, now: Time) -> Time {
        self.run_timers(now);
        self.bytes += length as u64;
        while self.bytes >= self.parameters.byte_counter.bytes() {
            self.bytes -= self.parameters.byte_counter.bytes();
            self.recovery.byte_rises += 1;
            self.recovery.rise(&self.parameters, self.line_rate);
        }
        self.last_packet = (due, 8 * length as u64);
        self.next_packet()
    }

    /// When the last packet's share of the rate has passed, if no CNP comes first. At a low rate
    /// that takes several periods of the rate timer, and each one shortens the wait.
    fn next_packet(&self) -> Time {
        let ((start, bits), mut future) = (self.last_packet, self.recovery);
        let end = |rate: u64| start + Duration::from_nanos(bits * 1_000_000_000 / rate.max(1));
        let mut earliest = start;
        for _ in 0..MAX_TIMEOUTS {
            if end(future.rate) <= future.next_rise {
                break;
            }
            earliest = future.next_rise;
            future.time_out(&self.parameters, self.line_rate);
        }
        end(future.rate).max(earliest)
    }

    fn run_timers(&mut self, now: Time) {
        let (parameters, recovery) = (self.parameters, &mut self.recovery);
        let timeouts = |first: Time, period: u64| {
            let overdue = now.as_nanos().checked_sub(first.as_nanos());
            overdue.map_or(0, |nanos| 1 + nanos / period.max(1))
        };
        let decays = timeouts(self.next_decay, parameters.alpha_timer.nanos());
        for _ in 0..decays.min(MAX_TIMEOUTS) {
            self.alpha *= 1.0 - parameters.gain.get();
        }
        self.next_decay += Duration::from_nanos(decays * parameters.alpha_timer.nanos());

        match timeouts(recovery.next_rise, parameters.rate_timer.nanos()) {
            rises @ ..=MAX_TIMEOUTS => {
                (0..rises).for_each(|_| recovery.time_out(&parameters, self.line_rate))
            }
            _ => *self = Self::new(now, self.line_rate, parameters),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GBIT: u64 = 1_000_000_000;

    fn at(micros: u64) -> Time {
        Time::from_nanos(1000 * micros)
    }

    fn cut_once(parameters: Dcqcn) -> StandardLimiter {
        let mut limiter = StandardLimiter::new(at(0), 40 * GBIT, parameters);
        limiter.cut(at(0));
        limiter
    }

    #[test]
    fn fast_recovery_halves_the_gap_and_additive_increase_follows() {
        let mut limiter = cut_once(Dcqcn::default());
        limiter.cut(at(50));
        assert_eq!(
            (limiter.rate(), limiter.recovery.target),
            (10 * GBIT, 20 * GBIT)
        );
        let rates = (1..=6).map(|period| {
            limiter.run_timers(at(50 + 55 * period));
            limiter.rate() / 1000
        });
        let expected = [
            15_000_000, 17_500_000, 18_750_000, 19_375_000, 19_707_500, 19_893_750,
        ];
        assert_eq!(Vec::from_iter(rates), expected);
    }

    #[test]
    fn alpha_falls_while_no_cnp_comes_and_softens_the_next_cut() {
        let mut limiter = cut_once(Dcqcn::default());
        limiter.cut(at(55 * 256));
        let alpha = (255.0_f64 / 256.0).powi(256);
        assert!((limiter.rate() as f64 / (40e9 * (1.0 - alpha / 2.0)) - 1.0).abs() < 1e-9);
    }

    #[test]
    fn hyper_increase_needs_both_the_timer_and_the_byte_counter() {
        let byte_counter = "4KiB".parse().unwrap();
        let mut limiter = cut_once(Dcqcn {
            byte_counter,
            ..Dcqcn::default()
        });
        limiter.cut(at(0));
        let mut step = |now| {
            limiter.run_timers(now);
            let before = limiter.recovery.target;
            limiter.sent(4096, now, now);
            (limiter.recovery.target - before) / 1_000_000
        };
        assert_eq!([(); 7].map(|()| step(at(1))), [0, 0, 0, 0, 40, 40, 40]);
        assert_eq!([6, 7].map(|periods| step(at(55 * periods))), [200, 400]);
    }

    #[test]
    fn a_rise_during_a_long_wait_shortens_the_wait() {
        let mut limiter = cut_once(Dcqcn::default());
        (0..20).for_each(|_| _ = limiter.cut(at(0)));
        assert_eq!(limiter.rate(), GBIT / 10);
        // At 100 Mbit/s the packet would take 640 µs. The eighth timeout brings 222.5 Mbit/s.
        let next = limiter.sent(8000, at(0), at(0));
        assert!(at(330) <= next && next <= at(440), "{next:?}");
    }
}
