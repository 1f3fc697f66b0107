// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory, pinned host memory, and what a pointer points to.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use cnuasdev_client::{self as client, check, required, store, sys, Allocation, Output};

use crate::device;
use crate::error::{recorded, Error};

const HOST_REGISTER_PORTABLE: c_uint = 1;
const INVALID_DEVICE_ID: c_int = -2;

/// Stores NULL, and then has `allocator` replace it unless `size` is zero.
fn allocate(
    output: Output<*mut c_void>,
    size: usize,
    allocator: impl FnOnce(sys::cnuasdev_t, &mut *mut c_void) -> sys::cnuasdev_status_t,
) -> Error {
    recorded(|| {
        let pointer = required(output)?.write(null_mut());
        let device = device::current()?;
        if size == 0 {
            return Ok(());
        }
        Ok(check(allocator(device, pointer))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasMalloc(output: Output<*mut c_void>, size: usize) -> Error {
    // SAFETY: libcnuasdev checks the handle, and `pointer` has room for the result.
    allocate(output, size, |device, pointer| unsafe {
        sys::cnuasdev_alloc(device, size, pointer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasMallocHost(output: Output<*mut c_void>, size: usize) -> Error {
    // SAFETY: libcnuasdev checks the handle, and `pointer` has room for the result.
    allocate(output, size, |device, pointer| unsafe {
        sys::cnuasdev_host_alloc(device, size, pointer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasFree(pointer: *mut c_void) -> Error {
    if pointer.is_null() {
        return Error::SUCCESS;
    }
    recorded(|| Ok(client::free(pointer)?))
}

/// # Safety
///
/// The program no longer uses the memory.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasFreeHost(pointer: *mut c_void) -> Error {
    if pointer.is_null() {
        return Error::SUCCESS;
    }
    // SAFETY: The caller's promise.
    recorded(|| Ok(unsafe { client::free_host(pointer) }?))
}

/// # Safety
///
/// The memory stays mapped until it is unregistered.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasHostRegister(pointer: *mut c_void, size: usize, flags: c_uint) -> Error {
    recorded(|| {
        if flags & !HOST_REGISTER_PORTABLE != 0 {
            return Err(Error::NOT_SUPPORTED);
        }
        // SAFETY: The caller's promise.
        Ok(check(unsafe {
            sys::cnuasdev_host_register(device::current()?, pointer, size)
        })?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasHostUnregister(pointer: *mut c_void) -> Error {
    recorded(|| Ok(client::unregister(pointer)?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasMemGetInfo(available: Output<u64>, total: Output<u64>) -> Error {
    recorded(|| {
        let gpu = device::current_gpu()?;
        store(available, gpu.free_memory()?)?;
        Ok(store(total, gpu.info()?.memory_size)?)
    })
}

/// `cnuasMemoryType`.
#[repr(u32)]
enum MemoryType {
    Unregistered = 0,
    Host = 1,
    Device = 2,
}

/// `cnuasPointerAttributes`.
#[repr(C)]
struct Attributes {
    kind: MemoryType,
    device: c_int,
    device_pointer: *const c_void,
    host_pointer: *const c_void,
}

#[unsafe(no_mangle)]
extern "C" fn cnuasPointerGetAttributes(
    output: Output<Attributes>,
    pointer: *const c_void,
) -> Error {
    let allocation = Allocation::containing(pointer);
    let (kind, device_pointer, host_pointer) = match allocation {
        Some(it) if it.is_on_device => (MemoryType::Device, pointer, null()),
        Some(_) => (MemoryType::Host, null(), pointer),
        None => (MemoryType::Unregistered, null(), pointer),
    };
    let attributes = Attributes {
        kind,
        device: allocation.map_or(INVALID_DEVICE_ID, |it| it.gpu.index()),
        device_pointer,
        host_pointer,
    };
    recorded(|| Ok(store(output, attributes)?))
}
