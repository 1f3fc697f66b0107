// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Doorbell moderation: polling a send queue for as long as that is faster than its doorbells.
//!
//! If the adapter shares a host core with a guest, each doorbell switches to the adapter, which
//! finds one request, and then back. A stream of requests thus never builds up a batch. So the
//! adapter now and then stops asking a busy queue for doorbells, and looks at it by a timer. That
//! would slow a program that waits for each request, so it goes on only while the queue gives more
//! requests than it did with doorbells.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::time::Duration;

use cnuas_wire::{Qpn, Time};

/// The time between two polls, and so the longest that moderation delays a request.
const PERIOD: Duration = Duration::from_micros(25);
/// Requests that come further apart than this are not worth a trial.
const LONGEST_GAP: Duration = Duration::from_micros(12);
/// The most time that polling can have in hand. A queue that has gone idle is polled for this long.
const MAX_LEAD: Duration = Duration::from_micros(200);
/// The doorbells between two trials. Each trial that gains nothing makes the next wait longer.
const FEWEST_DOORBELLS: u32 = 32;
const MOST_DOORBELLS: u32 = 8192;

/// How the adapter learns of one send queue's requests.
pub struct Moderation {
    mode: Mode,
    /// When the present count began, and the requests since then.
    since: Time,
    requests: u32,
    doorbells_between_trials: u32,
}

enum Mode {
    Doorbells {
        count: u32,
    },
    Polling {
        /// The pace to beat: a little less time for each request than doorbells took.
        gap: Duration,
        /// How far polling is ahead of that pace.
        lead: Duration,
    },
}

impl Default for Moderation {
    fn default() -> Self {
        Self {
            mode: Mode::Doorbells { count: 0 },
            since: Time::ZERO,
            requests: 0,
            doorbells_between_trials: FEWEST_DOORBELLS,
        }
    }
}

impl Moderation {
    #[inline]
    pub fn count_request(&mut self) {
        self.requests = self.requests.saturating_add(1);
    }

    /// Notes that the queue has run empty. Returns whether to poll it, and not ask for a doorbell.
    pub fn ran_empty(&mut self, now: Time) -> bool {
        if let Mode::Doorbells { count } = &mut self.mode {
            *count += 1;
            if *count < self.doorbells_between_trials {
                return false;
            }
        }
        let (elapsed, requests) = (
            now - replace(&mut self.since, now),
            take(&mut self.requests),
        );
        let polling = match self.mode {
            Mode::Doorbells { .. } => Self::start_trial(elapsed, requests),
            Mode::Polling { gap, lead } => {
                let lead = (lead + gap * requests).checked_sub(elapsed);
                self.doorbells_between_trials = match lead {
                    Some(lead) if lead >= MAX_LEAD => FEWEST_DOORBELLS,
                    Some(_) => self.doorbells_between_trials,
                    None => MOST_DOORBELLS.min(4 * self.doorbells_between_trials),
                };
                lead.map(|lead| Mode::Polling {
                    gap,
                    lead: lead.min(MAX_LEAD),
                })
            }
        };
        self.mode = polling.unwrap_or(Mode::Doorbells { count: 0 });
        matches!(self.mode, Mode::Polling { .. })
    }

    fn start_trial(elapsed: Duration, requests: u32) -> Option<Mode> {
        let gap = elapsed
            .checked_div(requests)
            .filter(|&gap| gap < LONGEST_GAP)?;
        Some(Mode::Polling {
            gap: gap * 7 / 8,
            lead: PERIOD,
        })
    }
}

/// The send queues that are to be polled, earliest first.
#[derive(Default)]
pub struct DuePolls(VecDeque<(Time, Qpn)>);

impl DuePolls {
    pub fn add(&mut self, qpn: Qpn, now: Time) {
        self.0.push_back((now + PERIOD, qpn));
    }

    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.0.front().map(|it| it.0)
    }

    #[inline]
    pub fn take_due(&mut self, now: Time) -> Option<Qpn> {
        self.0.pop_front_if(|it| it.0 <= now).map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 10,000 rounds of a program whose doorbells are `gap` apart, and in whose queue a poll
    /// finds `batch` requests. Returns how many rounds were polled.
    fn polled_rounds(moderation: &mut Moderation, gap: u64, batch: u32) -> usize {
        let (mut now, mut is_polled) = (moderation.since, false);
        let round = |_: &u32| {
            let (time, requests) = match is_polled {
                true => (PERIOD, batch),
                false => (Duration::from_micros(gap), 1),
            };
            now += time;
            (0..requests).for_each(|_| moderation.count_request());
            is_polled = moderation.ran_empty(now);
            is_polled
        };
        (0..10_000).filter(round).count()
    }

    #[test]
    fn a_stream_is_polled_until_soon_after_its_end() {
        let mut moderation = Moderation::default();
        assert_eq!(
            polled_rounds(&mut moderation, 6, 40),
            10_001 - FEWEST_DOORBELLS as usize
        );
        let times = (1..).map(|round| PERIOD * round);
        let start = moderation.since;
        let in_vain = times.take_while(|&it| moderation.ran_empty(start + it));
        assert_eq!(in_vain.last(), Some(MAX_LEAD));
    }

    #[test]
    fn a_program_that_waits_for_its_requests_is_seldom_delayed() {
        assert_eq!(polled_rounds(&mut Moderation::default(), 20, 1), 0);
        for (gap, window) in [(6, 1), (2, 4)] {
            let rounds = polled_rounds(&mut Moderation::default(), gap, window);
            assert!((1..=10).contains(&rounds), "{rounds}");
        }
    }
}
