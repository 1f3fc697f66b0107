// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a trial knows of its connections, and so expects of them.

use std::collections::{BTreeMap, VecDeque};

use cnuas_uapi::abi::*;
use cnuas_wire::Service;

use super::arena::{Arena, Lease, Loan};
use crate::verbs::{Qp, Srq};

/// The `wr_id` of a request. Later requests have higher ones.
pub type Id = u64;

/// A request in a send queue.
pub struct Request {
    pub id: Id,
    pub opcode: u32,
    pub is_signalled: bool,
    /// Its own buffer, unless it is inline or has no data.
    pub local: Option<Loan>,
    /// The status that it has earned by being wrong.
    pub error: Option<u32>,
    /// It is wrong or follows a wrong one, and so must have no effect.
    pub is_doomed: bool,
}

/// The memory that a peer's write or read names.
pub struct Target {
    pub loan: Loan,
    /// A key that allows nothing else, and may be destroyed at any time.
    pub own_key: Option<u32>,
}

/// What a receive request should complete with.
pub struct Message {
    pub id: Id,
    /// A write only tells its length.
    pub is_write: bool,
    pub data: Vec<u8>,
    pub immediate: Option<u32>,
}

/// A queue pair, with what its peer has sent towards it.
pub struct End {
    pub host: usize,
    /// `None` once it is destroyed or reset.
    pub qp: Option<Qp>,
    pub qpn: u32,
    /// Which of its host's shared queues it receives from.
    pub shared: Option<usize>,
    pub requests: VecDeque<Request>,
    pub receives: VecDeque<(Id, Lease)>,
    pub messages: VecDeque<Message>,
    pub targets: BTreeMap<Id, Target>,
    /// The keys of its targets, present and past.
    pub keys: Vec<u32>,
    /// What the peer's atomics work on.
    pub word: Option<Lease>,
    /// The word after the last atomic that has completed, and after each later one.
    pub values: VecDeque<u64>,
    /// It has posted a wrong request.
    pub is_doomed: bool,
    /// A request has completed with an error, so all later ones must be flushed.
    pub has_failed: bool,
    pub has_reached_last_wqe: bool,
}

pub struct Connection {
    pub service: Service,
    pub ends: [End; 2],
    pub has_finite_rnr_retry: bool,
    /// The trial has given it a reason to fail. Without one, every request must succeed.
    pub is_disturbed: bool,
}

impl Connection {
    pub fn is_reliable(&self) -> bool {
        matches!(self.service, Service::Rc | Service::Xrc)
    }

    /// One end, and then the other.
    pub fn ends_from(&mut self, side: usize) -> (&mut End, &mut End) {
        let [first, second] = &mut self.ends;
        match side {
            0 => (first, second),
            _ => (second, first),
        }
    }
}

pub struct SharedQueue {
    pub queue: Srq,
    pub receives: BTreeMap<Id, Lease>,
}

/// The software on one adapter.
pub struct Guest {
    pub arena: Arena,
    /// The plain queue, and that of XRC.
    pub shared: [SharedQueue; 2],
}

/// The opcode with which a send request completes.
pub fn completion_of(opcode: u32) -> u32 {
    match opcode {
        CNUAS_WR_RDMA_WRITE | CNUAS_WR_RDMA_WRITE_WITH_IMM => CNUAS_WC_RDMA_WRITE,
        CNUAS_WR_RDMA_READ => CNUAS_WC_RDMA_READ,
        CNUAS_WR_COMPARE_SWAP => CNUAS_WC_COMPARE_SWAP,
        CNUAS_WR_FETCH_ADD => CNUAS_WC_FETCH_ADD,
        CNUAS_WR_ATOMIC_WRITE => CNUAS_WC_ATOMIC_WRITE,
        CNUAS_WR_FLUSH => CNUAS_WC_FLUSH,
        _ => CNUAS_WC_SEND,
    }
}

/// Whether a request works on its peer's word.
pub fn is_atomic(opcode: u32) -> bool {
    matches!(
        opcode,
        CNUAS_WR_COMPARE_SWAP | CNUAS_WR_FETCH_ADD | CNUAS_WR_ATOMIC_WRITE
    )
}

/// Whether a request uses up one of its peer's receive requests.
pub fn needs_receive(opcode: u32) -> bool {
    completion_of(opcode) == CNUAS_WC_SEND || opcode == CNUAS_WR_RDMA_WRITE_WITH_IMM
}
