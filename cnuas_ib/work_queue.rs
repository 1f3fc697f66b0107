// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send and receive queues of kernel consumers.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_cqe},
        dma::DmaBuffer,
        link::Link,
        page_list::PageList,
        ring::{self, Geometry, QueueId, Side},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    cq::{Attachment, Cq, Requests},
    mr,
    rdma::{
        cq::Completion,
        qp::{Identity, State},
        wr::{Data, Operation, ReceiveList, SendList},
    },
    requests::{completion, flush_segment, header, scatter, LargestReceive},
};
use kernel::{prelude::*, sync::Arc};

type Ring = ring::WorkQueue<DmaBuffer, KVVec<u64>>;

/// A work queue as its queue pair sees it. Drop it only once the device has let go of it.
pub(crate) struct WorkQueue {
    requests: Arc<Outstanding>,
    cq: Attachment,
}

impl WorkQueue {
    /// Makes the queue, and shows the device its pages.
    pub(crate) fn new<'a>(
        link: &'a Link,
        id: QueueId,
        qp: Identity,
        geometry: Geometry,
        cq: &Cq,
    ) -> Result<(Self, PageList<'a, Link>)> {
        let memory = DmaBuffer::new(link.device(), geometry.bytes())?;
        let list = PageList::of(link, &memory)?;
        let wr_ids = KVVec::from_elem(0, geometry.entries() as usize, GFP_KERNEL)?;
        let inner = Inner {
            ring: Ring::new(memory, geometry, wr_ids),
            open: false,
            largest: LargestReceive::default(),
        };
        let requests = pin_init!(Outstanding { inner <- new_irq_spinlock!(inner), id, qp });
        let requests = Arc::pin_init(requests, GFP_KERNEL)?;
        let cq = Attachment::new(cq, id, requests.clone())?;
        Ok((Self { requests, cq }, list))
    }

    /// Follows the queue pair into a state that the device has entered.
    pub(crate) fn enter(&self, state: State) {
        let opens_at = match self.requests.id.side {
            Side::Send => State::ReadyToSend,
            Side::Receive | Side::Shared => State::Init,
        };
        self.requests.inner.lock().open = state >= opens_at;
        if state == State::Reset {
            self.cq.purge();
            self.requests.inner.lock().ring.reset();
        }
    }

    pub(crate) fn post_send(&self, link: &Link, list: &mut SendList<'_, Adapter>) -> Result {
        self.post(link, abi::CNUAS_DOORBELL_SEND, |Inner { ring, .. }| {
            list.post_each(|request| {
                let wqe = header(&request);
                Ok(match (&request.operation, request.data) {
                    (Operation::Register(registration), _) => {
                        ring.post_segment(request.wr_id, wqe, &mr::segment(registration)?)
                    }
                    (Operation::Flush { length, .. }, _) => {
                        ring.post_segment(request.wr_id, wqe, &flush_segment(*length))
                    }
                    (_, Data::Registered(sges)) => {
                        ring.post_send(request.wr_id, wqe, scatter(sges))
                    }
                    (_, Data::Inline(pieces)) => ring.post_inline(request.wr_id, wqe, pieces),
                }?)
            })
        })
    }

    pub(crate) fn post_receive(&self, link: &Link, list: &mut ReceiveList<'_>) -> Result {
        self.post(link, abi::CNUAS_DOORBELL_RECEIVE, |inner| {
            list.post_each(|wr_id, sges| {
                inner.largest.include(sges);
                Ok(inner.ring.post_receive(wr_id, scatter(sges))?)
            })
        })
    }

    /// What `fill` has added is posted even if it then fails.
    fn post(&self, link: &Link, doorbell: u32, fill: impl FnOnce(&mut Inner) -> Result) -> Result {
        let mut inner = self.requests.inner.lock();
        if !inner.open {
            return Err(EINVAL);
        }
        let result = fill(&mut inner);
        inner
            .ring
            .publish(|| link.ring(doorbell, self.requests.id.number));
        drop(inner);
        // If the device dies after this look, its death wakes the consumer instead.
        if !link.is_alive() {
            self.cq.wake();
        }
        result
    }
}

/// A work queue as its CQ sees it.
#[pin_data]
struct Outstanding {
    #[pin]
    inner: IrqSpinLock<Inner>,
    id: QueueId,
    qp: Identity,
}

struct Inner {
    ring: Ring,
    /// Whether the queue pair's state allows posting.
    open: bool,
    largest: LargestReceive,
}

impl Requests for Outstanding {
    fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion> {
        let mut inner = self.inner.lock();
        let wr_id = inner.ring.complete(cqe.tag)?;
        Some(completion(self.qp, wr_id, &inner.largest.check(cqe)))
    }

    fn flush(&self) -> Option<Completion> {
        let wr_id = self.inner.lock().ring.flush()?;
        Some(completion(self.qp, wr_id, &self.id.flushed()))
    }

    fn has_outstanding(&self) -> bool {
        self.inner.lock().ring.ring().outstanding() != 0
    }
}
