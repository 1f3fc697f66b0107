// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory. The verbs leave copying to each driver, which gets a method of its own for that.

use super::{
    bindings,
    device::{Device, Driver},
    ioctl::{self, MethodDefinition, MethodIds},
    Object,
};
use crate::common::Plain;
use kernel::{error::from_result, prelude::*};

/// A block of device memory. It outlives the regions over it.
pub(crate) trait Operations<T: Driver>: Send + Sync + Sized {
    /// The numbers under which programs call [`Self::copy`].
    const COPY: MethodIds;
    /// What they pass to it.
    type CopyRequest: Plain;

    /// Allocates `length` bytes of zeroes, aligned to two to the power `log_alignment`.
    fn create(device: &Device<T>, length: u64, log_alignment: u32) -> Result<Self>;

    /// Copies between the block and the current process.
    fn copy(&self, request: &Self::CopyRequest) -> Result;
}

/// # Safety
///
/// `raw` must be a block of a device of `T`, and exist for `'a`.
pub(super) unsafe fn data<'a, T: Driver>(raw: *mut bindings::ib_dm) -> &'a T::Dm {
    // SAFETY: `alloc_dm` initialised the data as a `T::Dm`.
    unsafe { Object::data(raw) }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.alloc_dm = Some(alloc_dm::<T>);
    ops.dealloc_dm = Some(dealloc_dm::<T>);
}

pub(super) fn copy_method<T: Driver>() -> Result<MethodDefinition> {
    type Request<T> = <<T as Driver>::Dm as Operations<T>>::CopyRequest;
    MethodDefinition::new::<Request<T>>(bindings::UVERBS_OBJECT_DM, &T::Dm::COPY, copy::<T>)
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn alloc_dm<T: Driver>(
    device: *mut bindings::ib_device,
    _: *mut bindings::ib_ucontext,
    wanted: *mut bindings::ib_dm_alloc_attr,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_dm {
    // SAFETY: The core passes `T`'s device and the attributes.
    let (device, wanted) = unsafe { (Device::<T>::from_raw(device), &*wanted) };
    T::Dm::create(device, wanted.length, wanted.alignment)
        .and_then(|data| Object::allocate(Default::default(), data))
        .unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// As for [`alloc_dm`].
unsafe extern "C" fn dealloc_dm<T: Driver>(
    raw: *mut bindings::ib_dm,
    _: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The block came from `alloc_dm`, and the core does not use it again.
    unsafe { Object::<_, T::Dm>::free(raw) };
    0
}

/// # Safety
///
/// Only the core may call this, as the method that [`copy_method`] defines for a device of `T`.
unsafe extern "C" fn copy<T: Driver>(bundle: *mut bindings::uverbs_attr_bundle) -> c_int {
    from_result(|| {
        // SAFETY: By the caller's promise. The handle is of a block in the caller's own context.
        let (block, request) = unsafe {
            let (raw, request) = ioctl::arguments(bundle, &T::Dm::COPY)?;
            (data::<T>(raw.cast()), request)
        };
        block.copy(&request).map(|()| 0)
    })
}
