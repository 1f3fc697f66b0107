// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains.

use super::{
    bindings,
    device::{Device, Driver},
    udata::{Udata, User},
    Object,
};
use kernel::{error::from_result, prelude::*};

/// A protection domain. It outlives the objects in it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// Creates a domain for `user`, or for the kernel.
    fn create(device: &Device<T>, user: Option<User<'_, T>>) -> Result<Self>;
}

/// The domain's device and data.
///
/// # Safety
///
/// `raw` must be a domain of a device of `T`, and exist for `'a`.
pub(super) unsafe fn parts<'a, T: Driver>(raw: *mut bindings::ib_pd) -> (&'a Device<T>, &'a T::Pd) {
    // SAFETY: `alloc_pd` initialised the data as a `T::Pd`, and the device outlives the domain.
    unsafe { (Device::from_raw((*raw).device), Object::data(raw)) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = Object::<bindings::ib_pd, T::Pd>::SIZE;
    ops.alloc_pd = Some(alloc_pd::<T>);
    ops.dealloc_pd = Some(dealloc_pd::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn alloc_pd<T: Driver>(
    raw: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the domain's device, and passes its request.
    let (device, user) = unsafe { (Device::from_raw((*raw).device), User::<T>::from_raw(udata)) };
    from_result(|| {
        Udata::expect_nothing(user.as_ref().map(|user| user.udata))?;
        let pd = T::Pd::create(device, user)?;
        // SAFETY: The core allocated the size that `install` gave.
        unsafe { Object::init(raw, pd) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`alloc_pd`].
unsafe extern "C" fn dealloc_pd<T: Driver>(
    raw: *mut bindings::ib_pd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core frees the domain next.
    drop(unsafe { Object::<_, T::Pd>::take(raw) });
    0
}
