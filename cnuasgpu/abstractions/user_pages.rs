// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program's memory, pinned and mapped for a device. The RDMA core's `ib_umem` does the same, but
//! only for RDMA devices.
//!
//! C header: `include/linux/mm.h`

use crate::common::{
    bindings::{self, raw_device},
    dma::DmaPages,
};
use kernel::{
    device::{Core, Device},
    dma::DmaAddress,
    error::to_result,
    mm::Mm,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    scatterlist::SGTable,
    sync::aref::ARef,
    types::Opaque,
};

/// The most pages that can be pinned as one range: 64 GiB.
const MAX_PAGES: usize = 1 << 24;
/// How many pages are pinned or released before other tasks get the CPU.
const BATCH: usize = 4096;
/// Log2 of the longest segment of a scatter list, and of the largest page of a page list.
const MAX_SHIFT: u32 = 30;

/// Tells the DMA layer that `device` takes long segments at any address, as [`MappedPages`] makes.
pub(crate) fn allow_long_segments(device: &Device<Core>) {
    // SAFETY: The device is valid, and the caller is the driver that is probing it.
    unsafe {
        bindings::dma_set_max_seg_size(raw_device(device), 1 << MAX_SHIFT);
        bindings::dma_set_seg_boundary(raw_device(device), c_ulong::MAX);
    }
}

/// Pages that count against a process's `RLIMIT_MEMLOCK`, together with those that RDMA has pinned.
struct MemlockCharge {
    mm: ARef<Mm>,
    pages: i64,
}

impl MemlockCharge {
    /// Charges the current process, or fails with `ENOMEM`.
    fn new(pages: usize) -> Result<Self> {
        let charge = Self {
            mm: ARef::from(&**current!().mm().ok_or(EINVAL)?),
            pages: pages.try_into()?,
        };
        let total = charge.add(charge.pages) as usize;
        // SAFETY: Both functions only look at the current task.
        let is_allowed = unsafe {
            total <= bindings::rlimit(bindings::RLIMIT_MEMLOCK) >> PAGE_SHIFT
                || bindings::capable(bindings::CAP_IPC_LOCK as c_int)
        };
        is_allowed.then_some(charge).ok_or(ENOMEM)
    }

    fn add(&self, pages: i64) -> i64 {
        // SAFETY: The reference keeps the `mm_struct`.
        unsafe { bindings::pinned_vm_add_return(self.mm.as_raw().cast(), pages) }
    }
}

impl Drop for MemlockCharge {
    fn drop(&mut self) {
        self.add(-self.pages);
    }
}

/// Pages of a process that are pinned for the long term.
///
/// # Invariants
///
/// Each of `pages` owns a pin, for writing if `is_writable`.
pub(crate) struct PinnedPages {
    pages: KVVec<*mut bindings::page>,
    is_writable: bool,
    _charge: MemlockCharge,
}

// SAFETY: Any thread may release a pin.
unsafe impl Send for PinnedPages {}
// SAFETY: A shared reference permits nothing.
unsafe impl Sync for PinnedPages {}

impl PinnedPages {
    /// Pins the pages that hold `length` bytes at `address` in the current process. It takes that
    /// process's `mmap_lock`.
    pub(crate) fn new(address: u64, length: u64, is_writable: bool) -> Result<Self> {
        let last = length.checked_sub(1).and_then(|it| address.checked_add(it));
        let first = usize::try_from(address >> PAGE_SHIFT)?;
        let count = usize::try_from(last.ok_or(EINVAL)? >> PAGE_SHIFT)? - first + 1;
        if count > MAX_PAGES {
            return Err(ENOMEM);
        }
        let mut pinned = Self {
            pages: KVVec::new(),
            is_writable,
            _charge: MemlockCharge::new(count)?,
        };
        // The list grows with each batch, so a long range of bad addresses costs no memory.
        while pinned.pages.len() < count {
            let done = pinned.pages.len();
            pinned.pin_more((first + done) << PAGE_SHIFT, BATCH.min(count - done))?;
        }
        Ok(pinned)
    }

    /// Pins at least one page at `address`, and at most `count`.
    fn pin_more(&mut self, address: usize, count: usize) -> Result {
        let write = if self.is_writable {
            bindings::FOLL_WRITE
        } else {
            0
        };
        let flags = bindings::FOLL_LONGTERM | write;
        self.pages.reserve(count, GFP_KERNEL_ACCOUNT)?;
        let room = self.pages.spare_capacity_mut().as_mut_ptr().cast();
        // SAFETY: There is room for `count` pages, and the call checks the addresses. It may sleep.
        let pinned = unsafe {
            bindings::cond_resched();
            bindings::pin_user_pages_fast(address, count as c_int, flags, room)
        };
        to_result(pinned)?;
        // SAFETY: The call has stored that many pages.
        unsafe { self.pages.inc_len(pinned as usize) };
        (pinned > 0).then_some(()).ok_or(EFAULT)
    }

    /// Maps the pages for `device`. Pages that adjoin become one segment.
    ///
    /// # Safety
    ///
    /// `device` must stay bound until the result has been dropped.
    pub(crate) unsafe fn map(mut self, device: &Device) -> Result<MappedPages> {
        let table = Opaque::new(bindings::sg_table::default());
        let (count, direction) = (self.pages.len(), self.direction());
        // SAFETY: The list has `count` pages, which is not zero. The table does not point into
        // itself, so it may move. The device is bound.
        unsafe {
            let made = to_result(bindings::sg_alloc_table_from_pages_segment(
                table.get(),
                self.pages.as_mut_ptr(),
                count as c_uint,
                0,
                count << PAGE_SHIFT,
                1 << MAX_SHIFT,
                bindings::GFP_KERNEL_ACCOUNT,
            ));
            let map = || bindings::dma_map_sgtable(raw_device(device), table.get(), direction, 0);
            made.and_then(|()| to_result(map()))
                .inspect_err(|_| bindings::sg_free_table(table.get()))?;
        }
        let mut mapped = MappedPages {
            table,
            device: device.into(),
            page_shift: 0,
            pinned: self,
        };
        mapped.page_shift = largest_page_shift(mapped.segments());
        Ok(mapped)
    }

    fn direction(&self) -> bindings::dma_data_direction {
        match self.is_writable {
            true => bindings::dma_data_direction_DMA_BIDIRECTIONAL,
            false => bindings::dma_data_direction_DMA_TO_DEVICE,
        }
    }
}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        // The device may have written to the pages, which the page tables would not show.
        let is_dirty = self.is_writable;
        for batch in self.pages.chunks_mut(BATCH) {
            // SAFETY: By the invariant, the pins are ours to release. Both calls may sleep.
            unsafe {
                bindings::unpin_user_pages_dirty_lock(batch.as_mut_ptr(), batch.len(), is_dirty);
                bindings::cond_resched();
            }
        }
    }
}

/// [`PinnedPages`] that a device can reach. The first of its pages starts where the first pinned
/// page does, whatever their size.
///
/// # Invariants
///
/// `table` holds the pages of `pinned`, and is mapped for `device`, which is bound. The address and
/// the length of each of its segments are multiples of `1 << page_shift`.
pub(crate) struct MappedPages {
    table: Opaque<bindings::sg_table>,
    device: ARef<Device>,
    page_shift: u32,
    pinned: PinnedPages,
}

// SAFETY: Any thread may unmap the table.
unsafe impl Send for MappedPages {}
// SAFETY: A shared reference only reads the table.
unsafe impl Sync for MappedPages {}

impl MappedPages {
    /// The bus address and the length of each segment.
    fn segments(&self) -> impl Iterator<Item = (DmaAddress, u64)> + '_ {
        // SAFETY: By the invariant. The table does not change until the drop.
        let table = unsafe { SGTable::from_raw(self.table.get().cast()) };
        table.iter().map(|it| (it.dma_address(), it.dma_len()))
    }
}

/// Log2 of the largest page into which all `segments` divide. Larger pages make a shorter list.
pub(crate) fn largest_page_shift(segments: impl Iterator<Item = (DmaAddress, u64)>) -> u32 {
    let mut shift = MAX_SHIFT;
    for (address, length) in segments {
        shift = shift.min((address | length).trailing_zeros());
        // Each segment consists of whole pages, so no later one can lower this.
        if shift as usize == PAGE_SHIFT {
            break;
        }
    }
    shift
}

// SAFETY: By the invariant, the pages are exactly the segments. They stay pinned and mapped until
// the drop, and the kernel never looks into them.
unsafe impl DmaPages for MappedPages {
    fn page_shift(&self) -> u32 {
        self.page_shift
    }

    unsafe fn addresses(&self) -> impl Iterator<Item = DmaAddress> + '_ {
        let shift = self.page_shift;
        let pages = move |(start, length): (DmaAddress, u64)| {
            (0..length >> shift).map(move |page| start + (page << shift))
        };
        // `take` only gives the iterator a size.
        let count = (self.pinned.pages.len() * PAGE_SIZE) >> shift;
        self.segments().flat_map(pages).take(count)
    }
}

impl Drop for MappedPages {
    fn drop(&mut self) {
        let (device, table) = (raw_device(&self.device), self.table.get());
        // SAFETY: By the invariant, this undoes `PinnedPages::map`.
        unsafe {
            bindings::dma_unmap_sgtable(device, table, self.pinned.direction());
            bindings::sg_free_table(table);
        }
    }
}
