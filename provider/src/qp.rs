// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Queue pairs.
//!
//! # Lock order
//!
//! 1. A queue pair's `transition`, held across a command that changes or reads its state.
//! 2. A CQ's lock. No thread holds two, or holds one across a command.
//! 3. A queue's lock. No thread holds two. Posting takes only this one.

use crate::context::{Context, Limits};
use crate::cq::Cq;
use crate::errno::{Errno, Result};
use crate::ibverbs::{sys, ReceiveRequest, SendRequest};
use crate::queue::{lock, new_requests, Queue, QueueId, Refused, Requests, Side};
use crate::request;
use cnuas_uapi::abi::{cnuas_create_qp_request, cnuas_receive_wqe, cnuas_send_wqe};
use cnuas_uapi::ring::Geometry;
use std::sync::{Arc, Mutex};

/// What a program asks of a new queue pair.
pub struct Attributes<'a> {
    /// The transport.
    pub qp_type: sys::ibv_qp_type,
    /// The least that its queues must hold.
    pub capabilities: sys::ibv_qp_cap,
    /// Where sends complete, if the program named one of this context's CQs.
    pub send_cq: Option<&'a Cq>,
    /// Where receives complete, likewise.
    pub receive_cq: Option<&'a Cq>,
}

/// A queue pair. It is dropped once the kernel has destroyed it.
pub struct Qp {
    send: Attached,
    receive: Attached,
    capabilities: sys::ibv_qp_cap,
    transition: Mutex<()>,
}

impl Qp {
    /// Makes both rings, and has `create` hand them to the kernel and return the queue pair's
    /// number.
    pub fn new(
        context: &Context,
        attributes: &Attributes<'_>,
        create: impl FnOnce(cnuas_create_qp_request, sys::ibv_qp_cap) -> Result<u32>,
    ) -> Result<Self> {
        if !matches!(attributes.qp_type, sys::IBV_QPT_RC | sys::IBV_QPT_UD) {
            return Err(Errno::UNSUPPORTED);
        }
        let send_cq = attributes.send_cq.ok_or(Errno::INVALID)?;
        let receive_cq = attributes.receive_cq.ok_or(Errno::INVALID)?;
        let shape = Shape::new(&attributes.capabilities, &context.limits).ok_or(Errno::INVALID)?;
        let capabilities = shape.capabilities(&context.limits);
        let (sends, send) = new_requests(shape.send)?;
        let (receives, receive) = new_requests(shape.receive)?;
        let request = cnuas_create_qp_request {
            send,
            receive,
            ..Default::default()
        };
        let qpn = create(request, capabilities)?;
        let attach = |side, requests: Requests, cq| {
            let doorbell = context.doorbell.clone();
            Attached::new(Queue::new(QueueId { qpn, side }, requests, doorbell), cq)
        };
        Ok(Self {
            send: attach(Side::Send, sends, send_cq),
            receive: attach(Side::Receive, receives, receive_cq),
            capabilities,
            transition: Mutex::new(()),
        })
    }

    /// What the queues really hold.
    pub fn capabilities(&self) -> sys::ibv_qp_cap {
        self.capabilities
    }

    /// Has `modify` change the queue pair in the kernel, and follows it into `state`, if any.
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

    /// Has `query` ask the kernel, and follows the state that it returns: the device moves a queue
    /// pair to the error state by itself, and a program that has seen that may post sends to flush.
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
        self.send.queue.post(list, request::add_send)
    }

    /// Posts a list of receive requests.
    #[inline]
    pub fn post_receive<'a>(
        &self,
        list: impl Iterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), Refused<ReceiveRequest<'a>>> {
        self.receive.queue.post(list, request::add_receive)
    }

    fn enter(&self, state: sys::ibv_qp_state) {
        use sys::{IBV_QPS_INIT as INIT, IBV_QPS_RESET as RESET, IBV_QPS_RTR as RTR};

        self.send
            .queue
            .set_open(!matches!(state, RESET | INIT | RTR));
        self.receive.queue.set_open(state != RESET);
        if state == RESET {
            for Attached { queue, cq } in [&self.send, &self.receive] {
                cq.reset(queue);
            }
        }
    }
}

/// A queue that its CQ knows, for as long as this lives.
struct Attached {
    queue: Arc<Queue>,
    cq: Cq,
}

impl Attached {
    fn new(queue: Queue, cq: &Cq) -> Self {
        let (queue, cq) = (Arc::new(queue), cq.clone());
        cq.attach(&queue);
        Self { queue, cq }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.cq.detach(&self.queue);
    }
}

/// The geometry of both rings.
struct Shape {
    send: Geometry,
    receive: Geometry,
}

impl Shape {
    /// The smallest that gives what is `wanted`. Too much is refused and never cut down, because
    /// programs search for the limits.
    fn new(wanted: &sys::ibv_qp_cap, limits: &Limits) -> Option<Self> {
        if wanted.max_send_wr.max(wanted.max_recv_wr) > limits.max_wr
            || wanted.max_send_sge.max(wanted.max_recv_sge) > limits.max_sge
            || wanted.max_inline_data > limits.max_inline
        {
            return None;
        }
        Some(Self {
            send: Geometry::send_queue(
                wanted.max_send_wr,
                wanted.max_send_sge,
                wanted.max_inline_data,
            )?,
            receive: Geometry::receive_queue(wanted.max_recv_wr, wanted.max_recv_sge)?,
        })
    }

    fn capabilities(&self, limits: &Limits) -> sys::ibv_qp_cap {
        let Self { send, receive } = self;
        sys::ibv_qp_cap {
            max_send_wr: send.entries(),
            max_recv_wr: receive.entries(),
            max_send_sge: send.max_sge::<cnuas_send_wqe>().min(limits.max_sge),
            max_recv_sge: receive.max_sge::<cnuas_receive_wqe>().min(limits.max_sge),
            max_inline_data: send.max_inline::<cnuas_send_wqe>().min(limits.max_inline),
        }
    }
}
