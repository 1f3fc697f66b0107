// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory through which one command at a time goes to the device.

use super::{
    abi::{self, cnuas_command_queue as Layout},
    dma::{DmaBuffer, DmaPages},
    error::not_supported,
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

    /// The queue's bus address. It goes into a register, since no command can lend this memory.
    ///
    /// # Safety
    ///
    /// A device that is given the address must be stopped before the queue is dropped.
    pub(crate) unsafe fn address(&self) -> Result<DmaAddress> {
        // SAFETY: The caller keeps the queue, and so its pages, for as long as the device runs.
        unsafe { self.memory.pages().addresses() }
            .next()
            .ok_or(ENOMEM)
    }

    /// Writes a command into the queue. The caller then rings the command doorbell, and polls.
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
        memory.store(offset_of!(Layout, is_polling), 1);
        memory.write_bytes(offset_of!(Layout, request), request);
        memory.store(offset_of!(Layout, submitted), self.submitted);
        Ok(())
    }

    /// Asks for an interrupt when the last command finishes. If it has finished already, none may
    /// come.
    pub(crate) fn stop_polling(&mut self) {
        self.memory.store(offset_of!(Layout, is_polling), 0);
        self.memory.fence();
    }

    /// Whether the device has finished the last command.
    pub(crate) fn is_complete(&self) -> bool {
        self.memory.load(offset_of!(Layout, completed)) == self.submitted
    }

    /// Copies out the reply to a completed command, or returns the device's refusal.
    pub(crate) fn read_reply(&self, reply: &mut [u8]) -> Result {
        status_to_result(self.memory.load(offset_of!(Layout, status)))?;
        self.memory.read_bytes(offset_of!(Layout, reply), reply);
        Ok(())
    }
}

/// Turns the status with which the device has finished a command into an errno.
pub(crate) fn status_to_result(status: u32) -> Result {
    match status {
        abi::CNUAS_STATUS_OK => Ok(()),
        abi::CNUAS_STATUS_UNSUPPORTED => Err(not_supported()),
        abi::CNUAS_STATUS_INVALID => Err(EINVAL),
        abi::CNUAS_STATUS_NO_OBJECT => Err(ENOENT),
        abi::CNUAS_STATUS_IN_USE => Err(EBUSY),
        abi::CNUAS_STATUS_NO_RESOURCES => Err(ENOMEM),
        abi::CNUAS_STATUS_BAD_ADDRESS => Err(EFAULT),
        _ => Err(EIO),
    }
}
