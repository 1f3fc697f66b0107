// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The tests' stand-in for the driver's on-demand paging: a page table, and the handling of faults.
//!
//! Each page and each lower table is mapped under an [alias](Machine::alias), which is revoked as
//! soon as the fence is over. So an adapter that uses a stale translation panics.

use std::collections::BTreeMap;
use std::ops::Range;

use cnuas_nic::Bus;
use cnuas_uapi::abi::*;

use crate::machine::{Machine, PAGE};
use crate::verbs::{Verbs, IOVA, KEY, PD, START};

const BITS: u32 = CNUAS_PAGE_TABLE_BITS;
const LEVELS: u32 = 3;
/// The region starts at this page of its table, shortly before a boundary of every level.
pub const FIRST_PAGE: u64 = (1 << (2 * BITS)) - 2;

/// The page table of the region [`KEY`]. Pages are counted from the region's first.
pub struct Pager {
    machine: Machine,
    /// The memory of each page.
    frames: Vec<u64>,
    root: u64,
    /// The alias that each entry holds, by level and by the number of what it maps. Level 0 has the
    /// pages.
    entries: BTreeMap<(u32, u64), u64>,
    /// The aliases that the page table no longer holds, and that wait for a fence.
    retired: Vec<u64>,
    /// The pages that the program has not mapped. Their faults are denied.
    pub holes: Range<u64>,
}

impl Pager {
    /// Makes the region of `verbs` one that is paged on demand, with no page present.
    pub fn take_over(verbs: &mut Verbs, length: usize) -> Self {
        let machine = verbs.driver.machine.clone();
        let root = machine.allocate(PAGE);
        let region = cnuas_create_mr {
            key: KEY,
            pd: PD,
            access: 0x1f | CNUAS_ACCESS_FLUSH_GLOBAL,
            list: verbs.driver.load_pages(0, &[root]).unwrap(),
            offset: FIRST_PAGE * PAGE as u64 + START as u64,
            iova: IOVA,
            length: length as u64,
            kind: CNUAS_MR_ON_DEMAND,
            dm: 0,
        };
        let change = cnuas_modify_mr {
            flags: CNUAS_MR_TRANSLATION,
            reserved: 0,
            region,
        };
        verbs.driver.run(CNUAS_CMD_MODIFY_MR, change).unwrap();
        Self {
            machine,
            frames: verbs.region.pages.clone(),
            root,
            entries: BTreeMap::new(),
            retired: Vec::new(),
            holes: 0..0,
        }
    }

    /// All pages of the region.
    pub fn pages(&self) -> Range<u64> {
        0..self.frames.len() as u64
    }

    /// The address of the entry that maps `number` on `level`. Its table must exist.
    fn entry(&self, level: u32, number: u64) -> u64 {
        let table = match level + 1 {
            LEVELS => self.root,
            above => self.entries[&(above, number >> BITS)],
        };
        table + number % (1 << BITS) * 8
    }

    /// Makes pages present. A page that is writable already stays so.
    pub fn map(&mut self, pages: Range<u64>, is_writable: bool) {
        for page in pages.filter(|page| !self.holes.contains(page)) {
            for level in (0..LEVELS).rev() {
                let number = (FIRST_PAGE + page) >> (BITS * level);
                let (entry, machine) = (self.entry(level, number), &self.machine);
                let alias = *self.entries.entry((level, number)).or_insert_with(|| {
                    machine.alias(match level {
                        0 => self.frames[page as usize],
                        _ => machine.allocate(PAGE),
                    })
                });
                let flags = CNUAS_PTE_PRESENT | (u32::from(is_writable) * CNUAS_PTE_WRITABLE);
                let low = machine.load(entry).unwrap() | alias as u32 | flags;
                machine.store(entry + 4, (alias >> 32) as u32).unwrap();
                machine.store(entry, low).unwrap();
            }
        }
    }

    /// Clears the entries of `pages`, and of the tables that are then empty. A fence must follow.
    pub fn unmap(&mut self, pages: Range<u64>) {
        for page in pages {
            for level in 0..LEVELS {
                let number = (FIRST_PAGE + page) >> (BITS * level);
                let below = |level| (level, number << BITS)..(level, (number + 1) << BITS);
                if level > 0 && self.entries.range(below(level - 1)).next().is_some() {
                    break;
                }
                if let Some(alias) = self.entries.remove(&(level, number)) {
                    self.machine.store(self.entry(level, number), 0).unwrap();
                    self.retired.push(alias);
                }
            }
        }
    }

    /// Revokes what has been unmapped if the fence is over, and returns whether it is.
    pub fn finish_fence(&mut self, verbs: &mut Verbs) -> bool {
        let is_over = verbs.driver.read_register(CNUAS_REG_FENCE) == CNUAS_FENCED;
        if is_over {
            self.retired
                .drain(..)
                .for_each(|alias| self.machine.revoke(alias));
        }
        is_over
    }

    /// Takes pages away from an adapter that has no write pending.
    pub fn invalidate(&mut self, verbs: &mut Verbs, pages: Range<u64>) {
        self.unmap(pages);
        verbs.driver.write_register(CNUAS_REG_FENCE, 0);
        assert!(self.finish_fence(verbs), "a fence has had to wait");
    }

    /// Maps the pages that a fault needs, and ends it.
    pub fn serve(&mut self, verbs: &mut Verbs, fault: &cnuas_page_fault) {
        assert_eq!(fault.key, KEY);
        let first = fault.page - FIRST_PAGE;
        assert!((1..=fault.wanted).contains(&fault.needed));
        assert!(first + u64::from(fault.wanted) <= self.pages().end);
        let needed = first..first + u64::from(fault.needed);
        let doorbell = match needed.clone().any(|page| self.holes.contains(&page)) {
            true => CNUAS_DOORBELL_FAULT_DENIED,
            false => CNUAS_DOORBELL_FAULT_RESOLVED,
        };
        self.map(needed, fault.flags & CNUAS_FAULT_WRITE != 0);
        verbs.doorbell(0, doorbell, fault.id);
    }
}

/// The faults that the adapter has raised since the last call.
pub fn take_faults(verbs: &mut Verbs) -> Vec<cnuas_page_fault> {
    let mut faults: Vec<cnuas_page_fault> = Vec::new();
    while faults
        .last()
        .is_none_or(|last| last.flags & CNUAS_FAULT_MORE != 0)
    {
        match verbs.driver.query(CNUAS_CMD_TAKE_PAGE_FAULT, ()) {
            Ok(fault) => faults.push(fault),
            Err(status) => {
                assert_eq!((status, faults.len()), (CNUAS_STATUS_NO_OBJECT, 0));
                break;
            }
        }
    }
    faults
}
