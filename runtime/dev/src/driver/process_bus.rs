// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The bus of an in-process GPU, on which a bus address is a pointer.

use std::ptr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use cnuas_pci::bus::{Bus, BusError, BusResult};
use vm_memory::{Bytes, VolatileSlice};

use crate::lock;

/// A count of interrupts, whose changes threads can wait for.
#[derive(Default)]
pub struct Interrupts {
    count: Mutex<u32>,
    changed: Condvar,
}

impl Interrupts {
    /// Returns the count, once it is not `seen`.
    pub fn wait(&self, seen: Option<u32>) -> u32 {
        let count = (self.changed).wait_while(lock(&self.count), |count| Some(*count) == seen);
        *count.unwrap_or_else(PoisonError::into_inner)
    }
}

/// The GPU reaches only the addresses that its driver has mapped. `InProcessDriver` maps nothing but
/// `HostMemory`, and keeps that until the GPU has let go. It is the only user of this type.
pub(super) struct ProcessBus(pub Arc<Interrupts>);

impl ProcessBus {
    fn slice(&self, address: u64, length: usize) -> BusResult<VolatileSlice<'_>> {
        let pointer = ptr::with_exposed_provenance_mut(address.try_into().map_err(|_| BusError)?);
        // SAFETY: The bytes are part of a `HostMemory`; see the type's description.
        Ok(unsafe { VolatileSlice::new(pointer, length) })
    }
}

impl Bus for ProcessBus {
    fn read(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.read_into(address, data.into())
    }

    fn read_into(&self, address: u64, destination: VolatileSlice) -> BusResult {
        (self.slice(address, destination.len())?).copy_to_volatile_slice(destination);
        Ok(())
    }

    fn write(&self, address: u64, data: &[u8]) -> BusResult {
        self.slice(address, data.len())?.copy_from(data);
        Ok(())
    }

    fn load(&self, address: u64) -> BusResult<u32> {
        let word = self.slice(address, size_of::<u32>())?;
        word.load(0, Ordering::Acquire).map_err(|_| BusError)
    }

    fn store(&self, address: u64, value: u32) -> BusResult {
        let word = self.slice(address, size_of::<u32>())?;
        word.store(value, 0, Ordering::Release)
            .map_err(|_| BusError)
    }

    fn interrupt(&self, _: u16) {
        let mut count = lock(&self.0.count);
        *count = count.wrapping_add(1);
        self.0.changed.notify_all();
    }
}
