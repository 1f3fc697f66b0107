// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The parts that all our PCI functions share, whatever the function does.
//!
//! | Module | Holds |
//! |---|---|
//! | [`bus`] | How a function reaches guest memory and raises interrupts. |
//! | [`config`] | Configuration space, built from a description of the function. |
//! | [`bar_memory`] | Memory behind a BAR. |
//! | [`pages`] | Page lists, which make scattered guest pages one range. |
//! | [`ring`] | Rings in guest memory, in both directions. |
//! | [`command_queue`], [`status`] | How a driver's command arrives, and how it is answered. |
//! | [`event`] | Event queues and MSI-X vectors. |
//!
//! Nothing here reads a clock, and the only system calls are those that manage a BAR's memory.
//! `docs/hardware.md` specifies the layouts and protocols.

pub mod bar_memory;
pub mod bus;
pub mod command_queue;
pub mod config;
pub mod event;
pub mod pages;
pub mod ring;
pub mod status;

/// A PCI function, as the machine that it is plugged into drives it.
///
/// Each access is at least one byte long and lies within its region. A read must fill `data`.
pub trait Function {
    /// The machine, as the function reaches it.
    type Bus: bus::Bus;

    /// Lends out the bus, so that the machine can change its memory map and its interrupts.
    fn bus_mut(&mut self) -> &mut Self::Bus;
    /// The function's configuration space.
    fn config(&self) -> &config::ConfigSpace;
    /// Writes configuration space. A function-level reset arrives this way.
    fn write_config(&mut self, offset: u64, data: &[u8]);
    /// Reads a BAR.
    fn read_bar(&mut self, bar: usize, offset: u64, data: &mut [u8]);
    /// Writes a BAR.
    fn write_bar(&mut self, bar: usize, offset: u64, data: &[u8]);
    /// Returns the function to its power-on state, as when the guest reboots. The bus is unchanged.
    fn reset(&mut self);
}
