// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues.

use crate::allocation::{for_each_entry, reserve, shared, Arc};
use crate::completions::{CqAttachment, RequestSource};
use crate::context::{Context, StatusPage};
use crate::cq::Cq;
use crate::errno::{Errno, Result};
use crate::flaw::Flaw;
use crate::ibverbs::{sys, CreatorProcess, Pages, ReceiveRequest, RingHeap};
use crate::lock::lock;
use crate::queue::{describe, refuse, Refused};
use crate::reporter::Reporter;
use crate::request::{flaw_of_list, sge};
use cnuas_uapi::abi::{
    self, cnuas_create_srq_request, cnuas_receive_wqe, cnuas_request_report, cnuas_sge,
};
use cnuas_uapi::ring::{Geometry, QueueId, SharedQueue, Side, Tag};
use std::sync::Mutex;

/// A shared receive queue. It is dropped once the kernel has destroyed it.
pub struct Srq {
    receives: Arc<SharedReceives>,
    number: u32,
    max_sge: u32,
    heap: RingHeap,
    creator: CreatorProcess,
    status: StatusPage,
    /// Only a queue for XRC has a CQ of its own.
    attachment: Option<CqAttachment>,
}

/// The requests of a shared receive queue, which the CQs that they complete on also use. In the
/// lock order, this lock counts as a queue's.
pub struct SharedReceives {
    state: Mutex<State>,
    reporter: Arc<Reporter>,
}

struct State {
    queue: SharedQueue<Pages, Vec<Tag>>,
    srqn: u32,
    /// The first scatter entry of each tag's request. It is empty until the debugger asks for reports.
    samples: Vec<cnuas_sge>,
}

/// The smallest ring with these capabilities, if they are within the device's limits.
fn geometry_for(context: &Context, max_wr: u32, max_sge: u32) -> Result<Geometry> {
    let fits = (1..=context.limits.max_wr).contains(&max_wr) && max_sge <= context.limits.max_sge;
    Geometry::receive_queue(max_wr, max_sge)
        .filter(|_| fits)
        .ok_or(Errno::INVALID)
}

impl State {
    fn entries(&self) -> u32 {
        self.queue.ring().geometry().entries()
    }

    /// Describes the request with this tag.
    fn describe(&self, tag: u32, wr_id: u64) -> cnuas_request_report {
        cnuas_request_report {
            wr_id,
            queue: abi::CNUAS_QUEUE_SHARED,
            number: self.srqn,
            tag,
            sample: self.samples.get(tag as usize).copied().unwrap_or_default(),
            ..Default::default()
        }
    }
}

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
        let geometry = geometry_for(context, wanted.max_wr, wanted.max_sge)?;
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
        let receives = shared(SharedReceives {
            state: Mutex::new(State {
                queue,
                srqn: 0,
                samples: Vec::new(),
            }),
            reporter: context.reporter.clone(),
        })?;
        let place = cq.map(CqAttachment::new).transpose()?;
        let (number, side) = (create(request, size)?, Side::Shared);
        lock(&receives.state).srqn = number;
        let source = RequestSource::Shared(receives.clone());
        Ok(Self {
            attachment: place.map(|place| place.fill(QueueId { number, side }, source)),
            receives,
            number,
            max_sge: size.max_sge,
            heap: heap.clone(),
            creator: CreatorProcess::current(),
            status: context.status.clone(),
        })
    }

    /// What the queue really holds.
    pub fn size(&self) -> sys::ibv_srq_attr {
        sys::ibv_srq_attr {
            max_wr: lock(&self.receives.state).entries(),
            max_sge: self.max_sge,
            srq_limit: 0,
        }
    }

    /// Moves the queue to the smallest ring that holds `max_wr` requests. `resize` hands that ring
    /// to the kernel. Fails if more requests are outstanding.
    pub fn resize(
        &self,
        context: &Context,
        max_wr: u32,
        resize: impl FnOnce(cnuas_create_srq_request) -> Result,
    ) -> Result {
        context.require(abi::CNUAS_CAP_RESIZE_SRQ)?;
        self.creator.check()?;
        let geometry = geometry_for(context, max_wr, self.max_sge)?;
        let pages = self.heap.zeroed(geometry.bytes())?;
        let request = cnuas_create_srq_request {
            ring: describe(&pages, geometry),
            ..Default::default()
        };
        let queue = &mut lock(&self.receives.state).queue;
        let (mut tags, count) = (
            Vec::new(),
            queue.tag_count().max(geometry.entries() as usize),
        );
        reserve(&mut tags, count)?;
        tags.resize(count, Tag::default());
        let ring = queue
            .ring()
            .copy_to(pages, geometry)
            .ok_or(Errno::INVALID)?;
        resize(request).map(|()| queue.move_to(ring, tags))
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
        if self.creator.is_other_or(self.status.hooks()) {
            return self.post_unusually(list);
        }
        let queue = &mut lock(&self.receives.state).queue;
        list.try_for_each(|request| {
            add(queue, &request).map_err(|errno| Refused { request, errno })
        })
    }

    /// Posts for a forked child, or under the debugger's hooks.
    #[cold]
    #[inline(never)]
    fn post_unusually<'a>(
        &self,
        mut list: impl Iterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), Refused<ReceiveRequest<'a>>> {
        let reporter = &self.receives.reporter;
        if let Err(errno) = self
            .creator
            .check()
            .and_then(|()| reporter.verdict(abi::CNUAS_VERB_POST_SRQ_RECV))
        {
            return refuse(list, errno);
        }
        let state = &mut *lock(&self.receives.state);
        let tags = state.queue.tag_count();
        if reserve(&mut state.samples, tags).is_ok() {
            state.samples.resize(tags, cnuas_sge::default());
        }
        list.try_for_each(|request| {
            let (tag, index) = (state.queue.next_tag(), state.queue.ring().head());
            if let Err(errno) = add(&mut state.queue, &request) {
                return Err(Refused { request, errno });
            }
            if let Some(sample) = state.samples.get_mut(tag as usize) {
                *sample = request
                    .sges()
                    .and_then(<[_]>::first)
                    .map(sge)
                    .unwrap_or_default();
            }
            reporter.posted(cnuas_request_report {
                index,
                ..state.describe(tag, request.id())
            });
            Ok(())
        })
    }

    /// Reports why `request` was refused. If nothing explains that, an injection has caused it.
    #[cold]
    pub fn report_refusal(&self, request: &ReceiveRequest<'_>, errno: Errno) {
        let (reporter, inherited) = (&self.receives.reporter, self.creator.check().err());
        let flaw = inherited.map(|_| Flaw::Inherited).or(flaw_of_list(
            request.sges(),
            "max_sge",
            self.max_sge,
        ));
        if let Some(flaw) = flaw {
            return reporter.post_refused(
                abi::CNUAS_VERB_POST_SRQ_RECV,
                errno,
                0,
                request.id(),
                flaw,
            );
        }
        let state = lock(&self.receives.state);
        if state.queue.ring().outstanding() == state.entries() {
            reporter.full(state.describe(0, request.id()));
        }
    }
}

#[inline(always)]
fn add(queue: &mut SharedQueue<Pages, Vec<Tag>>, request: &ReceiveRequest<'_>) -> Result {
    let sges = request.sges().ok_or(Errno::INVALID)?;
    Ok(queue.post_receive(request.id(), sges.iter().map(sge))?)
}

impl SharedReceives {
    /// Retires the request with this tag and gives its `wr_id`, if it is outstanding.
    #[inline]
    pub fn complete(&self, tag: u32) -> Option<u64> {
        lock(&self.state).queue.complete(tag)
    }

    /// Reports a completion that the program is about to get.
    pub fn report_completion(&self, tag: u32, status: u32) {
        let state = lock(&self.state);
        if let Some(wr_id) = state.queue.wr_id(tag) {
            self.reporter.polled(state.describe(tag, wr_id), status);
        }
    }
}
