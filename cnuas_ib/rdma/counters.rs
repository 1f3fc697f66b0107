// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port's hardware counters, which `rdma statistic` and sysfs show.

use super::{
    bindings,
    device::{Device, Driver},
    int,
};
use kernel::prelude::*;

/// How many milliseconds the core may show old values for.
const LIFESPAN: c_ulong = 0;

/// Describes a counter.
///
/// # Invariants
///
/// Its name is a string that lasts as long as the module.
#[repr(transparent)]
pub(crate) struct Counter(bindings::rdma_stat_desc);

impl Counter {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self(bindings::rdma_stat_desc {
            name: name.as_ptr().cast(),
            flags: 0,
            priv_: core::ptr::null(),
        })
    }
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.alloc_hw_port_stats = Some(alloc_hw_port_stats::<T>);
    ops.get_hw_stats = Some(get_hw_stats::<T>);
}

fn count<T: Driver>() -> c_int {
    int(T::COUNTERS.len() as u32)
}

extern "C" fn alloc_hw_port_stats<T: Driver>(
    _: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    let counters = T::COUNTERS.as_ptr().cast();
    // SAFETY: There are that many descriptions, and they and their names outlive the device.
    unsafe { bindings::rdma_alloc_hw_stats_struct(counters, count::<T>(), LIFESPAN) }
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn get_hw_stats<T: Driver>(
    device: *mut bindings::ib_device,
    statistics: *mut bindings::rdma_hw_stats,
    _port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: The core passes `T`'s device, and lends us what `alloc_hw_port_stats` made, which
    // ends in a value for each counter.
    let (device, values) = unsafe {
        let first = (&raw mut (*statistics).value).cast::<u64>();
        (
            Device::<T>::from_raw(device),
            core::slice::from_raw_parts_mut(first, T::COUNTERS.len()),
        )
    };
    // The error is ignored, and the last values stand, as they do for a netdev. If it were returned
    // while the device is being registered, the core would leak the statistics.
    let _ = device.data().read_counters(values);
    count::<T>()
}
