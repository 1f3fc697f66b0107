// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completion queues.

use crate::context::{Context, Status};
use crate::errno::{Errno, Result};
use crate::ibverbs::{sys, Pages};
use crate::queue::{lock, new_ring, Queue, QueueId, Side};
use cnuas_uapi::abi::{self, cnuas_cqe, cnuas_create_cq_request};
use cnuas_uapi::ring::{control, Arm, Consumer, Geometry, Memory};
use cnuas_uapi::CqeFlags;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

/// The flags that mean the same in a work completion.
const WC_FLAGS: CqeFlags = CqeFlags::GRH
    .union(CqeFlags::WITH_IMM)
    .union(CqeFlags::WITH_INV);

/// A handle on a completion queue. Each queue pair that uses the CQ holds a clone.
#[derive(Clone)]
pub struct Cq {
    /// The ring's memory, for a look at its indexes without the lock.
    indexes: Pages,
    status: Status,
    state: Arc<Mutex<State>>,
}

struct State {
    ring: Consumer<Pages, cnuas_cqe>,
    /// The queues that complete here, sorted by name. Only they can be reached from an entry.
    queues: Vec<(QueueId, Arc<Queue>)>,
}

impl Cq {
    /// Makes a ring of at least `entries`, and has `create` hand it to the kernel.
    pub fn new(
        context: &Context,
        entries: u32,
        create: impl FnOnce(cnuas_create_cq_request) -> Result,
    ) -> Result<Self> {
        if !(1..=context.limits.max_cqe).contains(&entries) {
            return Err(Errno::INVALID);
        }
        let geometry = Geometry::of::<cnuas_cqe>(entries).ok_or(Errno::INVALID)?;
        let (pages, ring) = new_ring(geometry)?;
        create(cnuas_create_cq_request {
            ring,
            ..Default::default()
        })?;
        Ok(Self {
            indexes: pages.clone(),
            status: context.status.clone(),
            state: Arc::new(Mutex::new(State {
                ring: Consumer::new(pages, geometry),
                queues: Vec::new(),
            })),
        })
    }

    /// Whether [`Self::poll`] would find nothing. This is the commonest call, and takes no lock.
    #[inline]
    pub fn is_idle(&self) -> bool {
        // In this order, equal indexes prove an empty ring even while another thread polls.
        let consumed = self.indexes.load(control::DRIVER_INDEX);
        consumed == self.indexes.load(control::DEVICE_INDEX) && self.status.is_alive()
    }

    /// Fills the start of `completions`, and says how many it filled.
    #[inline]
    pub fn poll(&self, completions: &mut [MaybeUninit<sys::ibv_wc>]) -> usize {
        // Read first, so that all that a dying device completed comes before what is flushed.
        let alive = self.status.is_alive();
        let mut state = lock(&self.state);
        for (filled, slot) in completions.iter_mut().enumerate() {
            match state.next() {
                Some(completion) => slot.write(completion),
                None if alive => return filled,
                None => match state.flush() {
                    Some(completion) => slot.write(completion),
                    None => return filled,
                },
            };
        }
        completions.len()
    }

    /// Asks for one event on the CQ's channel.
    #[inline]
    pub fn arm(&self, arm: Arm) {
        // A program polls again after arming, so it needs no word of entries that wait already.
        lock(&self.state).ring.arm(arm);
    }

    /// Starts to take the completions of a new queue pair's queue.
    pub fn attach(&self, queue: &Arc<Queue>) {
        let mut state = lock(&self.state);
        // The kernel may reuse a number before the thread that destroyed its owner has detached.
        state.remove(queue.id());
        if let Err(position) = state.position(queue.id()) {
            state.queues.insert(position, (queue.id(), queue.clone()));
        }
    }

    /// Forgets a destroyed queue and its completions.
    pub fn detach(&self, queue: &Arc<Queue>) {
        let mut state = lock(&self.state);
        let attached = state.queue(queue.id());
        if attached.is_some_and(|attached| Arc::ptr_eq(attached, queue)) {
            state.remove(queue.id());
        }
    }

    /// Empties a queue that the device has reset, and discards its completions.
    pub fn reset(&self, queue: &Queue) {
        let mut state = lock(&self.state);
        state.discard(queue.id());
        queue.reset();
    }
}

impl State {
    /// The device's next completion, past any entry that names no outstanding request.
    #[inline]
    fn next(&mut self) -> Option<sys::ibv_wc> {
        loop {
            let cqe = self.ring.pop()?;
            let queue = self.queue(QueueId::of(&cqe));
            if let Some(wr_id) = queue.and_then(|queue| queue.complete(cqe.tag)) {
                return Some(work_completion(wr_id, &cqe));
            }
        }
    }

    /// The next completion that a dead device owes.
    #[cold]
    fn flush(&self) -> Option<sys::ibv_wc> {
        let (id, wr_id) = self
            .queues
            .iter()
            .find_map(|(id, queue)| Some((id, queue.flush()?)))?;
        let cqe = cnuas_cqe {
            qpn: id.qpn,
            opcode: match id.side {
                Side::Send => abi::CNUAS_WC_SEND,
                Side::Receive => abi::CNUAS_WC_RECV,
            },
            status: abi::CNUAS_WC_WR_FLUSH_ERR,
            ..Default::default()
        };
        Some(work_completion(wr_id, &cqe))
    }

    #[inline]
    fn position(&self, id: QueueId) -> Result<usize, usize> {
        self.queues.binary_search_by_key(&id, |(id, _)| *id)
    }

    #[inline]
    fn queue(&self, id: QueueId) -> Option<&Arc<Queue>> {
        Some(&self.queues.get(self.position(id).ok()?)?.1)
    }

    fn remove(&mut self, id: QueueId) {
        if let Ok(position) = self.position(id) {
            self.queues.remove(position);
            self.discard(id);
        }
    }

    fn discard(&mut self, id: QueueId) {
        self.ring.retain(|cqe| QueueId::of(cqe) != id);
    }
}

/// ABI 1 gives opcodes, statuses and flags the values that they have in the verbs.
#[inline]
fn work_completion(wr_id: u64, cqe: &cnuas_cqe) -> sys::ibv_wc {
    sys::ibv_wc {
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
        sl: cqe.sl,
        dlid_path_bits: cqe.dlid_path_bits,
    }
}
