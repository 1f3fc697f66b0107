// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send and receive queues of kernel consumers.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_cqe, cnuas_send_wqe, cnuas_sge},
        dma::DmaBuffer,
        link::Link,
        page_list::PageList,
        ring::{self, Geometry, PostError},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    cq::KernelCq,
    rdma::{
        cq::{Completion, Datagram},
        qp::{Identity, State},
        wr::{Data, Operation, ReceiveList, Send, SendList, Sge},
    },
};
use kernel::{prelude::*, sync::Arc};

type Ring = ring::WorkQueue<DmaBuffer, KVVec<u64>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    Send,
    Receive,
}

/// Names a work queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId {
    pub(crate) qpn: u32,
    pub(crate) side: Side,
}

impl QueueId {
    /// The queue that a completion is for.
    pub(crate) fn of(cqe: &cnuas_cqe) -> Self {
        let side = if cqe.opcode & abi::CNUAS_WC_RECV == 0 {
            Side::Send
        } else {
            Side::Receive
        };
        Self { qpn: cqe.qpn, side }
    }
}

/// A work queue as its queue pair sees it. Drop it only once the device has let go of it.
pub(crate) struct WorkQueue {
    requests: Arc<Requests>,
    cq: Arc<KernelCq>,
}

impl WorkQueue {
    /// Makes the queue, and shows the device its pages.
    pub(crate) fn new<'a>(
        link: &'a Link,
        id: QueueId,
        qp: Identity,
        geometry: Geometry,
        cq: &Arc<KernelCq>,
    ) -> Result<(Self, PageList<'a, Link>)> {
        let memory = DmaBuffer::new(link.device(), geometry.bytes())?;
        let list = PageList::of(link, &memory)?;
        let wr_ids = KVVec::from_elem(0, geometry.entries() as usize, GFP_KERNEL)?;
        let inner = Inner {
            ring: Ring::new(memory, geometry, wr_ids),
            open: false,
        };
        let requests = pin_init!(Requests { inner <- new_irq_spinlock!(inner), id, qp });
        let requests = Arc::pin_init(requests, GFP_KERNEL)?;
        cq.attach(id, requests.clone())?;
        Ok((
            Self {
                requests,
                cq: cq.clone(),
            },
            list,
        ))
    }

    /// Follows the queue pair into a state that the device has entered.
    pub(crate) fn enter(&self, state: State) {
        let id = self.requests.id;
        let opens_at = match id.side {
            Side::Send => State::ReadyToSend,
            Side::Receive => State::Init,
        };
        self.requests.inner.lock().open = state >= opens_at;
        if state == State::Reset {
            self.cq.purge(id);
            self.requests.inner.lock().ring.reset();
        }
    }

    pub(crate) fn post_send(&self, link: &Link, list: &mut SendList<'_, Adapter>) -> Result {
        self.post(link, abi::CNUAS_DOORBELL_SEND, |ring| {
            list.post_each(|request| {
                let wqe = header(&request);
                Ok(match request.data {
                    Data::Registered(sges) => ring.post_send(request.wr_id, wqe, scatter(sges)),
                    Data::Inline(pieces) => ring.post_inline(request.wr_id, wqe, pieces),
                }?)
            })
        })
    }

    pub(crate) fn post_receive(&self, link: &Link, list: &mut ReceiveList<'_>) -> Result {
        self.post(link, abi::CNUAS_DOORBELL_RECEIVE, |ring| {
            list.post_each(|wr_id, sges| Ok(ring.post_receive(wr_id, scatter(sges))?))
        })
    }

    /// What `fill` has added is posted even if it then fails.
    fn post(&self, link: &Link, doorbell: u32, fill: impl FnOnce(&mut Ring) -> Result) -> Result {
        let mut inner = self.requests.inner.lock();
        if !inner.open {
            return Err(EINVAL);
        }
        let result = fill(&mut inner.ring);
        inner
            .ring
            .publish(|| link.ring(doorbell, self.requests.id.qpn));
        drop(inner);
        // If the device dies after this look, its death wakes the consumer instead.
        if !link.is_alive() {
            self.cq.wake();
        }
        result
    }
}

impl Drop for WorkQueue {
    fn drop(&mut self) {
        self.cq.purge(self.requests.id);
        self.cq.detach(self.requests.id);
    }
}

/// A work queue as its CQ sees it.
#[pin_data]
pub(crate) struct Requests {
    #[pin]
    inner: IrqSpinLock<Inner>,
    id: QueueId,
    qp: Identity,
}

struct Inner {
    ring: Ring,
    /// Whether the queue pair's state allows posting.
    open: bool,
}

impl Requests {
    /// Retires the request that `cqe` names, if that is outstanding.
    pub(crate) fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion> {
        let wr_id = self.inner.lock().ring.complete(cqe.tag)?;
        Some(completion(self.qp, wr_id, cqe))
    }

    /// Fails the oldest request, in place of a dead device.
    pub(crate) fn flush(&self) -> Option<Completion> {
        let wr_id = self.inner.lock().ring.flush()?;
        let opcode = match self.id.side {
            Side::Send => abi::CNUAS_WC_SEND,
            Side::Receive => abi::CNUAS_WC_RECV,
        };
        let cqe = cnuas_cqe {
            opcode,
            status: abi::CNUAS_WC_WR_FLUSH_ERR,
            ..Default::default()
        };
        Some(completion(self.qp, wr_id, &cqe))
    }

    pub(crate) fn has_outstanding(&self) -> bool {
        self.inner.lock().ring.ring().outstanding() != 0
    }
}

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        match error {
            PostError::Full => ENOMEM,
            PostError::TooLarge => EINVAL,
        }
    }
}

fn scatter(sges: &[Sge]) -> impl Iterator<Item = cnuas_sge> + '_ {
    sges.iter().map(|sge| cnuas_sge {
        address: sge.addr,
        length: sge.length,
        lkey: sge.lkey,
    })
}

fn header(request: &Send<'_, Adapter>) -> cnuas_send_wqe {
    let flag = |set, bit| if set { bit } else { 0 };
    let mut wqe = cnuas_send_wqe {
        opcode: match (&request.operation, request.immediate) {
            (Operation::Send | Operation::SendTo(_), None) => abi::CNUAS_WR_SEND,
            (Operation::Send | Operation::SendTo(_), Some(_)) => abi::CNUAS_WR_SEND_WITH_IMM,
            (Operation::Write(_), None) => abi::CNUAS_WR_RDMA_WRITE,
            (Operation::Write(_), Some(_)) => abi::CNUAS_WR_RDMA_WRITE_WITH_IMM,
            (Operation::Read(_), _) => abi::CNUAS_WR_RDMA_READ,
        },
        flags: flag(request.fence, abi::CNUAS_SEND_FENCE)
            | flag(request.signaled, abi::CNUAS_SEND_SIGNALED)
            | flag(request.solicited, abi::CNUAS_SEND_SOLICITED),
        immediate: request.immediate.unwrap_or(0),
        ..Default::default()
    };
    match &request.operation {
        Operation::Send => {}
        Operation::SendTo(destination) => {
            wqe.ah = destination.ah.index();
            wqe.remote_qpn = destination.qpn;
            wqe.remote_qkey = destination.qkey;
            wqe.pkey_index = destination.pkey_index;
        }
        Operation::Write(remote) | Operation::Read(remote) => {
            wqe.remote_address = remote.address;
            wqe.rkey = remote.rkey;
        }
    }
    wqe
}

fn completion(qp: Identity, wr_id: u64, cqe: &cnuas_cqe) -> Completion {
    let has = |flag| cqe.flags & flag != 0;
    Completion {
        qp,
        wr_id,
        opcode: cqe.opcode,
        status: cqe.status,
        vendor_error: cqe.vendor_error.into(),
        byte_length: cqe.byte_length,
        immediate: has(abi::CNUAS_CQE_WITH_IMM).then_some(cqe.immediate),
        datagram: has(abi::CNUAS_CQE_GRH).then(|| Datagram {
            source_qpn: cqe.source_qpn,
            source_mac: cqe.source_mac,
            vlan_id: has(abi::CNUAS_CQE_VLAN).then_some(cqe.vlan_id),
            ipv4: has(abi::CNUAS_CQE_IPV4),
            pkey_index: cqe.pkey_index,
            sl: cqe.sl,
        }),
    }
}
