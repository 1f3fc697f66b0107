// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A set of port numbers, so that the switch can visit a few ports without scanning them all.

use std::ops::{BitAnd, BitOr, Not};

use crate::PortId;

/// One bit for each port. As an iterator it removes and returns the ports, lowest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortIdSet([u64; 4]);

impl PortIdSet {
    #[inline]
    pub fn insert(&mut self, id: PortId) {
        self.set(id, true);
    }

    #[inline]
    pub fn set(&mut self, PortId(number): PortId, is_member: bool) {
        if let Some(word) = self.0.get_mut(usize::from(number / 64)) {
            let bit = 1 << (number % 64);
            *word = if is_member { *word | bit } else { *word & !bit };
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 == [0; 4]
    }

    #[inline]
    fn combine(mut self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            *word = operation(*word, other);
        }
        self
    }
}

impl Iterator for PortIdSet {
    type Item = PortId;

    #[inline]
    fn next(&mut self) -> Option<PortId> {
        let mut words = self.0.iter_mut().zip([0, 64, 128, 192]);
        let (word, first) = words.find(|(word, _)| **word != 0)?;
        let number = first + word.trailing_zeros();
        *word &= *word - 1;
        number.try_into().ok().map(PortId)
    }
}

impl BitOr for PortIdSet {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        self.combine(other, u64::bitor)
    }
}

impl Not for PortIdSet {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        Self(self.0.map(u64::not))
    }
}

impl BitAnd for PortIdSet {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        self.combine(other, u64::bitand)
    }
}
