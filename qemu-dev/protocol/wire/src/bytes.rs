// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Cursors that read and write big-endian fields one after another. Each method returns `None` if
//! the buffer is too short for the field.

use std::mem;

use zerocopy::{Immutable, IntoBytes};

/// The bytes that are still to be read.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Reads a 32-bit word as an 8-bit field followed by a 24-bit field, such as flags and a PSN.
    #[inline]
    pub fn u8_u24(&mut self) -> Option<(u8, u32)> {
        let [byte, high, middle, low] = self.array()?;
        Some((byte, u32::from_be_bytes([0, high, middle, low])))
    }
}

/// The bytes that are still to be written.
pub(crate) struct Writer<'a>(pub &'a mut [u8]);

impl Writer<'_> {
    /// Writes a struct that has its layout on the wire, such as a UDP header.
    #[inline]
    pub fn header<T: Immutable + IntoBytes>(&mut self, header: &T) -> Option<()> {
        let field = self.0.split_off_mut(..size_of::<T>())?;
        header.write_to(field).ok()
    }

    #[inline]
    pub fn array<const N: usize>(&mut self, value: [u8; N]) -> Option<()> {
        let (field, rest) = mem::take(&mut self.0).split_first_chunk_mut()?;
        *field = value;
        self.0 = rest;
        Some(())
    }

    #[inline]
    pub fn u16(&mut self, value: u16) -> Option<()> {
        self.array(value.to_be_bytes())
    }

    #[inline]
    pub fn u32(&mut self, value: u32) -> Option<()> {
        self.array(value.to_be_bytes())
    }

    #[inline]
    pub fn u64(&mut self, value: u64) -> Option<()> {
        self.array(value.to_be_bytes())
    }

    /// Writes a 32-bit word made of `byte` followed by the 24-bit `number`.
    #[inline]
    pub fn u8_u24(&mut self, byte: u8, number: u32) -> Option<()> {
        self.u32((u32::from(byte) << 24) | number)
    }
}
