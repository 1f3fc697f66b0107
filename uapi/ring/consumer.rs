// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ring that the device fills and the driver drains.

use super::{abi, control, Geometry, Memory, Plain, Wakeups};
use core::marker::PhantomData;

/// Which completions an armed queue reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// The next one.
    Next,
    /// The next one that is solicited or has failed.
    Solicited,
}

/// The driver's end of a completion queue or an event queue of `T`.
pub struct Consumer<M, T> {
    memory: M,
    geometry: Geometry,
    tail: u32,
    wakeups: Wakeups,
    entry: PhantomData<T>,
}

impl<M: Memory, T: Plain> Consumer<M, T> {
    /// Takes over a zeroed ring whose entries hold a `T`.
    pub fn new(memory: M, geometry: Geometry) -> Self {
        Self {
            memory,
            geometry,
            tail: 0,
            wakeups: Wakeups::default(),
            entry: PhantomData,
        }
    }

    /// The ring's memory.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// The ring's shape.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// How many entries wait. A device that claims more than fit is not believed.
    #[inline]
    pub fn pending(&self) -> u32 {
        let pending = self
            .memory
            .load(control::DEVICE_INDEX)
            .wrapping_sub(self.tail);
        if pending <= self.geometry.entries() {
            pending
        } else {
            0
        }
    }

    /// Takes the oldest entry, and gives its room back to the device.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        if self.pending() == 0 {
            return None;
        }
        let entry = self.memory.read(self.geometry.offset(self.tail));
        self.advance(1);
        Some(entry)
    }

    /// Calls `doorbell` if the device holds events back for want of the room that `pop` has made.
    pub fn resume(&mut self, doorbell: impl FnOnce()) {
        if self.wakeups.publish(&mut self.memory, self.tail) {
            doorbell();
        }
    }

    /// Asks for one event. Returns whether entries wait already, for which none may come.
    pub fn arm(&mut self, arm: Arm) -> bool {
        let word = match arm {
            Arm::Next => control::ARM_NEXT,
            Arm::Solicited => control::ARM_SOLICITED,
        };
        self.memory
            .store(word, self.memory.load(word).wrapping_add(1));
        self.memory.fence();
        self.pending() != 0
    }

    /// Removes the waiting entries that `keep` refuses; the others stay in order.
    ///
    /// The device may add entries meanwhile, so the gaps are closed towards the newest.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut removed = 0u32;
        for age in (0..self.pending()).rev() {
            let index = self.tail.wrapping_add(age);
            let entry = self.memory.read(self.geometry.offset(index));
            if !keep(&entry) {
                removed += 1;
            } else if removed != 0 {
                self.memory
                    .write(self.geometry.offset(index.wrapping_add(removed)), &entry);
            }
        }
        self.advance(removed);
    }

    /// Empties the ring and zeroes its control words, once the device has forgotten it.
    pub fn reset(&mut self) {
        self.memory.write(0, &abi::cnuas_ring_control::default());
        (self.tail, self.wakeups) = (0, Wakeups::default());
    }

    /// Goes on as if `index` entries and doorbells had passed.
    #[cfg(test)]
    pub fn skip_to(&mut self, index: u32) {
        self.wakeups.answered = index;
        self.advance(index.wrapping_sub(self.tail));
    }

    #[inline]
    fn advance(&mut self, count: u32) {
        self.tail = self.tail.wrapping_add(count);
        self.memory.store(control::DRIVER_INDEX, self.tail);
    }
}
