// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The library's error: a kind for programs, and a chain of causes for people.

use std::fmt::{self, Debug, Display};
use std::io;

use cnuas_management_protocol::Error as ManagementError;
use serde::Serialize;

/// The result of a call to the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong. Each kind names the HTTP status that fits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The request is wrong, such as a lab file with an error or settings that a switch refuses (400).
    InvalidInput,
    /// There is no such lab, guest, switch or port (404).
    NotFound,
    /// The request does not fit the lab's state: a name is taken, or a guest is down (409).
    Conflict,
    /// The [`crate::CancelToken`] was cancelled, or the lab was taken down while it started (409).
    Cancelled,
    /// A part of the installation is missing or unsuitable (500).
    Installation,
    /// A file or a system call failed in another way (500).
    Internal,
    /// A job's exit status is unknown, because the connection to its guest failed (502).
    JobLost,
    /// A part of the lab has died, did not start, or cannot be reached (503).
    Unavailable,
    /// A part of the lab did not answer in time (504).
    TimedOut,
    /// The host has too little memory or disk space (507).
    OutOfResources,
}

/// Why a call failed. `{:#}` prints the whole chain of causes, and `{}` only the outermost.
pub struct Error {
    kind: ErrorKind,
    chain: anyhow::Error,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        let chain = anyhow::Error::msg(message.to_string());
        Self { kind, chain }
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `message` before the causes, and keeps the kind.
    pub(crate) fn context(self, message: impl Display) -> Self {
        let chain = self.chain.context(message.to_string());
        Self { chain, ..self }
    }

    /// Puts `text`, such as the end of a log, after the causes, and keeps the kind.
    pub(crate) fn followed_by(self, text: impl Display) -> Self {
        Self::new(self.kind, format_args!("{self:#}{text}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.chain, f)
    }
}

impl Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self:#}", self.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.chain.source()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::OutOfResources,
            _ => ErrorKind::Internal,
        };
        let chain = error.into();
        Self { kind, chain }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<ManagementError> for Error {
    fn from(error: ManagementError) -> Self {
        let kind = match error {
            ManagementError::Unreachable { .. } => ErrorKind::Unavailable,
            ManagementError::Timeout(_) => ErrorKind::TimedOut,
            ManagementError::Refused(_) => ErrorKind::InvalidInput,
            ManagementError::Malformed(_) => ErrorKind::Internal,
        };
        let chain = error.into();
        Self { kind, chain }
    }
}

/// Gives a kind to another crate's error, or a new kind to one of ours.
pub trait WithKind<T> {
    fn with_kind(self, kind: ErrorKind) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> WithKind<T> for Result<T, E> {
    fn with_kind(self, kind: ErrorKind) -> Result<T> {
        self.map_err(|error| Error {
            kind,
            chain: error.into(),
        })
    }
}

/// Says what was being done when an error happened, and keeps the error's kind.
pub trait Context<T> {
    fn context(self, message: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, message: impl Display) -> Result<T> {
        self.map_err(|error| error.into().context(message))
    }
}

/// `error!(NotFound, "no port {port}")` makes an error of that kind.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns such an error.
macro_rules! bail {
    ($($error:tt)+) => {
        return Err(error!($($error)+))
    };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            bail!($($error)+);
        }
    };
}
