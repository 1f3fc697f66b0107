// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_cqe, cnuas_receive_wqe},
        command::{object, Channel, CreateSrq, DestroySrq, ModifySrq, QuerySrq},
        dma::DmaBuffer,
        error::EOPNOTSUPP,
        page_list::PageList,
        ring::{Geometry, QueueId, SharedQueue, Side, Tag},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    cq::{Attachment, Cq, Requests},
    numbers::{Number, Owner},
    qp::grant_receive,
    rdma::{
        cq::Completion,
        device::Device,
        qp::Identity,
        srq::{Capacity, Events, Init, Operations},
        udata::User,
        umem::Umem,
        wr::ReceiveList,
    },
    requests::{completion, scatter, LargestReceive},
    user_ring::UserRing,
};
use kernel::{prelude::*, sync::Arc};

type KernelRing = IrqSpinLock<Receives>;

struct Receives {
    queue: SharedQueue<DmaBuffer, KVVec<Tag>>,
    largest: LargestReceive,
}

pub(crate) struct Srq {
    adapter: Arc<Adapter>,
    capacity: Capacity,
    ring: Ring,
    number: Number<Events>,
}

enum Ring {
    User { _memory: Umem },
    Kernel(Arc<KernelRing>),
}

impl Srq {
    /// Lets the requests that the kernel's queue pair `qpn` takes complete on `cq`.
    pub(crate) fn serve(&self, qpn: u32, qp: Identity, cq: &Cq) -> Result<Attachment> {
        let ring = self.kernel()?.clone();
        let id = QueueId {
            number: qpn,
            side: Side::Shared,
        };
        Attachment::new(cq, id, Arc::new(Share { ring, qp }, GFP_KERNEL)?)
    }

    /// Fails for a program's queue, to which only its provider may post.
    fn kernel(&self) -> Result<&Arc<KernelRing>> {
        match &self.ring {
            Ring::Kernel(ring) => Ok(ring),
            Ring::User { .. } => Err(EINVAL),
        }
    }
}

impl Operations<Adapter> for Srq {
    fn create(
        device: &Device<Adapter>,
        init: Init<'_, Adapter>,
        user: Option<User<'_, Adapter>>,
    ) -> Result<Self> {
        let adapter = device.data();
        let (link, info, asked) = (&adapter.link, &adapter.info, init.capacity);
        if asked.requests == 0 {
            return Err(EINVAL);
        }
        let number = adapter.srqs.allocate(Owner::of(&user), init.events)?;
        let srqn = number.get();

        let (geometry, capacity, ring, list) = if let Some(user) = user {
            let request: abi::cnuas_create_srq_request = user.udata.request()?;
            if request.reserved != [0; 2] {
                return Err(EINVAL);
            }
            let ring = UserRing::check::<cnuas_receive_wqe>(&request.ring, info.max_wr)?;
            let capacity = grant_receive(info, asked, ring.geometry)?;
            user.udata
                .respond(&abi::cnuas_create_srq_response { srqn, reserved: 0 })?;
            let (memory, list) = ring.pin(device)?;
            (
                ring.geometry,
                capacity,
                Ring::User { _memory: memory },
                list,
            )
        } else if init.xrc.is_some() {
            // The kernel's completions must name a queue pair of their consumer.
            return Err(EOPNOTSUPP);
        } else {
            let geometry = Geometry::receive_queue(asked.requests, asked.sges).ok_or(EINVAL)?;
            let capacity = grant_receive(info, asked, geometry)?;
            let memory = DmaBuffer::new(link.device(), geometry.bytes())?;
            let tags = KVVec::from_elem(Tag::default(), geometry.entries() as usize, GFP_KERNEL)?;
            let list = PageList::of(link, &memory)?;
            let ring = new_irq_spinlock!(Receives {
                queue: SharedQueue::new(memory, geometry, tags),
                largest: LargestReceive::default(),
            });
            (
                geometry,
                capacity,
                Ring::Kernel(Arc::pin_init(ring, GFP_KERNEL)?),
                list,
            )
        };

        let (flags, xrcd, cqn) = init.xrc.map_or((0, 0, 0), |xrc| {
            (abi::CNUAS_SRQ_XRC, xrc.domain.number(), xrc.cq.number())
        });
        link.run(CreateSrq(abi::cnuas_create_srq {
            srqn,
            flags,
            pd: init.pd.number(),
            xrcd,
            cqn,
            reserved: 0,
            cookie: number.cookie(),
            ring: list.into_ring(geometry),
        }))?;
        Ok(Self {
            adapter: adapter.clone(),
            capacity,
            ring,
            number,
        })
    }

    fn number(&self) -> u32 {
        self.number.get()
    }

    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn set_limit(&self, limit: u32) -> Result {
        let srqn = self.number();
        self.adapter
            .link
            .run(ModifySrq(abi::cnuas_srq_limit { srqn, limit }))
    }

    fn limit(&self) -> Result<u32> {
        Ok(self
            .adapter
            .link
            .run(QuerySrq(object(self.number())))?
            .limit)
    }

    fn post(&self, requests: &mut ReceiveList<'_>) -> Result {
        let mut ring = self.kernel()?.lock();
        requests.post_each(|wr_id, sges| {
            ring.largest.include(sges);
            Ok(ring.queue.post_receive(wr_id, scatter(sges))?)
        })
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        self.adapter
            .link
            .tear_down(DestroySrq(object(self.number())));
    }
}

/// A shared receive queue as the CQ of one of its queue pairs sees it.
struct Share {
    ring: Arc<KernelRing>,
    qp: Identity,
}

impl Requests for Share {
    fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion> {
        let mut ring = self.ring.lock();
        let wr_id = ring.queue.complete(cqe.tag)?;
        Some(completion(self.qp, wr_id, &ring.largest.check(cqe)))
    }

    /// Requests that no queue pair has taken are never flushed.
    fn flush(&self) -> Option<Completion> {
        None
    }

    fn has_outstanding(&self) -> bool {
        false
    }
}
