// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory windows. Only programs have them, and they bind them without the kernel.

use super::{
    bindings,
    device::{Device, Driver},
    pd,
    udata::Udata,
    Object,
};
use kernel::{error::from_result, prelude::*};

/// A memory window. Dropping it unbinds it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Creates a window that is not bound.
    fn create(device: &Device<T>, pd: &T::Pd, kind: Kind) -> Result<Self>;

    /// The window's key until it is first bound.
    fn rkey(&self) -> u32;
}

/// A window's type.
pub(crate) enum Kind {
    /// Any queue pair of the protection domain may use the window.
    Type1,
    /// Only the queue pair that binds the window may use it.
    Type2,
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_mw = Object::<bindings::ib_mw, T::Mw>::SIZE;
    ops.alloc_mw = Some(alloc_mw::<T>);
    ops.dealloc_mw = Some(dealloc_mw::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn alloc_mw<T: Driver>(
    raw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the window's domain and type, and passes its request.
    let ((device, pd), kind, udata) = unsafe {
        (
            pd::parts::<T>((*raw).pd),
            (*raw).type_,
            Udata::from_raw(udata),
        )
    };
    from_result(|| {
        Udata::expect_nothing(udata)?;
        let kind = match kind {
            bindings::IB_MW_TYPE_1 => Kind::Type1,
            bindings::IB_MW_TYPE_2 => Kind::Type2,
            _ => return Err(EINVAL),
        };
        let window = T::Mw::create(device, pd, kind)?;
        // SAFETY: The window is ours until we return, and the core allocated the size that
        // `install` gave.
        unsafe {
            (*raw).rkey = window.rkey();
            Object::init(raw, window);
        }
        Ok(0)
    })
}

/// # Safety
///
/// As for [`alloc_mw`].
unsafe extern "C" fn dealloc_mw<T: Driver>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: The core frees the window next.
    drop(unsafe { Object::<_, T::Mw>::take(raw) });
    0
}
