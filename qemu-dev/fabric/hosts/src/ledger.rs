// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What all hosts of a fabric share: the flows, and the means to connect to each other.
//!
//! Hosts exchange queue pair numbers here, outside the fabric and in no time, as an MPI library's
//! launcher would have done beforehand.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::ops::Range;

use cnuas_uapi::abi;
use cnuas_wire::{Lid, Time};

/// The numbers that hosts give to their queue pairs.
const QPNS: Range<u32> = 2..16_384;

/// A flow's place in [`Ledger::flows`].
pub type FlowId = u32;

/// One RC queue pair's worth of data. A flow has one step, unless it is part of a ring or a
/// ping-pong.
#[derive(Clone, Debug)]
pub struct Flow {
    /// The index of its workload.
    pub workload: u16,
    /// The index of the endpoint that sends.
    pub sender: u16,
    /// The index of the endpoint that receives.
    pub receiver: u16,
    /// The UDP source port, which picks the flow's path through a routed fabric.
    pub source_port: u16,
    /// The bytes of each step.
    pub step_bytes: u64,
    /// The number of steps.
    pub steps: u32,
    /// How many steps may be sent so far.
    pub(crate) released_steps: u32,
    /// The receiver's flow that may send one more step whenever one of this flow's has arrived.
    pub(crate) feeds: Option<FlowId>,
    /// The sender's flow that starts when this one ends.
    pub(crate) successor: Option<FlowId>,
    /// When it starts. That is not known for a flow whose predecessor still runs.
    pub start: Option<Time>,
    /// When the receiver had the last byte of its latest step. A real guest does not tell.
    pub delivered: Option<Time>,
    /// The bytes that the receiver has acknowledged.
    pub acknowledged: u64,
    /// Whether it has ended.
    pub state: FlowState,
}

/// Whether a flow has ended, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowState {
    /// It runs, or has yet to start.
    Unfinished,
    /// The sender has the completion of its last write.
    Finished(Time),
    /// It cannot go on.
    Failed(Time, Failure),
}

/// Why a flow has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A write has completed with this status.
    Completion(u32),
    /// The sender or the receiver has no active port of the right link layer.
    NoPort,
    /// The guest has not answered the request for a connection.
    NoAnswer,
    /// The guest has refused or closed the connection.
    Refused,
    /// Another flow of its ring has failed.
    BrokenRing,
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completion(abi::CNUAS_WC_RETRY_EXC_ERR) => out.write_str("retry exceeded"),
            Self::Completion(status) => write!(out, "a write completed with the status {status}"),
            Self::BrokenRing => out.write_str("another flow of the ring has failed"),
            Self::NoPort => out.write_str("a port is not active"),
            Self::NoAnswer => out.write_str("the guest did not answer"),
            Self::Refused => {
                out.write_str("the guest refused the connection; is cnuas-sink running there?")
            }
        }
    }
}

/// What other hosts know of an endpoint.
#[derive(Default)]
pub struct Contact {
    /// Whether a simulated host is there, and no real guest.
    pub is_simulated: bool,
    /// Its LID, if it is on InfiniBand and has one.
    pub lid: Option<Lid>,
    /// The queue pairs that it must make when their first packet comes, each with its flow and the
    /// sender's queue pair.
    pub to_open: BTreeMap<u32, (FlowId, u32)>,
    /// The queue pairs that it must destroy, each with the time from which it may.
    pub to_close: BTreeSet<(Time, u32)>,
    used_qpns: BTreeSet<u32>,
    last_qpn: u32,
}

impl Contact {
    /// Takes a free queue pair number. The numbers cycle, so that a late packet of an old flow finds
    /// no queue pair.
    pub fn take_qpn(&mut self) -> Option<u32> {
        (self.used_qpns.len() < QPNS.len()).then_some(())?;
        let mut candidates = (self.last_qpn + 1).max(QPNS.start)..QPNS.end;
        self.last_qpn = candidates
            .by_ref()
            .chain(QPNS)
            .find(|qpn| !self.used_qpns.contains(qpn))?;
        self.used_qpns.insert(self.last_qpn);
        Some(self.last_qpn)
    }

    pub fn free_qpn(&mut self, qpn: u32) {
        self.used_qpns.remove(&qpn);
    }

    /// Forgets all connections.
    pub fn reset(&mut self) {
        self.to_open.clear();
        self.to_close.clear();
        self.used_qpns.clear();
    }
}

#[derive(Default)]
pub struct Ledger {
    pub flows: Vec<Flow>,
    /// One for each endpoint.
    pub contacts: Vec<Contact>,
    /// The time from which the workloads' times count.
    pub origin: Time,
    pub unfinished: usize,
    /// The bytes of all flows that have been acknowledged.
    pub acknowledged: u64,
}

impl Ledger {
    pub fn flow(&mut self, id: FlowId) -> Option<&mut Flow> {
        self.flows.get_mut(id as usize)
    }

    /// Records how a flow has ended, unless it has ended before. A failure ends its whole ring, whose
    /// other flows would wait for ever.
    pub fn end(&mut self, mut id: FlowId, mut state: FlowState) -> Option<()> {
        let first = id;
        loop {
            let flow = self.flows.get_mut(id as usize)?;
            if flow.state == FlowState::Unfinished {
                flow.state = state;
                self.unfinished = self.unfinished.saturating_sub(1);
            }
            let FlowState::Failed(time, _) = state else {
                return Some(());
            };
            (id, state) = (
                flow.feeds.filter(|&next| next != first)?,
                FlowState::Failed(time, Failure::BrokenRing),
            );
        }
    }

    pub fn contact(&mut self, endpoint: u16) -> Option<&mut Contact> {
        self.contacts.get_mut(usize::from(endpoint))
    }
}
