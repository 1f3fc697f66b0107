// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A CQ's entries, and the queues whose requests they retire.

use crate::allocation::{reserve, Arc};
use crate::cq::Cq;
use crate::errno::Result;
use crate::ibverbs::{sys, Pages};
use crate::lock::lock;
use crate::queue::Queue;
use crate::srq::Receives;
use cnuas_uapi::abi::{self, cnuas_cqe};
use cnuas_uapi::ring::{Consumer, QueueId, Side};
use cnuas_uapi::CqeFlags;
use std::sync::Mutex;

/// The flags that mean the same in a work completion.
const WC_FLAGS: CqeFlags = CqeFlags::GRH
    .union(CqeFlags::WITH_IMM)
    .union(CqeFlags::WITH_INV);

/// What Mellanox's adapters put in the `sl` of a datagram that came over RoCEv2. UCX relies on it
/// to find the destination address in the GRH, and drops each datagram whose address it cannot find.
const SL_IPV6: u8 = 1;
const SL_IPV4: u8 = 2;

/// All that a program may learn of a request that is done.
#[derive(Default)]
pub struct Completion {
    /// What `ibv_poll_cq` gives.
    pub wc: sys::ibv_wc,
    /// The device's clock when it was done.
    pub timestamp: u64,
}

/// What a CQ's lock guards.
pub struct Completions {
    /// The entries.
    pub ring: Consumer<Pages, cnuas_cqe>,
    members: Members,
    /// How many attachments exist. `members` has room for them all.
    places: usize,
    /// How many queues were ever attached.
    attached: u64,
}

/// Where the requests are that complete under one name.
pub enum Source {
    /// In a queue pair's own queue.
    Own(Arc<Queue>),
    /// In a shared receive queue. One for XRC goes by its own name; any other goes by the name of
    /// the receive queue that it replaces, once for each queue pair.
    Shared(Arc<Receives>),
}

/// A queue's place in its CQ, which it leaves with its completions when this is dropped.
pub struct Attachment {
    completions: Arc<Mutex<Completions>>,
    /// Its member's name and serial, once the place is filled.
    member: Option<(QueueId, u64)>,
}

struct Member {
    id: QueueId,
    /// Tells it from a successor of the same name.
    serial: u64,
    source: Source,
}

/// The queues that complete on a CQ, sorted by name. Only they can be reached from an entry.
struct Members(Vec<Member>);

impl Completions {
    /// Takes over the ring of a CQ that no queue uses yet.
    pub fn new(ring: Consumer<Pages, cnuas_cqe>) -> Self {
        Self {
            ring,
            members: Members(Vec::new()),
            places: 0,
            attached: 0,
        }
    }

    /// The device's next completion, past any entry that names no outstanding request. Once there
    /// are none and the device is not `alive`, the next that it owes.
    #[inline(always)]
    pub fn next(&mut self, alive: bool) -> Option<Completion> {
        while let Some(cqe) = self.ring.pop() {
            let member = self.members.owner(&cqe);
            if let Some(wr_id) = member.and_then(|member| member.complete(cqe.tag)) {
                return Some(completion(wr_id, &cqe));
            }
        }
        if alive {
            return None;
        }
        let (id, wr_id) = self.flush()?;
        Some(completion(wr_id, &id.flushed()))
    }

    /// A shared receive belongs to no queue pair yet, and so is never flushed.
    #[cold]
    fn flush(&self) -> Option<(QueueId, u64)> {
        self.members
            .0
            .iter()
            .find_map(|member| match &member.source {
                Source::Own(queue) => Some((member.id, queue.flush()?)),
                Source::Shared(_) => None,
            })
    }

    /// Whether a poll would flush a request, if the device were dead.
    #[cold]
    pub fn has_requests_to_flush(&self) -> bool {
        self.members.0.iter().any(|member| match &member.source {
            Source::Own(queue) => queue.has_outstanding(),
            Source::Shared(_) => false,
        })
    }

    /// Removes the entries of the queue `id`, and frees the shared receives that they used.
    fn discard(&mut self, id: QueueId) {
        self.ring.retain(|cqe| {
            let member = self.members.owner(cqe).filter(|member| member.id == id);
            if let Some(Source::Shared(receives)) = member.map(|member| &member.source) {
                receives.complete(cqe.tag);
            }
            member.is_none()
        });
    }

    fn remove(&mut self, id: QueueId) {
        if let Ok(position) = self.members.position(id) {
            self.discard(id);
            self.members.0.remove(position);
        }
    }
}

impl Attachment {
    /// Makes a place in `cq`, for a queue that has no name yet.
    pub fn new(cq: &Cq) -> Result<Self> {
        cq.creator().check()?;
        let mut completions = lock(cq.completions());
        let places = completions.places.saturating_add(1);
        reserve(&mut completions.members.0, places)?;
        completions.places = places;
        Ok(Self {
            completions: cq.completions().clone(),
            member: None,
        })
    }

    /// Has the CQ take the completions of a new queue.
    pub fn fill(mut self, id: QueueId, source: Source) -> Self {
        let mut completions = lock(&self.completions);
        // The kernel may reuse a number before the thread that destroyed its owner has detached.
        completions.remove(id);
        let serial = completions.attached;
        completions.attached = serial.wrapping_add(1);
        let members = &mut completions.members;
        if let Err(position) = members.position(id) {
            members.0.insert(position, Member { id, serial, source });
        }
        drop(completions);
        self.member = Some((id, serial));
        self
    }

    /// Discards the completions of a queue pair that the device has reset, and empties its queue.
    pub fn reset(&self) {
        let Some((id, _)) = self.member else { return };
        let mut completions = lock(&self.completions);
        completions.discard(id);
        if let Some(Source::Own(queue)) = completions.members.get(id).map(|it| &it.source) {
            queue.reset();
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut completions = lock(&self.completions);
        completions.places = completions.places.saturating_sub(1);
        let Some((id, serial)) = self.member else {
            return;
        };
        if completions
            .members
            .get(id)
            .is_some_and(|member| member.serial == serial)
        {
            completions.remove(id);
        }
    }
}

impl Member {
    #[inline(always)]
    fn complete(&self, tag: u32) -> Option<u64> {
        match &self.source {
            Source::Own(queue) => queue.complete(tag),
            Source::Shared(receives) => receives.complete(tag),
        }
    }
}

impl Members {
    /// The queue that `cqe` belongs to.
    #[inline(always)]
    fn owner(&self, cqe: &cnuas_cqe) -> Option<&Member> {
        let id = QueueId::of(cqe);
        match self.get(id) {
            None if id.side == Side::Shared => self.get(QueueId {
                number: cqe.qpn,
                side: Side::Receive,
            }),
            found => found,
        }
    }

    #[inline(always)]
    fn position(&self, id: QueueId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&id, |member| member.id)
    }

    #[inline(always)]
    fn get(&self, id: QueueId) -> Option<&Member> {
        self.0.get(self.position(id).ok()?)
    }
}

/// ABI 1 gives opcodes, statuses and flags the values that they have in the verbs.
#[inline(always)]
fn completion(wr_id: u64, cqe: &cnuas_cqe) -> Completion {
    let wc = sys::ibv_wc {
        wr_id,
        status: cqe.status,
        opcode: cqe.opcode,
        vendor_err: cqe.vendor_error.into(),
        byte_len: cqe.byte_length,
        __bindgen_anon_1: sys::ibv_wc__bindgen_ty_1 {
            imm_data: cqe.immediate,
        },
        qp_num: cqe.qpn,
        src_qp: cqe.source_qpn,
        wc_flags: cqe.flags & WC_FLAGS.bits(),
        pkey_index: cqe.pkey_index,
        slid: cqe.slid,
        sl: match cqe.flags & (abi::CNUAS_CQE_IPV4 | abi::CNUAS_CQE_IPV6) {
            0 => cqe.sl,
            abi::CNUAS_CQE_IPV4 => SL_IPV4,
            _ => SL_IPV6,
        },
        dlid_path_bits: cqe.dlid_path_bits,
    };
    Completion {
        wc,
        timestamp: cqe.timestamp,
    }
}
