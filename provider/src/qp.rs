// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.
//!
//! # Lock order
//!
//! 1. The locks that a program holds between verbs: those of `ibv_start_poll` and `ibv_wr_start`.
//! 2. A queue pair's `transition`, held across a command that changes or reads its state.
//! 3. A CQ's lock. No thread holds two, and only a resize holds one across a command.
//! 4. A queue's lock. No thread holds two. Posting takes only this one.
//! 5. The lock of the context's reporter.

use crate::allocation::Arc;
use crate::batch::Batch;
use crate::completions::{CqAttachment, RequestSource};
use crate::context::{Context, Limits};
use crate::cq::Cq;
use crate::errno::{Errno, Result};
use crate::ibverbs::{sys, ReceiveRequest, RingHeap, SendRequest};
use crate::lock::lock;
use crate::queue::{refuse, Queue, Refused};
use crate::{request, service::Service, srq::Srq};
use cnuas_uapi::abi::{
    cnuas_bind_segment, cnuas_create_qp_request, cnuas_receive_wqe, cnuas_send_wqe,
};
use cnuas_uapi::ring::{Geometry, QueueId, Side};
use std::sync::Mutex;

/// What a program asks of a new queue pair. Fields that do not apply to its service are ignored.
pub struct Attributes<'a> {
    /// The transport.
    pub service: Service,
    /// The least that the queues must hold.
    pub capabilities: sys::ibv_qp_cap,
    /// Where sends complete, if the program named one of this context's CQs.
    pub send_cq: Option<&'a Cq>,
    /// Where receives complete, if the program named one of this context's CQs.
    pub receive_cq: Option<&'a Cq>,
    /// The shared receive queue to use, in place of a receive queue of its own.
    pub srq: Option<&'a Srq>,
    /// Where the memory of the rings comes from.
    pub heap: RingHeap,
}

/// A queue pair. It is dropped once the kernel has destroyed it.
pub struct Qp {
    service: Service,
    send: Option<Arc<Queue>>,
    receive: Option<Arc<Queue>>,
    attachments: [Option<CqAttachment>; 2],
    capabilities: sys::ibv_qp_cap,
    transition: Mutex<()>,
}

/// The sizes of a queue pair that has yet to be created.
pub struct QpPlan<'a> {
    attributes: &'a Attributes<'a>,
    send: Option<Geometry>,
    receive: Option<Geometry>,
    /// What the queues will really hold.
    pub capabilities: sys::ibv_qp_cap,
}

impl<'a> QpPlan<'a> {
    /// Chooses the smallest rings that hold what was asked for. A request over a limit is refused
    /// and never cut down, because programs find the limits by trying larger sizes.
    pub fn new(attributes: &'a Attributes<'a>, limits: &Limits) -> Result<Self> {
        let (service, wanted) = (attributes.service, attributes.capabilities);
        let fits = |wr, sge| wr <= limits.max_wr && sge <= limits.max_sge;
        let mut plan = Self {
            attributes,
            send: None,
            receive: None,
            capabilities: sys::ibv_qp_cap::default(),
        };
        let granted = &mut plan.capabilities;
        if service.sends() {
            let (wr, sge, inline) = (
                wanted.max_send_wr,
                wanted.max_send_sge,
                wanted.max_inline_data,
            );
            let ring = Geometry::send_queue(wr, sge, inline)
                .filter(|_| fits(wr, sge) && inline <= limits.max_inline)
                .ok_or(Errno::INVALID)?;
            granted.max_send_wr = ring.entries();
            granted.max_send_sge = ring.max_sge::<cnuas_send_wqe>().min(limits.max_sge);
            granted.max_inline_data = ring.max_inline::<cnuas_send_wqe>().min(limits.max_inline);
            plan.send = Some(ring);
        }
        if service.receives() && attributes.srq.is_none() {
            let (wr, sge) = (wanted.max_recv_wr, wanted.max_recv_sge);
            let ring = Geometry::receive_queue(wr, sge)
                .filter(|_| fits(wr, sge))
                .ok_or(Errno::INVALID)?;
            granted.max_recv_wr = ring.entries();
            granted.max_recv_sge = ring.max_sge::<cnuas_receive_wqe>().min(limits.max_sge);
            plan.receive = Some(ring);
        }
        let lacks_cq = (service.sends() && attributes.send_cq.is_none())
            || (service.receives() && attributes.receive_cq.is_none());
        (!lacks_cq).then_some(plan).ok_or(Errno::INVALID)
    }

    /// Allocates the rings, and calls `create` to hand them to the kernel. `create` returns the
    /// queue pair's number.
    pub fn create(
        self,
        context: &Context,
        create: impl FnOnce(cnuas_create_qp_request) -> Result<u32>,
    ) -> Result<Qp> {
        let it = self.attributes;
        it.srq.map_or(Ok(()), |srq| srq.creator().check())?;
        let queue = |side, ring: Option<_>, cq| {
            ring.zip(cq)
                .map(|(ring, cq)| Queue::new(context, side, &it.heap, ring, cq))
                .transpose()
        };
        let (send, send_ring) = queue(Side::Send, self.send, it.send_cq)?.unzip();
        let (receive, receive_ring) = queue(Side::Receive, self.receive, it.receive_cq)?.unzip();
        let place = |cq: Option<_>| cq.map(CqAttachment::new).transpose();
        let (send_place, receive_place) = (place(it.send_cq)?, place(it.receive_cq)?);
        let number = create(cnuas_create_qp_request {
            send: send_ring.unwrap_or_default(),
            receive: receive_ring.unwrap_or_default(),
            ..Default::default()
        })?;

        send.iter()
            .chain(&receive)
            .for_each(|queue| queue.set_qpn(number));
        let shared = it.srq.filter(|_| it.service.receives()).map(Srq::source);
        let attachments = [
            (send_place, Side::Send, send.clone().map(RequestSource::Own)),
            (
                receive_place,
                Side::Receive,
                receive.clone().map(RequestSource::Own).or(shared),
            ),
        ]
        .map(|(place, side, source)| Some(place?.fill(QueueId { number, side }, source?)));
        Ok(Qp {
            send,
            receive,
            attachments,
            capabilities: self.capabilities,
            ..Qp::without_queues(it.service)
        })
    }
}

impl Qp {
    /// Makes a queue pair that has no queues: the receiving end of an XRC connection, or one that
    /// spreads frames over work queues.
    pub fn without_queues(service: Service) -> Self {
        Self {
            service,
            send: None,
            receive: None,
            attachments: [None, None],
            capabilities: sys::ibv_qp_cap::default(),
            transition: Mutex::new(()),
        }
    }

    /// What the queues really hold.
    pub fn capabilities(&self) -> sys::ibv_qp_cap {
        self.capabilities
    }

    /// Calls `modify` to change the queue pair in the kernel. If the change names a new `state`,
    /// the queues are then updated to match.
    pub fn modify(
        &self,
        state: Option<sys::ibv_qp_state>,
        modify: impl FnOnce() -> Result,
    ) -> Result {
        let _transition = lock(&self.transition);
        modify()?;
        if let Some(state) = state {
            self.enter(state);
        }
        Ok(())
    }

    /// Calls `query` to get the state from the kernel. The device enters the error state by itself,
    /// and a program that has seen that state may post sends in order to have them flushed. So the
    /// queues are updated to accept those.
    pub fn query(&self, query: impl FnOnce() -> Result<sys::ibv_qp_state>) -> Result {
        let _transition = lock(&self.transition);
        if query()? == sys::IBV_QPS_ERR {
            self.enter(sys::IBV_QPS_ERR);
        }
        Ok(())
    }

    /// Posts a list of send requests.
    #[inline]
    pub fn post_send<'a>(
        &self,
        list: impl Iterator<Item = SendRequest<'a>>,
    ) -> Result<(), Refused<SendRequest<'a>>> {
        match &self.send {
            Some(queue) => queue.post_list(list, |requests, request| {
                request::add_send(self.service, requests, request)
            }),
            None => refuse(list, Errno::INVALID),
        }
    }

    /// Posts a list of receive requests.
    #[inline]
    pub fn post_receive<'a>(
        &self,
        list: impl Iterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), Refused<ReceiveRequest<'a>>> {
        match &self.receive {
            Some(queue) => queue.post_list(list, request::add_receive),
            None => refuse(list, Errno::INVALID),
        }
    }

    /// Posts all of `batch`, or none of it.
    #[inline]
    pub fn post_batch(&self, batch: &Batch) -> Result {
        let queue = self.send.as_ref().ok_or(Errno::INVALID)?;
        queue.post(|requests| batch.add_to(requests))
    }

    /// Posts the request that binds a window of type 1.
    pub fn post_bind(&self, request: &sys::ibv_mw_bind, segment: &cnuas_bind_segment) -> Result {
        let queue = self.send.as_ref().ok_or(Errno::INVALID)?;
        queue.post(|requests| request::add_bind(self.service, requests, request, segment))
    }

    /// Reports why `ibv_post_send` has refused `request`. Returns false if there is no send queue.
    pub fn report_send(&self, request: &SendRequest<'_>, errno: Errno) -> bool {
        let flaw = request::flaw_of_send(self.service, &self.capabilities, request);
        self.send
            .as_ref()
            .map(|queue| queue.report_refusal(errno, request.id(), flaw, 1))
            .is_some()
    }

    /// Reports why `ibv_wr_complete` has refused `batch`.
    #[cold]
    #[inline(never)]
    pub fn report_batch(&self, batch: &Batch, errno: Errno) {
        let (flaw, wr_id, count) = batch.diagnose();
        self.send
            .iter()
            .for_each(|queue| queue.report_refusal(errno, wr_id, flaw, count));
    }

    /// Like [`Self::report_send`], for `ibv_post_recv`.
    pub fn report_receive(&self, request: &ReceiveRequest<'_>, errno: Errno) -> bool {
        let flaw = request::flaw_of_list(
            request.sges(),
            "max_recv_sge",
            self.capabilities.max_recv_sge,
        );
        self.receive
            .as_ref()
            .map(|queue| queue.report_refusal(errno, request.id(), flaw, 1))
            .is_some()
    }

    fn enter(&self, state: sys::ibv_qp_state) {
        self.send
            .iter()
            .chain(&self.receive)
            .for_each(|queue| queue.enter(state));
        if state == sys::IBV_QPS_RESET {
            self.attachments
                .iter()
                .flatten()
                .for_each(CqAttachment::reset);
        }
    }
}
