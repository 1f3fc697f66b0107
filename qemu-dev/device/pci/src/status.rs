// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a command is refused.

use crate::bus::BusError;
use cnuas_uapi::abi;
use zerocopy::{Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Refusal {
    Unsupported = abi::CNUAS_STATUS_UNSUPPORTED,
    Invalid = abi::CNUAS_STATUS_INVALID,
    NoObject = abi::CNUAS_STATUS_NO_OBJECT,
    InUse = abi::CNUAS_STATUS_IN_USE,
    NoResources = abi::CNUAS_STATUS_NO_RESOURCES,
    BadAddress = abi::CNUAS_STATUS_BAD_ADDRESS,
}

pub type Result<T = ()> = std::result::Result<T, Refusal>;

impl From<BusError> for Refusal {
    fn from(BusError: BusError) -> Self {
        Self::BadAddress
    }
}

/// Refuses a command as invalid unless `condition` holds.
pub fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(Refusal::Invalid)
}

/// Refuses a command whose reserved field is not zero: it asks for something that a later device
/// may have.
pub fn reserved(field: &(impl IntoBytes + Immutable + ?Sized)) -> Result {
    let zero = field.as_bytes().iter().all(|&byte| byte == 0);
    zero.then_some(()).ok_or(Refusal::Unsupported)
}
