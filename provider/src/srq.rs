// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues.

use crate::allocation::{for_each_entry, shared, Arc};
use crate::completions::{CqAttachment, RequestSource};
use crate::context::Context;
use crate::cq::Cq;
use crate::errno::{Errno, Result};
use crate::ibverbs::{sys, CreatorProcess, Pages, ReceiveRequest, RingHeap};
use crate::lock::lock;
use crate::queue::{describe, refuse, Refused};
use crate::request::sge;
use cnuas_uapi::abi::{cnuas_create_srq_request, cnuas_receive_wqe};
use cnuas_uapi::ring::{Geometry, QueueId, SharedQueue, Side, Tag};
use std::sync::Mutex;

/// A shared receive queue. It is dropped once the kernel has destroyed it.
pub struct Srq {
    receives: Arc<SharedReceives>,
    number: u32,
    size: sys::ibv_srq_attr,
    creator: CreatorProcess,
    /// Only a queue for XRC has a CQ of its own.
    attachment: Option<CqAttachment>,
}

/// The requests of a shared receive queue, which the CQs that they complete on also use. In the
/// lock order, this lock counts as a queue's.
pub struct SharedReceives(Mutex<SharedQueue<Pages, Vec<Tag>>>);

impl Srq {
    /// Allocates a ring that holds what is `wanted`, and calls `create` to hand it to the kernel.
    /// `create` returns the queue's number. If there is a `cq`, the queue is for XRC.
    pub fn new(
        context: &Context,
        heap: &RingHeap,
        wanted: sys::ibv_srq_attr,
        cq: Option<&Cq>,
        create: impl FnOnce(cnuas_create_srq_request, sys::ibv_srq_attr) -> Result<u32>,
    ) -> Result<Self> {
        let limits = &context.limits;
        let fits = (1..=limits.max_wr).contains(&wanted.max_wr) && wanted.max_sge <= limits.max_sge;
        let geometry = Geometry::receive_queue(wanted.max_wr, wanted.max_sge)
            .filter(|_| fits)
            .ok_or(Errno::INVALID)?;
        let size = sys::ibv_srq_attr {
            max_wr: geometry.entries(),
            max_sge: geometry.max_sge::<cnuas_receive_wqe>(),
            // A new queue has no limit. Only `ibv_modify_srq` sets one.
            srq_limit: 0,
        };
        let pages = heap.zeroed(geometry.bytes())?;
        let request = cnuas_create_srq_request {
            ring: describe(&pages, geometry),
            ..Default::default()
        };
        let queue = SharedQueue::new(pages, geometry, for_each_entry(geometry)?);
        let receives = shared(SharedReceives(Mutex::new(queue)))?;
        let place = cq.map(CqAttachment::new).transpose()?;
        let (number, side) = (create(request, size)?, Side::Shared);
        let source = RequestSource::Shared(receives.clone());
        Ok(Self {
            attachment: place.map(|place| place.fill(QueueId { number, side }, source)),
            receives,
            number,
            size,
            creator: CreatorProcess::current(),
        })
    }

    /// What the queue really holds.
    pub fn size(&self) -> sys::ibv_srq_attr {
        self.size
    }

    /// The only process that can use the queue.
    pub fn creator(&self) -> CreatorProcess {
        self.creator
    }

    /// The number by which a peer's requests name the queue, if it is one for XRC.
    pub fn xrc_number(&self) -> Option<u32> {
        self.attachment.as_ref().map(|_| self.number)
    }

    /// The queue as the source of a queue pair's receives.
    pub fn source(&self) -> RequestSource {
        RequestSource::Shared(self.receives.clone())
    }

    /// Posts a list of receive requests.
    #[inline]
    pub fn post_receive<'a>(
        &self,
        mut list: impl Iterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), Refused<ReceiveRequest<'a>>> {
        if let Err(errno) = self.creator.check() {
            return refuse(list, errno);
        }
        let queue = &mut *lock(&self.receives.0);
        list.try_for_each(|request| {
            let posted = request
                .sges()
                .ok_or(Errno::INVALID)
                .and_then(|sges| Ok(queue.post_receive(request.id(), sges.iter().map(sge))?));
            posted.map_err(|errno| Refused { request, errno })
        })
    }
}

impl SharedReceives {
    /// Retires the request with this tag and gives its `wr_id`, if it is outstanding.
    #[inline]
    pub fn complete(&self, tag: u32) -> Option<u64> {
        lock(&self.0).complete(tag)
    }
}
