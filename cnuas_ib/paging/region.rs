// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory of a region that is paged on demand.

use super::page_table::{NewTable, PageTable, ENTRIES};
use crate::{
    adapter::Adapter,
    common::dma::DmaPages,
    rdma::{
        device::Device,
        mirror::{end_of_user_space, Fault, Mirror},
        mr::Range as RegionRange,
        paging::PagingCounters,
        process::CurrentProcess,
    },
};
use core::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use kernel::{
    device::{self, Bound},
    dma::DmaAddress,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
};

/// Why pages are made present.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    DeviceFault,
    Prefetch,
}

/// A range of a process's address space, whose pages the device gets when it needs them.
#[pin_data]
pub(crate) struct OnDemandMemory {
    #[pin]
    mirror: Mirror<PageTable>,
    root: DmaAddress,
    /// The range that the program has registered, but only as far as user space reaches.
    pub(crate) range: RegionRange,
    /// How many pages have been made present, by [`Reason`].
    mapped: [AtomicU64; 2],
}

/// The numbers of the pages that hold any of the `length` bytes at `address`.
fn pages_of(address: u64, length: u64) -> Range<u64> {
    address >> PAGE_SHIFT..(address + length).div_ceil(PAGE_SIZE as u64)
}

impl OnDemandMemory {
    /// Mirrors a range of the current process. An implicit region, which has every address, becomes
    /// one that covers user space.
    pub(crate) fn new(device: &Device<Adapter>, mut range: RegionRange) -> Result<Arc<Self>> {
        if (range.address, range.length) == (0, u64::MAX) {
            range.length = end_of_user_space();
        }
        if range.length > end_of_user_space().saturating_sub(range.address) {
            return Err(EFAULT);
        }
        let pages = pages_of(range.address, range.length);
        let (table, root) =
            PageTable::new(device.parent(), device.data().hardware.clone(), &pages)?;
        let memory = try_pin_init!(Self {
            mirror <- Mirror::new(pages, table),
            root,
            range,
            mapped: Default::default(),
        });
        Arc::pin_init(memory, GFP_KERNEL)
    }

    /// Where the region starts in its first page.
    pub(crate) fn offset(&self) -> u64 {
        self.range.address % PAGE_SIZE as u64
    }

    /// The process's numbers of the region's pages.
    pub(super) fn pages(&self) -> Range<u64> {
        pages_of(self.range.address, self.range.length)
    }

    /// The process's numbers of the pages of `length` bytes at `offset`, if they are all in the
    /// region.
    pub(super) fn pages_at(&self, offset: u64, length: u64) -> Option<Range<u64>> {
        (length <= self.range.length.checked_sub(offset)?).then(|| match length {
            0 => 0..0,
            _ => pages_of(self.range.address + offset, length),
        })
    }

    pub(super) fn counters(&self) -> PagingCounters {
        PagingCounters {
            faults: self.mapped[Reason::DeviceFault as usize].load(Relaxed),
            prefetches: self.mapped[Reason::Prefetch as usize].load(Relaxed),
            invalidations: self.mirror.with(|table| table.invalidations),
        }
    }

    /// Makes `pages` present, one leaf of the page table at a time.
    pub(super) fn map(
        &self,
        device: &device::Device<Bound>,
        mut pages: Range<u64>,
        fault: Fault,
        reason: Reason,
    ) -> Result {
        while !pages.is_empty() {
            if CurrentProcess::is_killed() {
                return Err(EINTR);
            }
            let index = pages.start.checked_sub(self.pages().start).ok_or(EFAULT)?;
            let (first, room) = (pages.start, ENTRIES - index % ENTRIES);
            pages.start = pages.end.min(first.saturating_add(room));
            let add_tables = || {
                while let Some(id) = self.mirror.with(|table| table.missing_table(first)) {
                    let new = NewTable::allocate(device, id)?;
                    self.mirror.with(|table| table.link(new));
                }
                Ok(())
            };
            self.mirror
                .fault(first..pages.start, fault, add_tables, |table, frames| {
                    for (page, frame) in frames {
                        match table.map(page, frame)? {
                            Ok(is_new) => {
                                self.mapped[reason as usize].fetch_add(is_new.into(), Relaxed)
                            }
                            Err(error) => return Some(Err(error)),
                        };
                    }
                    Some(Ok(()))
                })?;
        }
        Ok(())
    }
}

// SAFETY: The one page is the root of the page table, which lasts as long as `self`. So does all
// that the root leads to, unless a fence has taken it from the device.
unsafe impl DmaPages for OnDemandMemory {
    fn page_shift(&self) -> u32 {
        PAGE_SHIFT as u32
    }

    unsafe fn addresses(&self) -> impl Iterator<Item = DmaAddress> + '_ {
        core::iter::once(self.root)
    }
}
