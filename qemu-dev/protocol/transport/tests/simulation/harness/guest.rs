// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A host whose rings and memory are plain collections.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use cnuas_transport::*;
use cnuas_wire::Srqn;

/// A region's bytes. If the region was registered with a greater length, accesses past these bytes
/// are denied.
pub type Pages = Rc<RefCell<Vec<u8>>>;

/// A queue pair's work queues. Like a real guest, the tests ring a doorbell only when the transport
/// has asked for one, so a lost wake-up stalls the test.
#[derive(Debug, Default)]
pub struct Queues {
    pub sends: VecDeque<Result<SendRequest, BadRequest>>,
    pub receives: VecDeque<Result<ReceiveRequest, BadRequest>>,
    pub wants_send_doorbell: bool,
    pub wants_receive_doorbell: bool,
    /// Asking for a request from a queue that does not exist fails the test.
    pub lacks_send_queue: bool,
    pub lacks_receive_queue: bool,
}

#[derive(Default)]
pub struct Guest {
    pub completions: Vec<Completion>,
    pub events: Vec<EventKind>,
    pub is_cq_full: bool,
    pub bus: Pages,
    pub shared_queues: HashMap<Srqn, (SharedQueue, VecDeque<ReceiveRequest>)>,
    /// The bytes of regions that are not present.
    pub absent: Vec<(Pages, Range<u64>)>,
    /// The bytes that are present for reading but not for writing, like copy-on-write pages.
    pub write_protected: Vec<(Pages, Range<u64>)>,
    /// How many accesses have met bytes that were not present.
    pub page_faults: usize,
}

impl Guest {
    /// How many of `len` bytes come before the first that is not present.
    fn present(&self, pages: &Pages, offset: u64, len: usize, is_write: bool) -> usize {
        let protected = self.write_protected.iter().filter(|_| is_write);
        let holes = self.absent.iter().chain(protected);
        let ahead = holes.filter(|(of, hole)| Rc::ptr_eq(of, pages) && hole.end > offset);
        let distances = ahead.map(|(_, hole)| hole.start.saturating_sub(offset));
        distances.fold(len as u64, u64::min).try_into().unwrap()
    }

    fn fault_unless(&mut self, is_present: bool) -> Result<(), MemoryFault> {
        self.page_faults += usize::from(!is_present);
        is_present.then_some(()).ok_or(MemoryFault::NotPresent)
    }
}

fn span(bytes: &mut [u8], offset: u64, len: usize) -> Result<&mut [u8], MemoryFault> {
    let rest = bytes.get_mut(usize::try_from(offset).unwrap()..);
    rest.and_then(|rest| rest.get_mut(..len))
        .ok_or(MemoryFault::Denied)
}

impl Host for Guest {
    type Queues = Queues;
    type Pages = Pages;

    fn next_send(&mut self, queues: &mut Queues) -> Option<Result<SendRequest, BadRequest>> {
        assert!(!queues.lacks_send_queue);
        queues.wants_send_doorbell = queues.sends.is_empty();
        queues.sends.pop_front()
    }

    fn next_receive(&mut self, queues: &mut Queues) -> Option<Result<ReceiveRequest, BadRequest>> {
        assert!(!queues.lacks_receive_queue);
        queues.receives.pop_front()
    }

    fn shared_queue(&mut self, srqn: Srqn) -> Option<SharedQueue> {
        self.shared_queues.get(&srqn).map(|(queue, _)| *queue)
    }

    fn next_shared_receive(
        &mut self,
        _: &Self::Queues,
        srqn: Srqn,
    ) -> Option<Result<ReceiveRequest, BadRequest>> {
        let (_, receives) = self.shared_queues.get_mut(&srqn).unwrap();
        receives.pop_front().map(Ok)
    }

    fn next_receive_to_flush(&mut self, queues: &mut Queues) -> Option<u32> {
        assert!(!queues.lacks_receive_queue);
        queues.wants_receive_doorbell = queues.receives.is_empty();
        let request = queues.receives.pop_front()?;
        Some(request.map_or_else(|bad| bad.tag, |request| request.tag))
    }

    fn complete(&mut self, _: &mut Queues, completion: Completion) -> Result<(), CqOverrun> {
        if self.is_cq_full {
            return Err(CqOverrun);
        }
        self.completions.push(completion);
        Ok(())
    }

    fn reset(&mut self, queues: &mut Queues) {
        queues.sends.clear();
        queues.receives.clear();
        (queues.wants_send_doorbell, queues.wants_receive_doorbell) = (false, false);
    }

    fn event(&mut self, _: &Queues, event: AsyncEvent) {
        self.events.push(event.kind);
    }

    fn read(&mut self, pages: &Pages, offset: u64, buffer: &mut [u8]) -> Result<(), MemoryFault> {
        self.fault_unless(self.present(pages, offset, buffer.len(), false) == buffer.len())?;
        buffer.copy_from_slice(span(&mut pages.borrow_mut(), offset, buffer.len())?);
        Ok(())
    }

    fn write(&mut self, pages: &Pages, offset: u64, data: &[u8]) -> Result<(), MemoryFault> {
        // As in the adapter, the bytes before the fault are written.
        let present = self.present(pages, offset, data.len(), true);
        span(&mut pages.borrow_mut(), offset, present)?.copy_from_slice(&data[..present]);
        self.fault_unless(present == data.len())
    }

    fn request_pages(&mut self, _: &Pages, _: PageMiss) -> MemoryFault {
        MemoryFault::NotPresent
    }

    fn read_bus(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), MemoryFault> {
        self.read(&self.bus.clone(), address, buffer)
    }

    fn write_bus(&mut self, address: u64, data: &[u8]) -> Result<(), MemoryFault> {
        self.write(&self.bus.clone(), address, data)
    }

    /// The new region has a copy of the bytes at the table's address.
    fn load_pages(&mut self, table: &PageTable, length: u64) -> Result<Pages, MemoryFault> {
        let mut bytes = vec![0; length.try_into().unwrap()];
        self.read_bus(table.address, &mut bytes)?;
        Ok(Pages::new(bytes.into()))
    }
}
