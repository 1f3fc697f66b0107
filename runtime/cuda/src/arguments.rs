// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pointers that a C caller passes.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void, CStr};
use std::slice;

use cnuasdev_client::{required, store_bytes, Output};

use crate::error::{require, Error, Result};

/// An address of host or device memory. `CUdeviceptr` is an integer, but is passed in the same way.
pub type Address = *mut c_void;

/// The ways to give the caller a result.
pub trait Store<T>: Sized {
    /// Stores what `make` returns. If the pointer is NULL, `make` does not run, so nothing leaks.
    fn fill(self, make: impl FnOnce() -> Result<T>) -> Result;

    fn set(self, value: T) -> Result {
        self.fill(|| Ok(value))
    }

    /// Stores a result for which the caller may pass NULL.
    fn set_if_wanted(self, value: T) {
        let _ = self.set(value);
    }
}

impl<T> Store<T> for Output<'_, T> {
    fn fill(self, make: impl FnOnce() -> Result<T>) -> Result {
        required(self)?.write(make()?);
        Ok(())
    }
}

/// A result whose width depends on what the caller has asked for.
#[derive(Clone, Copy)]
pub enum Value {
    Int(c_int),
    /// A pointer, a size or an id.
    Wide(u64),
}

impl Value {
    /// # Safety
    ///
    /// `place` is NULL, or has room for a value of this width.
    pub unsafe fn store(self, place: *mut c_void) -> Result {
        let bytes: &[u8] = match self {
            Self::Int(value) => &value.to_ne_bytes(),
            Self::Wide(value) => &value.to_ne_bytes(),
        };
        // SAFETY: The caller's promise.
        Ok(unsafe { store_bytes(place, bytes) }?)
    }
}

/// Stores as much of `text` as fits, and a NUL.
///
/// # Safety
///
/// `buffer` is NULL, or has room for `capacity` bytes.
pub unsafe fn store_text(text: &str, buffer: *mut c_char, capacity: c_int) -> Result {
    require(capacity > 0, Error::INVALID_VALUE)?;
    let room = capacity.unsigned_abs() as usize - 1;
    let bytes: Vec<_> = text.bytes().take(room).chain([0]).collect();
    // SAFETY: The caller's promise, and `bytes` is no longer than `capacity`.
    Ok(unsafe { store_bytes(buffer.cast(), &bytes) }?)
}

/// # Safety
///
/// `first` is NULL, or points to a string that ends in a NUL and does not change during `'a`.
pub unsafe fn text<'a>(first: *const c_char) -> Result<&'a CStr> {
    require(!first.is_null(), Error::INVALID_VALUE)?;
    // SAFETY: The caller's promise, and the check above.
    Ok(unsafe { CStr::from_ptr(first) })
}

/// # Safety
///
/// `first` is NULL, or points to `count` values that do not change during `'a`.
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    require(!first.is_null() && first.is_aligned(), Error::INVALID_VALUE)?;
    // SAFETY: The caller's promise, and the check above.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}
