// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which an entry of work fails, and the completion that says so.

use std::time::Duration;

use cnuas_pci::status::CommandError;
use cnuasgpu_uapi::abi::{self, cnuasgpu_completion};

/// The result of an entry, or its failure.
pub type Outcome = Result<u64, WorkError>;

/// Why an entry of work failed. `cnuasgpu-abi.h` has a status for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkError {
    /// The entry is unknown, or has an argument that is out of range.
    BadWork,
    /// The context may not use this address in this way.
    BadAddress(u64),
    Cancelled,
    NoResources,
    BadModule,
    NoRunner,
    LinkDown,
    NoAnswer,
    Refused,
    /// What a module's runner has reported.
    FromRunner(cnuasgpu_completion),
}

/// Lets work use the checks that commands use.
impl From<CommandError> for WorkError {
    fn from(refusal: CommandError) -> Self {
        match refusal {
            CommandError::NoResources => Self::NoResources,
            _ => Self::BadWork,
        }
    }
}

pub fn completion(outcome: Outcome, now: Duration) -> cnuasgpu_completion {
    let time = now.as_nanos().try_into().unwrap_or(u64::MAX);
    let (status, value) = match outcome {
        Ok(value) => (abi::CNUASGPU_DONE, value),
        Err(WorkError::BadWork) => (abi::CNUASGPU_BAD_WORK, 0),
        Err(WorkError::BadAddress(address)) => (abi::CNUASGPU_BAD_ADDRESS, address),
        Err(WorkError::Cancelled) => (abi::CNUASGPU_CANCELLED, 0),
        Err(WorkError::NoResources) => (abi::CNUASGPU_NO_RESOURCES, 0),
        Err(WorkError::BadModule) => (abi::CNUASGPU_BAD_MODULE, 0),
        Err(WorkError::NoRunner) => (abi::CNUASGPU_NO_RUNNER, 0),
        Err(WorkError::LinkDown) => (abi::CNUASGPU_LINK_DOWN, 0),
        Err(WorkError::NoAnswer) => (abi::CNUASGPU_NO_ANSWER, 0),
        Err(WorkError::Refused) => (abi::CNUASGPU_REFUSED, 0),
        Err(WorkError::FromRunner(report)) => return cnuasgpu_completion { time, ..report },
    };
    cnuasgpu_completion {
        status,
        time,
        value,
        ..Default::default()
    }
}
