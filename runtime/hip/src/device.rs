// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Each thread's current device, and the calls that act on a whole device.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use cnuasdev_client::{required, Gpu, Output};

use crate::error::{api, check_value, query, Error, Result};
use crate::resources::{self, Resource};

/// HIP 5.7.0, as `HIP_VERSION` writes it.
const VERSION: c_int = 50_700_000;

/// `hipDeviceScheduleMask`, `hipDeviceMapHost` and `hipDeviceLmemResizeToMax`. None has an effect.
const DEVICE_FLAGS: c_uint = 0x7 | 0x8 | 0x10;

thread_local! {
    static CURRENT_ORDINAL: Cell<c_int> = const { Cell::new(0) };
}

/// How many GPUs there are. HIP counts it as an error that there is none.
fn count() -> Result<c_int> {
    match Gpu::count()? {
        0 => Err(Error::NO_DEVICE),
        count => Ok(count),
    }
}

pub fn gpu(ordinal: c_int) -> Result<Gpu> {
    count()?;
    Ok(Gpu::new(ordinal)?)
}

pub fn current() -> Result<Gpu> {
    gpu(CURRENT_ORDINAL.get())
}

#[unsafe(no_mangle)]
extern "C" fn hipInit(flags: c_uint) -> Error {
    api(|| count().and(check_value(flags == 0)))
}

#[unsafe(no_mangle)]
extern "C" fn hipDriverGetVersion(output: Output<c_int>) -> Error {
    query(output, || Ok(VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(output: Output<c_int>) -> Error {
    query(output, || Ok(VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceCount(output: Output<c_int>) -> Error {
    api(|| {
        let stored = required(output)?.write(0);
        count().map(|count| *stored = count)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceGet(output: Output<c_int>, ordinal: c_int) -> Error {
    query(output, || gpu(ordinal).map(Gpu::index))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevice(output: Output<c_int>) -> Error {
    query(output, || current().map(Gpu::index))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDevice(ordinal: c_int) -> Error {
    api(|| gpu(ordinal).map(|_| CURRENT_ORDINAL.set(ordinal)))
}

#[unsafe(no_mangle)]
extern "C" fn hipSetDeviceFlags(flags: c_uint) -> Error {
    api(|| {
        let gpu = current()?;
        check_value(flags & !DEVICE_FLAGS == 0)?;
        resources::add(Resource::Settings(gpu), gpu, flags);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDeviceFlags(output: Output<c_uint>) -> Error {
    query(output, || {
        Ok(resources::find(Resource::Settings(current()?)).map_or(0, |it| it.flags))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipDeviceSynchronize() -> Error {
    api(|| Ok(current()?.synchronize()?))
}

/// Releases what HIP has made on the current device. What other libraries have made there stays.
///
/// # Safety
///
/// Nothing uses the device's pinned allocations afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipDeviceReset() -> Error {
    // SAFETY: The caller's promise.
    api(|| unsafe { resources::release_all(current()?) })
}

/// No GPU can use another's memory directly. Copies between GPUs work without that.
#[unsafe(no_mangle)]
extern "C" fn hipDeviceCanAccessPeer(output: Output<c_int>, ordinal: c_int, peer: c_int) -> Error {
    query(output, || gpu(ordinal).and(gpu(peer)).map(|_| 0))
}

#[unsafe(no_mangle)]
extern "C" fn hipMemGetInfo(free: Output<u64>, total: Output<u64>) -> Error {
    api(|| {
        let gpu = current()?;
        if let Some(free) = free {
            free.write(gpu.free_memory()?);
        }
        if let Some(total) = total {
            total.write(gpu.info()?.memory_size);
        }
        Ok(())
    })
}
