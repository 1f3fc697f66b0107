// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Walks the page table of a region that is paged on demand.
//!
//! The table is in the guest's memory, so a region costs the host the same whatever its size. The
//! driver may change the table at any time. What the adapter has read there stays valid until the
//! next fence.

use std::cell::Cell;
use std::ops::Range;

use cnuas_pci::bus::{Bus, BusResult};
use cnuas_pci::pages::PageList;
use cnuas_pci::status::{self, require, CommandError};
use cnuas_transport::MemoryFault;
use cnuas_uapi::abi::{self, CNUAS_PAGE_TABLE_BITS as BITS};

const PAGE: u64 = abi::CNUAS_PAGE_SIZE as u64;

/// Counts the fences, so that a cached translation can tell that it is stale.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FenceCount(u64);

impl FenceCount {
    pub fn advance(&mut self) {
        self.0 += 1;
    }
}

/// The lowest table of the latest walk. It maps the pages whose numbers start with `prefix`.
#[derive(Clone, Copy)]
struct CachedLeaf {
    fences: FenceCount,
    prefix: u64,
    address: u64,
}

pub struct GuestPageTable {
    root: PageList,
    levels: u32,
    leaf: Cell<Option<CachedLeaf>>,
}

impl GuestPageTable {
    /// Takes over the root of a table that maps `size` bytes.
    pub fn new(root: PageList, size: u64) -> status::Result<Self> {
        require(root.size() == PAGE)?;
        let is_enough = |levels: &u32| size.div_ceil(PAGE) <= 1 << (BITS * levels);
        let levels = (1..=abi::CNUAS_PAGE_TABLE_LEVELS).find(is_enough);
        Ok(Self {
            root,
            levels: levels.ok_or(CommandError::Invalid)?,
            leaf: Cell::new(None),
        })
    }

    /// Splits the `length` bytes at `offset` at the page boundaries. Calls `access` for each piece,
    /// with its bus address and its position within `0..length`.
    #[inline]
    pub fn for_each_piece<B: Bus>(
        &self,
        (bus, fences): (&mut B, FenceCount),
        (offset, length): (u64, usize),
        is_write: bool,
        mut access: impl FnMut(&mut B, u64, Range<usize>) -> BusResult,
    ) -> Result<(), MemoryFault> {
        let rights = abi::CNUAS_PTE_PRESENT | (u32::from(is_write) * abi::CNUAS_PTE_WRITABLE);
        let mut done = 0;
        while done < length {
            let position = offset + done as u64;
            let (page, within) = (position / PAGE, position % PAGE);
            let start = read_entry(bus, self.leaf(bus, fences, page)?, page, rights)?;
            let room = usize::try_from(PAGE - within).unwrap_or(usize::MAX);
            let end = length.min(done + room);
            access(bus, start + within, done..end).map_err(|_| MemoryFault::Denied)?;
            done = end;
        }
        Ok(())
    }

    /// The address of the table that has the entry of `page`.
    #[inline]
    fn leaf(&self, bus: &impl Bus, fences: FenceCount, page: u64) -> Result<u64, MemoryFault> {
        let prefix = page >> BITS;
        if let Some(leaf) = self.leaf.get()
            && (leaf.fences == fences && leaf.prefix == prefix)
        {
            return Ok(leaf.address);
        }
        let mut address = self.root.address(0).map_err(|_| MemoryFault::Denied)?;
        for level in (1..self.levels).rev() {
            address = read_entry(bus, address, page >> (BITS * level), abi::CNUAS_PTE_PRESENT)?;
        }
        self.leaf.set(Some(CachedLeaf {
            fences,
            prefix,
            address,
        }));
        Ok(address)
    }
}

/// The address in the entry of `table` that the low bits of `index` select, if that has `flags`.
///
/// The two halves belong together: the driver writes the upper one first, and changes it again only
/// after a fence.
#[inline]
fn read_entry(bus: &impl Bus, table: u64, index: u64, flags: u32) -> Result<u64, MemoryFault> {
    let entry = table + index % (1 << BITS) * size_of::<u64>() as u64;
    let load = |address| bus.load(address).map_err(|_| MemoryFault::Denied);
    let low = load(entry)?;
    if low & flags != flags {
        return Err(MemoryFault::NotPresent);
    }
    Ok((u64::from(load(entry + 4)?) << 32 | u64::from(low)) & !(PAGE - 1))
}
