// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command queue: how a command gets in, and its reply out.

use crate::bus::{Bus, BusResult};
use crate::status::{require, Result};
use cnuas_uapi::abi::{self, cnuas_command_queue};
use std::mem::{offset_of, take};

/// A command, copied out of guest memory.
pub struct Command {
    pub opcode: u32,
    pub request: Vec<u8>,
}

/// What the reply to a command needs from its header.
pub struct Ticket {
    submitted: u32,
    reply_length: u32,
}

#[derive(Default)]
pub struct CommandQueue {
    /// The two address registers, low and high.
    pub address: [u32; 2],
    pub doorbell: bool,
}

/// The bus address of a field of the queue.
macro_rules! field {
    ($queue:expr, $name:ident) => {
        $queue
            .base()
            .wrapping_add(offset_of!(cnuas_command_queue, $name) as u64)
    };
}

impl CommandQueue {
    /// Takes the command that the doorbell has announced, if there is one that can be answered.
    #[inline]
    pub fn fetch(&mut self, bus: &impl Bus) -> Option<(Ticket, Result<Command>)> {
        if !take(&mut self.doorbell) || self.base() == 0 {
            return None;
        }
        let submitted = bus.load(field!(self, submitted)).ok()?;
        if submitted == bus.load(field!(self, completed)).ok()? {
            return None;
        }
        let reply_length = bus.load(field!(self, reply_length)).ok()?;
        let command = require(reply_length <= abi::CNUAS_MAX_REPLY).and_then(|()| self.read(bus));
        Some((
            Ticket {
                submitted,
                reply_length,
            },
            command,
        ))
    }

    /// Writes the outcome. The reply is cut or filled with zeroes to the length asked for.
    pub fn complete(&self, bus: &impl Bus, ticket: Ticket, outcome: Result<Vec<u8>>) -> BusResult {
        let status = match outcome {
            Ok(mut reply) => {
                reply.resize(ticket.reply_length as usize, 0);
                bus.write(field!(self, reply), &reply)?;
                abi::CNUAS_STATUS_OK
            }
            Err(refusal) => refusal as u32,
        };
        bus.store(field!(self, status), status)?;
        bus.store(field!(self, completed), ticket.submitted)
    }

    fn read(&self, bus: &impl Bus) -> Result<Command> {
        let opcode = bus.load(field!(self, opcode))?;
        let length = bus.load(field!(self, request_length))?;
        require(length <= abi::CNUAS_MAX_REQUEST)?;
        let mut request = vec![0; length as usize];
        bus.read(field!(self, request), &mut request)?;
        Ok(Command { opcode, request })
    }

    fn base(&self) -> u64 {
        (u64::from(self.address[1]) << 32) | u64::from(self.address[0])
    }
}
