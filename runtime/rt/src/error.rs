// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuasError_t`, and each thread's last error.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_uint, CStr, CString};

use cnuasdev_client::{last_message, sys, Failure};

pub type Result<T = ()> = std::result::Result<T, Error>;

/// `cnuasError_t`. It is no enum, because a program may pass any number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Error(c_uint);

macro_rules! errors {
    ($($constant:ident = $number:literal, $name:literal, $sentence:literal;)*) => {
        impl Error {
            $(pub const $constant: Self = Self($number);)*

            fn name_and_sentence(self) -> (&'static CStr, &'static CStr) {
                match self {
                    $(Self::$constant => ($name, $sentence),)*
                    _ => (c"unrecognized error code", c"unrecognized error code"),
                }
            }
        }
    };
}

errors! {
    SUCCESS = 0, c"cnuasSuccess", c"no error";
    INVALID_VALUE = 1, c"cnuasErrorInvalidValue", c"invalid argument";
    MEMORY_ALLOCATION = 2, c"cnuasErrorMemoryAllocation", c"out of memory";
    INITIALIZATION = 3, c"cnuasErrorInitializationError",
        c"an environment variable whose name starts with CNUASGPU_ has a bad value";
    INVALID_CONFIGURATION = 9, c"cnuasErrorInvalidConfiguration",
        c"a launch's dimensions are out of range";
    INVALID_MEMCPY_DIRECTION = 21, c"cnuasErrorInvalidMemcpyDirection",
        c"the copy's kind does not match the memory that its pointers are in";
    INSUFFICIENT_DRIVER = 35, c"cnuasErrorInsufficientDriver",
        c"there is a GPU, but cnuasgpu.ko is not loaded or has another ABI";
    DEVICES_UNAVAILABLE = 46, c"cnuasErrorDevicesUnavailable", c"the GPU was removed or reset";
    NO_DEVICE = 100, c"cnuasErrorNoDevice", c"there is no GPU";
    INVALID_DEVICE = 101, c"cnuasErrorInvalidDevice", c"no GPU has that number";
    INVALID_KERNEL_IMAGE = 200, c"cnuasErrorInvalidKernelImage", c"the GPU cannot load that object";
    LINK_FAILURE = 220, c"cnuasErrorLinkFailure", c"a copy through CnuasLink has failed";
    FILE_NOT_FOUND = 301, c"cnuasErrorFileNotFound", c"the object's file cannot be read";
    OPERATING_SYSTEM = 304, c"cnuasErrorOperatingSystem", c"a system call failed";
    INVALID_RESOURCE_HANDLE = 400, c"cnuasErrorInvalidResourceHandle",
        c"invalid stream, event, module or kernel";
    SYMBOL_NOT_FOUND = 500, c"cnuasErrorSymbolNotFound", c"the module has no kernel of that name";
    NOT_READY = 600, c"cnuasErrorNotReady", c"the work has not finished yet";
    ILLEGAL_ADDRESS = 700, c"cnuasErrorIllegalAddress",
        c"work on the GPU reached outside an allocation of that GPU";
    LAUNCH_TIMEOUT = 702, c"cnuasErrorLaunchTimeout", c"a kernel has run for too long";
    ALREADY_REGISTERED = 712, c"cnuasErrorHostMemoryAlreadyRegistered",
        c"some of that host memory is already pinned";
    NOT_REGISTERED = 713, c"cnuasErrorHostMemoryNotRegistered",
        c"no registration of host memory starts at that address";
    LAUNCH_FAILURE = 719, c"cnuasErrorLaunchFailure", c"a kernel or a collective has failed";
    NOT_PERMITTED = 800, c"cnuasErrorNotPermitted", c"this user may not open /dev/cnuasgpuN";
    NOT_SUPPORTED = 801, c"cnuasErrorNotSupported", c"operation not supported";
    UNKNOWN = 999, c"cnuasErrorUnknown", c"unknown error";
}

impl From<Failure> for Error {
    fn from(Failure(status): Failure) -> Self {
        let error = match status {
            sys::CNUASDEV_ERROR_INVALID_VALUE => Self::INVALID_VALUE,
            sys::CNUASDEV_ERROR_OUT_OF_MEMORY => Self::MEMORY_ALLOCATION,
            sys::CNUASDEV_ERROR_INVALID_DEVICE => Self::INVALID_DEVICE,
            sys::CNUASDEV_ERROR_INVALID_HANDLE => Self::INVALID_RESOURCE_HANDLE,
            sys::CNUASDEV_ERROR_NOT_READY => Self::NOT_READY,
            sys::CNUASDEV_ERROR_NOT_SUPPORTED => Self::NOT_SUPPORTED,
            sys::CNUASDEV_ERROR_ILLEGAL_ADDRESS => Self::ILLEGAL_ADDRESS,
            sys::CNUASDEV_ERROR_DEVICE_LOST => Self::DEVICES_UNAVAILABLE,
            sys::CNUASDEV_ERROR_ALREADY_REGISTERED => Self::ALREADY_REGISTERED,
            sys::CNUASDEV_ERROR_NOT_REGISTERED => Self::NOT_REGISTERED,
            sys::CNUASDEV_ERROR_NOT_PERMITTED => Self::NOT_PERMITTED,
            sys::CNUASDEV_ERROR_NO_DRIVER => Self::INSUFFICIENT_DRIVER,
            sys::CNUASDEV_ERROR_BAD_ENVIRONMENT => Self::INITIALIZATION,
            sys::CNUASDEV_ERROR_SYSTEM => Self::OPERATING_SYSTEM,
            sys::CNUASDEV_ERROR_INVALID_IMAGE => Self::INVALID_KERNEL_IMAGE,
            sys::CNUASDEV_ERROR_NOT_FOUND => Self::SYMBOL_NOT_FOUND,
            sys::CNUASDEV_ERROR_INVALID_GRID => Self::INVALID_CONFIGURATION,
            sys::CNUASDEV_ERROR_LAUNCH_TIMEOUT => Self::LAUNCH_TIMEOUT,
            sys::CNUASDEV_ERROR_LAUNCH_FAILED | sys::CNUASDEV_ERROR_CANCELLED => {
                Self::LAUNCH_FAILURE
            }
            sys::CNUASDEV_ERROR_LINK_DOWN | sys::CNUASDEV_ERROR_NOT_EXPORTED => Self::LINK_FAILURE,
            _ => Self::UNKNOWN,
        };
        error.because(last_message())
    }
}

impl Error {
    /// Keeps `message` for `cnuasGetLastErrorMessage`, in case the present call fails.
    pub fn because(self, message: CString) -> Self {
        let _ = DETAIL.try_with(|it| it.set(Some(message)));
        self
    }
}

thread_local! {
    static LAST: Cell<Error> = const { Cell::new(Error::SUCCESS) };
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
    /// What has been said about a failure during the present call.
    static DETAIL: Cell<Option<CString>> = const { Cell::new(None) };
}

/// Runs the body of an exported function, and keeps its failure as the thread's last error.
pub fn recorded(body: impl FnOnce() -> Result) -> Error {
    let Err(error) = body() else {
        return Error::SUCCESS;
    };
    let detail = DETAIL.try_with(Cell::take).ok().flatten();
    if error != Error::NOT_READY {
        LAST.set(error);
        let message = detail.unwrap_or_else(|| error.name_and_sentence().1.into());
        let _ = LAST_MESSAGE.try_with(|it| it.replace(message));
    }
    error
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetErrorName(error: Error) -> *const c_char {
    error.name_and_sentence().0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetErrorString(error: Error) -> *const c_char {
    error.name_and_sentence().1.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetLastError() -> Error {
    LAST.replace(Error::SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cnuasPeekAtLastError() -> Error {
    LAST.get()
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetLastErrorMessage() -> *const c_char {
    (LAST_MESSAGE.try_with(|it| it.borrow().as_ptr())).unwrap_or(c"".as_ptr())
}
