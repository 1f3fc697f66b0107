// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `hipMemcpy` and its variants.
//!
//! # Safety
//!
//! For every unsafe function here: a side that is in host memory has all the bytes that the copy
//! covers, until the copy is done.

use std::ffi::{c_int, c_uint, c_void};

use cnuasdev_client::Allocation;

use crate::device::{current, gpu};
use crate::error::{api, check_value, Error, Result};
use crate::stream::StreamHandle;

const HOST_TO_HOST: c_uint = 0;
const HOST_TO_DEVICE: c_uint = 1;
const DEVICE_TO_HOST: c_uint = 2;
const DEVICE_TO_DEVICE: c_uint = 3;
const DEFAULT: c_uint = 4;

/// Checks that the GPU knows each side that `kind` says is its memory. libcnuasdev goes by the
/// pointers alone, so it would take a freed device pointer for host memory, and fault.
fn check_kind(to: *const c_void, from: *const c_void, size: usize, kind: c_uint) -> Result {
    let device_sides: &[_] = match kind {
        HOST_TO_HOST | DEFAULT => &[],
        HOST_TO_DEVICE => &[to],
        DEVICE_TO_HOST => &[from],
        DEVICE_TO_DEVICE => &[to, from],
        _ => return Err(Error::INVALID_DIRECTION),
    };
    let is_known = |&side| Allocation::containing(side).is_some();
    check_value(size == 0 || device_sides.iter().all(is_known))
}

/// The offset of each row of a rectangle, whose rows start `pitch` bytes apart.
///
/// If the rectangle starts in an allocation, it must lie within it. A later row could otherwise land
/// in the next allocation, or be taken for host memory.
pub fn rows(
    start: *const c_void,
    pitch: usize,
    width: usize,
    height: usize,
) -> Result<impl Iterator<Item = usize>> {
    if width > pitch {
        return Err(Error::INVALID_PITCH);
    }
    let height = if width == 0 { 0 } else { height };
    if let Some(last_row) = height.checked_sub(1) {
        let end = (last_row.saturating_mul(pitch))
            .saturating_add(width)
            .saturating_add(start.addr());
        let allocation = Allocation::containing(start);
        check_value(end <= allocation.map_or(usize::MAX - 1, |it| it.base.addr() + it.size))?;
    }
    Ok((0..height).map(move |row| row * pitch))
}

/// Waits for `stream` if the call that queued work on it has succeeded.
pub fn finish(queued: Error, stream: StreamHandle) -> Error {
    if queued != Error::SUCCESS {
        return queued;
    }
    api(|| Ok(stream.stream()?.synchronize()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpy(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: c_uint,
) -> Error {
    api(|| {
        let gpu = current()?;
        check_kind(to, from, size, kind)?;
        // SAFETY: The caller's promise.
        Ok(unsafe { gpu.copy(to, from, size) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpyAsync(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: c_uint,
    stream: StreamHandle,
) -> Error {
    api(|| {
        let stream = stream.stream()?;
        check_kind(to, from, size, kind)?;
        // SAFETY: The caller's promise.
        Ok(unsafe { stream.copy(to, from, size) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpyWithStream(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: c_uint,
    stream: StreamHandle,
) -> Error {
    // SAFETY: The caller's promise.
    let queued = unsafe { hipMemcpyAsync(to, from, size, kind, stream) };
    finish(queued, stream)
}

/// Defines the two functions whose names give the kind of copy.
macro_rules! copies_of_kind {
    ($kind:ident, $waiting:ident, $queueing:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $waiting(to: *mut c_void, from: *const c_void, size: usize) -> Error {
            // SAFETY: The caller's promise.
            unsafe { hipMemcpy(to, from, size, $kind) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $queueing(
            to: *mut c_void,
            from: *const c_void,
            size: usize,
            stream: StreamHandle,
        ) -> Error {
            // SAFETY: The caller's promise.
            unsafe { hipMemcpyAsync(to, from, size, $kind, stream) }
        }
    };
}

copies_of_kind!(HOST_TO_DEVICE, hipMemcpyHtoD, hipMemcpyHtoDAsync);
copies_of_kind!(DEVICE_TO_HOST, hipMemcpyDtoH, hipMemcpyDtoHAsync);
copies_of_kind!(DEVICE_TO_DEVICE, hipMemcpyDtoD, hipMemcpyDtoDAsync);

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpyPeerAsync(
    to: *mut c_void,
    to_ordinal: c_int,
    from: *const c_void,
    from_ordinal: c_int,
    size: usize,
    stream: StreamHandle,
) -> Error {
    if let Err(error) = gpu(to_ordinal).and(gpu(from_ordinal)) {
        return api(|| Err(error));
    }
    // SAFETY: The caller's promise.
    unsafe { hipMemcpyAsync(to, from, size, DEVICE_TO_DEVICE, stream) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpyPeer(
    to: *mut c_void,
    to_ordinal: c_int,
    from: *const c_void,
    from_ordinal: c_int,
    size: usize,
) -> Error {
    let stream = StreamHandle::DEFAULT;
    // SAFETY: The caller's promise.
    let queued = unsafe { hipMemcpyPeerAsync(to, to_ordinal, from, from_ordinal, size, stream) };
    finish(queued, stream)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpy2DAsync(
    to: *mut c_void,
    to_pitch: usize,
    from: *const c_void,
    from_pitch: usize,
    width: usize,
    height: usize,
    kind: c_uint,
    stream: StreamHandle,
) -> Error {
    api(|| {
        let stream = stream.stream()?;
        check_kind(to, from, width.min(height), kind)?;
        let to_rows = rows(to, to_pitch, width, height)?;
        for (to_row, from_row) in to_rows.zip(rows(from, from_pitch, width, height)?) {
            let (to, from) = (
                to.wrapping_byte_add(to_row),
                from.wrapping_byte_add(from_row),
            );
            // SAFETY: The caller's promise.
            unsafe { stream.copy(to, from, width) }?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipMemcpy2D(
    to: *mut c_void,
    to_pitch: usize,
    from: *const c_void,
    from_pitch: usize,
    width: usize,
    height: usize,
    kind: c_uint,
) -> Error {
    let stream = StreamHandle::DEFAULT;
    // SAFETY: The caller's promise.
    let queued =
        unsafe { hipMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, stream) };
    finish(queued, stream)
}
