// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Matches the entries of a kernel consumer's CQ with the requests that they complete.

use super::Cq;
use crate::{
    common::{
        abi::cnuas_cqe,
        dma::DmaBuffer,
        ring::{Consumer, QueueId},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    rdma::cq::{Completion, Completions, Events},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

/// A queue of a kernel queue pair, as its CQ sees it. No method may sleep.
pub(crate) trait CompletionSource: Send + Sync {
    /// Retires the request that `cqe` names, if that is outstanding.
    fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion<'_>>;

    /// Completes the oldest request with a flush error, as a dead device no longer can.
    fn flush(&self) -> Option<Completion<'_>>;

    /// Whether there is a request to flush.
    fn has_outstanding(&self) -> bool;
}

/// The key of the [`CompletionSource`] that `cqe` is for. A completion must name its queue pair to
/// the consumer. So a shared receive queue is attached once for each queue pair, under that queue
/// pair's number.
fn destination(cqe: &cnuas_cqe) -> QueueId {
    QueueId {
        number: cqe.qpn,
        ..QueueId::of(cqe)
    }
}

/// The driver's end of a kernel consumer's CQ.
#[pin_data]
pub(super) struct KernelCq {
    #[pin]
    pub(super) state: IrqSpinLock<KernelCqState>,
    events: Events,
}

pub(super) struct KernelCqState {
    pub(super) ring: Consumer<DmaBuffer, cnuas_cqe>,
    /// The work queues that complete here.
    pub(super) queues: RBTree<QueueId, Arc<dyn CompletionSource>>,
}

impl KernelCqState {
    /// Moves completions from the ring to `out`, until the ring is empty or `out` is full.
    pub(super) fn poll(&mut self, out: &mut Completions<'_>) {
        let (ring, queues) = (&mut self.ring, &self.queues);
        // Entries that name no outstanding request are skipped, but at most a ringful at a time.
        out.fill(|| {
            (0..ring.pending()).find_map(|_| {
                let cqe = ring.pop()?;
                queues.get(&destination(&cqe))?.complete(&cqe)
            })
        });
    }
}

impl KernelCq {
    pub(super) fn new(ring: Consumer<DmaBuffer, cnuas_cqe>, events: Events) -> Result<Arc<Self>> {
        let state = KernelCqState {
            ring,
            queues: RBTree::new(),
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_irq_spinlock!(state), events }),
            GFP_KERNEL,
        )
    }
}

/// Attaches a queue to its CQ. Dropping it removes the queue's completions from the CQ, and may
/// sleep. Drop it after the device has destroyed the queue pair, or more completions could follow.
pub(crate) struct CqAttachment {
    cq: Arc<KernelCq>,
    id: QueueId,
    /// An extra reference, so that the queue's memory is not freed under the CQ's spinlock.
    requests: Arc<dyn CompletionSource>,
}

impl CqAttachment {
    /// `id` must have the queue pair's number, even for a shared receive queue.
    pub(crate) fn new(cq: &Cq, id: QueueId, requests: Arc<dyn CompletionSource>) -> Result<Self> {
        let cq = cq.kernel()?.clone();
        let node = RBTreeNode::new(id, requests.clone(), GFP_KERNEL)?;
        cq.state.with(|state| state.queues.insert(node));
        Ok(Self { cq, id, requests })
    }

    /// Removes the completions of a queue pair that the device has stopped. Their requests are
    /// retired, which gives a shared receive queue its tags back.
    pub(crate) fn purge(&self) {
        self.cq.state.with(|state| {
            state.ring.retain(|cqe| {
                let is_stale = destination(cqe) == self.id;
                if is_stale {
                    self.requests.complete(cqe);
                }
                !is_stale
            })
        });
    }

    /// Calls the consumer's completion handler soon, so that the consumer polls.
    pub(crate) fn wake(&self) {
        self.cq.events.wake();
    }
}

impl Drop for CqAttachment {
    fn drop(&mut self) {
        self.purge();
        self.cq.state.with(|state| state.queues.remove(&self.id));
    }
}
