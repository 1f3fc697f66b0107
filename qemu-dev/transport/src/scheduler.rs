// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which queue pair works next, and which wakes next.

use std::collections::{BTreeSet, VecDeque};

use cnuas_wire::{Qpn, Time};

/// A kind of work. Each has its own line of queue pairs, so that none can starve another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// An ACK or NAK. These never queue behind other queue pairs' data: a timer awaits each.
    Acknowledge,
    /// A packet of the response to a read or an atomic.
    ReadResponse,
    Request,
    /// Completions of a failed queue pair or send queue, which need no room on the link.
    Flush,
}

impl Lane {
    /// The steps that a queue pair takes before the next in this lane has a turn.
    fn steps_per_turn(self) -> u8 {
        match self {
            // The peer's timers run while these wait, so a round must be as short as it can be.
            Self::Acknowledge | Self::ReadResponse => 1,
            Self::Request | Self::Flush => 8,
        }
    }

    /// The lane that gets the link after this one.
    fn following(self) -> Self {
        match self {
            Self::Acknowledge => Self::ReadResponse,
            Self::ReadResponse => Self::Request,
            Self::Request | Self::Flush => Self::Acknowledge,
        }
    }
}

/// Queue pairs that take turns. One that has lost its work, or is gone, leaves at its next step.
#[derive(Default)]
pub(crate) struct Line {
    waiting: VecDeque<Qpn>,
    /// By number. It outlives a queue pair, so that a reused number is not in the line twice.
    is_waiting: Vec<bool>,
    /// Taken by the first in its present turn.
    steps: u8,
}

impl Line {
    pub fn join(&mut self, qpn: Qpn) {
        if !self.mark(qpn, true) {
            self.waiting.push_back(qpn);
        }
    }

    pub fn first(&self) -> Option<Qpn> {
        self.waiting.front().copied()
    }

    fn stepped(&mut self, has_more: bool, steps_per_turn: u8) {
        self.steps += 1;
        if has_more && self.steps < steps_per_turn {
            return;
        }
        self.steps = 0;
        if let Some(qpn) = self.waiting.pop_front() {
            self.mark(qpn, has_more);
            self.waiting.extend(has_more.then_some(qpn));
        }
    }

    /// Records whether `qpn` waits, and returns whether it did.
    fn mark(&mut self, qpn: Qpn, waits: bool) -> bool {
        let index = qpn.get() as usize;
        if index >= self.is_waiting.len() {
            self.is_waiting.resize(index + 1, false);
        }
        let mark = self.is_waiting.get_mut(index);
        mark.is_some_and(|mark| std::mem::replace(mark, waits))
    }
}

pub(crate) struct Scheduler {
    acknowledges: Line,
    read_responses: Line,
    requests: Line,
    flushes: Line,
    /// The lane that had the link last.
    served: Lane,
}

impl Scheduler {
    pub fn new() -> Self {
        Self {
            acknowledges: Line::default(),
            read_responses: Line::default(),
            requests: Line::default(),
            flushes: Line::default(),
            served: Lane::Request,
        }
    }

    pub fn line(&mut self, lane: Lane) -> &mut Line {
        match lane {
            Lane::Acknowledge => &mut self.acknowledges,
            Lane::ReadResponse => &mut self.read_responses,
            Lane::Request => &mut self.requests,
            Lane::Flush => &mut self.flushes,
        }
    }

    /// Notes that the first in `lane` has taken a step, and whether it has more to do there.
    pub fn stepped(&mut self, lane: Lane, has_more: bool) {
        self.line(lane).stepped(has_more, lane.steps_per_turn());
    }

    /// Gives the link to the next lane that wants it.
    pub fn next_for_link(&mut self) -> Option<(Lane, Qpn)> {
        let last = self.served;
        loop {
            self.served = self.served.following();
            match self.line(self.served).first() {
                Some(qpn) => return Some((self.served, qpn)),
                None if self.served == last => return None,
                None => {}
            }
        }
    }

    pub fn wants_link(&self) -> bool {
        let lines = [&self.acknowledges, &self.read_responses, &self.requests];
        lines.iter().any(|line| line.first().is_some())
    }

    pub fn wants_flush(&self) -> bool {
        self.flushes.first().is_some()
    }
}

/// When to look at each queue pair's timer.
///
/// Every ACK pushes a deadline back. An alarm does not follow: it rings early, finds the timer
/// still running, and is set again. So a busy queue pair comes here once per timeout.
#[derive(Default)]
pub(crate) struct Alarms(BTreeSet<(Time, Qpn)>);

impl Alarms {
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
