// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The server side of vfio-user, by which stock QEMU reaches a PCI device in another process.
//!
//! An event loop owns a [`Connection`] and a [`Device`], and calls [`Connection::serve`] when the
//! socket is ready. The device keeps a [`Guest`], through which it reaches memory and raises
//! interrupts; the connection borrows that to follow QEMU's changes.
//!
//! No BAR is offered for mapping, because one mappable region makes QEMU wait for a reply to every
//! write, doorbells included.

mod commands;
mod connection;
mod inbox;
mod interrupts;
mod memory;
mod payload;
mod protocol;

pub use connection::{hang_up, Connection, Disconnect};
pub use interrupts::Interrupts;
pub use memory::{DmaError, Memory};
pub use payload::{PayloadRoute, Payloads};

/// What a device can reach of its virtual machine. By default, that is nothing.
#[derive(Debug, Default)]
pub struct Guest {
    /// Its RAM.
    pub memory: Memory,
    /// Its MSI-X vectors.
    pub interrupts: Interrupts,
    /// The way into its RAM for data that it may run as code.
    pub payloads: Payloads,
}

/// A PCI function with MSI-X and no other kind of interrupt.
///
/// Each access is at least a byte long and lies within its region. A read must fill `data`.
pub trait Device {
    /// The size of configuration space.
    const CONFIG_SIZE: usize;
    /// The size of each BAR; 0 for one that is absent or is the upper half of another.
    const BAR_SIZES: [u64; 6];
    /// The number of MSI-X vectors.
    const VECTORS: u16;

    /// Lends the device's view of its virtual machine.
    fn guest(&mut self) -> &mut Guest;
    /// Reads configuration space.
    fn read_config(&mut self, offset: u64, data: &mut [u8]);
    /// Writes configuration space. A function-level reset arrives this way.
    fn write_config(&mut self, offset: u64, data: &[u8]);
    /// Reads a BAR.
    fn read_bar(&mut self, bar: usize, offset: u64, data: &mut [u8]);
    /// Writes a BAR.
    fn write_bar(&mut self, bar: usize, offset: u64, data: &[u8]);
    /// Returns to the state of power-on, as when the guest reboots. The [`Guest`] must stay as it is.
    fn reset(&mut self);
}
