// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A ring that the device fills and the driver drains.

use super::{abi, control, Geometry, Memory, Plain, Wakeups};
use core::marker::PhantomData;

/// Which completions an armed queue reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// The next completion of any kind.
    Next,
    /// The next completion that is solicited or has failed.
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

    /// How many entries are waiting. If the device claims more than the ring holds, the answer is
    /// zero.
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

    /// Call this after popping events. If the device has held events back because the ring was
    /// full, this calls `doorbell`.
    pub fn resume(&mut self, doorbell: impl FnOnce()) {
        if self.wakeups.publish(&mut self.memory, self.tail) {
            doorbell();
        }
    }

    /// Asks for one event. Returns whether entries are waiting already, since the device may raise
    /// no event for those.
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

    /// Removes the waiting entries for which `keep` returns false. The others stay in order.
    ///
    /// The device may append entries meanwhile, so the newest entries cannot move. Instead, older
    /// entries move forward to close the gaps.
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

    /// Empties the ring and zeroes its control words. Call it only after the device has forgotten
    /// the ring.
    pub fn reset(&mut self) {
        self.memory.write(0, &abi::cnuas_ring_control::default());
        (self.tail, self.wakeups) = (0, Wakeups::default());
    }

    /// Acts as if `index` entries and doorbells had passed already, so that tests can reach the
    /// wrap-around.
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
