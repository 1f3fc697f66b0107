// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ranges of a context's address space.

use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};

/// One or more consecutive addresses. Zero is never among them.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    first: u64,
    last: u64,
}

impl Span {
    /// Checks a range that a program has named.
    pub(crate) fn new(address: u64, length: u64) -> Result<Self> {
        match address.checked_add(length) {
            Some(end) if address != 0 && length != 0 => Ok(Self {
                first: address,
                last: end - 1,
            }),
            _ => Err(EINVAL),
        }
    }

    pub(crate) fn address(self) -> u64 {
        self.first
    }

    pub(crate) fn len(self) -> u64 {
        self.last - self.first + 1
    }
}

/// Spans that do not overlap, with a `T` for each.
pub(crate) struct RangeMap<T> {
    /// The key is the span's last address, so the lower bound of an address is the only span that
    /// can hold it.
    ranges: RBTree<u64, (Span, T)>,
    /// How many more spans it can take.
    room: usize,
}

impl<T> RangeMap<T> {
    /// Makes a map for at most `limit` spans.
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            ranges: RBTree::new(),
            room: limit,
        }
    }

    /// Adds `span`, with the value that `make` returns. It fails, without calling `make`, if the
    /// span overlaps another (`EBUSY`) or the map is full (`ENOMEM`).
    pub(crate) fn insert(&mut self, span: Span, make: impl FnOnce() -> Result<T>) -> Result {
        let next = self.first_from(span.first);
        if next.is_some_and(|(next, _)| next.first <= span.last) {
            return Err(EBUSY);
        }
        if self.room == 0 {
            return Err(ENOMEM);
        }
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        self.ranges
            .insert(node.into_node(span.last, (span, make()?)));
        self.room -= 1;
        Ok(())
    }

    /// Finds the span that holds `address`. Returns the offset of `address` in it, and its value.
    pub(crate) fn find(&self, address: u64) -> Option<(u64, &T)> {
        let (span, value) = self.first_from(address)?;
        Some((address.checked_sub(span.first)?, value))
    }

    /// Removes the span that starts at `address`.
    pub(crate) fn remove(&mut self, address: u64) -> Option<T> {
        let &(span, _) = self
            .first_from(address)
            .filter(|it| it.0.first == address)?;
        let (_, value) = self.ranges.remove(&span.last)?;
        self.room += 1;
        Some(value)
    }

    /// The first span that ends at or after `address`.
    fn first_from(&self, address: u64) -> Option<&(Span, T)> {
        let last = *self.ranges.cursor_lower_bound(&address)?.current().0;
        self.ranges.get(&last)
    }
}
