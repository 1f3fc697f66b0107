// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory through which one command at a time goes to the device.

use crate::common::{
    abi::{self, cnuas_command_queue as Layout},
    command::status_to_result,
    dma::DmaBuffer,
    ring::Memory,
};
use core::mem::offset_of;
use kernel::{
    device::{Bound, Device},
    dma::DmaAddress,
    prelude::*,
};

pub(crate) struct CommandQueue {
    memory: DmaBuffer,
    /// How many commands have been submitted, wrapping.
    submitted: u32,
}

impl CommandQueue {
    pub(crate) fn new(device: &Device<Bound>) -> Result<Self> {
        Ok(Self {
            memory: DmaBuffer::contiguous(device, size_of::<Layout>())?,
            submitted: 0,
        })
    }

    pub(crate) fn address(&self) -> Result<DmaAddress> {
        self.memory.addresses().next().ok_or(ENOMEM)
    }

    /// Writes a command, for which the caller then rings.
    pub(crate) fn submit(&mut self, opcode: u32, request: &[u8], reply_length: usize) -> Result {
        let request_length = u32::try_from(request.len())?;
        let reply_length = u32::try_from(reply_length)?;
        if request_length > abi::CNUAS_MAX_REQUEST || reply_length > abi::CNUAS_MAX_REPLY {
            return Err(E2BIG);
        }
        self.submitted = self.submitted.wrapping_add(1);
        let memory = &mut self.memory;
        memory.write(offset_of!(Layout, opcode), &opcode);
        memory.write(offset_of!(Layout, request_length), &request_length);
        memory.write(offset_of!(Layout, reply_length), &reply_length);
        memory.write_bytes(offset_of!(Layout, request), request);
        memory.store(offset_of!(Layout, submitted), self.submitted);
        Ok(())
    }

    /// Whether the device has finished the last command.
    pub(crate) fn is_complete(&self) -> bool {
        self.memory.load(offset_of!(Layout, completed)) == self.submitted
    }

    /// The outcome of a command that is complete.
    pub(crate) fn read_reply(&self, reply: &mut [u8]) -> Result {
        status_to_result(self.memory.load(offset_of!(Layout, status)))?;
        self.memory.read_bytes(offset_of!(Layout, reply), reply);
        Ok(())
    }
}
