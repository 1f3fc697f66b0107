// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ring that the driver fills and the device drains.

use super::{control, Geometry, Memory, Plain, Wakeups};
use core::mem::size_of;

/// The driver's end of a work queue or an Ethernet queue.
///
/// The device never says how far it has read. An entry is free again when its completion arrives.
pub struct Producer<M> {
    memory: M,
    geometry: Geometry,
    /// The entries from `tail` up to `head` are outstanding. There are never more than the ring
    /// holds.
    head: u32,
    tail: u32,
    wakeups: Wakeups,
}

impl<M: Memory> Producer<M> {
    /// Takes over a zeroed ring.
    pub fn new(memory: M, geometry: Geometry) -> Self {
        Self {
            memory,
            geometry,
            head: 0,
            tail: 0,
            wakeups: Wakeups::default(),
        }
    }

    /// The ring's memory.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// The ring's shape.
    #[inline]
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// How many entries await their completion.
    #[inline]
    pub fn outstanding(&self) -> u32 {
        self.head.wrapping_sub(self.tail)
    }

    /// The index of the oldest outstanding entry.
    #[inline]
    pub fn oldest(&self) -> Option<u32> {
        (self.head != self.tail).then_some(self.tail)
    }

    /// The index of the next entry to be written.
    pub fn head(&self) -> u32 {
        self.head
    }

    /// Starts the next entry, unless the ring is full. Dropping it leaves the ring as it was.
    #[inline]
    pub fn entry(&mut self) -> Option<Entry<'_, M>> {
        (self.outstanding() < self.geometry.entries()).then_some(Entry { ring: self })
    }

    /// Shows the device all committed entries, and calls `doorbell` if it has asked for one.
    #[inline]
    pub fn publish(&mut self, doorbell: impl FnOnce()) {
        if self.wakeups.publish(&mut self.memory, self.head) {
            doorbell();
        }
    }

    /// Like [`Self::publish`], for a ring that never asks for a doorbell, and so needs no fence.
    #[inline]
    pub fn publish_quietly(&mut self) {
        self.memory.store(control::DRIVER_INDEX, self.head);
    }

    /// Frees the entry `index` and all before it. Returns false if it is not outstanding.
    #[inline]
    #[must_use]
    pub fn retire(&mut self, index: u32) -> bool {
        let outstanding = index.wrapping_sub(self.tail) < self.outstanding();
        if outstanding {
            self.tail = index.wrapping_add(1);
        }
        outstanding
    }

    /// Copies the outstanding entries to the same indexes of a new ring with the same entry size,
    /// and returns that ring. Fails if they do not fit.
    pub fn copy_to(&self, memory: M, geometry: Geometry) -> Option<Self> {
        type Unit = [u8; super::abi::CNUAS_ENTRY_ALIGN as usize];
        let size = self.geometry.entry_size();
        if geometry.entry_size() != size || geometry.entries() < self.outstanding() {
            return None;
        }
        let mut new = Self {
            head: self.head,
            tail: self.tail,
            ..Self::new(memory, geometry)
        };
        for index in (0..self.outstanding()).map(|age| self.tail.wrapping_add(age)) {
            for offset in (0..size as usize).step_by(size_of::<Unit>()) {
                let unit: Unit = self.memory.read(self.geometry.offset(index) + offset);
                new.memory.write(geometry.offset(index) + offset, &unit);
            }
        }
        new.publish_quietly();
        Some(new)
    }

    /// Forgets all entries. Call it only after the device has reset the queue.
    pub fn reset(&mut self) {
        (self.head, self.tail) = (0, 0);
        self.memory.store(control::DRIVER_INDEX, 0);
    }

    /// Acts as if `index` entries and doorbells had passed already, so that tests can reach the
    /// wrap-around.
    #[cfg(test)]
    pub fn skip_to(&mut self, index: u32) {
        (self.head, self.tail, self.wakeups.answered) = (index, index, index);
        self.publish_quietly();
    }
}

/// An entry that is being written. A write that would reach beyond the entry is refused.
pub struct Entry<'a, M> {
    ring: &'a mut Producer<M>,
}

impl<M: Memory> Entry<'_, M> {
    /// The entry's free-running index.
    #[inline]
    pub fn index(&self) -> u32 {
        self.ring.head
    }

    /// Writes `value` at `offset` in the entry, if it fits.
    #[inline]
    pub fn write<T: Plain>(&mut self, offset: usize, value: &T) -> Option<()> {
        let start = self.locate(offset, size_of::<T>())?;
        self.ring.memory.write(start, value);
        Some(())
    }

    /// Writes `bytes` at `offset` in the entry, if they fit.
    #[inline]
    pub fn write_bytes(&mut self, offset: usize, bytes: &[u8]) -> Option<()> {
        let start = self.locate(offset, bytes.len())?;
        self.ring.memory.write_bytes(start, bytes);
        Some(())
    }

    /// Adds the entry to those that the next [`Producer::publish`] shows the device.
    #[inline]
    pub fn commit(self) {
        self.ring.head = self.ring.head.wrapping_add(1);
    }

    #[inline]
    fn locate(&self, offset: usize, length: usize) -> Option<usize> {
        let geometry = self.ring.geometry;
        (offset.checked_add(length)? <= geometry.entry_size() as usize)
            .then(|| geometry.offset(self.ring.head) + offset)
    }
}
