// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The error numbers that verbs report.

use std::{ffi::c_int, io};

/// A positive error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

/// The outcome of a verb.
pub type Result<T = (), E = Errno> = std::result::Result<T, E>;

impl Errno {
    /// The request is wrong, whatever the device.
    pub const INVALID: Self = Self(libc::EINVAL);
    /// The request is for a feature that this device lacks.
    pub const UNSUPPORTED: Self = Self(libc::EOPNOTSUPP);
    /// Memory or a queue is full.
    pub const NO_ROOM: Self = Self(libc::ENOMEM);
    /// Another object still uses this one.
    pub const BUSY: Self = Self(libc::EBUSY);
    /// The queue belongs to the process that this one was forked from.
    pub const INHERITED: Self = Self(libc::EPERM);
    /// The kernel has taken the device away from this process.
    pub const DISASSOCIATED: Self = Self(libc::EIO);

    /// Why the last call to the C library failed.
    pub fn last() -> Self {
        Self(
            io::Error::last_os_error()
                .raw_os_error()
                .unwrap_or(libc::EIO),
        )
    }

    /// Reads the return value of one of libibverbs' commands.
    pub fn check(status: c_int) -> Result {
        match status {
            0 => Ok(()),
            errno => Err(Self(errno)),
        }
    }
}
