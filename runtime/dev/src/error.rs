// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which a call fails.

use std::ffi::CStr;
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
