// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command queue, through which a driver submits a command and gets its reply.

use crate::bus::{Bus, BusResult};
use crate::status::{require, reserved, Result};
use cnuas_uapi::abi::{self, cnuas_command_queue, cnuas_object};
use cnuas_uapi::Plain;
use std::mem::{offset_of, take};

/// A command, copied out of guest memory.
pub struct Command {
    /// Which command this is.
    pub opcode: u32,
    /// The bytes of the request. Nothing has checked them yet.
    pub request: Vec<u8>,
}

/// The fields of a command's header that are needed to answer it.
pub struct CommandTicket {
    submitted: u32,
    reply_length: u32,
}

/// The device's side of a command queue, which holds one command at a time.
#[derive(Default)]
pub struct CommandQueue {
    /// The two address registers, low and high.
    address: [u32; 2],
    /// The doorbell has rung since the last fetch.
    doorbell: bool,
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
    /// Writes the register that holds the low half of the queue's bus address.
    pub fn set_address_low(&mut self, value: u32) {
        self.address[0] = value;
    }

    /// Writes the register that holds the high half of the queue's bus address.
    pub fn set_address_high(&mut self, value: u32) {
        self.address[1] = value;
    }

    /// Notes that the driver has submitted a command.
    pub fn doorbell(&mut self) {
        self.doorbell = true;
    }

    /// Takes the command that the doorbell has announced. Returns `None` if there is no new
    /// command, or if the queue's header cannot be read.
    #[inline]
    pub fn fetch(&mut self, bus: &impl Bus) -> Option<(CommandTicket, Result<Command>)> {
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
            CommandTicket {
                submitted,
                reply_length,
            },
            command,
        ))
    }

    /// Writes a command's status and reply. The reply is cut or padded with zeroes to the length
    /// that the driver asked for. Returns whether the driver needs an interrupt.
    pub fn complete(
        &self,
        bus: &impl Bus,
        ticket: CommandTicket,
        outcome: Result<Vec<u8>>,
    ) -> BusResult<bool> {
        let status = match outcome {
            Ok(mut reply) => {
                reply.resize(ticket.reply_length as usize, 0);
                bus.write(field!(self, reply), &reply)?;
                abi::CNUAS_STATUS_OK
            }
            Err(refusal) => refusal as u32,
        };
        bus.store(field!(self, status), status)?;
        bus.store(field!(self, completed), ticket.submitted)?;
        bus.fence();
        Ok(bus.load(field!(self, is_polling))? == 0)
    }

    fn read(&self, bus: &impl Bus) -> Result<Command> {
        let opcode = bus.load(field!(self, opcode))?;
        let length = bus.load(field!(self, request_length))?;
        require(length <= abi::CNUAS_MAX_REQUEST)?;
        let mut request = vec![0; length as usize];
        bus.read(field!(self, request), &mut request)?;
        Ok(Command { opcode, request })
    }

    #[inline]
    fn base(&self) -> u64 {
        (u64::from(self.address[1]) << 32) | u64::from(self.address[0])
    }
}

/// Decodes a request, calls `handler`, and encodes its reply.
///
/// An older driver may send a shorter request, which is padded with zeroes. A newer driver may send
/// a longer one, which is refused unless the extra bytes are zero.
pub fn run<T: Plain, R: Plain>(
    bytes: &[u8],
    handler: impl FnOnce(T) -> Result<R>,
) -> Result<Vec<u8>> {
    reserved(bytes.get(size_of::<T>()..).unwrap_or_default())?;
    let mut request = T::new_zeroed();
    for (field, byte) in request.as_mut_bytes().iter_mut().zip(bytes) {
        *field = *byte;
    }
    Ok(handler(request)?.as_bytes().to_vec())
}

/// Like [`run`], for a request that only names an object.
pub fn run_on<R: Plain>(bytes: &[u8], handler: impl FnOnce(u32) -> Result<R>) -> Result<Vec<u8>> {
    run(bytes, |object: cnuas_object| {
        reserved(&object.reserved)?;
        handler(object.number)
    })
}
