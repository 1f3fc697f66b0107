// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page table of a region that is paged on demand, in the form that the device walks.
//!
//! A table exists only while it maps something, so a sparse region is cheap. `cnuas-hw.h` has the
//! format.

use crate::{
    common::{
        abi::{self, CNUAS_PAGE_TABLE_BITS as BITS},
        adapter_handle::AdapterHandle,
        dma::{DmaBuffer, DmaPages},
        ring::Memory,
    },
    rdma::mirror::{Frame, MappedPages, PageTableCopy},
};
use core::ops::Range;
use kernel::{
    device::{Bound, Device},
    dma::DmaAddress,
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Arc,
};

/// The number of entries in a table.
pub(super) const ENTRIES: u64 = 1 << BITS;

/// Names a table. The leaves are level 0, and the tables of each level are numbered from 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TableId {
    level: u32,
    number: u64,
}

impl TableId {
    /// The table of `level` on the way to the region's page `index`.
    fn over(index: u64, level: u32) -> Self {
        Self {
            level,
            number: index >> (BITS * (level + 1)),
        }
    }

    fn parent(self) -> Self {
        Self {
            level: self.level + 1,
            number: self.number >> BITS,
        }
    }
}

pub(super) struct Table {
    memory: DmaBuffer,
    /// How many entries are present.
    used: u32,
    /// A leaf has a slot for each entry, and any other table has none.
    pages: MappedPages,
}

/// A table that has been allocated, and is not part of a page table yet.
pub(super) struct NewTable {
    id: TableId,
    address: DmaAddress,
    node: RBTreeNode<TableId, Table>,
}

impl NewTable {
    pub(super) fn allocate(device: &Device<Bound>, id: TableId) -> Result<Self> {
        let table = Table {
            memory: DmaBuffer::new(device, PAGE_SIZE)?,
            used: 0,
            pages: MappedPages::new(device, if id.level == 0 { ENTRIES as usize } else { 0 })?,
        };
        // SAFETY: The device learns the address only once a `PageTable` owns the table. That frees
        // a table after a fence, or when the region's loan has ended.
        let address = unsafe { table.memory.pages().addresses() }
            .next()
            .ok_or(ENOMEM)?;
        let node = RBTreeNode::new(id, table, GFP_KERNEL)?;
        Ok(Self { id, address, node })
    }
}

impl Table {
    /// The offset of the entry that the low bits of `index` select.
    fn offset(index: u64) -> usize {
        (index % ENTRIES) as usize * size_of::<u64>()
    }

    fn set(&mut self, index: u64, address: DmaAddress, flags: u32) {
        let offset = Self::offset(index);
        self.memory
            .store(offset + size_of::<u32>(), (address >> 32) as u32);
        self.memory
            .store(offset, address as u32 | flags | abi::CNUAS_PTE_PRESENT);
    }

    fn clear(&mut self, index: u64) {
        self.memory.store(Self::offset(index), 0);
        self.used -= 1;
    }
}

pub(super) struct PageTable {
    hardware: Arc<AdapterHandle>,
    /// The virtual page number of the region's page 0.
    first_page: u64,
    root: TableId,
    /// The parent of each table but the root is here too, and has an entry for it.
    tables: RBTree<TableId, Table>,
    /// How many pages have been taken from the device.
    pub(super) invalidations: u64,
}

impl PageTable {
    /// Makes a table for `pages` in which none is present. Also returns the address of its root.
    pub(super) fn new(
        device: &Device<Bound>,
        hardware: Arc<AdapterHandle>,
        pages: &Range<u64>,
    ) -> Result<(Self, DmaAddress)> {
        let last = (pages.end - pages.start).checked_sub(1).ok_or(EINVAL)?;
        let mut levels = (0..abi::CNUAS_PAGE_TABLE_LEVELS).map(|level| TableId::over(last, level));
        let root = NewTable::allocate(device, levels.find(|id| id.number == 0).ok_or(EINVAL)?)?;
        let mut tables = RBTree::new();
        tables.insert(root.node);
        let table = Self {
            hardware,
            first_page: pages.start,
            root: root.id,
            tables,
            invalidations: 0,
        };
        Ok((table, root.address))
    }

    /// The highest table that is missing on the way to `page`.
    pub(super) fn missing_table(&self, page: u64) -> Option<TableId> {
        let mut path = (0..self.root.level)
            .rev()
            .map(|it| TableId::over(page - self.first_page, it));
        path.find(|id| self.tables.get(id).is_none())
    }

    /// Adds a table, unless another fault has added one first or its parent has gone meanwhile.
    pub(super) fn link(&mut self, new: NewTable) {
        let is_missing = self.tables.get(&new.id).is_none();
        if let (true, Some(parent)) = (is_missing, self.tables.get_mut(&new.id.parent())) {
            parent.set(new.id.number, new.address, 0);
            parent.used += 1;
            self.tables.insert(new.node);
        }
    }

    /// Makes `page` present. Returns whether the device can now do something with it that it could
    /// not do before, or `None` if the leaf is missing.
    pub(super) fn map(&mut self, page: u64, frame: Frame<'_>) -> Option<Result<bool>> {
        let index = page - self.first_page;
        let (leaf, slot) = (
            self.tables.get_mut(&TableId::over(index, 0))?,
            (index % ENTRIES) as usize,
        );
        if leaf.pages.is_mapped(slot) {
            if leaf.pages.is_writable(slot) || !frame.is_writable() {
                return Some(Ok(false));
            }
            // The right to write takes a new mapping, which may have another bus address.
            leaf.clear(index);
            self.hardware.fence();
            leaf.pages.release(slot);
        }
        // SAFETY: `invalidate` releases the slot of each page.
        Some(unsafe { leaf.pages.map(slot, frame) }.map(|address| {
            let flags = u32::from(frame.is_writable()) * abi::CNUAS_PTE_WRITABLE;
            leaf.set(index, address, flags);
            leaf.used += 1;
            true
        }))
    }

    /// Calls `visit` for each table that is on the way to any of the region's pages `indexes`, from
    /// the leaves up. For a leaf, `visit` also gets the slots of those pages.
    fn for_each_table(
        &mut self,
        indexes: &Range<u64>,
        mut visit: impl FnMut(&mut RBTree<TableId, Table>, TableId, Range<usize>),
    ) {
        for level in 0..=self.root.level {
            let (mut next, last) = (
                TableId::over(indexes.start, level),
                TableId::over(indexes.end - 1, level),
            );
            while let Some(id) = self
                .tables
                .cursor_lower_bound(&next)
                .map(|it| *it.current().0)
            {
                if id > last {
                    break;
                }
                let slot =
                    |index: u64| index.saturating_sub(id.number << BITS).min(ENTRIES) as usize;
                let slots = if level == 0 {
                    slot(indexes.start)..slot(indexes.end)
                } else {
                    0..0
                };
                visit(&mut self.tables, id, slots);
                next.number = id.number + 1;
            }
        }
    }
}

// SAFETY: `map` puts each frame into the slot of its page. `invalidate` releases those slots, after
// it has cleared their entries and the device has answered a fence.
unsafe impl PageTableCopy for PageTable {
    fn invalidate(&mut self, pages: Range<u64>) {
        if pages.is_empty() {
            return;
        }
        let indexes = pages.start - self.first_page..pages.end - self.first_page;
        let (root, mut cleared, mut has_unlinked) = (self.root, 0, false);
        self.for_each_table(&indexes, |tables, id, slots| {
            let Some(table) = tables.get_mut(&id) else {
                return;
            };
            for slot in slots {
                if table.pages.is_mapped(slot) {
                    table.clear(slot as u64);
                    cleared += 1;
                }
            }
            if let (0, Some(parent)) = (table.used, tables.get_mut(&id.parent())) {
                parent.clear(id.number);
                has_unlinked = true;
            }
        });
        if cleared == 0 && !has_unlinked {
            return;
        }
        self.hardware.fence();
        self.invalidations += cleared;
        self.for_each_table(&indexes, |tables, id, slots| {
            let Some(table) = tables.get_mut(&id) else {
                return;
            };
            slots.for_each(|slot| table.pages.release(slot));
            if table.used == 0 && id != root {
                tables.remove(&id);
            }
        });
    }
}
