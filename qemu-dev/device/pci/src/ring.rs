// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device's side of the rings. The driver's side is [`cnuas_uapi::ring`].

use crate::bus::{Bus, BusError, BusResult};
use crate::pages::{LoadedPageLists, PageList};
use crate::status::{self, require, reserved, CommandError};
use cnuas_uapi::ring::{control, Geometry};
use cnuas_uapi::{abi::cnuas_ring, Plain};
use std::marker::PhantomData;

/// A ring cannot be used any more: its memory is gone, or its index is impossible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokenRing;

impl From<BusError> for BrokenRing {
    fn from(BusError: BusError) -> Self {
        Self
    }
}

/// What both kinds of ring have: memory that is long enough for its geometry.
struct Ring {
    pages: PageList,
    geometry: Geometry,
    /// The bus address of the control words.
    control: u64,
    ring_me: u32,
    /// The driver has yet to answer the last change of `ring_me`.
    asked: bool,
}

impl Ring {
    fn new<T>(lists: &mut LoadedPageLists, ring: &cnuas_ring, limit: u32) -> status::Result<Self> {
        let pages = lists.take(ring.list)?;
        reserved(&ring.reserved)?;
        let geometry = Geometry::new(ring.entries, ring.entry_size).ok_or(CommandError::Invalid)?;
        require(geometry.entries() <= limit && geometry.holds::<T>())?;
        require(geometry.bytes() as u64 <= pages.size())?;
        Ok(Self {
            control: pages.address(0)?,
            pages,
            geometry,
            ring_me: 0,
            asked: false,
        })
    }

    #[inline]
    fn load(&self, bus: &impl Bus, word: usize) -> BusResult<u32> {
        bus.load(self.control + word as u64)
    }

    /// Asks for a doorbell unless one is due already. If this returns true, the caller must read
    /// the driver's index once more: the driver may have moved it just before.
    #[inline]
    fn ask_for_doorbell(&mut self, bus: &impl Bus) -> BusResult<bool> {
        if self.asked {
            return Ok(false);
        }
        self.asked = true;
        self.ring_me = self.ring_me.wrapping_add(1);
        bus.store(self.control + control::RING_ME as u64, self.ring_me)?;
        bus.fence();
        Ok(true)
    }
}

/// A ring that the driver fills with entries that start with a `T`.
pub struct InboundRing<T> {
    ring: Ring,
    next: u32,
    /// The driver's index when it was last read.
    end: u32,
    entry: PhantomData<T>,
}

impl<T: Plain> InboundRing<T> {
    /// Takes the ring's page list, and checks that it has at most `limit` entries.
    pub fn new(lists: &mut LoadedPageLists, ring: &cnuas_ring, limit: u32) -> status::Result<Self> {
        let ring = Ring::new::<T>(lists, ring, limit)?;
        Ok(Self {
            ring,
            next: 0,
            end: 0,
            entry: PhantomData,
        })
    }

    /// The number of entries that the ring can hold.
    #[inline]
    pub fn entries(&self) -> u32 {
        self.ring.geometry.entries()
    }

    /// Reads the driver's index, and returns how many entries wait.
    #[inline]
    pub fn waiting(&mut self, bus: &impl Bus) -> Result<u32, BrokenRing> {
        let end = self.ring.load(bus, control::DRIVER_INDEX)?;
        let waiting = end.wrapping_sub(self.next);
        if waiting > self.entries() {
            return Err(BrokenRing);
        }
        self.end = end;
        Ok(waiting)
    }

    /// Takes the next entry, and returns its index and a copy of its start.
    #[inline]
    pub fn pop(&mut self, bus: &impl Bus) -> Result<Option<(u32, T)>, BrokenRing> {
        if self.next == self.end && self.waiting(bus)? == 0 {
            return Ok(None);
        }
        let index = self.next;
        let entry = self
            .ring
            .pages
            .fetch(bus, self.ring.geometry.offset(index) as u64)?;
        self.next = index.wrapping_add(1);
        Ok(Some((index, entry)))
    }

    /// Like [`Self::pop`], but after `None` a doorbell will announce the next entry.
    #[inline]
    pub fn pop_or_ask(&mut self, bus: &impl Bus) -> Result<Option<(u32, T)>, BrokenRing> {
        match self.pop(bus)? {
            None if self.ring.ask_for_doorbell(bus)? => self.pop(bus),
            entry => Ok(entry),
        }
    }

    /// Copies what follows the `T` of entry `index`, unless that is more than the entry holds.
    #[inline]
    pub fn read_payload(&self, bus: &impl Bus, index: u32, payload: &mut [u8]) -> Option<()> {
        let geometry = self.ring.geometry;
        if payload.len() > geometry.max_inline::<T>() as usize {
            return None;
        }
        let offset = geometry.offset(index) + size_of::<T>();
        self.ring.pages.read(bus, offset as u64, payload).ok()
    }

    /// Writes an entry that was taken and never completed into the slot that was taken last, so
    /// that it is the next to be taken. The driver does not use that slot meanwhile: it frees one
    /// slot for each completion, and has had fewer of those than entries were taken.
    pub fn put_back(
        &mut self,
        bus: &impl Bus,
        entry: &T,
        payload: &[u8],
    ) -> Result<(), BrokenRing> {
        let (index, ring) = (self.next.wrapping_sub(1), &self.ring);
        if payload.len() > ring.geometry.max_inline::<T>() as usize {
            return Err(BrokenRing);
        }
        let offset = ring.geometry.offset(index) as u64;
        let bytes = [entry.as_bytes(), payload].concat();
        ring.pages.write(bus, offset, &bytes)?;
        self.next = index;
        Ok(())
    }

    /// Notes that the ring's doorbell has rung.
    #[inline]
    pub fn doorbell(&mut self) {
        self.ring.asked = false;
    }

    /// Starts again from index 0.
    pub fn reset(&mut self) {
        (self.next, self.end) = (0, 0);
    }
}

/// A ring that the device fills with entries of `T`.
pub struct OutboundRing<T> {
    ring: Ring,
    next: u32,
    /// The driver's index when it was last read.
    consumed: u32,
    /// The two arm words when they were last answered.
    answered: [u32; 2],
    entry: PhantomData<T>,
}

impl<T: Plain> OutboundRing<T> {
    /// Takes the ring's page list, and checks that it has at most `limit` entries.
    pub fn new(lists: &mut LoadedPageLists, ring: &cnuas_ring, limit: u32) -> status::Result<Self> {
        let ring = Ring::new::<T>(lists, ring, limit)?;
        Ok(Self {
            ring,
            next: 0,
            consumed: 0,
            answered: [0; 2],
            entry: PhantomData,
        })
    }

    /// The number of entries that the ring can hold.
    #[inline]
    pub fn entries(&self) -> u32 {
        self.ring.geometry.entries()
    }

    /// Adds an entry. Returns false if the ring is full.
    #[inline]
    pub fn push(&mut self, bus: &impl Bus, entry: &T) -> BusResult<bool> {
        if self.is_full() {
            self.consumed = self.ring.load(bus, control::DRIVER_INDEX)?;
            if self.is_full() {
                return Ok(false);
            }
        }
        let offset = self.ring.geometry.offset(self.next);
        self.ring
            .pages
            .write(bus, offset as u64, entry.as_bytes())?;
        self.next = self.next.wrapping_add(1);
        bus.store(self.ring.control + control::DEVICE_INDEX as u64, self.next)?;
        Ok(true)
    }

    /// Like [`Self::push`], but after false a doorbell will announce room.
    pub fn push_or_ask(&mut self, bus: &impl Bus, entry: &T) -> BusResult<bool> {
        Ok(
            self.push(bus, entry)?
                || (self.ring.ask_for_doorbell(bus)? && self.push(bus, entry)?),
        )
    }

    /// Notes that the ring's doorbell has rung.
    pub fn doorbell(&mut self) {
        self.ring.asked = false;
    }

    /// Whether the entry just pushed is due an event. If so, the ring is no longer armed.
    #[inline]
    pub fn disarm(&mut self, bus: &impl Bus, solicited: bool) -> BusResult<bool> {
        bus.fence();
        let [next, only_solicited] = self.arm_words(bus)?;
        let armed = next != self.answered[0] || (solicited && only_solicited != self.answered[1]);
        if armed {
            self.answered = [next, only_solicited];
        }
        Ok(armed)
    }

    /// Continues in `new`: moves the entries that wait there, and arms it as this ring is armed.
    pub fn move_to(&mut self, bus: &impl Bus, mut new: Self) -> status::Result {
        let consumed = self.ring.load(bus, control::DRIVER_INDEX)?;
        let waiting = self.next.wrapping_sub(consumed);
        require(waiting <= self.entries().min(new.entries()))?;
        for index in (0..waiting).map(|age| consumed.wrapping_add(age)) {
            let offset = self.ring.geometry.offset(index);
            new.push(bus, &self.ring.pages.fetch(bus, offset as u64)?)?;
        }
        // The new ring's words start at zero and only rise, so they differ from this at once.
        let carry = |word, answered| if word == answered { 0 } else { u32::MAX };
        let [next, solicited] = self.arm_words(bus)?;
        new.answered = [
            carry(next, self.answered[0]),
            carry(solicited, self.answered[1]),
        ];
        *self = new;
        Ok(())
    }

    #[inline]
    fn arm_words(&self, bus: &impl Bus) -> BusResult<[u32; 2]> {
        Ok([
            self.ring.load(bus, control::ARM_NEXT)?,
            self.ring.load(bus, control::ARM_SOLICITED)?,
        ])
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.next.wrapping_sub(self.consumed) >= self.entries()
    }
}

#[cfg(test)]
mod tests;
