// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Mirroring a range of a process's address space in a device, without pinning its pages.
//!
//! The core's `ib_umem_odp` allocates a word for each page of a region at once, and needs a
//! notifier for each part of an implicit one. Here a region has one notifier, and costs memory only
//! where it is used.
//!
//! C headers: `include/linux/hmm.h`, `include/linux/mmu_notifier.h`

use super::bindings;
use crate::common::bindings::raw_device;
use core::ops::Range;
use kernel::{
    container_of,
    device::{Bound, Device},
    dma::DmaAddress,
    error::to_result,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{aref::ARef, new_mutex, Mutex},
    time::{Instant, Monotonic},
    types::Opaque,
};

/// How long a fault keeps trying while invalidations interfere.
const PATIENCE_MS: i64 = bindings::HMM_RANGE_DEFAULT_TIMEOUT as i64;

/// A device's copy of part of a process's page table. Pages are named by their virtual page
/// numbers.
///
/// It is used under a lock that memory reclaim takes, so nothing may allocate while it is borrowed.
///
/// # Safety
///
/// Each [`Frame`] that the copy is given must go only into [`MappedPages`] that it owns. When
/// [`Self::invalidate`] returns, the device must have stopped using the frames of those pages, and
/// they must have been released.
pub(crate) unsafe trait PageTableCopy: Send + Unpin + 'static {
    /// Takes `pages` away from the device. It may sleep.
    fn invalidate(&mut self, pages: Range<u64>);
}

/// What to do about pages that the process's page table lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Leave them out.
    Never,
    ForReading,
    ForWriting,
}

/// Keeps a `T` in step with the address space of the process that has made it.
///
/// # Invariants
///
/// `notifier` is registered, with [`Self::OPERATIONS`], for `pages` of its address space.
#[pin_data(PinnedDrop)]
pub(crate) struct Mirror<T: PageTableCopy> {
    pages: Range<u64>,
    #[pin]
    copy: Mutex<T>,
    #[pin]
    notifier: Opaque<bindings::mmu_interval_notifier>,
}

// SAFETY: Any thread may remove a notifier, and `T` is `Send`.
unsafe impl<T: PageTableCopy> Send for Mirror<T> {}
// SAFETY: The notifier does its own locking, and `T` is behind a mutex.
unsafe impl<T: PageTableCopy> Sync for Mirror<T> {}

/// The address just after the highest that a process can map.
pub(crate) fn end_of_user_space() -> u64 {
    // SAFETY: The function only computes a value.
    unsafe { bindings::task_size_max() as u64 }
}

impl<T: PageTableCopy> Mirror<T> {
    const OPERATIONS: &'static bindings::mmu_interval_notifier_ops =
        &bindings::mmu_interval_notifier_ops {
            invalidate: Some(Self::invalidate),
        };

    /// Mirrors `pages` of the current process, which must not be empty or leave user space.
    pub(crate) fn new(pages: Range<u64>, copy: T) -> impl PinInit<Self, Error> {
        let (first, end) = (pages.start, pages.end);
        try_pin_init!(Self {
            pages,
            // The notifier can be called as soon as it is inserted, so it comes last.
            copy <- new_mutex!(copy),
            notifier <- Opaque::try_ffi_init(|slot| {
                let mm = current!().mm().ok_or(EINVAL)?.as_raw().cast();
                if first >= end || end > end_of_user_space() >> PAGE_SHIFT {
                    return Err(EINVAL);
                }
                let [start, length] = [first, end - first].map(|it| (it << PAGE_SHIFT) as usize);
                let operations = Self::OPERATIONS;
                // SAFETY: `slot` is pinned, `drop` removes it, and the address space has a user.
                to_result(unsafe {
                    bindings::mmu_interval_notifier_insert(slot, mm, start, length, operations)
                })
            }),
        })
    }

    /// Calls `work` with the copy. It must not allocate.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.copy.lock())
    }

    /// Looks up `pages`, and hands their frames to the copy.
    ///
    /// `prepare` runs before the copy is locked, and may allocate. `fill` runs with the lock held,
    /// and only if the frames are still those of the process. Both run again if `fill` returns
    /// `None`. Neither runs if no page has a frame.
    ///
    /// Fails with `EFAULT` if the process has no such page or has exited, and with `EBUSY` if its
    /// address space keeps changing.
    pub(crate) fn fault(
        &self,
        pages: Range<u64>,
        fault: Fault,
        mut prepare: impl FnMut() -> Result,
        mut fill: impl FnMut(&mut T, &mut dyn Iterator<Item = (u64, Frame<'_>)>) -> Option<Result>,
    ) -> Result {
        if pages.is_empty() || pages.start < self.pages.start || pages.end > self.pages.end {
            return Err(EFAULT);
        }
        let mut entries = KVVec::from_elem(0, (pages.end - pages.start).try_into()?, GFP_KERNEL)?;
        let began = Instant::<Monotonic>::now();
        while began.elapsed().as_millis() < PATIENCE_MS {
            let sequence = match self.look_up(pages.start, fault, &mut entries) {
                Err(EBUSY) => continue,
                result => result?,
            };
            if !entries.iter().any(|entry| Frame::of(entry).is_some()) {
                return Ok(());
            }
            prepare()?;
            let mut copy = self.copy.lock();
            // SAFETY: The notifier is registered, and the lock is the one that it takes.
            if !unsafe { bindings::mmu_interval_read_retry(self.notifier.get(), sequence) } {
                // INVARIANT: No page has been invalidated since the look-up, and none can be now.
                let frames = pages.clone().zip(&entries);
                let mut frames = frames.filter_map(|(page, entry)| Some((page, Frame::of(entry)?)));
                if let Some(result) = fill(&mut copy, &mut frames) {
                    return result;
                }
            }
        }
        Err(EBUSY)
    }

    /// Fills `entries` from the process's page table, and returns the notifier's sequence number.
    /// They must all be within `self.pages`.
    fn look_up(&self, first: u64, fault: Fault, entries: &mut [c_ulong]) -> Result<c_ulong> {
        // HMM keeps some of the bits that it finds in an entry.
        entries.fill(0);
        let (notifier, start) = (self.notifier.get(), (first << PAGE_SHIFT) as c_ulong);
        let mut range = bindings::hmm_range {
            notifier,
            start,
            end: start + entries.len() * PAGE_SIZE,
            hmm_pfns: entries.as_mut_ptr(),
            default_flags: match fault {
                Fault::Never => 0,
                Fault::ForReading => bindings::HMM_PFN_REQ_FAULT,
                Fault::ForWriting => bindings::HMM_PFN_REQ_FAULT | bindings::HMM_PFN_REQ_WRITE,
            },
            ..Default::default()
        };
        // SAFETY: The notifier keeps its `mm_struct`, whose address space is used only while we
        // count as a user. The range has an entry for each page, and the mmap lock is held for the
        // walk.
        let status = unsafe {
            let mm = (*notifier).mm;
            if !bindings::mm_get_if_used(mm) {
                return Err(EFAULT);
            }
            range.notifier_seq = bindings::mmu_interval_read_begin(notifier);
            bindings::mm_read_lock(mm);
            let status = bindings::hmm_range_fault(&mut range);
            bindings::mm_read_unlock(mm);
            bindings::mmput_async(mm);
            status
        };
        match to_result(status) {
            // The mapping does not allow the access.
            Err(EPERM) => Err(EFAULT),
            result => result.map(|()| range.notifier_seq),
        }
    }

    /// # Safety
    ///
    /// Only the MMU notifier core may call this, for the notifier of a `Self`.
    unsafe extern "C" fn invalidate(
        notifier: *mut bindings::mmu_interval_notifier,
        range: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: The core passes a valid range, and `drop` waits for this call.
        let (this, range) = unsafe {
            (
                &*container_of!(Opaque::cast_from(notifier), Self, notifier),
                &*range,
            )
        };
        // SAFETY: The range is valid.
        if !unsafe { bindings::mmu_notifier_range_blockable(range) } {
            return false;
        }
        let mut copy = this.copy.lock();
        // SAFETY: This is the callback, and it holds the lock that `fault` checks the number under.
        unsafe { bindings::mmu_interval_set_seq(notifier, sequence) };
        let first = this.pages.start.max((range.start >> PAGE_SHIFT) as u64);
        copy.invalidate(first..this.pages.end.min(range.end.div_ceil(PAGE_SIZE) as u64));
        true
    }
}

#[pinned_drop]
impl<T: PageTableCopy> PinnedDrop for Mirror<T> {
    fn drop(self: Pin<&mut Self>) {
        // Only the notifier keeps the frames valid, so they go first.
        self.copy.lock().invalidate(self.pages.clone());
        // SAFETY: By the invariant, the notifier is registered.
        unsafe { bindings::mmu_interval_notifier_remove(self.notifier.get()) };
    }
}

/// The memory behind one page of a process.
///
/// # Invariants
///
/// It borrows an entry of HMM that is valid. The page stays the process's until it is invalidated.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a>(&'a c_ulong);

impl<'a> Frame<'a> {
    fn of(entry: &'a c_ulong) -> Option<Self> {
        (entry & bindings::HMM_PFN_VALID != 0).then_some(Self(entry))
    }

    /// Whether the process could write to the page without a fault.
    pub(crate) fn is_writable(self) -> bool {
        self.0 & bindings::HMM_PFN_WRITE != 0
    }

    /// The device gets no more rights than the process has, so that an IOMMU can enforce them.
    fn direction(self) -> bindings::dma_data_direction {
        match self.is_writable() {
            true => bindings::DMA_BIDIRECTIONAL,
            false => bindings::DMA_TO_DEVICE,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct MappedPage {
    /// The page's entry of HMM, or 0 if the slot is empty.
    entry: c_ulong,
    address: DmaAddress,
}

/// Slots for frames that are mapped for a device.
///
/// # Invariants
///
/// Each slot that is not empty holds a [`Frame`] that has not been invalidated, and its DMA
/// mapping.
pub(crate) struct MappedPages {
    device: ARef<Device>,
    slots: KVVec<MappedPage>,
}

// The device is pinned, but the reference to it is not.
impl Unpin for MappedPages {}

impl MappedPages {
    pub(crate) fn new(device: &Device<Bound>, slots: usize) -> Result<Self> {
        Ok(Self {
            device: device.into(),
            slots: KVVec::from_elem(MappedPage::default(), slots, GFP_KERNEL)?,
        })
    }

    pub(crate) fn is_mapped(&self, slot: usize) -> bool {
        self.slots.get(slot).is_some_and(|page| page.entry != 0)
    }

    pub(crate) fn is_writable(&self, slot: usize) -> bool {
        self.slots
            .get(slot)
            .is_some_and(|page| page.entry & bindings::HMM_PFN_WRITE != 0)
    }

    /// Maps `frame` into an empty `slot`, and returns its bus address.
    ///
    /// # Safety
    ///
    /// The slot must be released when the frame's page is invalidated.
    pub(crate) unsafe fn map(&mut self, slot: usize, frame: Frame<'_>) -> Result<DmaAddress> {
        let (device, slot) = (
            raw_device(&self.device),
            self.slots.get_mut(slot).ok_or(EINVAL)?,
        );
        // SAFETY: By its invariant, the frame has a page. The device is valid, and a mapping that is
        // refused here is undone at once.
        let address = unsafe {
            let page = bindings::hmm_pfn_to_page(*frame.0);
            if slot.entry != 0 || bindings::is_pci_p2pdma_page(page) {
                return Err(EFAULT);
            }
            let address = bindings::dma_map_whole_page(device, page, frame.direction());
            to_result(bindings::dma_mapping_error(device, address)).map_err(|_| EFAULT)?;
            // A bounce buffer would be a copy that nobody keeps up to date.
            if bindings::dma_need_sync(device, address) {
                bindings::dma_unmap_whole_page(device, address, frame.direction());
                return Err(EFAULT);
            }
            address
        };
        // INVARIANT: By the caller's promise.
        *slot = MappedPage {
            entry: *frame.0,
            address,
        };
        Ok(address)
    }

    /// Empties a slot. The device must have stopped using its page.
    pub(crate) fn release(&mut self, slot: usize) {
        let page = self.slots.get_mut(slot).map(core::mem::take);
        let Some(MappedPage {
            entry: entry @ 1..,
            address,
        }) = page
        else {
            return;
        };
        // SAFETY: By the invariant, the mapping is ours and the page is still the process's. That
        // also keeps it in its file, so it can be marked without its lock, which the caller of an
        // MMU notifier may hold.
        unsafe {
            let frame = Frame(&entry);
            bindings::dma_unmap_whole_page(raw_device(&self.device), address, frame.direction());
            if frame.is_writable() {
                bindings::set_page_dirty(bindings::hmm_pfn_to_page(entry));
            }
        }
    }
}
