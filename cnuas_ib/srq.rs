// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues.

use crate::{
    adapter::{Adapter, AdapterObject},
    commands::{CreateSrq, DestroySrq, ModifySrq, QuerySrq, ResizeSrq},
    common::{
        abi::{self, cnuas_cqe, cnuas_receive_wqe},
        command::{object, Channel},
        dma::DmaBuffer,
        error::not_supported,
        loan::DeviceObject,
        page_list::PageList,
        ring::{Geometry, QueueId, SharedQueue, Side, Tag},
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    context::Context,
    cq::{CompletionSource, Cq, CqAttachment},
    numbers::{ObjectNumber, Owner},
    qp::grant_receive,
    rdma::{
        cq::Completion,
        device::Device,
        qp::QpHandle,
        srq::{Capacity, Events, Init, Operations},
        udata::{Udata, User},
        wr::ReceiveList,
    },
    requests::{completion, scatter, LargestReceive},
    user_ring::UserRing,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

type KernelRing = IrqSpinLock<SharedReceives>;

struct SharedReceives {
    queue: SharedQueue<DmaBuffer, KVVec<Tag>>,
    largest: LargestReceive,
}

pub(crate) struct Srq {
    adapter: Arc<Adapter>,
    number: u32,
    /// `None` for a program's queue.
    ring: Option<Arc<KernelRing>>,
    /// The lock is held while the device moves to another ring.
    object: Pin<KBox<Mutex<(SrqObject, Capacity)>>>,
}

type SrqObject = AdapterObject<DestroySrq, ObjectNumber<Events>>;

/// Checks the receive ring that a program has allocated, which must hold what it has `asked` for.
pub(crate) fn user_ring(
    adapter: &Adapter,
    asked: Capacity,
    udata: &Udata,
) -> Result<(UserRing, Capacity)> {
    let request: abi::cnuas_create_srq_request = udata.request()?;
    if request.reserved != [0; 2] {
        return Err(EINVAL);
    }
    let ring = UserRing::check::<cnuas_receive_wqe>(&request.ring, adapter.info.max_wr)?;
    let capacity = grant_receive(&adapter.info, asked, ring.geometry)?;
    Ok((ring, capacity))
}

impl Srq {
    /// Attaches this queue to `cq`, for the receives that the kernel queue pair `qpn` takes from
    /// it.
    pub(crate) fn serve(&self, qpn: u32, qp: QpHandle, cq: &Cq) -> Result<CqAttachment> {
        let ring = self.kernel()?.clone();
        let id = QueueId {
            number: qpn,
            side: Side::Shared,
        };
        CqAttachment::new(cq, id, Arc::new(SrqCompletions { ring, qp }, GFP_KERNEL)?)
    }

    /// Fails for a program's queue, to which only its provider may post.
    fn kernel(&self) -> Result<&Arc<KernelRing>> {
        self.ring.as_ref().ok_or(EINVAL)
    }
}

impl Operations<Adapter> for Srq {
    fn create(
        device: &Device<Adapter>,
        init: Init<'_, Adapter>,
        user: Option<User<'_, Adapter>>,
    ) -> Result<Self> {
        let adapter = device.data();
        let (hardware, info, asked) = (&adapter.hardware, &adapter.info, init.capacity);
        if asked.requests == 0 {
            return Err(EINVAL);
        }
        let number = adapter.srqs.allocate(Owner::of(&user), init.events)?;
        let (srqn, cookie) = (number.get(), number.cookie());

        let context = Context::number_of(&user);
        let (geometry, capacity, ring, list) = if let Some(user) = user {
            let (ring, capacity) = user_ring(adapter, asked, user.udata)?;
            user.udata
                .respond(&abi::cnuas_create_srq_response { srqn, reserved: 0 })?;
            (ring.geometry, capacity, None, ring.pin(device)?)
        } else if init.xrc.is_some() {
            // A kernel consumer's completion must point to one of its own queue pairs, and an XRC
            // target is not one.
            return Err(not_supported());
        } else {
            let geometry = Geometry::receive_queue(asked.requests, asked.sges).ok_or(EINVAL)?;
            let capacity = grant_receive(info, asked, geometry)?;
            let memory = DmaBuffer::new(device.parent(), geometry.bytes())?;
            let tags = KVVec::from_elem(Tag::default(), geometry.entries() as usize, GFP_KERNEL)?;
            let list = PageList::of(&**hardware, &memory)?;
            let ring = new_irq_spinlock!(SharedReceives {
                queue: SharedQueue::new(memory, geometry, tags),
                largest: LargestReceive::default(),
            });
            (
                geometry,
                capacity,
                Some(Arc::pin_init(ring, GFP_KERNEL)?),
                list,
            )
        };

        let (flags, xrcd, cqn) = init.xrc.map_or((0, 0, 0), |xrc| {
            (abi::CNUAS_SRQ_XRC, xrc.domain.number(), xrc.cq.number())
        });
        let object = DeviceObject::create(hardware, number, |loan| {
            CreateSrq(abi::cnuas_create_srq {
                srqn,
                flags,
                pd: init.pd.number(),
                xrcd,
                cqn,
                context,
                cookie,
                ring: list.lend_ring(geometry, loan),
            })
        })?;
        Ok(Self {
            adapter: adapter.clone(),
            number: srqn,
            ring,
            object: KBox::pin_init(new_mutex!((object, capacity)), GFP_KERNEL)?,
        })
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn capacity(&self) -> Capacity {
        self.object.lock().1
    }

    fn resize(&self, device: &Device<Adapter>, requests: u32, udata: &Udata) -> Result {
        let (object, capacity) = &mut *self.object.lock();
        let (ring, granted) = user_ring(
            &self.adapter,
            Capacity {
                requests,
                ..*capacity
            },
            udata,
        )?;
        let list = ring.pin(device)?;
        object.modify(|loan| {
            ResizeSrq(abi::cnuas_resize_srq {
                srqn: self.number,
                reserved: 0,
                ring: list.lend_ring(ring.geometry, loan),
            })
        })?;
        *capacity = granted;
        Ok(())
    }

    fn set_limit(&self, limit: u32) -> Result {
        let srqn = self.number();
        self.adapter
            .hardware
            .run(ModifySrq(abi::cnuas_srq_limit { srqn, limit }))
    }

    fn limit(&self) -> Result<u32> {
        Ok(self
            .adapter
            .hardware
            .run(QuerySrq(object(self.number())))?
            .limit)
    }

    fn post(&self, requests: &mut ReceiveList<'_>) -> Result {
        self.kernel()?.with(|ring| {
            requests.post_each(|wr_id, sges| {
                ring.largest.include(sges);
                Ok(ring.queue.post_receive(wr_id, scatter(sges))?)
            })
        })
    }
}

/// A shared receive queue, as the CQ of one of its queue pairs sees it.
struct SrqCompletions {
    ring: Arc<KernelRing>,
    qp: QpHandle,
}

impl CompletionSource for SrqCompletions {
    fn complete(&self, cqe: &cnuas_cqe) -> Option<Completion<'_>> {
        self.ring.with(|ring| {
            let wr_id = ring.queue.complete(cqe.tag)?;
            Some(completion(&self.qp, wr_id, &ring.largest.check(cqe)))
        })
    }

    /// Requests that no queue pair has taken are never flushed.
    fn flush(&self) -> Option<Completion<'_>> {
        None
    }

    fn has_outstanding(&self) -> bool {
        false
    }
}
