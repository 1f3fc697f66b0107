// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport's [`Host`]: fetches work requests from the guest, and writes completions and data
//! to it.

use crate::config::DESCRIPTION;
use crate::debugger::{Debugger, Lateness};
use crate::limits;
use crate::moderation::DuePolls;
use crate::paging::{FenceCount, PageFaults};
use crate::pending::HeldNotice;
use crate::rdma::{wqe, AddressHandles, CompletionQueue, DeviceMemory, QpRings, RegionPages, Srq};
use crate::table::Table;
use cnuas_diagnostics::{Activity, Address, Cause, Fault};
use cnuas_pci::bus::{Bus, BusError};
use cnuas_pci::event::EventQueues;
use cnuas_pci::pages::PageCounter;
use cnuas_pci::ring::{BrokenRing, InboundRing};
use cnuas_pci::status::{self, CommandError};
use cnuas_transport::{
    AsyncEvent, BadRequest, Completion, CqOverrun, EventKind, Host, MemoryFault, Note, PageMiss,
    PageTable, ReceiveRequest, SendRequest, SharedQueue,
};
use cnuas_uapi::abi::{self, cnuas_eqe};
use cnuas_wire::{Qpn, Srqn, Time};

/// The bus, and the objects in guest memory that queue pairs share.
pub struct GuestResources<B> {
    pub bus: B,
    /// The adapter's clock.
    pub now: Time,
    pub page_total: PageCounter,
    pub events: EventQueues,
    pub cqs: Table<CompletionQueue, { limits::CQS }>,
    pub srqs: Table<Srq, { limits::SRQS }>,
    pub address_handles: Option<AddressHandles>,
    pub faults: PageFaults,
    pub fences: FenceCount,
    pub device_memory: DeviceMemory,
    /// The raw packet queue pair whose frame the transport has just built.
    pub raw_sender: Option<Qpn>,
    /// The queue pairs whose ring has broken or whose CQ has overrun during this turn. They have yet
    /// to be moved to the error state.
    pub broken: Vec<(Qpn, Cause)>,
    /// The completions and events that wait for pending payload writes, oldest first.
    pub held: Vec<HeldNotice>,
    pub debugger: Box<Debugger>,
    /// The debugger checks, traces or injects. The data path tests nothing else of it.
    pub is_watched: bool,
    pub late: Lateness,
    /// `None` if the adapter always asks for doorbells.
    pub due_polls: Option<DuePolls>,
}

impl<B: Bus> GuestResources<B> {
    pub fn new(bus: B) -> Self {
        Self {
            bus,
            now: Time::ZERO,
            page_total: PageCounter::default(),
            events: EventQueues::new(limits::EVENTS, DESCRIPTION.msix),
            cqs: Table::default(),
            srqs: Table::default(),
            address_handles: None,
            faults: PageFaults::default(),
            fences: FenceCount::default(),
            device_memory: DeviceMemory::default(),
            raw_sender: None,
            broken: Vec::new(),
            held: Vec::new(),
            debugger: Box::default(),
            is_watched: false,
            late: Lateness::default(),
            due_polls: None,
        }
    }

    /// Reports an asynchronous event.
    pub fn report(&mut self, eqe: cnuas_eqe) {
        self.hurry_completions();
        match self.must_hold() {
            true => self.held.push(HeldNotice::Event(eqe)),
            false => self.events.report(&self.bus, abi::CNUAS_EQ_ASYNC, eqe),
        }
    }

    #[inline]
    pub fn add_completion(&mut self, cqn: u32, completion: &Completion) -> Result<(), CqOverrun> {
        let cq = self.cqs.get(cqn).map_err(|_| CqOverrun)?;
        cq.complete(&self.bus, &mut self.events, completion, self.now)
    }

    pub fn destroy_eq(&mut self, eqn: u32) -> status::Result {
        if self.cqs.iter().any(|cq| cq.eqn == eqn) {
            return Err(CommandError::InUse);
        }
        self.events.destroy_queue(eqn)
    }

    /// Treats a broken ring as empty. The first time, also raises `QP_FATAL` and lists the queue
    /// pair in `broken`.
    #[inline]
    fn unless_broken<T>(
        &mut self,
        queues: &mut QpRings,
        entry: Result<Option<T>, BrokenRing>,
    ) -> Option<T> {
        if entry.is_err() && !std::mem::replace(&mut queues.broken, true) {
            self.broken.push((queues.qpn, Cause::RingBroken));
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

impl<B: Bus> Host for GuestResources<B> {
    type Queues = QpRings;
    type Pages = RegionPages;

    #[inline]
    fn next_send(&mut self, queues: &mut QpRings) -> Option<Result<SendRequest, BadRequest>> {
        let ring = queues.send.as_mut()?;
        let mut entry = ring.pop(&self.bus);
        if let Ok(None) = entry {
            if let Some(polls) = &mut self.due_polls
                && queues.moderation.ran_empty(self.now)
            {
                polls.add(queues.qpn, self.now);
                return None;
            }
            entry = ring.pop_or_ask(&self.bus);
        }
        let (index, wqe) = self.unless_broken(queues, entry)?;
        queues.moderation.count_request();
        if self.is_watched
            && let Some(bad) = self.debugger.screen_request(queues, Fault::Send, index)
        {
            return Some(Err(bad));
        }
        Some(wqe::send_request(
            self,
            queues.kind,
            queues.send.as_ref()?,
            index,
            &wqe,
        ))
    }

    #[inline]
    fn next_receive(&mut self, queues: &mut QpRings) -> Option<Result<ReceiveRequest, BadRequest>> {
        let entry = queues.receive.as_mut()?.pop(&self.bus);
        let (index, wqe) = self.unless_broken(queues, entry)?;
        if self.is_watched
            && let Some(bad) = self
                .debugger
                .screen_request(queues, Fault::Receive, wqe.tag)
        {
            return Some(Err(bad));
        }
        Some(wqe::receive_request(
            &self.bus,
            queues.receive.as_ref()?,
            index,
            &wqe,
        ))
    }

    #[inline]
    fn shared_queue(&mut self, srqn: Srqn) -> Option<SharedQueue> {
        self.srqs.get(srqn.get()).ok().map(|srq| srq.domains)
    }

    #[inline]
    fn next_shared_receive(
        &mut self,
        queues: &QpRings,
        srqn: Srqn,
    ) -> Option<Result<ReceiveRequest, BadRequest>> {
        let srq = self.srqs.get(srqn.get()).ok()?;
        let (index, wqe) = srq.pop(&self.bus, &mut self.events)?;
        if self.is_watched
            && let Some(bad) = self
                .debugger
                .screen_request(queues, Fault::Receive, wqe.tag)
        {
            return Some(Err(bad));
        }
        Some(wqe::receive_request(&self.bus, &srq.ring, index, &wqe))
    }

    fn next_receive_to_flush(&mut self, queues: &mut QpRings) -> Option<u32> {
        let entry = queues.receive.as_mut()?.pop_or_ask(&self.bus);
        self.unless_broken(queues, entry).map(|(_, wqe)| wqe.tag)
    }

    #[inline]
    fn complete(&mut self, queues: &mut QpRings, completion: Completion) -> Result<(), CqOverrun> {
        let cqn = match completion.srq {
            _ if !completion.opcode.is_receive() => queues.send_cqn,
            Some(srqn) if queues.receive_cqn.is_none() => {
                self.srqs.get(srqn.get()).ok().and_then(|srq| srq.cqn)
            }
            _ => queues.receive_cqn,
        };
        let cqn = cqn.ok_or(CqOverrun)?;
        let notice = || HeldNotice::Completion {
            cqn,
            qp_cookie: queues.cookie,
            completion,
        };
        if self.is_watched {
            self.watch_completion(queues, cqn, &completion)?;
            if self.delay_completion(&completion, notice) {
                return Ok(());
            }
        }
        if self.must_hold() {
            self.held.push(notice());
            return Ok(());
        }
        self.add_completion(cqn, &completion)
    }

    fn reset(&mut self, queues: &mut QpRings) {
        queues.send.iter_mut().for_each(InboundRing::reset);
        queues.receive.iter_mut().for_each(InboundRing::reset);
        queues.broken = false;
        self.faults.forget_queue_pair(queues.qpn);
        self.debugger.checker.forget_qp(queues.qpn);
    }

    fn event(&mut self, queues: &QpRings, event: AsyncEvent) {
        self.report(cnuas_eqe {
            event: match event.kind {
                EventKind::CommunicationEstablished => abi::CNUAS_EVENT_COMM_ESTABLISHED,
                EventKind::Fatal => abi::CNUAS_EVENT_QP_FATAL,
                EventKind::InvalidRequest => abi::CNUAS_EVENT_QP_REQUEST_ERROR,
                EventKind::AccessViolation => abi::CNUAS_EVENT_QP_ACCESS_ERROR,
                EventKind::SendQueueDrained => abi::CNUAS_EVENT_SQ_DRAINED,
                EventKind::LastWqeReached => abi::CNUAS_EVENT_LAST_WQE_REACHED,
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
        if let Some(bytes) = pages.device_bytes(&mut self.device_memory, offset, buffer.len()) {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        let (machine, range) = ((&mut self.bus, self.fences), (offset, buffer.len()));
        pages.for_each_piece(machine, range, false, |bus, address, piece| {
            bus.read_payload(address, buffer.get_mut(piece).ok_or(BusError)?)
        })?;
        pages.prefetch_after(&self.bus, offset, buffer.len());
        Ok(())
    }

    #[inline]
    fn write(&mut self, pages: &RegionPages, offset: u64, data: &[u8]) -> Result<(), MemoryFault> {
        if let Some(bytes) = pages.device_bytes(&mut self.device_memory, offset, data.len()) {
            bytes.copy_from_slice(data);
            return Ok(());
        }
        let (machine, range) = ((&mut self.bus, self.fences), (offset, data.len()));
        pages.for_each_piece(machine, range, true, |bus, address, piece| {
            let piece = data.get(piece).ok_or(BusError)?;
            match self.late.is_tearing {
                false => bus.write_payload(address, piece),
                true => self.late.write_torn(bus, address, piece),
            }
        })?;
        pages.prefetch_after(&self.bus, offset, data.len());
        Ok(())
    }

    fn request_pages(&mut self, pages: &RegionPages, miss: PageMiss) -> MemoryFault {
        let Some((region, offset)) = pages.place_of_fault(miss.offset) else {
            return MemoryFault::Denied;
        };
        let was_announced = self.faults.has_untaken();
        let outcome = self.faults.raise(region, &PageMiss { offset, ..miss });
        if self.faults.has_untaken() && !was_announced {
            self.report(cnuas_eqe {
                event: abi::CNUAS_EVENT_PAGE_FAULT,
                ..cnuas_eqe::default()
            });
        }
        outcome
    }

    fn can_store(&self) -> bool {
        self.has_room_for_writes()
    }

    fn load_pages(&mut self, table: &PageTable, length: u64) -> Result<RegionPages, MemoryFault> {
        RegionPages::load(&self.bus, &self.page_total, table, length)
            .map_err(|_| MemoryFault::Denied)
    }

    fn read_bus(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), MemoryFault> {
        self.bus
            .read_payload(address, buffer)
            .map_err(|BusError| MemoryFault::Denied)
    }

    fn write_bus(&mut self, address: u64, data: &[u8]) -> Result<(), MemoryFault> {
        self.bus
            .write_payload(address, data)
            .map_err(|BusError| MemoryFault::Denied)
    }

    fn record(&mut self, queues: Option<&QpRings>, note: &Note) {
        self.record_note(queues, note);
    }

    fn announce_raw_frame(&mut self, sender: Qpn) {
        self.raw_sender = Some(sender);
    }

    fn show_datagram(&mut self, mad: &[u8], peer: Address, is_sent: bool) {
        self.debugger.follow_cm(mad, peer, is_sent, self.now);
    }

    #[inline]
    fn is_watching(&self) -> bool {
        self.is_watched
    }

    fn watch(&mut self, queues: &QpRings, activity: Activity) {
        self.watch_activity(queues, activity);
    }
}
