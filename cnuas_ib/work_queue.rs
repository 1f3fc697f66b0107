// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send and receive queues of kernel consumers.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_cqe},
        adapter_handle::AdapterHandle,
        command::Channel,
        dma::DmaBuffer,
        page_list::PageList,
        ring::{self, Geometry, QueueId, Side},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    cq::{CompletionSource, Cq, CqAttachment},
    mr,
    rdma::{
        cq::Completion,
        device::Device,
        qp::{QpHandle, State},
        wr::{Data, Operation, ReceiveList, SendList},
    },
    requests::{completion, flush_segment, header, scatter, LargestReceive},
};
use kernel::{prelude::*, sync::Arc};

type Ring = ring::WorkQueue<DmaBuffer, KVVec<u64>>;

/// A work queue as its queue pair sees it.
pub(crate) struct WorkQueue {
    requests: Arc<OutstandingRequests>,
    cq: CqAttachment,
}

impl WorkQueue {
    /// Allocates the queue, and loads its pages into a page list.
    pub(crate) fn new<'a>(
        device: &'a Device<Adapter>,
        id: QueueId,
        qp: QpHandle,
        geometry: Geometry,
        cq: &Cq,
    ) -> Result<(Self, PageList<'a, AdapterHandle>)> {
        let memory = DmaBuffer::new(device.parent(), geometry.bytes())?;
        let list = PageList::of(&*device.data().hardware, &memory)?;
        let wr_ids = KVVec::from_elem(0, geometry.entries() as usize, GFP_KERNEL)?;
        let queue = QueueState {
            ring: Ring::new(memory, geometry, wr_ids),
            open: false,
            largest: LargestReceive::default(),
        };
        let requests = pin_init!(OutstandingRequests { queue <- new_irq_spinlock!(queue), id, qp });
        let requests = Arc::pin_init(requests, GFP_KERNEL)?;
        let cq = CqAttachment::new(cq, id, requests.clone())?;
        Ok((Self { requests, cq }, list))
    }

    /// Updates the queue after the device has moved the queue pair to `state`.
    pub(crate) fn enter(&self, state: State) {
        let opens_at = match self.requests.id.side {
            Side::Send => State::ReadyToSend,
            Side::Receive | Side::Shared => State::Init,
        };
        self.requests
            .queue
            .with(|queue| queue.open = state >= opens_at);
        if state == State::Reset {
            self.cq.purge();
            self.requests.queue.with(|queue| queue.ring.reset());
        }
    }

    pub(crate) fn post_send(
        &self,
        hardware: &AdapterHandle,
        list: &mut SendList<'_, Adapter>,
    ) -> Result {
        self.post(
            hardware,
            abi::CNUAS_DOORBELL_SEND,
            |QueueState { ring, .. }| {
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
            },
        )
    }

    pub(crate) fn post_receive(
        &self,
        hardware: &AdapterHandle,
        list: &mut ReceiveList<'_>,
    ) -> Result {
        self.post(hardware, abi::CNUAS_DOORBELL_RECEIVE, |queue| {
            list.post_each(|wr_id, sges| {
                queue.largest.include(sges);
                Ok(queue.ring.post_receive(wr_id, scatter(sges))?)
            })
        })
    }

    /// Lets `fill` add requests, and shows them to the device. If `fill` fails, the requests that
    /// it added before are still posted.
    fn post(
        &self,
        hardware: &AdapterHandle,
        doorbell: u32,
        fill: impl FnOnce(&mut QueueState) -> Result,
    ) -> Result {
        let result = self.requests.queue.with(|queue| {
            if !queue.open {
                return Err(EINVAL);
            }
            let result = fill(queue);
            queue
                .ring
                .publish(|| hardware.ring(doorbell, self.requests.id.number));
            Ok(result)
        })?;
        // A dead device raises no event, so wake the consumer to poll for the flush. If the device
        // dies after this check, the handling of its death wakes the consumer.
        if !hardware.is_alive() {
            self.cq.wake();
        }
        result
    }
}

/// A work queue as its CQ sees it.
#[pin_data]
struct OutstandingRequests {
    #[pin]
    queue: IrqSpinLock<QueueState>,
    id: QueueId,
    qp: QpHandle,
}

struct QueueState {
    ring: Ring,
    /// Whether the queue pair's state allows posting.
    open: bool,
    largest: LargestReceive,
}

impl CompletionSource for OutstandingRequests {
    fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion<'_>> {
        self.queue.with(|queue| {
            let wr_id = queue.ring.complete(cqe.tag)?;
            Some(completion(&self.qp, wr_id, &queue.largest.check(cqe)))
        })
    }

    fn flush(&self) -> Option<Completion<'_>> {
        let wr_id = self.queue.with(|queue| queue.ring.flush())?;
        Some(completion(&self.qp, wr_id, &self.id.flushed()))
    }

    fn has_outstanding(&self) -> bool {
        self.queue
            .with(|queue| queue.ring.ring().outstanding() != 0)
    }
}
