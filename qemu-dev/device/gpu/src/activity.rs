// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU's utilisation: the share of the time in which a kernel runs.

use std::time::Duration;

const WINDOW: Duration = Duration::from_millis(250);

/// Divides time into windows, and keeps the busy time of the last whole one. It needs no timer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    is_busy: bool,
    /// The time up to which the other fields are true.
    updated: Duration,
    busy_in_this_window: Duration,
    busy_in_last_window: Duration,
}

impl Activity {
    pub fn set_busy(&mut self, is_busy: bool, now: Duration) {
        self.advance(now);
        self.is_busy = is_busy;
    }

    pub fn percent(mut self, now: Duration) -> u32 {
        self.advance(now);
        let percent = 100 * self.busy_in_last_window.as_nanos() / WINDOW.as_nanos();
        percent.try_into().unwrap_or(100)
    }

    fn advance(&mut self, now: Duration) {
        let now = now.max(self.updated);
        let is_busy = u32::from(self.is_busy);
        let window = |time: Duration| time.as_nanos() / WINDOW.as_nanos();
        let phase = |time: Duration| Duration::from_nanos_u128(time.as_nanos() % WINDOW.as_nanos());
        match window(now) - window(self.updated) {
            0 => self.busy_in_this_window += (now - self.updated) * is_busy,
            windows => {
                self.busy_in_last_window = match windows {
                    1 => self.busy_in_this_window + (WINDOW - phase(self.updated)) * is_busy,
                    _ => WINDOW * is_busy,
                };
                self.busy_in_this_window = phase(now) * is_busy;
            }
        }
        self.updated = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figure_is_that_of_the_last_whole_window() {
        let at = Duration::from_millis;
        let mut activity = Activity::default();
        activity.set_busy(true, at(50));
        activity.set_busy(false, at(100));
        activity.set_busy(true, at(200));
        assert_eq!(activity.percent(at(249)), 0);
        assert_eq!(activity.percent(at(250)), 40);
        assert_eq!(activity.percent(at(60_000)), 100);
        activity.set_busy(false, at(375));
        assert_eq!(activity.percent(at(499)), 40);
        assert_eq!(activity.percent(at(500)), 50);
        assert_eq!(activity.percent(at(750)), 0);
    }
}
