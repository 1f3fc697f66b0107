// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `hsa_status_t`.

use std::ffi::{c_char, c_uint, CStr};

use cnuasdev_client::{store, sys, Failure, Output};

pub type Result<T = ()> = std::result::Result<T, Status>;

/// It is no enum, because a program's callback may return any number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(c_uint);

macro_rules! statuses {
    ($($constant:ident = $number:literal, $text:literal;)*) => {
        impl Status {
            $(pub const $constant: Self = Self($number);)*

            fn text(self) -> Option<&'static CStr> {
                match self {
                    $(Self::$constant => Some($text),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    SUCCESS = 0, c"HSA_STATUS_SUCCESS: no error";
    INFO_BREAK = 1, c"HSA_STATUS_INFO_BREAK: a callback ended the iteration";
    INVALID_MEMORY_POOL = 40, c"HSA_STATUS_ERROR_INVALID_MEMORY_POOL: no pool has that handle";
    MEMORY_FAULT = 43, c"HSA_STATUS_ERROR_MEMORY_FAULT: work reached outside its allocation";
    ERROR = 0x1000, c"HSA_STATUS_ERROR: not supported on CnuasGPU";
    INVALID_ARGUMENT = 0x1001, c"HSA_STATUS_ERROR_INVALID_ARGUMENT: invalid argument";
    INVALID_ALLOCATION = 0x1003,
        c"HSA_STATUS_ERROR_INVALID_ALLOCATION: the range does not fit an allocation or a pool";
    INVALID_AGENT = 0x1004, c"HSA_STATUS_ERROR_INVALID_AGENT: no such agent, or it cannot do that";
    INVALID_SIGNAL = 0x1006, c"HSA_STATUS_ERROR_INVALID_SIGNAL: no signal has that handle";
    OUT_OF_RESOURCES = 0x1008,
        c"HSA_STATUS_ERROR_OUT_OF_RESOURCES: out of memory, or no GPU can be opened";
    NOT_INITIALIZED = 0x100b, c"HSA_STATUS_ERROR_NOT_INITIALIZED: hsa_init() has not been called";
    REFCOUNT_OVERFLOW = 0x100c,
        c"HSA_STATUS_ERROR_REFCOUNT_OVERFLOW: hsa_init() has been called too often";
    FATAL = 0x1026, c"HSA_STATUS_ERROR_FATAL: the GPU was removed or reset";
}

impl Status {
    pub fn of(result: Result) -> Self {
        result.err().unwrap_or(Self::SUCCESS)
    }

    pub fn into_result(self) -> Result {
        (self == Self::SUCCESS).then_some(()).ok_or(self)
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        match failure.0 {
            sys::CNUASDEV_ERROR_INVALID_VALUE => Self::INVALID_ARGUMENT,
            sys::CNUASDEV_ERROR_INVALID_DEVICE => Self::INVALID_AGENT,
            sys::CNUASDEV_ERROR_NOT_SUPPORTED => Self::ERROR,
            sys::CNUASDEV_ERROR_ILLEGAL_ADDRESS => Self::MEMORY_FAULT,
            sys::CNUASDEV_ERROR_DEVICE_LOST => Self::FATAL,
            _ => Self::OUT_OF_RESOURCES,
        }
    }
}

/// Refuses a call unless `is_valid`.
pub fn check_argument(is_valid: bool) -> Result {
    is_valid.then_some(()).ok_or(Status::INVALID_ARGUMENT)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_status_string(status: Status, output: Output<*const c_char>) -> Status {
    let text = status.text().ok_or(Status::INVALID_ARGUMENT);
    Status::of(text.and_then(|text| Ok(store(output, text.as_ptr())?)))
}
