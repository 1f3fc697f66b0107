// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whose conventions an adapter follows.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::text::{stored_as_text, Invalid};
use crate::units::not;

stored_as_text!(AdapterProfile);

/// The name, the GID table and the limits that an adapter shows to programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AdapterProfile {
    /// The adapter's own.
    #[default]
    Standard,
    /// Those of a ConnectX, for scripts that assume them.
    ConnectX,
}

impl AdapterProfile {
    /// Whether this is the default.
    pub fn is_standard(&self) -> bool {
        *self == Self::Standard
    }

    /// The name of a guest's RDMA device is this and the adapter's index.
    pub const fn device_prefix(self) -> &'static str {
        match self {
            Self::Standard => "cnuas",
            Self::ConnectX => "mlx5_",
        }
    }
}

impl Display for AdapterProfile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Standard => "standard",
            Self::ConnectX => "connectx",
        })
    }
}

impl FromStr for AdapterProfile {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_lowercase().as_str() {
            "standard" => Ok(Self::Standard),
            "connectx" => Ok(Self::ConnectX),
            _ => Err(not(text, "standard or connectx")),
        }
    }
}
