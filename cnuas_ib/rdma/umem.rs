// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program's memory, pinned and mapped for the device.
//!
//! C header: `include/rdma/ib_umem.h`

use super::{
    bindings,
    device::{Device, Driver},
    mr::{Access, Source},
};
use core::marker::PhantomData;
use kernel::{error::from_err_ptr, prelude::*, sync::aref::ARef};

/// Pinned memory. A process's own counts against its limit on locked memory.
///
/// # Invariants
///
/// `raw` owns the result of `ib_umem_get` or `ib_umem_dmabuf_get_pinned`, for
/// the RDMA device that `_device` keeps.
pub(crate) struct Umem {
    raw: *mut bindings::ib_umem,
    _device: ARef<kernel::device::Device>,
}

// SAFETY: Any thread may release it.
unsafe impl Send for Umem {}
// SAFETY: A shared reference only reads it.
unsafe impl Sync for Umem {}

// It only points at what may not move.
impl Unpin for Umem {}

impl Umem {
    /// Pins `length` bytes of `source`.
    pub(crate) fn pin<T: Driver>(
        device: &Device<T>,
        source: Source,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<Self> {
        let (address, length) = (address.try_into()?, length.try_into()?);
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
        Ok(Self {
            raw,
            _device: device.hold(),
        })
    }

    /// Cuts the memory into the largest pages possible. `sizes` has a bit for each size allowed.
    pub(crate) fn pages(&mut self, sizes: u64) -> Result<Pages<'_>> {
        // SAFETY: By the invariant it is valid, and `&mut self` lets the call note the address.
        let (address, size) = unsafe {
            let address = (*self.raw).address;
            (
                address,
                bindings::ib_umem_find_best_pgsz(self.raw, sizes.try_into()?, address),
            )
        };
        if size == 0 {
            return Err(EINVAL);
        }
        let mut blocks = bindings::ib_block_iter::default();
        // SAFETY: Both are valid, and the size suits the memory.
        unsafe { bindings::rdma_umem_block_iter_start(&mut blocks, self.raw, size) };
        Ok(Pages {
            blocks,
            shift: size.trailing_zeros(),
            offset: (address & (size - 1)) as u64,
            umem: PhantomData,
        })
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
pub(crate) struct Pages<'a> {
    blocks: bindings::ib_block_iter,
    /// The logarithm of the pages' size.
    pub(crate) shift: u32,
    /// Where the memory starts in the first page.
    pub(crate) offset: u64,
    umem: PhantomData<&'a Umem>,
}

impl Iterator for Pages<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        // The C iterator is not made to be asked again after its end.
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
