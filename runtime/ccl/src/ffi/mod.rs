// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions of `cnuasccl.h`. A handle is a number that is looked up, so a stale one is refused.

#![allow(non_snake_case)]

mod collectives;
mod communicators;
mod group;

use std::cell::RefCell;
use std::ffi::{c_char, CString};
use std::io::{self, Write};

use crate::error::{Error, Result};
use crate::sys::{self, cnuascclComm_t, cnuascclResult_t};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

fn remember(error: &Error) {
    let _ =
        LAST_ERROR.try_with(|it| it.replace(CString::new(error.to_string()).unwrap_or_default()));
}

/// Runs the body of a C function. A refusal is also printed, since a result alone says little.
fn call(body: impl FnOnce() -> Result) -> cnuascclResult_t {
    let Err(error) = body() else {
        return sys::cnuascclSuccess;
    };
    let _ = io::stderr().write_all(format!("cnuasccl: {error}\n").as_bytes());
    remember(&error);
    group::note_refusal(&error);
    error.result
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclGetErrorString(result: cnuascclResult_t) -> *const c_char {
    let sentence = match result {
        sys::cnuascclSuccess => c"no error",
        sys::cnuascclUnhandledGpuError => c"a call to the GPU has failed",
        sys::cnuascclSystemError => c"a system call or a verb has failed",
        sys::cnuascclInvalidArgument => c"an argument is invalid",
        sys::cnuascclInvalidUsage => c"the calls do not fit together",
        sys::cnuascclRemoteError => c"a rank or a link has died",
        _ => c"unknown result",
    };
    sentence.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cnuascclGetLastError(handle: cnuascclComm_t) -> *const c_char {
    if let Ok(Err(error)) = communicators::find(handle).map(|it| it.check()) {
        remember(&error);
    }
    (LAST_ERROR.try_with(|it| it.borrow().as_ptr())).unwrap_or(c"".as_ptr())
}
