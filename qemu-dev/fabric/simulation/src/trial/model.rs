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
    /// It is wrong or was posted on a doomed [`End`], and so must have no effect.
    pub is_doomed: bool,
    pub effect: Option<Effect>,
}

impl Request {
    /// Takes back the memory of a request that has failed, or will never complete.
    pub fn cancel(self, arena: &mut Arena) {
        if let Some(mut loan) = self.local {
            loan.end(arena);
        }
        if let Some(Effect::Offers(offer)) = self.effect {
            offer.withdraw(arena);
        }
    }
}

/// A window or a fast region, as a work request has set it.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub key: u32,
    /// `CNUAS_KEY_WINDOW_1` and so on.
    pub kind: u32,
    pub address: u64,
    /// The one request that it allows: a write or a read.
    pub opcode: u32,
}

/// A grant that the peer has yet to use, and its memory.
pub struct Offer {
    pub grant: Grant,
    pub lease: Lease,
    pub length: usize,
}

/// What a request does to a key if it succeeds.
pub enum Effect {
    Offers(Offer),
    /// It ends a grant of its own end's, and leaves the key with the value `next`.
    Ends {
        grant: Grant,
        next: u32,
    },
    EndsPeers(Grant),
}

/// An end's windows and fast regions, in the order of their life.
#[derive(Default)]
pub struct Grants {
    pub offered: Vec<Offer>,
    /// The peer has used them, and they are still valid.
    pub spent: Vec<Grant>,
    /// They allow nothing any more.
    pub ended: Vec<Grant>,
    /// The keys that can be granted again, and their kinds.
    pub free: Vec<(u32, u32)>,
}

/// The memory that a peer's write or read names.
pub struct Target {
    pub loan: Loan,
    /// A key that allows nothing else, and may be destroyed at any time.
    pub own_key: Option<u32>,
    /// What is spent once the request has succeeded.
    pub grant: Option<Grant>,
}

/// What a receive request should complete with.
#[derive(Clone)]
pub struct Message {
    pub id: Id,
    /// A write only tells its length.
    pub is_write: bool,
    pub data: Vec<u8>,
    /// `CNUAS_CQE_WITH_IMM` or `CNUAS_CQE_WITH_INV` and its value, or zeroes.
    pub extra: (u32, u32),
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
    pub grants: Grants,
    /// What the peer's atomics work on.
    pub word: Option<Lease>,
    /// The word after the last atomic that has completed, and after each later one.
    pub values: VecDeque<u64>,
    /// It has posted a wrong request, which stops all later ones from having any effect.
    pub is_doomed: bool,
    /// A request has completed with an error, so all later ones must be flushed.
    pub has_failed: bool,
    pub has_reached_last_wqe: bool,
}

pub struct Connection {
    pub service: Service,
    pub ends: [End; 2],
    /// The multicast group of which both ends are members. The first end sends to it.
    pub group: Option<[u8; 16]>,
    pub has_finite_rnr_retry: bool,
    /// The trial has given it a reason to fail. Without one, every request must succeed.
    pub is_disturbed: bool,
}

impl Connection {
    pub fn is_reliable(&self) -> bool {
        matches!(self.service, Service::Rc | Service::Xrc)
    }

    /// `side`, unless only the first end may send.
    pub fn sender(&self, side: usize) -> usize {
        match self.service == Service::Xrc || self.group.is_some() {
            true => 0,
            false => side,
        }
    }

    /// The sides that get what `side` sends.
    pub fn receivers(&self, side: usize) -> Vec<usize> {
        let own = self.group.map(|_| side);
        own.into_iter().chain([1 - side]).collect()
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
        CNUAS_WR_BIND_MW => CNUAS_WC_BIND_MW,
        CNUAS_WR_LOCAL_INV => CNUAS_WC_LOCAL_INV,
        CNUAS_WR_FAST_REG => CNUAS_WC_FAST_REG,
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

/// A key that only this request has.
pub fn key_for(id: Id) -> u32 {
    (0x100 + id as u32) << CNUAS_KEY_TAG_BITS
}
