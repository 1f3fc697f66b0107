// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `hipError_t`, and each thread's last error.

use std::cell::Cell;
use std::ffi::{c_char, c_uint, CStr};

use cnuasdev_client::{store, sys, Failure, Output};

pub type Result<T = ()> = std::result::Result<T, Error>;

/// It is no enum, because a program may pass any number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Error(c_uint);

/// An error that this library can return, and the statuses of libcnuasdev that lead to it.
struct Description {
    error: Error,
    name: &'static CStr,
    text: &'static CStr,
    causes: &'static [sys::cnuasdev_status_t],
}

macro_rules! describe {
    ($($constant:ident = $number:literal, $name:literal, [$($cause:ident),*], $text:literal;)*) => {
        impl Error {
            $(pub const $constant: Self = Self($number);)*
        }

        const DESCRIPTIONS: &[Description] = &[$(Description {
            error: Error::$constant,
            name: $name,
            text: $text,
            causes: &[$(sys::$cause),*],
        }),*];
    };
}

describe! {
    SUCCESS = 0, c"hipSuccess", [], c"no error";
    INVALID_VALUE = 1, c"hipErrorInvalidValue", [CNUASDEV_ERROR_INVALID_VALUE], c"invalid argument";
    OUT_OF_MEMORY = 2, c"hipErrorOutOfMemory", [CNUASDEV_ERROR_OUT_OF_MEMORY], c"out of memory";
    NOT_INITIALIZED = 3, c"hipErrorNotInitialized", [CNUASDEV_ERROR_BAD_ENVIRONMENT],
        c"a variable CNUASGPU_IN_PROCESS_* has a bad value";
    INVALID_PITCH = 12, c"hipErrorInvalidPitchValue", [], c"a row is wider than its pitch";
    INVALID_DIRECTION = 21, c"hipErrorInvalidMemcpyDirection", [], c"no such kind of copy";
    INSUFFICIENT_DRIVER = 35, c"hipErrorInsufficientDriver", [CNUASDEV_ERROR_NO_DRIVER],
        c"cnuasgpu.ko is not loaded, or has another ABI";
    NO_DEVICE = 100, c"hipErrorNoDevice", [], c"there is no CnuasGPU";
    INVALID_DEVICE = 101, c"hipErrorInvalidDevice", [CNUASDEV_ERROR_INVALID_DEVICE],
        c"invalid device ordinal";
    OPERATING_SYSTEM = 304, c"hipErrorOperatingSystem",
        [CNUASDEV_ERROR_NOT_PERMITTED, CNUASDEV_ERROR_SYSTEM],
        c"a system call failed, or this user may not open /dev/cnuasgpuN";
    INVALID_HANDLE = 400, c"hipErrorInvalidHandle", [CNUASDEV_ERROR_INVALID_HANDLE],
        c"invalid stream or event";
    NOT_READY = 600, c"hipErrorNotReady", [CNUASDEV_ERROR_NOT_READY], c"the work is not done yet";
    ILLEGAL_ADDRESS = 700, c"hipErrorIllegalAddress", [CNUASDEV_ERROR_ILLEGAL_ADDRESS],
        c"work reached outside its allocation";
    CONTEXT_IS_DESTROYED = 709, c"hipErrorContextIsDestroyed", [CNUASDEV_ERROR_DEVICE_LOST],
        c"the GPU was removed or reset";
    ALREADY_REGISTERED = 712, c"hipErrorHostMemoryAlreadyRegistered",
        [CNUASDEV_ERROR_ALREADY_REGISTERED], c"part of that host memory is pinned already";
    NOT_REGISTERED = 713, c"hipErrorHostMemoryNotRegistered", [CNUASDEV_ERROR_NOT_REGISTERED],
        c"that address does not start registered host memory";
    NOT_SUPPORTED = 801, c"hipErrorNotSupported", [CNUASDEV_ERROR_NOT_SUPPORTED],
        c"operation not supported: HIP on CnuasGPU is for memory only";
    UNKNOWN = 999, c"hipErrorUnknown", [], c"unknown error";
}

impl Error {
    fn description(self) -> Result<&'static Description> {
        let found = DESCRIPTIONS.iter().find(|it| it.error == self);
        found.ok_or(Self::INVALID_VALUE)
    }
}

impl From<Failure> for Error {
    fn from(Failure(status): Failure) -> Self {
        let found = DESCRIPTIONS.iter().find(|it| it.causes.contains(&status));
        found.map_or(Self::UNKNOWN, |it| it.error)
    }
}

/// Refuses a call unless `is_valid`.
pub fn check_value(is_valid: bool) -> Result {
    is_valid.then_some(()).ok_or(Error::INVALID_VALUE)
}

thread_local! {
    static LAST_ERROR: Cell<Error> = const { Cell::new(Error::SUCCESS) };
}

/// Runs the body of an exported function. A failure becomes the thread's last error.
pub fn api(body: impl FnOnce() -> Result) -> Error {
    match body() {
        Ok(()) => Error::SUCCESS,
        // This is a query's answer, and no failure.
        Err(Error::NOT_READY) => Error::NOT_READY,
        Err(error) => {
            LAST_ERROR.set(error);
            error
        }
    }
}

/// Like [`api`], for a function that only stores one value.
pub fn query<T>(output: Output<T>, value: impl FnOnce() -> Result<T>) -> Error {
    api(|| Ok(store(output, value()?)?))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> Error {
    LAST_ERROR.replace(Error::SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> Error {
    LAST_ERROR.get()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(error: Error) -> *const c_char {
    let description = error.description();
    description
        .map_or(c"hipErrorUnknown", |it| it.name)
        .as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(error: Error) -> *const c_char {
    let description = error.description();
    description.map_or(c"unknown error", |it| it.text).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipDrvGetErrorName(error: Error, output: Output<*const c_char>) -> Error {
    query(output, || Ok(error.description()?.name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn hipDrvGetErrorString(error: Error, output: Output<*const c_char>) -> Error {
    query(output, || Ok(error.description()?.text.as_ptr()))
}
