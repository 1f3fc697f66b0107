// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Allocation of device memory and of pinned host memory, and registration.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use cnuasdev_client::{required, Gpu, Output};

use crate::device::current;
use crate::error::{api, check_value, Error, Result};
use crate::hsa;
use crate::resources::{self, Memory};

// All pinned memory is portable, mapped and coherent, so these flags change nothing.
const PORTABLE_OR_MAPPED: c_uint = 0x1 | 0x2;
const WRITE_COMBINED: c_uint = 0x4;
const NUMA_USER: c_uint = 0x2000_0000;
const COHERENT: c_uint = 0x4000_0000;
const NON_COHERENT: c_uint = 0x8000_0000;

const REGISTER_IO_MEMORY_OR_READ_ONLY: c_uint = 0x4 | 0x8;

const PITCH_ALIGNMENT: usize = 256;

fn record(kind: Memory, pointer: *const c_void, gpu: Gpu, flags: c_uint) {
    if let Some(resource) = kind.at(pointer) {
        resources::add(resource, gpu, flags);
    }
}

/// Stores NULL if it fails, or if `size` is zero.
fn allocate(output: Output<*mut c_void>, size: usize, kind: Memory, flags: c_uint) -> Result {
    let pointer = required(output)?.write(null_mut());
    let gpu = current()?;
    if size != 0 {
        *pointer = match kind {
            Memory::Device => hsa::allocate(gpu, size)?,
            _ => gpu.allocate_host(size)?,
        };
        record(kind, *pointer, gpu, flags);
    }
    Ok(())
}

/// # Safety
///
/// Nothing uses pinned memory afterwards.
unsafe fn free(pointer: *mut c_void, kind: Memory) -> Result {
    if pointer.is_null() {
        return current().map(drop);
    }
    // SAFETY: The caller's promise.
    unsafe { kind.release(pointer) }
}

#[unsafe(no_mangle)]
extern "C" fn hipMalloc(output: Output<*mut c_void>, size: usize) -> Error {
    api(|| allocate(output, size, Memory::Device, 0))
}

/// Each flag asks for memory that the CPU can share.
#[unsafe(no_mangle)]
extern "C" fn hipExtMallocWithFlags(
    output: Output<*mut c_void>,
    size: usize,
    flags: c_uint,
) -> Error {
    api(|| match flags {
        0 => allocate(output, size, Memory::Device, 0),
        _ => Err(Error::NOT_SUPPORTED),
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipMallocPitch(
    output: Output<*mut c_void>,
    pitch_output: Output<usize>,
    width: usize,
    height: usize,
) -> Error {
    api(|| {
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT);
        let pitch = *required(pitch_output)?.write(pitch.ok_or(Error::OUT_OF_MEMORY)?);
        allocate(output, pitch.saturating_mul(height), Memory::Device, 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipFree(pointer: *mut c_void) -> Error {
    // SAFETY: Only device memory is freed.
    api(|| unsafe { free(pointer, Memory::Device) })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostMalloc(output: Output<*mut c_void>, size: usize, flags: c_uint) -> Error {
    api(|| {
        let coherence = flags & !(PORTABLE_OR_MAPPED | WRITE_COMBINED | NUMA_USER);
        check_value(matches!(coherence, 0 | COHERENT | NON_COHERENT))?;
        allocate(output, size, Memory::Pinned, flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostAlloc(output: Output<*mut c_void>, size: usize, flags: c_uint) -> Error {
    hipHostMalloc(output, size, flags)
}

#[unsafe(no_mangle)]
extern "C" fn hipMallocHost(output: Output<*mut c_void>, size: usize) -> Error {
    hipHostMalloc(output, size, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipMemAllocHost(output: Output<*mut c_void>, size: usize) -> Error {
    hipHostMalloc(output, size, 0)
}

/// # Safety
///
/// Nothing uses the memory afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipHostFree(pointer: *mut c_void) -> Error {
    // SAFETY: The caller's promise.
    api(|| unsafe { free(pointer, Memory::Pinned) })
}

/// # Safety
///
/// Nothing uses the memory afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipFreeHost(pointer: *mut c_void) -> Error {
    // SAFETY: The caller's promise.
    unsafe { hipHostFree(pointer) }
}

/// # Safety
///
/// The range stays allocated until it is unregistered.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipHostRegister(pointer: *mut c_void, size: usize, flags: c_uint) -> Error {
    api(|| {
        let gpu = current()?;
        check_value(flags & !(PORTABLE_OR_MAPPED | REGISTER_IO_MEMORY_OR_READ_ONLY) == 0)?;
        if flags & REGISTER_IO_MEMORY_OR_READ_ONLY != 0 {
            return Err(Error::NOT_SUPPORTED);
        }
        // SAFETY: The caller's promise.
        unsafe { gpu.register(pointer, size) }?;
        record(Memory::Registered, pointer, gpu, flags);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipHostUnregister(pointer: *mut c_void) -> Error {
    // SAFETY: Registered memory stays the program's.
    api(|| unsafe { Memory::Registered.release(pointer) })
}
