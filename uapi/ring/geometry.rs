// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The sizes of rings, and what fits in their entries.

use super::{abi, control};
use core::mem::size_of;

const SGE: usize = size_of::<abi::cnuas_sge>();
const SEND: usize = size_of::<abi::cnuas_send_wqe>();
const RECEIVE: usize = size_of::<abi::cnuas_receive_wqe>();

/// The shape of a ring: a power of two of entries, of a size that the device accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    entries: u32,
    entry_size: u32,
}

impl Geometry {
    /// Checks a shape that comes from outside, such as from a program.
    pub fn new(entries: u32, entry_size: u32) -> Option<Self> {
        let valid = entries.is_power_of_two()
            && (1..=abi::CNUAS_MAX_ENTRY_SIZE).contains(&entry_size)
            && entry_size % abi::CNUAS_ENTRY_ALIGN == 0;
        valid.then_some(Self {
            entries,
            entry_size,
        })
    }

    /// The smallest ring that holds `count` of `T`.
    pub fn of<T>(count: u32) -> Option<Self> {
        Self::at_least(count, size_of::<T>())
    }

    /// The smallest send queue with these capabilities.
    pub fn send_queue(max_wr: u32, max_sge: u32, max_inline: u32) -> Option<Self> {
        let payload = (max_sge as usize * SGE)
            .max(max_inline as usize)
            .max(size_of::<abi::cnuas_bind_segment>());
        Self::at_least(max_wr, SEND + payload)
    }

    /// The smallest receive queue with these capabilities.
    pub fn receive_queue(max_wr: u32, max_sge: u32) -> Option<Self> {
        Self::at_least(max_wr, RECEIVE + max_sge as usize * SGE)
    }

    fn at_least(count: u32, size: usize) -> Option<Self> {
        let size = u32::try_from(size).ok()?;
        Self::new(
            count.checked_next_power_of_two()?,
            size.checked_next_multiple_of(abi::CNUAS_ENTRY_ALIGN)?,
        )
    }

    /// How many entries the ring holds.
    pub fn entries(self) -> u32 {
        self.entries
    }

    /// The size of each entry.
    pub fn entry_size(self) -> u32 {
        self.entry_size
    }

    /// The size of the ring's memory, control words included.
    pub fn bytes(self) -> usize {
        control::SIZE + self.entries as usize * self.entry_size as usize
    }

    /// Whether an entry has room for a `T`.
    pub fn holds<T>(self) -> bool {
        size_of::<T>() <= self.entry_size as usize
    }

    /// How many bytes fit behind the header `H` of a work request.
    #[inline]
    pub fn max_inline<H>(self) -> u32 {
        u32::try_from(size_of::<H>()).map_or(0, |header| self.entry_size.saturating_sub(header))
    }

    /// How many scatter entries fit behind the header `H` of a work request.
    #[inline]
    pub fn max_sge<H>(self) -> u32 {
        u32::try_from(SGE).map_or(0, |sge| self.max_inline::<H>() / sge)
    }

    /// The slot of the ring that a free-running index refers to.
    #[inline]
    pub fn slot(self, index: u32) -> usize {
        (index & (self.entries - 1)) as usize
    }

    /// The byte offset of the entry `index` in the ring's memory.
    #[inline]
    pub fn offset(self, index: u32) -> usize {
        control::SIZE + self.slot(index) * self.entry_size as usize
    }
}
