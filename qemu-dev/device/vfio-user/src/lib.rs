// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The server side of vfio-user, by which stock QEMU reaches a PCI device in another process.
//!
//! An event loop owns a [`Connection`] and a [`cnuas_pci::Function`], and calls
//! [`Connection::serve`] when the socket is ready. The function's bus is a [`GuestBus`], through
//! which it reaches memory and raises interrupts. The connection updates that bus when QEMU maps
//! memory or assigns interrupts.
//!
//! The functions of one guest find each other without the event loop's help, and can then reach
//! each other's BAR memory by peer-to-peer DMA. `machine.rs` explains how.
//!
//! QEMU can map a BAR only if memory fills it. One such BAR makes QEMU wait for a reply to every
//! write to that function's registers, so an adapter has none.

mod address_map;
mod bus;
mod commands;
mod connection;
mod inbox;
mod interrupts;
mod machine;
mod memory;
mod payload;
mod protocol;

pub use bus::GuestBus;
pub use connection::{hang_up, Connection, Disconnect};
pub use interrupts::Interrupts;
pub use memory::GuestMemory;
pub use payload::{PayloadRoute, PayloadWriter};
