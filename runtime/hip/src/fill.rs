// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `hipMemset` and its variants.
//!
//! # Safety
//!
//! For every unsafe function here: if the memory is pinned host memory, nothing else uses it until
//! the fill is done.

use std::ffi::{c_int, c_void};

use crate::copy::{finish, rows};
use crate::error::{api, Error, Result};
use crate::stream::StreamHandle;

/// Queues a fill with `count` items of `N` bytes.
unsafe fn fill<const N: usize>(
    to: *mut c_void,
    item: [u8; N],
    count: usize,
    stream: StreamHandle,
) -> Result {
    let size = count.checked_mul(N).ok_or(Error::INVALID_VALUE)?;
    let mut bytes = item.into_iter().cycle();
    let pattern = u32::from_le_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0)));
    // SAFETY: The caller's promise.
    Ok(unsafe { stream.stream()?.fill(to, pattern, size) }?)
}

fn lowest_byte(value: c_int) -> [u8; 1] {
    let [byte, ..] = value.to_le_bytes();
    [byte]
}

/// Defines the two functions that fill with the bytes which `$bytes` makes of a `$value`.
macro_rules! fills_with {
    ($value:ty, $bytes:path, $waiting:ident, $queueing:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $waiting(to: *mut c_void, value: $value, count: usize) -> Error {
            let stream = StreamHandle::DEFAULT;
            // SAFETY: The caller's promise.
            finish(unsafe { $queueing(to, value, count, stream) }, stream)
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $queueing(
            to: *mut c_void,
            value: $value,
            count: usize,
            stream: StreamHandle,
        ) -> Error {
            // SAFETY: The caller's promise.
            api(|| unsafe { fill(to, $bytes(value), count, stream) })
        }
    };
}

fills_with!(c_int, lowest_byte, hipMemset, hipMemsetAsync);
fills_with!(u8, u8::to_le_bytes, hipMemsetD8, hipMemsetD8Async);
fills_with!(u16, u16::to_le_bytes, hipMemsetD16, hipMemsetD16Async);
fills_with!(u32, u32::to_le_bytes, hipMemsetD32, hipMemsetD32Async);

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemset2DAsync(
    to: *mut c_void,
    pitch: usize,
    value: c_int,
    width: usize,
    height: usize,
    stream: StreamHandle,
) -> Error {
    api(|| {
        for row in rows(to, pitch, width, height)? {
            // SAFETY: The caller's promise.
            unsafe { fill(to.wrapping_byte_add(row), lowest_byte(value), width, stream) }?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemset2D(
    to: *mut c_void,
    pitch: usize,
    value: c_int,
    width: usize,
    height: usize,
) -> Error {
    let stream = StreamHandle::DEFAULT;
    // SAFETY: The caller's promise.
    let queued = unsafe { hipMemset2DAsync(to, pitch, value, width, height, stream) };
    finish(queued, stream)
}
