// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a command is refused.

use crate::bus::BusError;
use cnuas_uapi::abi;
use zerocopy::{Immutable, IntoBytes};

/// The status with which a command is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum CommandError {
    /// The command asks for something that this device lacks.
    Unsupported = abi::CNUAS_STATUS_UNSUPPORTED,
    /// An argument is out of range, or does not suit the object's state.
    Invalid = abi::CNUAS_STATUS_INVALID,
    /// No object has that number.
    NoObject = abi::CNUAS_STATUS_NO_OBJECT,
    /// The number is taken, or another object depends on this one.
    InUse = abi::CNUAS_STATUS_IN_USE,
    /// A limit has been reached.
    NoResources = abi::CNUAS_STATUS_NO_RESOURCES,
    /// The command names memory that the device cannot reach.
    BadAddress = abi::CNUAS_STATUS_BAD_ADDRESS,
}

/// The outcome of a command, or of one of its checks.
pub type Result<T = ()> = std::result::Result<T, CommandError>;

impl From<BusError> for CommandError {
    fn from(BusError: BusError) -> Self {
        Self::BadAddress
    }
}

/// Refuses a command as invalid unless `condition` holds.
pub fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(CommandError::Invalid)
}

/// Refuses a command as unsupported if a reserved field is not zero. Such a command may ask for a
/// feature of a later device.
pub fn reserved(field: &(impl IntoBytes + Immutable + ?Sized)) -> Result {
    let zero = field.as_bytes().iter().all(|&byte| byte == 0);
    zero.then_some(()).ok_or(CommandError::Unsupported)
}
