// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program's memory, pinned and mapped for the device.
//!
//! C header: `include/rdma/ib_umem.h`

use super::{
    bindings,
    device::{Device, Driver},
    mr::Access,
};
use crate::common::dma::DmaPages;
use kernel::{
    dma::DmaAddress,
    error::from_err_ptr,
    prelude::*,
    scatterlist::SGTable,
    sync::{aref::ARef, Arc},
};

/// The owner of a `struct ib_umem`.
///
/// # Invariants
///
/// `raw` owns the result of `ib_umem_get` or `ib_umem_dmabuf_get`, for the RDMA device that
/// `_device` keeps.
pub(super) struct RawUmem {
    raw: *mut bindings::ib_umem,
    _device: ARef<kernel::device::Device>,
}

// SAFETY: Any thread may release a umem.
unsafe impl Send for RawUmem {}
// SAFETY: A shared reference gives out only the pointer.
unsafe impl Sync for RawUmem {}

impl RawUmem {
    /// # Safety
    ///
    /// `raw` must be a new umem of `device`, which the caller gives away.
    pub(super) unsafe fn new<T: Driver>(
        device: &Device<T>,
        raw: *mut bindings::ib_umem,
    ) -> Result<Arc<Self>> {
        let _device = device.hold();
        Ok(Arc::new(Self { raw, _device }, GFP_KERNEL)?)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_umem {
        self.raw
    }
}

impl Drop for RawUmem {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours to release.
        unsafe { bindings::ib_umem_release(self.raw) };
    }
}

/// Pinned memory. A process's own pages count against its limit on locked memory.
///
/// # Invariants
///
/// `memory` is mapped for the device, and `page_size` suits it.
pub(crate) struct Umem {
    memory: Arc<RawUmem>,
    page_size: usize,
}

impl Umem {
    /// Pins `length` bytes of the current process, and divides them into the largest pages
    /// possible. `page_sizes` has a bit for each size that is allowed.
    pub(crate) fn pin<T: Driver>(
        device: &Device<T>,
        address: u64,
        length: u64,
        access: Access,
        page_sizes: u64,
    ) -> Result<Self> {
        let (address, length) = (address.try_into()?, length.try_into()?);
        let access = access.bits() as c_int;
        // SAFETY: The device is valid, and the call checks the range. What it returns is ours
        // alone, and stays mapped until it is released.
        unsafe {
            let raw = bindings::ib_umem_get(device.as_raw(), address, length, access);
            Self::divide(RawUmem::new(device, from_err_ptr(raw)?)?, page_sizes)
        }
    }

    /// Divides `memory` into the largest pages that `page_sizes` allows.
    ///
    /// # Safety
    ///
    /// `memory` must stay mapped until the result is dropped, and be in no other `Umem`.
    pub(super) unsafe fn divide(memory: Arc<RawUmem>, page_sizes: u64) -> Result<Self> {
        let (raw, page_sizes) = (memory.as_raw(), page_sizes.try_into()?);
        // SAFETY: `raw` is valid and mapped. No other `Umem` reads what the call writes to it.
        let page_size =
            unsafe { bindings::ib_umem_find_best_pgsz(raw, page_sizes, (*raw).address) };
        (page_size != 0)
            .then_some(Self { memory, page_size })
            .ok_or(EINVAL)
    }

    /// Where the memory starts in its first page.
    pub(crate) fn offset(&self) -> u64 {
        // SAFETY: The umem is valid, and the field never changes.
        let address = unsafe { (*self.memory.as_raw()).address };
        (address & (self.page_size - 1)) as u64
    }
}

// SAFETY: The pages stay pinned and mapped until the drop, and the kernel never looks into them.
unsafe impl DmaPages for Umem {
    fn page_shift(&self) -> u32 {
        self.page_size.trailing_zeros()
    }

    /// The core's own block iterator would cost three calls into C for each page.
    unsafe fn addresses(&self) -> impl Iterator<Item = DmaAddress> + '_ {
        let raw = self.memory.as_raw();
        // SAFETY: The umem is valid. By the invariant its table is mapped, and so does not change.
        let (table, count) = unsafe {
            let table = SGTable::from_raw((&raw mut (*raw).sgt_append.sgt).cast());
            (table, bindings::ib_umem_num_dma_blocks(raw, self.page_size))
        };
        // The page size was chosen so that only the first entry can begin a page in its middle. Any
        // other that starts there goes on with the page of the one before.
        let mask = self.page_size as u64 - 1;
        let pages = table.iter().enumerate().flat_map(move |(index, entry)| {
            let (start, length) = (entry.dma_address(), entry.dma_len());
            let first = if index == 0 { start } else { start + mask } & !mask;
            (first..start + length).step_by(self.page_size)
        });
        pages.take(count)
    }
}
