// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device's side of the rings. The driver's side is [`cnuas_uapi::ring`].

use crate::bus::{Bus, BusError, BusResult};
use crate::pages::{LoadedPageLists, PageList};
use crate::status::{self, require, reserved, CommandError};
use cnuas_uapi::ring::{control, Geometry};
use cnuas_uapi::{abi::cnuas_ring, Plain};
use std::marker::PhantomData;
use std::ops::Range;

/// A ring cannot be used any more: its memory is gone, or its index is impossible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokenRing;

impl From<BusError> for BrokenRing {
    fn from(BusError: BusError) -> Self {
        Self
    }
}

/// The part that both kinds of ring share. `pages` is known to be long enough for `geometry`.
struct Ring {
    pages: PageList,
    geometry: Geometry,
    /// The bus address of the control words.
    control: u64,
    ring_me: u32,
    /// We have changed `ring_me`, and the driver has not rung the doorbell since.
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

    /// Asks the driver for a doorbell, unless that has been asked already. If this returns true,
    /// the caller must read the driver's index again, because the driver may have moved it before
    /// seeing the request.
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

    /// The index of the next entry to take.
    pub fn next_index(&self) -> u32 {
        self.next
    }

    /// Copies the start of entry `index`, whether or not the driver has published it.
    pub fn peek(&self, bus: &impl Bus, index: u32) -> Option<T> {
        let offset = self.ring.geometry.offset(index) as u64;
        self.ring.pages.fetch(bus, offset).ok()
    }

    /// Whether the driver has published entries that have not been taken.
    pub fn has_waiting(&self, bus: &impl Bus) -> bool {
        let end = self.ring.load(bus, control::DRIVER_INDEX);
        end.is_ok_and(|end| end != self.next)
    }

    /// Like [`Self::pop`], but if the ring is empty, asks the driver to ring the doorbell for the
    /// next entry.
    #[inline]
    pub fn pop_or_ask(&mut self, bus: &impl Bus) -> Result<Option<(u32, T)>, BrokenRing> {
        match self.pop(bus)? {
            None if self.ring.ask_for_doorbell(bus)? => self.pop(bus),
            entry => Ok(entry),
        }
    }

    /// Copies the bytes that follow the `T` of entry `index`. Fails if `payload` is longer than the
    /// rest of the entry.
    #[inline]
    pub fn read_payload(&self, bus: &impl Bus, index: u32, payload: &mut [u8]) -> Option<()> {
        let geometry = self.ring.geometry;
        if payload.len() > geometry.max_inline::<T>() as usize {
            return None;
        }
        let offset = geometry.offset(index) + size_of::<T>();
        self.ring.pages.read(bus, offset as u64, payload).ok()
    }

    /// Returns an entry that was taken and never completed, so that it is the next to be taken.
    ///
    /// The entry is written into the slot that was taken last. The driver cannot be using that
    /// slot: it frees one slot for each completion, and there have been fewer completions than
    /// entries taken.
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

    /// Resizes the ring: goes on at the same index in `new`, into which the driver has copied the
    /// waiting entries. The first `returned` are copied again here, because [`Self::put_back`] may
    /// have written them since.
    pub fn move_to(&mut self, bus: &impl Bus, mut new: Self, returned: u32) -> status::Result {
        let (from, to) = (self.ring.geometry, new.ring.geometry);
        (new.next, new.end) = (self.next, self.next);
        let waiting = new
            .waiting(bus)
            .map_err(|BrokenRing| CommandError::Invalid)?;
        require(from.entry_size() == to.entry_size())?;
        let mut entry = vec![0; from.entry_size() as usize];
        for index in (0..returned.min(waiting)).map(|age| self.next.wrapping_add(age)) {
            self.ring
                .pages
                .read(bus, from.offset(index) as u64, &mut entry)?;
            new.ring.pages.write(bus, to.offset(index) as u64, &entry)?;
        }
        *self = new;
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
    /// The values of the two arm words when the last event was raised. A word that differs now has
    /// been armed since.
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

    /// Like [`Self::push`], but if the ring is full, asks the driver to ring the doorbell when
    /// there is room.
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

    /// Whether the driver has armed the ring for the entry just pushed. If so, the ring is
    /// disarmed, and the caller must raise an event.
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

    /// The indexes of the entries that the driver has yet to consume.
    pub fn unconsumed(&self, bus: &impl Bus) -> Range<u32> {
        self.ring
            .load(bus, control::DRIVER_INDEX)
            .unwrap_or(self.next)..self.next
    }

    /// Whether the ring is armed now. Returns `None` if the driver has never armed it.
    pub fn is_armed(&self, bus: &impl Bus) -> Option<bool> {
        let words = self.arm_words(bus).ok()?;
        (words != [0; 2] || self.answered != [0; 2]).then_some(words != self.answered)
    }

    /// Resizes the ring: copies the unconsumed entries to `new`, and replaces this ring by `new`.
    pub fn move_to(&mut self, bus: &impl Bus, mut new: Self) -> status::Result {
        let consumed = self.ring.load(bus, control::DRIVER_INDEX)?;
        let waiting = self.next.wrapping_sub(consumed);
        require(waiting <= self.entries().min(new.entries()))?;
        for index in (0..waiting).map(|age| consumed.wrapping_add(age)) {
            let offset = self.ring.geometry.offset(index);
            new.push(bus, &self.ring.pages.fetch(bus, offset as u64)?)?;
        }
        // Keep the ring armed across the resize. The new ring's arm words start at 0 and only rise,
        // so recording `u32::MAX` as answered makes them look freshly armed.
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
