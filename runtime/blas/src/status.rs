// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Errors, and how a C caller learns of them.

use std::cell::Cell;
use std::ffi::{c_char, c_uint, CStr};

/// An argument's name in `cnuasblas.h`.
pub type Name = &'static CStr;

pub enum Error {
    NotInitialized,
    AllocFailed,
    Refused(Name),
    ExecutionFailed,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// A `cnuasblasStatus_t`.
pub type Status = c_uint;

const SUCCESS: Status = 0;
const NOT_INITIALIZED: Status = 1;
const ALLOC_FAILED: Status = 3;
const INVALID_VALUE: Status = 7;
const EXECUTION_FAILED: Status = 13;

thread_local! {
    static REFUSED: Cell<Name> = const { Cell::new(c"") };
}

/// Runs the body of a C function.
pub fn report(body: impl FnOnce() -> Result) -> Status {
    match body() {
        Ok(()) => SUCCESS,
        Err(Error::NotInitialized) => NOT_INITIALIZED,
        Err(Error::AllocFailed) => ALLOC_FAILED,
        Err(Error::ExecutionFailed) => EXECUTION_FAILED,
        Err(Error::Refused(name)) => {
            REFUSED.set(name);
            INVALID_VALUE
        }
    }
}

fn name_and_sentence(status: Status) -> (&'static CStr, &'static CStr) {
    match status {
        SUCCESS => (c"CNUASBLAS_STATUS_SUCCESS", c"no error"),
        NOT_INITIALIZED => (
            c"CNUASBLAS_STATUS_NOT_INITIALIZED",
            c"the handle is NULL, or no GPU could be opened; cnuasGetLastError() says why not",
        ),
        ALLOC_FAILED => (c"CNUASBLAS_STATUS_ALLOC_FAILED", c"out of memory"),
        INVALID_VALUE => (
            c"CNUASBLAS_STATUS_INVALID_VALUE",
            c"an argument is out of range, or an operand is not within one allocation of device \
              memory; cnuasblasGetRefusedArgument() names it",
        ),
        EXECUTION_FAILED => (
            c"CNUASBLAS_STATUS_EXECUTION_FAILED",
            c"work on the stream failed, or the GPU was removed or reset",
        ),
        _ => (c"unknown status", c"unknown status"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasGetStatusName(status: Status) -> *const c_char {
    name_and_sentence(status).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasGetStatusString(status: Status) -> *const c_char {
    name_and_sentence(status).1.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cnuasblasGetRefusedArgument() -> *const c_char {
    REFUSED.get().as_ptr()
}
