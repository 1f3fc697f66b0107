// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the adapter needs from the machine that it is plugged into.

use std::sync::atomic::{fence, Ordering::SeqCst};

/// An access reached an address with no memory behind it, or wrote to read-only memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusError;

pub type BusResult<T = ()> = Result<T, BusError>;

/// Guest memory and interrupts. The guest may change its memory at any time.
pub trait Bus {
    /// Copies from guest memory.
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), BusError>;

    /// Copies to guest memory. The last bytes become visible last.
    fn write(&self, address: u64, data: &[u8]) -> Result<(), BusError>;

    /// Like [`Self::write`], for a message's data, which the guest may run as code. The machine may
    /// leave the write pending. Payloads become visible in order, but other writes can pass them.
    #[inline]
    fn write_payload(&mut self, address: u64, data: &[u8]) -> Result<(), BusError> {
        self.write(address, data)
    }

    /// Like [`Self::read`], but sees the payloads that are pending.
    #[inline]
    fn read_payload(&self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        self.read(address, data)
    }

    /// How many writes of payloads the guest cannot see yet.
    #[inline]
    fn pending_writes(&self) -> usize {
        0
    }

    /// Tells the machine that an emulator runs the guest's code, and must see that code change.
    fn expect_emulation(&mut self) {}

    /// Reads an aligned word at once, before all later reads.
    fn load(&self, address: u64) -> Result<u32, BusError>;

    /// Writes an aligned word at once, after all earlier reads and writes.
    fn store(&self, address: u64, value: u32) -> Result<(), BusError>;

    /// Orders earlier writes before later reads, as the guest sees them.
    #[inline]
    fn fence(&self) {
        fence(SeqCst);
    }

    /// Raises an MSI-X vector.
    fn interrupt(&self, vector: u16);
}
