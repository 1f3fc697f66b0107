// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cuGetProcAddress`.
//!
//! The program gives a function's base name and a release of CUDA. It expects the signature that
//! the function has in that release: `cuCtxCreate` means `cuCtxCreate_v2` from 3.2, `_v3` from 11.4
//! and `_v4` from 12.5.

use std::ffi::{c_int, c_uint, c_void, CStr};
use std::ptr;

use crate::error::{require, Error, Result};
use crate::{api, driver, unsupported};

/// One version of a function that works.
pub struct Function {
    /// The exported name, such as `cuMemAlloc_v2`.
    pub symbol: &'static str,
    /// The release of CUDA that introduced this version.
    pub since: c_int,
    pub address: *const c_void,
    /// The variant for which a NULL stream is the calling thread's own.
    pub per_thread: Option<*const c_void>,
}

pub enum Answer {
    Found(*const c_void),
    UnknownName,
    /// The function came after the release that the program has asked for.
    TooEarly,
}

impl Answer {
    pub fn address(&self) -> *const c_void {
        match *self {
            Self::Found(address) => address,
            _ => ptr::null(),
        }
    }

    /// `CUdriverProcAddressQueryResult`
    pub fn status(&self) -> c_uint {
        match self {
            Self::Found(_) => 0,
            Self::UnknownName => 1,
            Self::TooEarly => 2,
        }
    }
}

pub fn find(name: &CStr, release: c_int, flags: u64) -> Result<Answer> {
    const PER_THREAD_DEFAULT_STREAM: u64 = 2;
    require(flags <= PER_THREAD_DEFAULT_STREAM, Error::INVALID_VALUE)?;
    let is_named =
        |symbol: &str| symbol.split('_').next().map(str::as_bytes) == Some(name.to_bytes());

    let versions = api::FUNCTIONS.iter().copied().flatten();
    let versions = versions.filter(|function| is_named(function.symbol));
    let exists = versions.clone().next().is_some();
    let released = versions.filter(|function| function.since <= release);
    let refusal = Answer::Found(unsupported::refuse as *const c_void);
    Ok(match released.max_by_key(|function| function.since) {
        // A release that we do not know may have changed the signature.
        Some(_) if release > driver::VERSION => refusal,
        Some(function) => {
            let is_wanted = flags == PER_THREAD_DEFAULT_STREAM;
            let per_thread = function.per_thread.filter(|_| is_wanted);
            Answer::Found(per_thread.unwrap_or(function.address))
        }
        None if unsupported::SYMBOLS.iter().copied().any(is_named) => refusal,
        None if exists => Answer::TooEarly,
        None => Answer::UnknownName,
    })
}
