// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A CQ's entries, and the queues whose requests they retire.

use crate::allocation::{reserve, Arc};
use crate::cq::Cq;
use crate::errno::Result;
use crate::ibverbs::{sys, Pages};
use crate::lock::lock;
use crate::queue::Queue;
use crate::srq::SharedReceives;
use cnuas_uapi::abi::{self, cnuas_cqe};
use cnuas_uapi::ring::{Consumer, QueueId, Side};
use cnuas_uapi::CqeFlags;
use std::sync::Mutex;

/// The flags of a ring entry that have the same bits in `ibv_wc`.
const WC_FLAGS: CqeFlags = CqeFlags::GRH
    .union(CqeFlags::WITH_IMM)
    .union(CqeFlags::WITH_INV);

/// The values that Mellanox's adapters put in `sl` for a datagram that came over RoCEv2. UCX relies
/// on them to find the destination address in the GRH, and drops any datagram whose address it
/// cannot find.
const SL_ROCE_V1: u8 = 0;
const SL_IPV6: u8 = 1;
const SL_IPV4: u8 = 2;

/// A completion, with all that a program may ask about it.
#[derive(Default)]
pub struct Completion {
    /// What `ibv_poll_cq` gives.
    pub wc: sys::ibv_wc,
    /// The device's clock when the request completed.
    pub timestamp: u64,
}

/// The state that a CQ's lock guards.
pub struct Completions {
    /// The ring that the device writes completions to.
    pub ring: Consumer<Pages, cnuas_cqe>,
    members: AttachedQueues,
    /// How many attachments exist, filled or not. `members` has room for them all, so filling one
    /// never allocates.
    places: usize,
    /// How many queues were ever attached.
    attached: u64,
}

/// The queue that holds the requests behind the completions of one [`QueueId`].
pub enum RequestSource {
    /// A queue pair's own send or receive queue.
    Own(Arc<Queue>),
    /// A shared receive queue. An XRC queue is attached under its own number. Any other is attached
    /// once for each queue pair that uses it, as that queue pair's receive queue.
    Shared(Arc<SharedReceives>),
}

/// Attaches a queue to its CQ. Dropping this detaches the queue, and removes its completions.
pub struct CqAttachment {
    completions: Arc<Mutex<Completions>>,
    /// The attached queue's id and serial number, once [`Self::fill`] has been called.
    member: Option<(QueueId, u64)>,
}

struct AttachedQueue {
    id: QueueId,
    /// Tells this queue from a later one with the same id.
    serial: u64,
    source: RequestSource,
}

/// The queues that complete on a CQ, sorted by id. An entry from the device can lead to no other
/// queue.
struct AttachedQueues(Vec<AttachedQueue>);

impl Completions {
    /// Takes over the ring of a CQ that no queue uses yet.
    pub fn new(ring: Consumer<Pages, cnuas_cqe>) -> Self {
        Self {
            ring,
            members: AttachedQueues(Vec::new()),
            places: 0,
            attached: 0,
        }
    }

    /// Returns the next completion, and skips entries that name no outstanding request. If the ring
    /// is empty and the device is not `alive`, it flushes an outstanding request instead. `hooks`
    /// are those of the status page.
    #[inline(always)]
    pub fn next(&mut self, alive: bool, hooks: u32) -> Option<Completion> {
        while let Some(cqe) = self.ring.pop() {
            let member = self.members.owner(&cqe);
            if cqe.status | hooks != 0 {
                report(member, cqe.tag, cqe.status, hooks);
            }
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

    /// Retires one outstanding request of any queue. The requests in a shared receive queue belong
    /// to no queue pair yet, and so are never flushed.
    #[cold]
    fn flush(&self) -> Option<(QueueId, u64)> {
        self.members
            .0
            .iter()
            .find_map(|member| match &member.source {
                RequestSource::Own(queue) => Some((member.id, queue.flush()?)),
                RequestSource::Shared(_) => None,
            })
    }

    /// Whether a poll would flush a request, if the device were dead.
    #[cold]
    pub fn has_requests_to_flush(&self) -> bool {
        self.members.0.iter().any(|member| match &member.source {
            RequestSource::Own(queue) => queue.has_outstanding(),
            RequestSource::Shared(_) => false,
        })
    }

    /// Removes the entries of the queue `id`, and frees the shared receives that they used.
    fn discard(&mut self, id: QueueId) {
        // A program may destroy thousands of queue pairs on a full CQ, so this must be cheap.
        let source = self.members.get(id).map(|it| &it.source);
        if matches!(source, Some(RequestSource::Own(queue)) if !queue.has_outstanding()) {
            return;
        }
        self.ring.retain(|cqe| {
            if cqe.qpn != id.number && cqe.srqn != id.number {
                return true;
            }
            let member = self.members.owner(cqe).filter(|member| member.id == id);
            if let Some(RequestSource::Shared(receives)) = member.map(|member| &member.source) {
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

impl CqAttachment {
    /// Reserves room in `cq` for a queue whose number the kernel has yet to choose.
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

    /// Attaches the new queue `id`, so that the CQ delivers its completions.
    pub fn fill(mut self, id: QueueId, source: RequestSource) -> Self {
        let mut completions = lock(&self.completions);
        // An old queue may still be attached under this id: the kernel can reuse a number before
        // the thread that destroyed the old queue has detached it.
        completions.remove(id);
        let serial = completions.attached;
        completions.attached = serial.wrapping_add(1);
        let members = &mut completions.members;
        if let Err(position) = members.position(id) {
            members
                .0
                .insert(position, AttachedQueue { id, serial, source });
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
        if let Some(RequestSource::Own(queue)) = completions.members.get(id).map(|it| &it.source) {
            queue.reset();
        }
    }
}

impl Drop for CqAttachment {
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

impl AttachedQueue {
    #[inline(always)]
    fn complete(&self, tag: u32) -> Option<u64> {
        match &self.source {
            RequestSource::Own(queue) => queue.complete(tag),
            RequestSource::Shared(receives) => receives.complete(tag),
        }
    }
}

impl AttachedQueues {
    /// The queue that `cqe` belongs to.
    #[inline(always)]
    fn owner(&self, cqe: &cnuas_cqe) -> Option<&AttachedQueue> {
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
    fn get(&self, id: QueueId) -> Option<&AttachedQueue> {
        self.0.get(self.position(id).ok()?)
    }
}

/// Tells the debugger of a completion. Flushes come in thousands, and are told only on request.
#[cold]
#[inline(never)]
fn report(member: Option<&AttachedQueue>, tag: u32, status: u32, hooks: u32) {
    match member.map(|member| &member.source) {
        _ if hooks == 0 && status == abi::CNUAS_WC_WR_FLUSH_ERR => {}
        Some(RequestSource::Own(queue)) => queue.report_completion(tag, status),
        Some(RequestSource::Shared(receives)) => receives.report_completion(tag, status),
        None => {}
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
        sl: match cqe.flags & (abi::CNUAS_CQE_IPV4 | abi::CNUAS_CQE_IPV6 | abi::CNUAS_CQE_ROCE_V1) {
            0 => cqe.sl,
            abi::CNUAS_CQE_IPV4 => SL_IPV4,
            abi::CNUAS_CQE_IPV6 => SL_IPV6,
            _ => SL_ROCE_V1,
        },
        dlid_path_bits: cqe.dlid_path_bits,
    };
    Completion {
        wc,
        timestamp: cqe.timestamp,
    }
}
