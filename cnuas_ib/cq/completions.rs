// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How the entries of a kernel consumer's CQ find their work queues.

use super::Cq;
use crate::{
    common::{
        abi::cnuas_cqe,
        dma::DmaBuffer,
        ring::{Consumer, QueueId},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    rdma::cq::{Completion, Events},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

/// A kernel queue pair's requests that complete on one CQ. Nothing here may sleep.
pub(crate) trait Requests: Send + Sync {
    /// Retires the request that `cqe` names, if that is outstanding.
    fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion>;

    /// Fails the oldest request, in place of a dead device.
    fn flush(&self) -> Option<Completion>;

    /// Whether there is a request to flush.
    fn has_outstanding(&self) -> bool;
}

/// Which [`Requests`] a completion is for. A consumer is told the queue pair, so a shared receive
/// queue goes by the number of that here.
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
    pub(super) state: IrqSpinLock<State>,
    events: Events,
}

pub(super) struct State {
    pub(super) ring: Consumer<DmaBuffer, cnuas_cqe>,
    /// The work queues that complete here.
    pub(super) queues: RBTree<QueueId, Arc<dyn Requests>>,
}

impl State {
    /// Skips entries that name no outstanding request, but at most a ring of them.
    pub(super) fn next(&mut self) -> Option<Completion> {
        (0..self.ring.pending()).find_map(|_| {
            let cqe = self.ring.pop()?;
            self.queues.get(&destination(&cqe))?.complete(&cqe)
        })
    }
}

impl KernelCq {
    pub(super) fn new(ring: Consumer<DmaBuffer, cnuas_cqe>, events: Events) -> Result<Arc<Self>> {
        let state = State {
            ring,
            queues: RBTree::new(),
        };
        Arc::pin_init(
            pin_init!(Self { state <- new_irq_spinlock!(state), events }),
            GFP_KERNEL,
        )
    }
}

/// Lets requests complete on a CQ. Drop it only once the device has stopped their queue pair, and
/// where sleeping is allowed.
pub(crate) struct Attachment {
    cq: Arc<KernelCq>,
    id: QueueId,
    /// Keeps their memory from being freed under the CQ's lock.
    requests: Arc<dyn Requests>,
}

impl Attachment {
    /// `id` has the queue pair's number.
    pub(crate) fn new(cq: &Cq, id: QueueId, requests: Arc<dyn Requests>) -> Result<Self> {
        let cq = cq.kernel()?.clone();
        let node = RBTreeNode::new(id, requests.clone(), GFP_KERNEL)?;
        cq.state.lock().queues.insert(node);
        Ok(Self { cq, id, requests })
    }

    /// Removes the completions of a queue pair that the device has stopped. Their requests are
    /// retired, which gives a shared receive queue its tags back.
    pub(crate) fn purge(&self) {
        self.cq.state.lock().ring.retain(|cqe| {
            let is_stale = destination(cqe) == self.id;
            if is_stale {
                self.requests.complete(cqe);
            }
            !is_stale
        });
    }

    /// Has the consumer poll soon.
    pub(crate) fn wake(&self) {
        self.cq.events.wake();
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.purge();
        self.cq.state.lock().queues.remove(&self.id);
    }
}
