// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Passes management packets to the device's agents.

use crate::{
    adapter::Adapter,
    commands::{flag, ProcessMad},
    common::{abi, command::Channel},
    rdma::port::agents::{Operations, Outcome, Request},
};
use kernel::prelude::*;

impl Operations for Adapter {
    fn process(&self, request: &Request<'_>) -> Result<Outcome> {
        let answer = self.hardware.run(ProcessMad(abi::cnuas_local_mad {
            flags: flag(request.trusted, abi::CNUAS_MAD_IGNORE_MKEY),
            reserved: 0,
            mad: *request.mad,
        }))?;
        match answer.outcome {
            abi::CNUAS_MAD_UNHANDLED => Ok(Outcome::Unhandled),
            abi::CNUAS_MAD_ANSWERED => Ok(Outcome::Reply(answer.mad)),
            abi::CNUAS_MAD_CONSUMED => Ok(Outcome::Consumed),
            _ => Err(EIO),
        }
    }
}
