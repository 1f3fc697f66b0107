// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program's memory, pinned and mapped for the device.
//!
//! C header: `include/rdma/ib_umem.h`

use super::{
    bindings,
    device::{Device, Driver},
    mr::{Access, Source},
};
use crate::common::dma::DmaPages;
use core::marker::PhantomData;
use kernel::{dma::DmaAddress, error::from_err_ptr, prelude::*, sync::aref::ARef};

/// Pinned memory. A process's own pages count against its limit on locked memory.
///
/// # Invariants
///
/// `raw` owns the result of `ib_umem_get` or `ib_umem_dmabuf_get_pinned`, for
/// the RDMA device that `_device` keeps. Once `pin` has returned, `page_size` suits the memory.
pub(crate) struct Umem {
    raw: *mut bindings::ib_umem,
    page_size: usize,
    _device: ARef<kernel::device::Device>,
}

// SAFETY: Any thread may release a umem.
unsafe impl Send for Umem {}
// SAFETY: A shared reference only reads the umem.
unsafe impl Sync for Umem {}

impl Umem {
    /// Pins `length` bytes of `source`, and divides them into the largest pages possible.
    /// `page_sizes` has a bit for each size that is allowed.
    pub(crate) fn pin<T: Driver>(
        device: &Device<T>,
        source: Source,
        address: u64,
        length: u64,
        access: Access,
        page_sizes: u64,
    ) -> Result<Self> {
        let (address, length) = (address.try_into()?, length.try_into()?);
        let page_sizes = page_sizes.try_into()?;
        let (ib_device, access) = (device.as_raw(), access.bits() as c_int);
        let raw = match source {
            Source::Process => {
                // SAFETY: The device is valid, and the call checks the range.
                from_err_ptr(unsafe { bindings::ib_umem_get(ib_device, address, length, access) })?
            }
            // SAFETY: As above; it checks the descriptor too, and what it returns is valid.
            Source::DmaBuf { fd } => unsafe {
                let pinned =
                    bindings::ib_umem_dmabuf_get_pinned(ib_device, address, length, fd, access);
                &raw mut (*from_err_ptr(pinned)?).umem
            },
        };
        let mut umem = Self {
            raw,
            page_size: 0,
            _device: device.hold(),
        };
        let address = umem.address();
        // SAFETY: `raw` is valid, and nobody else knows it yet, so the call may write to it.
        umem.page_size = unsafe { bindings::ib_umem_find_best_pgsz(raw, page_sizes, address) };
        (umem.page_size != 0).then_some(umem).ok_or(EINVAL)
    }

    /// Where the memory starts in its first page.
    pub(crate) fn offset(&self) -> u64 {
        (self.address() & (self.page_size - 1)) as u64
    }

    fn address(&self) -> usize {
        // SAFETY: By the invariant, `raw` is valid. The field never changes.
        unsafe { (*self.raw).address }
    }
}

// SAFETY: The pages stay pinned and mapped until the drop, and the kernel never looks into them.
unsafe impl DmaPages for Umem {
    fn page_shift(&self) -> u32 {
        self.page_size.trailing_zeros()
    }

    unsafe fn addresses(&self) -> impl Iterator<Item = DmaAddress> + '_ {
        let mut blocks = bindings::ib_block_iter::default();
        // SAFETY: Both pointers are valid, and by the invariant the size suits the memory.
        unsafe { bindings::rdma_umem_block_iter_start(&mut blocks, self.raw, self.page_size) };
        Pages {
            blocks,
            umem: PhantomData,
        }
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours to release.
        unsafe { bindings::ib_umem_release(self.raw) };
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
