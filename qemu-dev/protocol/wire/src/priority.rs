// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Priorities, sets of priorities, and arrays indexed by priority.
//!
//! A link has eight lanes, each with its own queues and flow control. Ethernet calls them
//! priorities, and InfiniBand calls them data virtual lanes. These types serve for both.

use std::fmt;
use std::ops::{BitAnd, BitOr, Index, IndexMut, Not};

/// An Ethernet priority, or the data virtual lane of the same number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u8);

impl Priority {
    /// Returns the priority `number`, if it is below 8.
    #[inline]
    pub const fn new(number: u8) -> Option<Self> {
        if number < 8 {
            Some(Self(number))
        } else {
            None
        }
    }

    /// Chooses the priority of an Ethernet frame.
    ///
    /// `code_point` is the priority in the frame's VLAN tag, or 0 if it has no tag. A code point
    /// other than 0 wins. Otherwise the priority is the top three bits of the DSCP in
    /// `traffic_class`: DSCP 26, for example, gives priority 3.
    #[inline]
    pub const fn classify(code_point: u8, traffic_class: u8) -> Self {
        match code_point & 7 {
            0 => Self(traffic_class >> 5),
            number => Self(number),
        }
    }

    /// The priority's number, from 0 to 7.
    #[inline]
    pub const fn get(self) -> u8 {
        self.0
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A set of priorities, with bit n for priority n.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Priorities(pub u8);

impl Priorities {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// All eight.
    pub const ALL: Self = Self(0xff);

    /// Whether the set has no member.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether `priority` is a member.
    #[inline]
    pub const fn contains(self, priority: Priority) -> bool {
        (self.0 >> priority.0) & 1 != 0
    }

    /// Adds or removes `priority`.
    #[inline]
    pub fn set(&mut self, priority: Priority, is_member: bool) {
        self.0 = (self.0 & !(1 << priority.0)) | (u8::from(is_member) << priority.0);
    }

    /// The highest member.
    #[inline]
    pub fn highest(self) -> Option<Priority> {
        Some(Priority((self.0.checked_ilog2()? & 7) as u8))
    }

    /// Iterates over the members, from the lowest to the highest.
    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Priority> {
        (0..8).map(Priority).filter(move |&it| self.contains(it))
    }
}

impl From<Priority> for Priorities {
    #[inline]
    fn from(priority: Priority) -> Self {
        Self(1 << priority.0)
    }
}

impl FromIterator<Priority> for Priorities {
    fn from_iter<I: IntoIterator<Item = Priority>>(members: I) -> Self {
        let members = members.into_iter().map(Self::from);
        members.fold(Self::NONE, BitOr::bitor)
    }
}

impl BitAnd for Priorities {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Priorities {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Not for Priorities {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// A value for each priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerPriority<T>(pub [T; 8]);

#[expect(clippy::indexing_slicing, reason = "the index is below 8")]
impl<T> Index<Priority> for PerPriority<T> {
    type Output = T;

    #[inline]
    fn index(&self, priority: Priority) -> &T {
        &self.0[usize::from(priority.0 & 7)]
    }
}

#[expect(clippy::indexing_slicing, reason = "the index is below 8")]
impl<T> IndexMut<Priority> for PerPriority<T> {
    #[inline]
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        &mut self.0[usize::from(priority.0 & 7)]
    }
}
