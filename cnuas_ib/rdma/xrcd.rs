// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! XRC domains.

use super::{
    bindings,
    device::{Device, Driver},
    udata::Udata,
    Object,
};
use kernel::{error::from_result, prelude::*};

/// An XRC domain. It outlives the objects in it, and may outlive the context that made it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Creates a domain.
    fn create(device: &Device<T>) -> Result<Self>;
}

/// The domain's data, unless the domain is null or another device's.
///
/// # Safety
///
/// `raw` must be null, or a domain that exists for `'a`.
pub(super) unsafe fn data<'a, T: Driver>(
    device: &Device<T>,
    raw: *mut bindings::ib_xrcd,
) -> Option<&'a T::Xrcd> {
    // SAFETY: The domain is valid, and if it is on this device `alloc_xrcd` gave it this type.
    unsafe { (!raw.is_null() && (*raw).device == device.as_raw()).then(|| Object::data(raw)) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_xrcd = Object::<bindings::ib_xrcd, T::Xrcd>::SIZE;
    ops.alloc_xrcd = Some(alloc_xrcd::<T>);
    ops.dealloc_xrcd = Some(dealloc_xrcd::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn alloc_xrcd<T: Driver>(
    raw: *mut bindings::ib_xrcd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the domain's device, and passes its request.
    let (device, udata) = unsafe { (Device::from_raw((*raw).device), Udata::from_raw(udata)) };
    from_result(|| {
        Udata::expect_nothing(udata)?;
        let xrcd = T::Xrcd::create(device)?;
        // SAFETY: The core allocated the size that `install` gave.
        unsafe { Object::init(raw, xrcd) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`alloc_xrcd`].
unsafe extern "C" fn dealloc_xrcd<T: Driver>(
    raw: *mut bindings::ib_xrcd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core frees the domain next.
    drop(unsafe { Object::<_, T::Xrcd>::take(raw) });
    0
}
