// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which queue pair works next.

use std::collections::VecDeque;

use cnuas_wire::{PerPriority, Priorities, Priority, Qpn};

/// The part of the link for which a queue pair waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lane {
    /// None that flow control can close. It takes the packets of QP0, and a datagram queue pair
    /// waits here until its next request has told where it belongs.
    #[default]
    Free,
    /// An Ethernet priority or a data virtual lane.
    Data(Priority),
}

/// A kind of work. Each has its own line of queue pairs, so that none can starve another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum WorkKind {
    /// An ACK, a NAK or a CNP. These never queue behind other queue pairs' data: a timer awaits each.
    Acknowledge,
    /// A packet of the response to a read or an atomic.
    ReadResponse,
    #[default]
    Request,
    /// Completions of a failed queue pair or send queue, which need no room on the link.
    Flush,
}

impl WorkKind {
    /// The steps that a queue pair takes before the next with this work has a turn.
    fn steps_per_turn(self) -> u8 {
        match self {
            // The peer's timers run while these wait, so a round must be as short as it can be.
            Self::Acknowledge | Self::ReadResponse => 1,
            Self::Request | Self::Flush => 8,
        }
    }

    /// The work that gets the link after this one.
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
struct RoundRobin {
    waiting: VecDeque<Qpn>,
    /// A bit for each number. It outlives a queue pair, so that a reused number is not in the
    /// line twice.
    is_waiting: Vec<u64>,
    /// Taken by the first in its present turn.
    steps: u8,
}

impl RoundRobin {
    fn join(&mut self, qpn: Qpn) {
        if !self.mark(qpn, true) {
            self.waiting.push_back(qpn);
        }
    }

    fn first(&self) -> Option<Qpn> {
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
        let (index, bit) = (
            (qpn.get() / u64::BITS) as usize,
            1 << (qpn.get() % u64::BITS),
        );
        if index >= self.is_waiting.len() {
            self.is_waiting.resize(index + 1, 0);
        }
        self.is_waiting.get_mut(index).is_some_and(|word| {
            let marked = if waits { *word | bit } else { *word & !bit };
            std::mem::replace(word, marked) & bit != 0
        })
    }
}

/// The queue pairs that wait for one lane.
#[derive(Default)]
struct LaneQueues {
    acknowledges: RoundRobin,
    read_responses: RoundRobin,
    requests: RoundRobin,
    /// The work that had the lane last.
    served: WorkKind,
}

impl LaneQueues {
    #[inline]
    fn line(&mut self, work: WorkKind) -> &mut RoundRobin {
        match work {
            WorkKind::Acknowledge => &mut self.acknowledges,
            WorkKind::ReadResponse => &mut self.read_responses,
            WorkKind::Request | WorkKind::Flush => &mut self.requests,
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        let lines = [&self.acknowledges, &self.read_responses, &self.requests];
        lines.iter().all(|line| line.first().is_none())
    }
}

#[derive(Default)]
pub(crate) struct Scheduler {
    free: LaneQueues,
    data: PerPriority<LaneQueues>,
    /// The data lanes whose lines are not empty.
    busy: Priorities,
    flushes: RoundRobin,
}

impl Scheduler {
    /// Puts a queue pair in line, unless it is there already. Flushing needs no lane.
    #[inline]
    pub fn join(&mut self, lane: Lane, work: WorkKind, qpn: Qpn) {
        if work == WorkKind::Flush {
            return self.flushes.join(qpn);
        }
        self.lines(lane).line(work).join(qpn);
        if let Lane::Data(priority) = lane {
            self.busy.set(priority, true);
        }
    }

    /// Gives `lane` to the next work that wants it.
    #[inline]
    pub fn next_in(&mut self, lane: Lane) -> Option<(WorkKind, Qpn)> {
        let lines = self.lines(lane);
        let last = lines.served;
        loop {
            lines.served = lines.served.following();
            match lines.line(lines.served).first() {
                Some(qpn) => return Some((lines.served, qpn)),
                None if lines.served == last => return None,
                None => {}
            }
        }
    }

    /// Notes that the first in a line has taken a step, and whether it has more to do there.
    #[inline]
    pub fn stepped(&mut self, lane: Lane, work: WorkKind, has_more: bool) {
        let lines = self.lines(lane);
        lines.line(work).stepped(has_more, work.steps_per_turn());
        if let (Lane::Data(priority), true) = (lane, !has_more && lines.is_empty()) {
            self.busy.set(priority, false);
        }
    }

    pub fn next_to_flush(&self) -> Option<Qpn> {
        self.flushes.first()
    }

    /// Like [`Self::stepped`], for the first that had something to flush.
    pub fn flushed(&mut self, has_more: bool) {
        self.flushes
            .stepped(has_more, WorkKind::Flush.steps_per_turn());
    }

    #[inline]
    pub fn busy_lanes(&self) -> Priorities {
        self.busy
    }

    #[inline]
    pub fn wants_free_lane(&self) -> bool {
        !self.free.is_empty()
    }

    #[inline]
    fn lines(&mut self, lane: Lane) -> &mut LaneQueues {
        match lane {
            Lane::Free => &mut self.free,
            Lane::Data(priority) => &mut self.data[priority],
        }
    }
}
