// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared receive queues. A plain one serves the queue pairs that were created with it, and an XRC
//! one serves all targets in its XRC domain.

use super::{region::decode_pd, wqe};
use crate::{limits, Bus, Nic};
use cnuas_diagnostics::Queue;
use cnuas_pci::event::EventQueues;
use cnuas_pci::ring::{BrokenRing, InboundRing};
use cnuas_pci::status::{self, require, reserved, CommandError};
use cnuas_transport::{ReceiveRequest, SharedQueue, Xrcd};
use cnuas_uapi::abi::{self, cnuas_create_srq, cnuas_eqe, cnuas_receive_wqe, cnuas_srq_limit};
use cnuas_wire::Srqn;
use zerocopy::IntoBytes;

pub struct Srq {
    pub ring: InboundRing<cnuas_receive_wqe>,
    srqn: u32,
    /// The context that owns the queue.
    pub context: u32,
    cookie: u64,
    pub domains: SharedQueue,
    /// The CQ of an XRC queue. The receives of a plain queue complete on their queue pair's receive
    /// CQ.
    pub cqn: Option<u32>,
    /// The number of queue pairs that were created with this queue.
    pub users: u32,
    /// `SRQ_LIMIT` is raised when fewer requests than this are left. Zero means that the event is
    /// not armed.
    limit: u32,
    /// The ring has broken, and the queue is treated as empty from now on.
    failed: bool,
    /// How many entries at the head of the ring the adapter has written back itself.
    returned: u32,
}

impl Srq {
    #[inline]
    pub fn pop(
        &mut self,
        bus: &impl Bus,
        events: &mut EventQueues,
    ) -> Option<(u32, cnuas_receive_wqe)> {
        if self.failed {
            return None;
        }
        let entry = self.ring.pop(bus).unwrap_or_else(|BrokenRing| {
            self.fail(bus, events);
            None
        });
        let (index, wqe) = entry?;
        self.returned = self.returned.saturating_sub(1);
        if self.limit != 0 && self.ring.waiting(bus).is_ok_and(|left| left < self.limit) {
            self.limit = 0;
            self.report(bus, events, abi::CNUAS_EVENT_SRQ_LIMIT);
        }
        Some((index, wqe))
    }

    fn fail(&mut self, bus: &impl Bus, events: &mut EventQueues) {
        if !std::mem::replace(&mut self.failed, true) {
            self.report(bus, events, abi::CNUAS_EVENT_SRQ_ERROR);
        }
    }

    fn report(&self, bus: &impl Bus, events: &mut EventQueues, event: u32) {
        let eqe = cnuas_eqe {
            event,
            object: self.srqn,
            cookie: self.cookie,
        };
        events.report(bus, abi::CNUAS_EQ_ASYNC, eqe);
    }
}

pub fn decode_xrcd(xrcd: u32) -> status::Result<Xrcd> {
    require(xrcd < limits::XRCDS).map(|()| Xrcd(xrcd))
}

impl<B: Bus> Nic<B> {
    pub(crate) fn create_srq(&mut self, request: &cnuas_create_srq) -> status::Result {
        let is_xrc = request.flags & abi::CNUAS_SRQ_XRC != 0;
        let cqn = is_xrc.then_some(request.cqn);
        let srq = Srq {
            ring: InboundRing::new(&mut self.lists, &request.ring, limits::WORK_REQUESTS)?,
            srqn: request.srqn,
            context: request.context,
            cookie: request.cookie,
            domains: SharedQueue {
                pd: decode_pd(request.pd)?,
                xrcd: is_xrc.then(|| decode_xrcd(request.xrcd)).transpose()?,
            },
            cqn,
            users: 0,
            limit: 0,
            failed: false,
            returned: 0,
        };
        reserved(&(request.flags & !abi::CNUAS_SRQ_XRC))?;
        require(request.context < limits::CONTEXTS)?;
        self.transport()?;
        let cq = cqn.map(|cqn| self.guest.cqs.get(cqn)).transpose()?;
        self.guest.srqs.insert(request.srqn, srq)?;
        if let Some(cq) = cq {
            cq.users += 1;
        }
        Ok(())
    }

    pub(crate) fn destroy_srq(&mut self, srqn: u32) -> status::Result {
        if self.guest.srqs.get(srqn)?.users != 0 {
            return Err(CommandError::InUse);
        }
        self.guest.debugger.checker.forget(Queue::Shared(srqn));
        if let Some(cqn) = self.guest.srqs.remove(srqn)?.cqn {
            self.guest.cqs.get(cqn)?.users -= 1;
            self.transport()?.forget_shared_queue(Srqn::new(srqn));
        }
        Ok(())
    }

    /// Puts a receive request back at the head of its queue. Its queue pair had taken it, and was
    /// reset or destroyed before completing it.
    pub(crate) fn return_shared_receive(&mut self, held: Option<(Srqn, ReceiveRequest)>) {
        let Some((srqn, request)) = held else { return };
        let (bus, events) = (&self.guest.bus, &mut self.guest.events);
        let (wqe, sges) = wqe::encode_receive(&request);
        if let Ok(srq) = self.guest.srqs.get(srqn.get()) {
            match srq.ring.put_back(bus, &wqe, sges.as_bytes()) {
                Ok(()) => srq.returned += 1,
                Err(BrokenRing) => srq.fail(bus, events),
            }
        }
    }

    pub(crate) fn resize_srq(&mut self, request: &abi::cnuas_resize_srq) -> status::Result {
        let ring = InboundRing::new(&mut self.lists, &request.ring, limits::WORK_REQUESTS)?;
        reserved(&request.reserved)?;
        let srq = self.guest.srqs.get(request.srqn)?;
        require(srq.limit <= ring.entries())?;
        srq.ring.move_to(&self.guest.bus, ring, srq.returned)
    }

    pub(crate) fn modify_srq(&mut self, request: &cnuas_srq_limit) -> status::Result {
        let srq = self.guest.srqs.get(request.srqn)?;
        require(request.limit <= srq.ring.entries())?;
        srq.limit = request.limit;
        Ok(())
    }

    pub(crate) fn query_srq(&mut self, srqn: u32) -> status::Result<cnuas_srq_limit> {
        Ok(cnuas_srq_limit {
            srqn,
            limit: self.guest.srqs.get(srqn)?.limit,
        })
    }
}
