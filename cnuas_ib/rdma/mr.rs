// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions.

use super::{
    bindings,
    device::{Device, Driver},
    pd,
    udata::Udata,
    Object,
};
use crate::common::error::EOPNOTSUPP;
use kernel::{prelude::*, types::Opaque};

/// A memory region.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Registers memory of the current process.
    fn register(device: &Device<T>, pd: &T::Pd, range: Range, access: Access) -> Result<Self>;

    /// Makes a region through which the kernel names all memory by bus address.
    fn all_memory(device: &Device<T>, pd: &T::Pd, access: Access) -> Result<Self>;

    /// The region's keys.
    fn keys(&self) -> Keys;
}

/// The memory to register. It comes straight from the program.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    /// Of the first byte, in the process.
    pub(crate) address: u64,
    /// Of the first byte, in work requests.
    pub(crate) iova: u64,
    pub(crate) length: u64,
}

/// What work requests call a region.
pub(crate) struct Keys {
    pub(crate) lkey: u32,
    pub(crate) rkey: u32,
}

/// A set of `IB_ACCESS_*` flags.
#[derive(Clone, Copy)]
pub(crate) struct Access(u32);

impl Access {
    /// The device may write.
    pub(crate) const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);

    /// Leaves out the flags that are only hints, which a device may ignore.
    fn required(flags: c_int) -> Self {
        Self(flags as u32 & !(bindings::IB_ACCESS_OPTIONAL | bindings::IB_ACCESS_HUGETLB))
    }

    /// The flags, with their values in the user verbs ABI.
    pub(crate) fn bits(self) -> u32 {
        self.0
    }
}

/// Unlike the other objects, a region is allocated by the driver.
type Region<T> = Object<bindings::ib_mr, <T as Driver>::Mr>;

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = Some(reg_user_mr::<T>);
    ops.get_dma_mr = Some(get_dma_mr::<T>);
    ops.dereg_mr = Some(dereg_mr::<T>);
}

/// Hands the core the region that `make` returns, or an error pointer.
fn publish<T: Driver>(make: impl FnOnce() -> Result<T::Mr>) -> *mut bindings::ib_mr {
    let region = make().and_then(|data| {
        let Keys { lkey, rkey } = data.keys();
        let raw = Opaque::new(bindings::ib_mr {
            lkey,
            rkey,
            ..Default::default()
        });
        Ok(KBox::new(Region::<T> { raw, data }, GFP_KERNEL)?)
    });
    region.map_or_else(Error::to_ptr, |region| KBox::into_raw(region).cast())
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn reg_user_mr<T: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live domain, and its request.
    let ((device, pd), udata) = unsafe { (pd::parts::<T>(pd), Udata::from_raw(udata)) };
    publish::<T>(|| {
        Udata::expect_nothing(udata)?;
        if !dma_handle.is_null() {
            return Err(EOPNOTSUPP);
        }
        T::Mr::register(
            device,
            pd,
            Range {
                address,
                iova,
                length,
            },
            Access::required(access),
        )
    })
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn get_dma_mr<T: Driver>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The core passes a live domain.
    let (device, pd) = unsafe { pd::parts::<T>(pd) };
    publish::<T>(|| T::Mr::all_memory(device, pd, Access::required(access)))
}

/// # Safety
///
/// As for [`reg_user_mr`].
unsafe extern "C" fn dereg_mr<T: Driver>(
    raw: *mut bindings::ib_mr,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: It came from `publish`, and the core does not use it again.
    drop(unsafe { KBox::from_raw(raw.cast::<Region<T>>()) });
    0
}
