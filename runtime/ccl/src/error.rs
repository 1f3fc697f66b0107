// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which a call or a communicator fails.

use std::{fmt, io};

use cnuasdev_client::{last_message, sys as dev, Failure};

use crate::sys::{self, cnuascclResult_t};

/// The result of a call.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A `cnuascclResult_t` other than success, and its cause.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) result: cnuascclResult_t,
    cause: String,
}

impl Error {
    fn new(result: cnuascclResult_t, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self { result, cause }
    }

    pub(crate) fn argument(cause: impl ToString) -> Self {
        Self::new(sys::cnuascclInvalidArgument, cause)
    }

    pub(crate) fn usage(cause: impl ToString) -> Self {
        Self::new(sys::cnuascclInvalidUsage, cause)
    }

    pub(crate) fn system(cause: impl ToString) -> Self {
        Self::new(sys::cnuascclSystemError, cause)
    }

    pub(crate) fn remote(cause: impl ToString) -> Self {
        Self::new(sys::cnuascclRemoteError, cause)
    }

    pub(crate) fn gpu(cause: impl ToString) -> Self {
        Self::new(sys::cnuascclUnhandledGpuError, cause)
    }

    /// Says what was being done.
    pub(crate) fn during(self, action: impl fmt::Display) -> Self {
        Self::new(self.result, format_args!("{action}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::system(error)
    }
}

impl From<Failure> for Error {
    fn from(Failure(status): Failure) -> Self {
        let message = last_message();
        match status {
            dev::CNUASDEV_ERROR_LINK_DOWN | dev::CNUASDEV_ERROR_NOT_EXPORTED => {
                Self::remote(message.to_string_lossy())
            }
            _ => Self::gpu(message.to_string_lossy()),
        }
    }
}
