// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! On-demand paging: the page tables that the driver keeps, and the faults that make it fill them.

mod faults;
mod page_table;

pub use faults::PageFaults;
pub use page_table::{FenceCount, GuestPageTable};

use cnuas_pci::status::{CommandError, Result};
use cnuas_uapi::abi::cnuas_page_fault;

use crate::{Bus, Nic};

impl<B: Bus> Nic<B> {
    /// Forgets every translation that has been read from a page table. The fence is over once the
    /// payloads that were written with those translations have landed.
    ///
    /// A fence is no command, so it never waits for the command queue.
    pub(crate) fn start_fence(&mut self) {
        self.guest.fences.advance();
        self.guest.land_late_writes();
        self.is_fencing = true;
        self.settle();
    }

    /// Runs `TAKE_PAGE_FAULT`.
    pub(crate) fn take_page_fault(&mut self) -> Result<cnuas_page_fault> {
        self.guest.faults.take().ok_or(CommandError::NoObject)
    }

    /// Lets the queue pair that waits for the fault `id` try again.
    pub(crate) fn end_page_fault(&mut self, id: u32, is_denied: bool) {
        let waiter = self.guest.faults.end(id, is_denied);
        if let (Some(qpn), Some(transport)) = (waiter, &mut self.transport) {
            transport.count_page_fault(is_denied);
            transport.resume(qpn);
        }
    }
}
