// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Chooses which queue pair sends next.

use std::collections::VecDeque;

use cnuas_wire::{PerPriority, Priorities, Priority, Qpn};

/// The part of the link for which a queue pair waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lane {
    /// A lane that flow control never stops. QP0 sends here. Any other datagram queue pair waits
    /// here until it has fetched a request, whose address tells its real lane.
    #[default]
    Free,
    /// An Ethernet priority or a data virtual lane.
    Data(Priority),
}

/// A kind of work. Each kind has its own queue of queue pairs, so that no kind can starve another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum WorkKind {
    /// An ACK, a NAK or a CNP. These never wait behind other queue pairs' data, because the peer's
    /// timer is running.
    Acknowledge,
    /// A packet of the response to a read or an atomic.
    ReadResponse,
    #[default]
    Request,
    /// Completions of a failed queue pair or send queue, which need no room on the link.
    Flush,
}

impl WorkKind {
    /// How many steps of this work a queue pair takes in a row, before the next queue pair has a
    /// turn.
    fn steps_per_turn(self) -> u8 {
        match self {
            // The peers' timers run while these wait, so each queue pair must get its turn as soon
            // as possible.
            Self::Acknowledge | Self::ReadResponse => 1,
            Self::Request | Self::Flush => 8,
        }
    }

    /// The kind of work that gets the link after this one.
    fn following(self) -> Self {
        match self {
            Self::Acknowledge => Self::ReadResponse,
            Self::ReadResponse => Self::Request,
            Self::Request | Self::Flush => Self::Acknowledge,
        }
    }
}

/// Queue pairs that take turns. A queue pair that has run out of work or has been destroyed stays
/// in the queue until its turn comes.
#[derive(Default)]
struct RoundRobin {
    waiting: VecDeque<Qpn>,
    /// A bit for each queue pair number in `waiting`. The bit is kept here and not in the queue
    /// pair, so that a reused number is not queued twice.
    is_waiting: Vec<u64>,
    /// The steps that the first queue pair has taken in its present turn.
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

    /// Records whether `qpn` is queued, and returns whether it was before.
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
    /// The kind of work that used the lane last.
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
    /// The data lanes on which a queue pair waits.
    busy: Priorities,
    flushes: RoundRobin,
}

impl Scheduler {
    /// Queues a queue pair for `work` on `lane`, unless it is queued there already. Flushing
    /// ignores the lane.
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

    /// Returns the next kind of work that is waiting for `lane`, and the first queue pair in its
    /// queue.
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

    /// Notes that the first queue pair in a queue has taken a step, and whether it has more of that
    /// work.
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

    /// Like [`Self::stepped`], for the queue of queue pairs that have requests to flush.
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
