// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copies and fills.

use std::ffi::{c_int, c_uint, c_void};

use cnuasdev_client::{check, sys, Allocation};

use crate::device;
use crate::error::{recorded, Error, Result};
use crate::stream::{self, StreamOrNull};

const HOST_TO_HOST: c_uint = 0;
const HOST_TO_DEVICE: c_uint = 1;
const DEVICE_TO_HOST: c_uint = 2;
const DEVICE_TO_DEVICE: c_uint = 3;
const DEFAULT: c_uint = 4;

/// Checks a `cnuasMemcpyKind`. libcnuasdev goes by the pointers alone, so it would take a device
/// pointer that has been freed for host memory.
fn check_kind(to: *const c_void, from: *const c_void, size: usize, kind: c_uint) -> Result {
    if kind == DEFAULT || (size == 0 && kind < DEFAULT) {
        return Ok(());
    }
    if to.is_null() || from.is_null() {
        return Err(Error::INVALID_VALUE);
    }
    let actual = match (Allocation::owner_of(from), Allocation::owner_of(to)) {
        (None, None) => HOST_TO_HOST,
        (None, Some(_)) => HOST_TO_DEVICE,
        (Some(_), None) => DEVICE_TO_HOST,
        (Some(_), Some(_)) => DEVICE_TO_DEVICE,
    };
    if kind != actual {
        return Err(Error::INVALID_MEMCPY_DIRECTION);
    }
    Ok(())
}

/// # Safety
///
/// A side that is in host memory has `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasMemcpy(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: c_uint,
) -> Error {
    recorded(|| {
        check_kind(to, from, size, kind)?;
        // SAFETY: The caller's promise.
        Ok(check(unsafe {
            sys::cnuasdev_memcpy(device::current()?, to, from, size)
        })?)
    })
}

/// # Safety
///
/// A side that is in host memory has `size` bytes, until the copy is done.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasMemcpyAsync(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: c_uint,
    stream: StreamOrNull,
) -> Error {
    recorded(|| {
        check_kind(to, from, size, kind)?;
        // SAFETY: The caller's promise.
        Ok(unsafe { stream.resolve()?.copy(to, from, size) }?)
    })
}

/// The lowest byte of `value`, four times.
fn pattern(value: c_int) -> u32 {
    let [byte, ..] = value.to_le_bytes();
    u32::from_le_bytes([byte; 4])
}

/// # Safety
///
/// If the memory is pinned host memory, nothing else uses it until the fill is done.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasMemset(pointer: *mut c_void, value: c_int, size: usize) -> Error {
    recorded(|| {
        let stream = stream::current_default()?;
        // SAFETY: The caller's promise.
        unsafe { stream.fill(pointer, pattern(value), size) }?;
        Ok(stream.synchronize()?)
    })
}

/// # Safety
///
/// If the memory is pinned host memory, nothing else uses it until the fill is done.
#[unsafe(no_mangle)]
unsafe extern "C" fn cnuasMemsetAsync(
    pointer: *mut c_void,
    value: c_int,
    size: usize,
    stream: StreamOrNull,
) -> Error {
    // SAFETY: The caller's promise.
    recorded(|| Ok(unsafe { stream.resolve()?.fill(pointer, pattern(value), size) }?))
}
