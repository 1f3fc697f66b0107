// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command queue, as the objects of one [epoch](crate::epoch) see it.

use crate::{
    common::{abi, command::Channel, loan::DeviceObject},
    device::Device,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        new_mutex, Arc, Mutex,
    },
};

/// An object in the GPU, which the command `D` destroys.
pub(crate) type GpuObject<D, T = ()> = DeviceObject<EpochChannel, D, T>;

/// Passes commands on until it is closed, and then behaves as if the device were dead.
///
/// A dma-buf or a mapping can keep a buffer for as long as a program likes. Without this type, the
/// buffer's destroy command could reach a device that has been reset since, and has given the
/// buffer's number to another.
#[pin_data]
pub(crate) struct EpochChannel {
    device: Arc<Device>,
    /// Not zero once the channel is closed. It changes only with `calls` held.
    closed: Atomic<u32>,
    /// Held during each call, so that none straddles the closing. It slows nothing down, because
    /// the device runs one command at a time anyway.
    #[pin]
    calls: Mutex<()>,
}

impl EpochChannel {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let channel = pin_init!(Self {
            device: device.clone(),
            closed: Atomic::new(0),
            calls <- new_mutex!(()),
        });
        Arc::pin_init(channel, GFP_KERNEL)
    }

    /// The PCI function, for DMA and for the kernel's log.
    pub(crate) fn function(&self) -> &kernel::device::Device {
        self.device.log()
    }

    /// Tells the device that `stream` has work.
    pub(crate) fn ring(&self, stream: u32) {
        let registers = self.device.registers();
        registers.ring::<{ abi::CNUASGPU_REG_STREAM_DOORBELL }>(stream);
    }

    /// Closes the channel. The caller should have stopped the device, which is killed otherwise.
    pub(crate) fn close(&self) {
        self.while_open(|device| {
            device.kill();
            self.closed.store(1, Release);
        });
    }

    fn while_open<R>(&self, call: impl FnOnce(&Device) -> R) -> Option<R> {
        let _no_closing = self.calls.lock();
        (self.closed.load(Acquire) == 0).then(|| call(&self.device))
    }
}

#[allow(unsafe_code)]
// SAFETY: An open channel is the device's own. A closed one claims that the device is dead, and
// `close` has made that true for all that this channel has lent.
unsafe impl Channel for EpochChannel {
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result {
        self.while_open(|device| device.execute(opcode, request, reply))
            .unwrap_or(Err(ENODEV))
    }

    fn kill(&self) {
        self.while_open(Device::kill);
    }

    fn is_alive(&self) -> bool {
        self.device.is_alive() && self.closed.load(Acquire) == 0
    }
}
