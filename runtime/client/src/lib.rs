// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A safe interface to `libcnuasdev.so`, for the libraries that call it. `cnuasdev.h` documents what
//! each call does.
//!
//! The crate keeps no state. libcnuasdev checks every handle, so handles are plain values here. Only
//! the calls that read, write or release the program's host memory are unsafe.

#![allow(unsafe_code)]

mod gpu;
mod memory;
mod stream;

use std::ffi::c_void;
use std::mem::MaybeUninit;

pub use cnuasdev_sys as sys;
pub use gpu::{Gpu, PciAddress};
pub use memory::{export_dmabuf, export_to_peers, free, free_host, revoke, unregister, Allocation};
pub use stream::{Event, Stream};

/// A status of libcnuasdev other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure(pub sys::cnuasdev_status_t);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // SAFETY: The function returns a static string for any status.
        let text = unsafe { std::ffi::CStr::from_ptr(sys::cnuasdev_status_str(self.0)) };
        f.write_str(&text.to_string_lossy())
    }
}

/// What libcnuasdev knows about the last failure that it has returned to this thread.
pub fn last_message() -> std::ffi::CString {
    // SAFETY: The function returns a string, which lasts until this thread's next failure.
    unsafe { std::ffi::CStr::from_ptr(sys::cnuasdev_last_message()) }.into()
}

/// The result of a call to libcnuasdev.
pub type Result<T = ()> = std::result::Result<T, Failure>;

/// A parameter through which a C function gives a result. The program may pass NULL.
pub type Output<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Stores `value` in a parameter that must not be NULL.
pub fn store<T>(output: Output<T>, value: T) -> Result {
    required(output)?.write(value);
    Ok(())
}

/// Refuses NULL. A function that creates something calls this first, so that nothing leaks.
pub fn required<T>(output: Output<'_, T>) -> Result<&mut MaybeUninit<T>> {
    output.ok_or(Failure(sys::CNUASDEV_ERROR_INVALID_VALUE))
}

/// Stores a result whose size depends on what was asked for.
///
/// # Safety
///
/// `output` is NULL, or has room for `bytes`.
pub unsafe fn store_bytes(output: *mut c_void, bytes: &[u8]) -> Result {
    if output.is_null() {
        return Err(Failure(sys::CNUASDEV_ERROR_INVALID_VALUE));
    }
    // SAFETY: The caller's promise.
    unsafe { output.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

/// `text` as a C string in an array. Text that does not fit is cut short.
pub fn text_array<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = text.bytes().take(N.saturating_sub(1));
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

/// Turns the status of a direct call into a result.
pub fn check(status: sys::cnuasdev_status_t) -> Result {
    match status {
        sys::CNUASDEV_SUCCESS => Ok(()),
        _ => Err(Failure(status)),
    }
}

/// Calls a function that gives its result through a parameter.
pub fn fetch<T: Default>(call: impl FnOnce(&mut T) -> sys::cnuasdev_status_t) -> Result<T> {
    let mut value = T::default();
    check(call(&mut value)).map(|()| value)
}
