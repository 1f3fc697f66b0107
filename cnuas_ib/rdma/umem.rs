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
use core::marker::PhantomData;
use kernel::{
    dma::DmaAddress,
    error::from_err_ptr,
    prelude::*,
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

    unsafe fn addresses(&self) -> impl Iterator<Item = DmaAddress> + '_ {
        let mut blocks = bindings::ib_block_iter::default();
        let raw = self.memory.as_raw();
        // SAFETY: Both pointers are valid, and by the invariant the size suits the memory.
        unsafe { bindings::rdma_umem_block_iter_start(&mut blocks, raw, self.page_size) };
        Pages {
            blocks,
            umem: PhantomData,
        }
    }
}

/// The bus addresses of the pages of a [`Umem`].
///
/// # Invariants
///
/// `blocks` was started on the borrowed memory.
struct Pages<'a> {
    blocks: bindings::ib_block_iter,
    umem: PhantomData<&'a Umem>,
}

impl Iterator for Pages<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        // The C iterator must not be called again after its end.
        if self.blocks.__sg_numblocks == 0 {
            return None;
        }
        // SAFETY: By the invariant the scatter list that it walks is valid.
        unsafe {
            bindings::rdma_umem_block_iter_next(&mut self.blocks)
                .then(|| bindings::rdma_block_iter_dma_address(&mut self.blocks))
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.blocks.__sg_numblocks))
    }
}
