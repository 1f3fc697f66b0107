// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The model: what a trial knows about its connections, and so expects from them.

use std::collections::{BTreeMap, VecDeque};

use cnuas_uapi::abi::*;
use cnuas_wire::Service;

use super::arena::{Lease, Loan, RegionArena};
use crate::verbs::{Qp, Srq};

/// The `wr_id` of a request. Later requests have higher ones.
pub type RequestId = u64;

/// A request in a send queue.
pub struct PostedRequest {
    pub id: RequestId,
    pub opcode: u32,
    pub is_signalled: bool,
    /// The request's local buffer, unless the request is inline or has no data.
    pub local: Option<Loan>,
    /// The status with which the request must fail, if it was made wrong on purpose.
    pub error: Option<u32>,
    /// The request is wrong, or follows a wrong one on its queue pair. It must have no effect.
    pub is_doomed: bool,
    pub effect: Option<KeyEffect>,
}

impl PostedRequest {
    /// Takes back the memory of a request that has failed, or will never complete.
    pub fn cancel(self, arena: &mut RegionArena) {
        if let Some(mut loan) = self.local {
            loan.end(arena);
        }
        if let Some(KeyEffect::Offers(offer)) = self.effect {
            offer.withdraw(arena);
        }
    }
}

/// A memory window or a fast region, as a work request has set it up.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub key: u32,
    /// `CNUAS_KEY_WINDOW_1` and so on.
    pub kind: u32,
    pub address: u64,
    /// The one operation that the grant allows: a write or a read.
    pub opcode: u32,
}

/// A grant that the peer has yet to use, and its memory.
pub struct OfferedGrant {
    pub grant: Grant,
    pub lease: Lease,
    pub length: usize,
}

/// What a request does to a key if it succeeds.
pub enum KeyEffect {
    Offers(OfferedGrant),
    /// The request ends a grant of its own end, and leaves the key with the value `next`.
    Ends {
        grant: Grant,
        next: u32,
    },
    EndsPeers(Grant),
}

/// An end's windows and fast regions. A grant moves through these lists in order.
#[derive(Default)]
pub struct Grants {
    pub offered: Vec<OfferedGrant>,
    /// The peer has used these grants, and they are still valid.
    pub spent: Vec<Grant>,
    /// These grants allow nothing any more.
    pub ended: Vec<Grant>,
    /// The keys that can be granted again, and their kinds.
    pub free: Vec<(u32, u32)>,
}

/// The memory at the responder that a write or read names.
pub struct RemoteBuffer {
    pub loan: Loan,
    /// A key that covers only this memory. The trial may destroy it at any time.
    pub own_key: Option<u32>,
    /// The grant that becomes spent when the request succeeds.
    pub grant: Option<Grant>,
}

/// A message that has been sent, and that a receive request should complete with.
#[derive(Clone)]
pub struct ExpectedMessage {
    pub id: RequestId,
    /// For a write with immediate, the completion has the length, and the receive buffer gets no
    /// data.
    pub is_write: bool,
    pub data: Vec<u8>,
    /// `CNUAS_CQE_WITH_IMM` or `CNUAS_CQE_WITH_INV` and its value, or zeroes.
    pub extra: (u32, u32),
}

/// One end of a connection: a queue pair, and what its peer has sent towards it.
pub struct ConnectionEnd {
    pub host: usize,
    /// `None` once the queue pair has been destroyed or reset.
    pub qp: Option<Qp>,
    pub qpn: u32,
    /// The index of the host's shared queue that the queue pair receives from, if any.
    pub shared: Option<usize>,
    pub requests: VecDeque<PostedRequest>,
    pub receives: VecDeque<(RequestId, Lease)>,
    pub messages: VecDeque<ExpectedMessage>,
    pub targets: BTreeMap<RequestId, RemoteBuffer>,
    /// Every key that was made for this end and not yet destroyed.
    pub keys: Vec<u32>,
    pub grants: Grants,
    /// The 8 bytes that the peer's atomics work on.
    pub word: Option<Lease>,
    /// The values that the word may have: first the value after the last completed atomic, and then
    /// the value after each later one.
    pub values: VecDeque<u64>,
    /// The end has posted a wrong request, so no later request may have any effect.
    pub is_doomed: bool,
    /// A request has completed with an error, so all later ones must be flushed.
    pub has_failed: bool,
    pub has_reached_last_wqe: bool,
}

pub struct Connection {
    pub service: Service,
    pub ends: [ConnectionEnd; 2],
    /// The multicast group of which both ends are members. The first end sends to it.
    pub group: Option<[u8; 16]>,
    pub has_finite_rnr_retry: bool,
    /// The trial has given the connection a reason to fail. Without one, every request must
    /// succeed.
    pub is_disturbed: bool,
}

impl Connection {
    pub fn is_reliable(&self) -> bool {
        matches!(self.service, Service::Rc | Service::Xrc)
    }

    /// The side that sends: `side`, except that only the first end can send on XRC and to a group.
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

    /// The end on `side`, and then the other.
    pub fn ends_from(&mut self, side: usize) -> (&mut ConnectionEnd, &mut ConnectionEnd) {
        let [first, second] = &mut self.ends;
        match side {
            0 => (first, second),
            _ => (second, first),
        }
    }
}

pub struct SharedQueue {
    pub queue: Srq,
    pub receives: BTreeMap<RequestId, Lease>,
}

/// The software on one adapter.
pub struct HostSoftware {
    pub arena: RegionArena,
    /// Present if the region is paged on demand.
    pub paging: Option<super::paging::HostPaging>,
    /// The ordinary shared receive queue, and the one for XRC.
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

/// A key that only the request `id` uses.
pub fn key_for(id: RequestId) -> u32 {
    (0x100 + id as u32) << CNUAS_KEY_TAG_BITS
}
