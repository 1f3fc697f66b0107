// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The bus of a PCI function that is attached to QEMU.

use cnuas_pci::bus::{Bus, BusResult};
use vm_memory::VolatileSlice;

use crate::{GuestMemory, Interrupts, PayloadWriter};

/// What one PCI function can reach of its virtual machine. At first, that is nothing.
#[derive(Debug, Default)]
pub struct GuestBus {
    /// The guest's address space.
    pub memory: GuestMemory,
    /// The function's MSI-X vectors.
    pub interrupts: Interrupts,
    /// The writes of data that the guest may run as code.
    pub payloads: PayloadWriter,
}

impl Bus for GuestBus {
    #[inline]
    fn read(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.memory.read(address, data)
    }

    fn read_into(&self, address: u64, destination: VolatileSlice) -> BusResult {
        self.memory.read_into(address, destination)
    }

    #[inline]
    fn write(&self, address: u64, data: &[u8]) -> BusResult {
        self.memory.write(address, data)
    }

    #[inline]
    fn write_payload(&mut self, address: u64, data: &[u8]) -> BusResult {
        self.payloads.write(&self.memory, address, data)
    }

    #[inline]
    fn read_payload(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.payloads.read(&self.memory, address, data)
    }

    #[inline]
    fn prefetch(&self, address: u64, len: usize) {
        self.memory.prefetch(address, len);
    }

    #[inline]
    fn pending_writes(&self) -> usize {
        self.payloads.pending()
    }

    fn expect_emulation(&mut self) {
        self.payloads.expect_emulation();
    }

    #[inline]
    fn load(&self, address: u64) -> BusResult<u32> {
        self.memory.load(address)
    }

    #[inline]
    fn store(&self, address: u64, value: u32) -> BusResult {
        self.memory.store(address, value)
    }

    fn interrupt(&self, vector: u16) {
        self.interrupts.raise(vector);
    }
}
