// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which queue pair wakes next.

use std::collections::BTreeSet;

use cnuas_wire::{Qpn, Time};

/// When to look at each queue pair's timer.
///
/// Every ACK pushes a deadline back. An alarm does not follow: it rings early, finds the timer
/// still running, and is set again. So a busy queue pair comes here once per timeout.
#[derive(Default)]
pub(crate) struct QpAlarms(BTreeSet<(Time, Qpn)>);

impl QpAlarms {
    /// Makes sure that `alarm`, which belongs to `qpn`, rings no later than `deadline`.
    pub fn set(&mut self, qpn: Qpn, alarm: &mut Option<Time>, deadline: Time) {
        if alarm.is_none_or(|time| deadline < time) {
            self.cancel(qpn, alarm);
            self.0.insert((deadline, qpn));
            *alarm = Some(deadline);
        }
    }

    pub fn cancel(&mut self, qpn: Qpn, alarm: &mut Option<Time>) {
        if let Some(time) = alarm.take() {
            self.0.remove(&(time, qpn));
        }
    }

    pub fn earliest(&self) -> Option<Time> {
        self.0.first().map(|&(time, _)| time)
    }

    /// Removes an alarm that has rung, and returns its queue pair.
    pub fn take_due(&mut self, now: Time) -> Option<Qpn> {
        self.earliest().filter(|&time| time <= now)?;
        self.0.pop_first().map(|(_, qpn)| qpn)
    }
}
