// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The program that a simulated host runs: it opens its flows, posts their writes and takes their
//! completions.
//!
//! It acts only on its own host's clock and on what reaches its own adapter. So the results do not
//! depend on the order in which the engine visits the hosts.

mod connections;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use cnuas_scenario::{Addresses, Pattern, Profile, Scenario};
use cnuas_uapi::abi::{self, cnuas_cqe};
use cnuas_wire::{Frame, Time};

use crate::cm::CmConnection;
use crate::driver::{Driver, RemoteBuffer, SendQueue};
use crate::ledger::{Failure, FlowId, FlowState, Ledger};

/// What a timer does. Those of one moment run in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    /// The flow joins the backlog.
    Start(FlowId),
    /// The first flow of the backlog tries again to get a queue pair at its receiver.
    OpenFlows,
    /// A guest is asked again for the flow's connection.
    Ask(FlowId),
    /// A write of the flow reaches the adapter. The number keeps the writes in order.
    Write(u64, FlowId, Write),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Write {
    length: u32,
    ends_step: bool,
}

/// The sender's end of a flow.
struct Connection {
    qpn: u32,
    /// `None` until a guest has accepted the connection.
    queue: Option<SendQueue>,
    peer: Peer,
    buffer: RemoteBuffer,
    /// The most writes that may be outstanding, and how many are.
    depth: u32,
    outstanding: u32,
    /// The steps that are wholly posted, and the posted bytes of the next.
    posted_steps: u32,
    posted_bytes: u64,
    /// When the last write reaches the adapter.
    last_write: Time,
}

enum Peer {
    Simulated { qpn: u32 },
    Guest { cm: Box<CmConnection>, requests: u8 },
}

pub struct Program {
    pub driver: Driver,
    pub addresses: Addresses,
    /// The frames that the host's software has made, which go out before the adapter's.
    pub own_frames: VecDeque<Frame>,
    endpoint: u16,
    pub scenario: Rc<Scenario>,
    profile: Rc<Profile>,
    ledger: Rc<RefCell<Ledger>>,
    timers: BinaryHeap<Reverse<(Time, Action)>>,
    /// The flows that have started, and wait for a queue pair.
    backlog: VecDeque<FlowId>,
    sending: BTreeMap<FlowId, Connection>,
    /// The flow of each queue pair that sends.
    flow_of: BTreeMap<u32, FlowId>,
    /// The queue pairs that receive. Their send queues are unused.
    receiving: BTreeMap<u32, SendQueue>,
    /// Counts the writes, and the connections to guests.
    serial: u64,
}

/// A cost of a timing profile, to the nearest nanosecond.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "costs are checked"
)]
#[inline]
pub fn nanoseconds(cost: f64) -> Duration {
    Duration::from_nanos((cost + 0.5) as u64)
}

impl Program {
    pub fn new(
        endpoint: u16,
        addresses: Addresses,
        scenario: Rc<Scenario>,
        profile: Rc<Profile>,
        ledger: Rc<RefCell<Ledger>>,
    ) -> Self {
        Self {
            driver: Driver::new(&addresses),
            addresses,
            own_frames: VecDeque::new(),
            endpoint,
            scenario,
            profile,
            ledger,
            timers: BinaryHeap::new(),
            backlog: VecDeque::new(),
            sending: BTreeMap::new(),
            flow_of: BTreeMap::new(),
            receiving: BTreeMap::new(),
            serial: 0,
        }
    }

    /// Has the flow `id` start at `time`.
    pub fn schedule(&mut self, id: FlowId, time: Time) {
        self.set_timer(time, Action::Start(id));
    }

    fn set_timer(&mut self, time: Time, action: Action) {
        self.timers.push(Reverse((time, action)));
    }

    /// When [`Self::run_timer`] is due.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.timers.peek().map(|Reverse((time, _))| *time)
    }

    /// Runs the earliest timer.
    pub fn run_timer(&mut self) {
        match self.timers.pop().map(|Reverse((_, action))| action) {
            Some(Action::Start(id)) => {
                self.backlog.push_back(id);
                self.open_flows();
            }
            Some(Action::OpenFlows) => self.open_flows(),
            Some(Action::Ask(id)) => _ = self.ask_guest(id),
            Some(Action::Write(_, id, write)) => _ = self.write(id, write),
            None => {}
        }
    }

    /// Acts on all completions.
    #[inline]
    pub fn poll(&mut self) {
        while let Some(completion) = self.driver.poll() {
            if completion.opcode & abi::CNUAS_WC_RECV == 0 {
                self.complete_write(&completion);
            } else if completion.status == abi::CNUAS_WC_SUCCESS {
                self.complete_step(completion.immediate);
            }
        }
    }

    /// Notes that a step of the flow `id` has arrived here.
    fn complete_step(&mut self, id: FlowId) -> Option<()> {
        let mut ledger = self.ledger.borrow_mut();
        let flow = ledger
            .flow(id)
            .filter(|flow| flow.receiver == self.endpoint)?;
        flow.delivered = Some(self.driver.now);
        let fed = flow.feeds?;
        ledger.flow(fed)?.released_steps += 1;
        drop(ledger);
        self.post(fed)
    }

    fn complete_write(&mut self, completion: &cnuas_cqe) -> Option<()> {
        let id = *self.flow_of.get(&completion.qpn)?;
        if completion.status != abi::CNUAS_WC_SUCCESS {
            return self.fail(id, Failure::Completion(completion.status));
        }
        let (connection, mut ledger) = (self.sending.get_mut(&id)?, self.ledger.borrow_mut());
        let length = connection.queue.as_mut()?.complete(completion.tag)?;
        connection.outstanding -= 1;
        ledger.acknowledged += length;
        let flow = ledger.flow(id)?;
        flow.acknowledged += length;
        let is_finished = connection.outstanding == 0 && connection.posted_steps == flow.steps;
        drop(ledger);
        match is_finished {
            true => self.end(id, FlowState::Finished(self.driver.now)),
            false => self.post(id),
        }
    }

    /// Posts as many of a flow's writes as it may. Each reaches the adapter after the profile's
    /// latency.
    fn post(&mut self, id: FlowId) -> Option<()> {
        let (now, latency) = (self.driver.now, &self.profile.latency);
        let connection = self.sending.get_mut(&id).filter(|it| it.queue.is_some())?;
        let mut ledger = self.ledger.borrow_mut();
        let origin = ledger.origin;
        let flow = ledger.flow(id)?;
        let workload = self.scenario.workloads.get(usize::from(flow.workload))?;
        let duration = workload
            .duration
            .filter(|_| workload.pattern != Pattern::Random);
        let is_over = duration.is_some_and(|it| now >= origin + workload.start.get() + it.get());
        let message = workload.message.min(connection.buffer.length);

        while connection.outstanding < connection.depth
            && connection.posted_steps < flow.steps.min(flow.released_steps)
        {
            let left = flow.step_bytes - connection.posted_bytes;
            let length = left.try_into().unwrap_or(u32::MAX).min(message);
            // Once the workload's time is over, the next write is the flow's last.
            let ends_step = u64::from(length) == left || is_over;
            connection.outstanding += 1;
            connection.posted_steps += u32::from(ends_step);
            connection.posted_bytes = if ends_step {
                0
            } else {
                connection.posted_bytes + u64::from(length)
            };

            let fetch = if length > self.profile.inline_bytes {
                latency.fetch_ns
            } else {
                0.0
            };
            connection.last_write = connection
                .last_write
                .max(now + nanoseconds(latency.request_ns + fetch));
            self.serial += 1;
            let action = Action::Write(self.serial, id, Write { length, ends_step });
            self.timers.push(Reverse((connection.last_write, action)));
        }
        Some(())
    }

    /// A step's last write tells a simulated receiver which flow it belongs to.
    fn write(&mut self, id: FlowId, Write { length, ends_step }: Write) -> Option<()> {
        let connection = self.sending.get_mut(&id)?;
        let immediate =
            (ends_step && matches!(connection.peer, Peer::Simulated { .. })).then_some(id);
        let queue_pair = (connection.qpn, connection.queue.as_mut()?);
        self.driver
            .write(queue_pair, connection.buffer, length, immediate)
    }

    fn fail(&mut self, id: FlowId, failure: Failure) -> Option<()> {
        self.end(id, FlowState::Failed(self.driver.now, failure))
    }

    /// Closes a flow's connection, and lets other flows take its place.
    fn end(&mut self, id: FlowId, state: FlowState) -> Option<()> {
        self.close(id);
        let (now, mut ledger) = (self.driver.now, self.ledger.borrow_mut());
        ledger.end(id, state);
        if let Some(successor) = ledger.flow(id)?.successor {
            ledger.flow(successor)?.start = Some(now);
            self.backlog.push_back(successor);
        }
        if !self.backlog.is_empty() {
            self.timers.push(Reverse((now, Action::OpenFlows)));
        }
        Some(())
    }
}
