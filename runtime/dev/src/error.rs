// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which a call fails.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, CStr, CString};
use std::io;

use cnuas_pci::status::CommandError;
use cnuasdev_sys as sys;
use rustix::io::Errno;

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $status:ident: $sentence:literal,)*) => {
        /// A `cnuasdev_status_t` other than success.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum Error {
            $($name = sys::$status,)*
        }

        /// A sentence about any status.
        pub fn describe(status: sys::cnuasdev_status_t) -> &'static CStr {
            match status {
                sys::CNUASDEV_SUCCESS => c"success",
                $(sys::$status => $sentence,)*
                _ => c"unknown status",
            }
        }
    };
}

errors! {
    InvalidValue = CNUASDEV_ERROR_INVALID_VALUE: c"an argument is invalid",
    OutOfMemory = CNUASDEV_ERROR_OUT_OF_MEMORY: c"out of memory",
    InvalidDevice = CNUASDEV_ERROR_INVALID_DEVICE: c"there is no such GPU",
    InvalidHandle = CNUASDEV_ERROR_INVALID_HANDLE: c"a handle is invalid, or has been destroyed",
    NotReady = CNUASDEV_ERROR_NOT_READY: c"the work has not finished yet",
    NotSupported = CNUASDEV_ERROR_NOT_SUPPORTED: c"this GPU does not support that",
    IllegalAddress = CNUASDEV_ERROR_ILLEGAL_ADDRESS:
        c"work on the GPU reached outside an allocation of device memory",
    DeviceLost = CNUASDEV_ERROR_DEVICE_LOST: c"the GPU has been removed or reset",
    AlreadyRegistered = CNUASDEV_ERROR_ALREADY_REGISTERED: c"some of the memory is pinned already",
    NotRegistered = CNUASDEV_ERROR_NOT_REGISTERED: c"the memory has not been registered",
    NotPermitted = CNUASDEV_ERROR_NOT_PERMITTED: c"this user may not open /dev/cnuasgpuN",
    NoDriver = CNUASDEV_ERROR_NO_DRIVER:
        c"the machine has a GPU, but no /dev/cnuasgpuN of ABI 1; load cnuasgpu.ko",
    BadEnvironment = CNUASDEV_ERROR_BAD_ENVIRONMENT:
        c"CNUASGPU_IN_PROCESS_COUNT must be 0 to 8, and CNUASGPU_IN_PROCESS_MEMORY 64MiB to 64GiB",
    System = CNUASDEV_ERROR_SYSTEM: c"a system call failed",
    Cancelled = CNUASDEV_ERROR_CANCELLED: c"the work depends on other work that has failed",
    InvalidImage = CNUASDEV_ERROR_INVALID_IMAGE: c"the GPU cannot load that object",
    NotFound = CNUASDEV_ERROR_NOT_FOUND: c"the module has no kernel of that name",
    InvalidGrid = CNUASDEV_ERROR_INVALID_GRID: c"a launch's dimensions are out of range",
    LaunchTimeout = CNUASDEV_ERROR_LAUNCH_TIMEOUT: c"a kernel has run for too long",
    LaunchFailed = CNUASDEV_ERROR_LAUNCH_FAILED: c"a thread of a kernel has failed",
    LinkDown = CNUASDEV_ERROR_LINK_DOWN: c"CnuasLink is down, or the peer does not answer",
    NotExported = CNUASDEV_ERROR_NOT_EXPORTED: c"the peer has no export that allows the copy",
}

thread_local! {
    /// What has been said about a failure during the present call.
    static DETAIL: Cell<Option<(Error, String)>> = const { Cell::new(None) };
    static LAST_MESSAGE: RefCell<CString> = RefCell::default();
}

impl Error {
    /// Keeps `detail` for `cnuasdev_last_message`, in case the present call returns this error.
    pub fn because(self, detail: impl ToString) -> Self {
        let _ = DETAIL.try_with(|it| it.set(Some((self, detail.to_string()))));
        self
    }

    /// Ends a call with this error. A thread that is exiting keeps no message.
    pub fn into_status(self) -> sys::cnuasdev_status_t {
        let detail = DETAIL.try_with(Cell::take).ok().flatten();
        let detail =
            detail.and_then(|(error, text)| CString::new(text).ok().filter(|_| error == self));
        let message = detail.unwrap_or_else(|| describe(self as _).into());
        let _ = LAST_MESSAGE.try_with(|it| it.replace(message));
        self as _
    }
}

pub fn last_message() -> *const c_char {
    (LAST_MESSAGE.try_with(|it| it.borrow().as_ptr())).unwrap_or(c"".as_ptr())
}

/// Fails with [`Error::InvalidValue`] unless `condition` holds.
pub fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(Error::InvalidValue)
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::INVAL | Errno::FAULT => Self::InvalidValue,
            Errno::NOMEM | Errno::NOSPC => Self::OutOfMemory,
            Errno::NODEV | Errno::NOENT | Errno::NXIO => Self::DeviceLost,
            Errno::ACCESS | Errno::PERM => Self::NotPermitted,
            Errno::NOTSUP => Self::NotSupported,
            Errno::NOTTY => Self::NoDriver,
            _ => Self::System,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error).map_or(Self::System, Self::from)
    }
}

impl From<CommandError> for Error {
    fn from(refusal: CommandError) -> Self {
        match refusal {
            CommandError::NoResources => Self::OutOfMemory,
            CommandError::Unsupported => Self::NotSupported,
            _ => Self::InvalidValue,
        }
    }
}
