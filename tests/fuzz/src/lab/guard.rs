// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Watches the memory that an adapter was not given to write.

use cnuas_simulation::machine::{Machine, PAGE};

pub struct MemoryGuard {
    machine: Machine,
    /// The address of each page that must not change, and its bytes if it was ever written.
    pages: Vec<(u64, Option<Vec<u8>>)>,
}

impl MemoryGuard {
    /// Watches all pages of `machine` except those that are `granted`.
    pub fn new(machine: &Machine, granted: impl Fn(u64) -> bool) -> Self {
        let addresses = (0..machine.allocate(0)).step_by(PAGE);
        let pages = addresses.filter(|&page| !granted(page));
        Self {
            machine: machine.clone(),
            pages: pages.map(|page| (page, read(machine, page))).collect(),
        }
    }

    pub fn check(&self) {
        for (page, before) in &self.pages {
            let is_intact = read(&self.machine, *page) == *before;
            assert!(is_intact, "the page at {page:#x} was written");
        }
    }
}

fn read(machine: &Machine, page: u64) -> Option<Vec<u8>> {
    machine.is_touched(page).then(|| machine.bytes(page, PAGE))
}
