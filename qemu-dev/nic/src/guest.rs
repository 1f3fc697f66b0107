// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The guest as the transport sees it: work requests come from it, completions and data go to it.

use crate::bus::{Bus, BusError};
use crate::event::Events;
use crate::limits;
use crate::rdma::{AddressHandles, CompletionQueue, Queues, RegionPages};
use crate::ring::Broken;
use crate::status::{self, Refusal};
use crate::table::Table;
use cnuas_transport::{
    AsyncEvent, BadRequest, Completion, EventKind, Host, MemoryFault, Overrun, ReceiveRequest,
    SendRequest,
};
use cnuas_uapi::abi::{self, cnuas_eqe};
use cnuas_wire::Qpn;

/// The machine, and the objects in its memory that queue pairs share.
pub struct Guest<B> {
    pub bus: B,
    pub events: Events,
    pub cqs: Table<CompletionQueue, { limits::CQS }>,
    pub address_handles: Option<AddressHandles>,
    /// The queue pairs on which a ring has broken in this turn, and which have yet to fail.
    pub broken: Vec<Qpn>,
}

impl<B: Bus> Guest<B> {
    pub fn new(bus: B) -> Self {
        Self {
            bus,
            events: Events::default(),
            cqs: Table::default(),
            address_handles: None,
            broken: Vec::new(),
        }
    }

    /// Reports an asynchronous event.
    pub fn report(&mut self, eqe: cnuas_eqe) {
        self.events.report(&self.bus, abi::CNUAS_EQ_ASYNC, eqe);
    }

    pub fn destroy_eq(&mut self, eqn: u32) -> status::Result {
        if self.cqs.iter().any(|cq| cq.eqn == eqn) {
            return Err(Refusal::InUse);
        }
        self.events.destroy_queue(eqn)
    }

    /// Treats a broken ring as an empty one, and sees to it that its queue pair fails.
    #[inline]
    fn unless_broken<T>(
        &mut self,
        queues: &mut Queues,
        entry: Result<Option<T>, Broken>,
    ) -> Option<T> {
        if entry.is_err() && !std::mem::replace(&mut queues.broken, true) {
            self.broken.push(queues.qpn);
            self.event(
                queues,
                AsyncEvent {
                    qpn: queues.qpn,
                    kind: EventKind::Fatal,
                },
            );
        }
        entry.ok()?
    }
}

impl<B: Bus> Host for Guest<B> {
    type Queues = Queues;
    type Pages = RegionPages;

    #[inline]
    fn next_send(&mut self, queues: &mut Queues) -> Option<Result<SendRequest, BadRequest>> {
        let entry = queues.send.pop_or_ask(&self.bus);
        let (index, wqe) = self.unless_broken(queues, entry)?;
        Some(queues.send_request(self, index, &wqe))
    }

    #[inline]
    fn next_receive(&mut self, queues: &mut Queues) -> Option<Result<ReceiveRequest, BadRequest>> {
        let entry = queues.receive.pop(&self.bus);
        let (index, wqe) = self.unless_broken(queues, entry)?;
        Some(queues.receive_request(&self.bus, index, &wqe))
    }

    fn next_receive_to_flush(&mut self, queues: &mut Queues) -> Option<u32> {
        let entry = queues.receive.pop_or_ask(&self.bus);
        self.unless_broken(queues, entry).map(|(_, wqe)| wqe.tag)
    }

    #[inline]
    fn complete(&mut self, queues: &mut Queues, completion: Completion) -> Result<(), Overrun> {
        let cqn = if completion.opcode.is_receive() {
            queues.receive_cqn
        } else {
            queues.send_cqn
        };
        let cq = self.cqs.get(cqn).map_err(|_| Overrun)?;
        cq.complete(&self.bus, &mut self.events, &completion)
    }

    fn reset(&mut self, queues: &mut Queues) {
        queues.send.reset();
        queues.receive.reset();
        queues.broken = false;
    }

    fn event(&mut self, queues: &Queues, event: AsyncEvent) {
        self.report(cnuas_eqe {
            event: match event.kind {
                EventKind::CommunicationEstablished => abi::CNUAS_EVENT_COMM_ESTABLISHED,
                EventKind::Fatal => abi::CNUAS_EVENT_QP_FATAL,
                EventKind::InvalidRequest => abi::CNUAS_EVENT_QP_REQUEST_ERROR,
                EventKind::AccessViolation => abi::CNUAS_EVENT_QP_ACCESS_ERROR,
            },
            object: event.qpn.get(),
            cookie: queues.cookie,
        });
    }

    #[inline]
    fn read(
        &mut self,
        pages: &RegionPages,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<(), MemoryFault> {
        let (list, offset) = pages.locate(offset).ok_or(MemoryFault)?;
        list.read(&self.bus, offset, buffer).map_err(fault)
    }

    #[inline]
    fn write(&mut self, pages: &RegionPages, offset: u64, data: &[u8]) -> Result<(), MemoryFault> {
        let (list, offset) = pages.locate(offset).ok_or(MemoryFault)?;
        list.write(&self.bus, offset, data).map_err(fault)
    }

    fn read_bus(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), MemoryFault> {
        self.bus.read(address, buffer).map_err(fault)
    }

    fn write_bus(&mut self, address: u64, data: &[u8]) -> Result<(), MemoryFault> {
        self.bus.write(address, data).map_err(fault)
    }
}

fn fault(BusError: BusError) -> MemoryFault {
    MemoryFault
}
