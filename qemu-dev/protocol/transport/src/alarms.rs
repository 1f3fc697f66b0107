// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The deadlines of all queue pairs, earliest first.

use std::collections::BTreeSet;

use cnuas_wire::{Qpn, Time};

/// For each queue pair with a running timer, the time at which to check that timer.
///
/// Every ACK moves a queue pair's deadline later, but its alarm is left where it is. The alarm then
/// goes off early, finds the timer still running, and is set again. So a busy queue pair updates
/// this set once per timeout, and not once per packet.
#[derive(Default)]
pub(crate) struct QpAlarms(BTreeSet<(Time, Qpn)>);

impl QpAlarms {
    /// Makes sure that the alarm of `qpn` goes off no later than `deadline`. `alarm` is the queue
    /// pair's own record of when that is.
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

    /// Removes one alarm that is due, and returns the number of its queue pair.
    pub fn take_due(&mut self, now: Time) -> Option<Qpn> {
        self.earliest().filter(|&time| time <= now)?;
        self.0.pop_first().map(|(_, qpn)| qpn)
    }
}
