// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a PCI function needs from the machine that it is plugged into.

use std::sync::atomic::{fence, Ordering::SeqCst};

use vm_memory::VolatileSlice;

/// An access reached an address with no memory behind it, or wrote to read-only memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusError;

/// The outcome of an access to guest memory.
pub type BusResult<T = ()> = Result<T, BusError>;

/// Guest memory and interrupts. The guest may change its memory at any time.
pub trait Bus {
    /// Copies from guest memory.
    fn read(&self, address: u64, data: &mut [u8]) -> BusResult;

    /// Like [`Self::read`], but into memory that others can reach too, such as a BAR's.
    fn read_into(&self, address: u64, destination: VolatileSlice) -> BusResult {
        let mut data = vec![0; destination.len()];
        self.read(address, &mut data)?;
        destination.copy_from(&data);
        Ok(())
    }

    /// Copies to guest memory. The last bytes become visible last.
    fn write(&self, address: u64, data: &[u8]) -> BusResult;

    /// Like [`Self::write`], but for a payload: a program's data, which the guest may run as code.
    ///
    /// The machine may leave the write pending, and make it later. Payloads become visible in the
    /// order in which they were written, but a plain write can overtake a pending payload.
    #[inline]
    fn write_payload(&mut self, address: u64, data: &[u8]) -> BusResult {
        self.write(address, data)
    }

    /// Like [`Self::read`], but the data includes the payload writes that are still pending.
    #[inline]
    fn read_payload(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.read(address, data)
    }

    /// Hints that these bytes will soon be read or written. The address need not be valid.
    #[inline]
    fn prefetch(&self, _address: u64, _len: usize) {}

    /// The number of payload writes that the guest cannot see yet.
    #[inline]
    fn pending_writes(&self) -> usize {
        0
    }

    /// Tells the machine that the guest's CPU is emulated, so that the emulator must be told
    /// whenever a payload overwrites code.
    fn expect_emulation(&mut self) {}

    /// Reads an aligned word atomically, before all later reads (acquire ordering).
    fn load(&self, address: u64) -> BusResult<u32>;

    /// Writes an aligned word atomically, after all earlier reads and writes (release ordering).
    fn store(&self, address: u64, value: u32) -> BusResult;

    /// Orders earlier writes before later reads, as the guest sees them.
    #[inline]
    fn fence(&self) {
        fence(SeqCst);
    }

    /// Raises an MSI-X vector.
    fn interrupt(&self, vector: u16);
}
