// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A simulated host's memory. Only rings take room: payloads read as zeros, and writes to them vanish.

use std::cell::RefCell;
use std::rc::Rc;

use cnuas_nic::{Bus, BusError};
use cnuas_uapi::ring::Memory;
use cnuas_uapi::Plain;

pub const PAGE: usize = 4096;

/// A handle on the memory. Its clones share it.
#[derive(Clone, Default)]
pub struct HostMemory(Rc<RefCell<Ram>>);

#[derive(Default)]
struct Ram {
    bytes: Vec<u8>,
    /// The start and the length of each area that has been freed.
    free: Vec<(usize, usize)>,
}

/// Whole pages of a host's memory, which are freed when this is dropped.
pub struct Area {
    memory: HostMemory,
    start: usize,
    len: usize,
}

impl HostMemory {
    /// Allocates an area whose first `bytes` are zero.
    pub fn allocate(&self, bytes: usize) -> Area {
        let (ram, len) = (&mut *self.0.borrow_mut(), bytes.next_multiple_of(PAGE));
        let start = match ram.free.iter().rposition(|&(_, free)| free == len) {
            Some(index) => ram.free.swap_remove(index).0,
            // The adapter takes the address 0 for none.
            None => ram.bytes.len().max(PAGE),
        };
        ram.bytes.resize(ram.bytes.len().max(start + len), 0);
        ram.bytes
            .get_mut(start..start + bytes)
            .unwrap_or_default()
            .fill(0);
        Area {
            memory: self.clone(),
            start,
            len,
        }
    }
}

impl Area {
    pub fn address(&self, offset: usize) -> u64 {
        (self.start + offset) as u64
    }

    pub fn pages(&self) -> impl Iterator<Item = u64> {
        (0..self.len)
            .step_by(PAGE)
            .map(|offset| self.address(offset))
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        self.memory.0.borrow_mut().free.push((self.start, self.len));
    }
}

impl Bus for HostMemory {
    #[inline]
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), BusError> {
        let (ram, start) = (
            self.0.borrow(),
            usize::try_from(address).map_err(|_| BusError)?,
        );
        let bytes = ram.bytes.get(start..).and_then(|it| it.get(..data.len()));
        bytes
            .map(|bytes| data.copy_from_slice(bytes))
            .ok_or(BusError)
    }

    #[inline]
    fn write(&self, address: u64, data: &[u8]) -> Result<(), BusError> {
        let (mut ram, start) = (
            self.0.borrow_mut(),
            usize::try_from(address).map_err(|_| BusError)?,
        );
        let bytes = ram
            .bytes
            .get_mut(start..)
            .and_then(|it| it.get_mut(..data.len()));
        bytes
            .map(|bytes| bytes.copy_from_slice(data))
            .ok_or(BusError)
    }

    #[inline]
    fn read_payload(&self, _: u64, data: &mut [u8]) -> Result<(), BusError> {
        data.fill(0);
        Ok(())
    }

    #[inline]
    fn write_payload(&mut self, _: u64, _: &[u8]) -> Result<(), BusError> {
        Ok(())
    }

    #[inline]
    fn load(&self, address: u64) -> Result<u32, BusError> {
        let mut word = [0; 4];
        self.read(address, &mut word)
            .map(|()| u32::from_le_bytes(word))
    }

    #[inline]
    fn store(&self, address: u64, value: u32) -> Result<(), BusError> {
        self.write(address, &value.to_le_bytes())
    }

    /// The driver and the adapter share one thread, so they need no fence.
    #[inline]
    fn fence(&self) {}

    /// The driver polls.
    fn interrupt(&self, _: u16) {}
}

/// The rings keep within their areas, so no access here fails.
impl Memory for Area {
    #[inline]
    fn load(&self, offset: usize) -> u32 {
        self.memory.load(self.address(offset)).unwrap_or(0)
    }

    #[inline]
    fn store(&mut self, offset: usize, value: u32) {
        self.write(offset, &value);
    }

    #[inline]
    fn read<T: Plain>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        let _ = self.memory.read(self.address(offset), value.as_mut_bytes());
        value
    }

    #[inline]
    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    #[inline]
    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        let _ = self.memory.write(self.address(offset), bytes);
    }

    #[inline]
    fn fence(&self) {}
}
