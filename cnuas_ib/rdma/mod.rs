// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Abstractions for drivers of RDMA devices. Nothing here knows of any one device.
//!
//! A driver implements [`device::Driver`], which names a type for each verbs object. Each such type
//! implements the `Operations` trait of its module. The RDMA core allocates an object, `create`
//! returns the driver's data for it, and the destroy verb drops that data. So destroying cannot
//! fail, except that a memory region may refuse beforehand.
//!
//! Each module fills its own part of `struct ib_device_ops`. The core answers `EOPNOTSUPP` for the
//! remaining verbs.
//!
//! C header: `include/rdma/ib_verbs.h`

pub(crate) mod ah;
pub(crate) mod context;
pub(crate) mod counters;
pub(crate) mod cq;
pub(crate) mod device;
pub(crate) mod dm;
pub(crate) mod dma_buf;
mod event;
pub(crate) mod flow;
pub(crate) mod ioctl;
pub(crate) mod mirror;
pub(crate) mod mr;
pub(crate) mod mw;
pub(crate) mod paging;
pub(crate) mod pd;
pub(crate) mod port;
pub(crate) mod process;
pub(crate) mod qp;
pub(crate) mod srq;
pub(crate) mod udata;
pub(crate) mod umem;
pub(crate) mod workers;
pub(crate) mod wq;
pub(crate) mod wr;
pub(crate) mod xrcd;

use crate::common::bindings;
use kernel::{prelude::*, types::Opaque};

/// One of the core's structures, `R`, with the driver's data behind it.
///
/// For most kinds of object, the core allocates [`Object::SIZE`] zeroed bytes. `data` is
/// initialised from when the create operation succeeds until the destroy operation, and no
/// operation overlaps with either.
#[repr(C)]
struct Object<R, T> {
    raw: Opaque<R>,
    data: T,
}

impl<R, T> Object<R, T> {
    const SIZE: usize = {
        assert!(core::mem::align_of::<Self>() <= kernel::bindings::ARCH_KMALLOC_MINALIGN);
        core::mem::size_of::<Self>()
    };

    /// Makes an object of one of the kinds that drivers allocate.
    fn allocate(raw: R, data: T) -> Result<*mut R> {
        let raw = Opaque::new(raw);
        Ok(KBox::into_raw(KBox::new(Self { raw, data }, GFP_KERNEL)?).cast())
    }

    /// # Safety
    ///
    /// `raw` must have come from [`Self::allocate`], and nobody may use it from now on.
    unsafe fn free(raw: *mut R) {
        // SAFETY: By the caller's promise.
        drop(unsafe { KBox::from_raw(raw.cast::<Self>()) });
    }

    /// # Safety
    ///
    /// `raw` must start an allocation of [`Self::SIZE`] bytes whose data nobody uses yet.
    unsafe fn init(raw: *mut R, data: T) {
        // SAFETY: The field is inside the allocation, and ours alone.
        unsafe { (&raw mut (*raw.cast::<Self>()).data).write(data) };
    }

    /// # Safety
    ///
    /// `raw` must have its data, from [`Self::init`] or [`Self::allocate`], and keep it during
    /// `'a`.
    unsafe fn data<'a>(raw: *mut R) -> &'a T {
        // SAFETY: The field is initialised and only shared during `'a`.
        unsafe { &(*raw.cast::<Self>()).data }
    }

    /// # Safety
    ///
    /// `raw` must have been through [`Self::init`], and nobody may use its data from now on.
    unsafe fn take(raw: *mut R) -> T {
        // SAFETY: The field is initialised, and this is its last use.
        unsafe { (&raw const (*raw.cast::<Self>()).data).read() }
    }
}

/// Converts a count for one of the core's `int` fields.
fn int(count: u32) -> kernel::ffi::c_int {
    count.try_into().unwrap_or(kernel::ffi::c_int::MAX)
}
