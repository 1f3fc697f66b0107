// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory.

use crate::{
    abstractions::pci::BarMemory,
    channel::GpuObject,
    commands::{CreateBuffer, DestroyBuffer},
    common::{abi, loan::DeviceObject, reports::BadFigure},
    epoch::Epoch,
    numbers::Number,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

/// Contiguous pages of the GPU's memory.
///
/// A context's range, a dma-buf and a CPU mapping each share in owning the buffer. So the device
/// gives the pages to nobody else while any of them can still reach it.
pub(crate) struct Buffer {
    object: GpuObject<DestroyBuffer, Number>,
    memory: BarMemory,
}

impl Buffer {
    /// Has the device allocate and zero at least `length` bytes.
    pub(crate) fn new(epoch: &Epoch, length: u64) -> Result<Arc<Self>> {
        let length = length
            .checked_next_multiple_of(PAGE_SIZE as u64)
            .ok_or(ENOMEM)?;
        let number = epoch.buffers.allocate(())?;
        let request = abi::cnuasgpu_create_buffer {
            buffer: number.get(),
            reserved: 0,
            length,
        };
        let (object, placement) =
            DeviceObject::create_with_reply(&epoch.channel, number, |_| CreateBuffer(request))?;
        let Some(memory) = epoch.memory.slice(placement.offset, length) else {
            let (name, value) = ("buffer offset", placement.offset);
            return Err(BadFigure { name, value }.log(epoch.channel.function()));
        };
        Ok(Arc::new(Self { object, memory }, GFP_KERNEL_ACCOUNT)?)
    }

    pub(crate) fn number(&self) -> u32 {
        self.object.get()
    }

    /// The `length` bytes at `offset`, if they are whole pages of the buffer.
    pub(crate) fn slice(self: &Arc<Self>, offset: u64, length: u64) -> Option<BufferSlice> {
        Some(BufferSlice {
            memory: self.memory.slice(offset, length)?,
            _buffer: self.clone(),
        })
    }
}

/// Some pages of a buffer. It keeps the whole buffer.
pub(crate) struct BufferSlice {
    pub(crate) memory: BarMemory,
    _buffer: Arc<Buffer>,
}
