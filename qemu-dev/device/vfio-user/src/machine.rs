// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the PCI functions of one guest share: each other's BAR memory, and the code maps.
//!
//! Each function has its own connection from QEMU, perhaps served by its own thread. Functions
//! belong to the same machine if the first writable RAM that QEMU maps for them is the same file.
//! Unlike the peer's process ID, that also holds across PID namespaces, and when one program opens
//! the sockets for several guests. A client cannot join a machine whose RAM it does not have.
//!
//! No lock here is taken while another is held.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use cnuas_code_map::CodeMap;
use vm_memory::MmapRegion;

use crate::address_map::{AddressMap, Mapping};

/// The memory behind one BAR, at the address where the guest has put that BAR.
pub type BarMapping = Mapping<Arc<MmapRegion>>;
/// The memory behind all enabled BARs of a machine.
pub type BarMap = AddressMap<Arc<MmapRegion>>;

/// The machines of this process, by the inode number of their RAM. All memfds are in one file
/// system, so that number is unique.
static MACHINES: Mutex<BTreeMap<u64, Weak<Machine>>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Default)]
struct Machine {
    /// An access holds the read lock while it copies. So the write lock is a DMA fence.
    bars: RwLock<MachineBars>,
    code_maps: Mutex<Vec<Weak<CodeMap>>>,
    functions_joined: AtomicU64,
}

#[derive(Debug, Default)]
struct MachineBars {
    /// Each enabled BAR, with the number of its function. The guest may have made some overlap.
    enabled: Vec<(u64, BarMapping)>,
    /// The enabled BARs that overlap no other. PCI does not say which of two would respond.
    reachable: BarMap,
}

/// A function's place in its machine. Dropping it takes the function's BARs away from the others.
#[derive(Debug)]
pub struct Membership {
    machine: Arc<Machine>,
    function: u64,
}

impl Membership {
    /// Joins the machine whose RAM is the file `ram_inode`, or starts that machine.
    pub fn join(ram_inode: u64) -> Self {
        let mut machines = MACHINES.lock().unwrap_or_else(PoisonError::into_inner);
        machines.retain(|_, machine| machine.strong_count() != 0);
        let machine = machines.get(&ram_inode).and_then(Weak::upgrade);
        let machine = machine.unwrap_or_default();
        machines.insert(ram_inode, Arc::downgrade(&machine));
        let function = machine.functions_joined.fetch_add(1, Relaxed);
        Self { machine, function }
    }

    /// Runs `access` on the machine's BAR memory, which stays in place meanwhile.
    pub fn with_bars<T>(&self, access: impl FnOnce(&BarMap) -> T) -> T {
        let bars = self.machine.bars.read();
        access(&bars.unwrap_or_else(PoisonError::into_inner).reachable)
    }

    /// Replaces this function's enabled BARs. Waits for the accesses that other threads are making.
    pub fn set_bars(&self, own: impl IntoIterator<Item = BarMapping>) {
        let bars = self.machine.bars.write();
        let MachineBars { enabled, reachable } = &mut *bars.unwrap_or_else(PoisonError::into_inner);
        enabled.retain(|(function, _)| *function != self.function);
        enabled.extend(own.into_iter().map(|bar| (self.function, bar)));

        *reachable = BarMap::default();
        for (_, bar) in enabled.iter() {
            let ranges = enabled.iter().map(|(_, other)| &other.addresses);
            let overlapping = ranges
                .filter(|other| other.start < bar.addresses.end && bar.addresses.start < other.end);
            // Each BAR overlaps itself.
            if overlapping.count() == 1 {
                reachable.insert(bar.clone());
            }
        }
    }

    /// Returns the code map that the machine's functions use for the RAM file `inode`. If they have
    /// none yet, `own` becomes that map.
    ///
    /// The functions need the same [`CodeMap`], and not only the same file, so that each sees the
    /// writes that the others have in flight.
    pub fn share_code_map(&self, inode: u64, own: Option<&Arc<CodeMap>>) -> Option<Arc<CodeMap>> {
        let maps = self.machine.code_maps.lock();
        let mut maps = maps.unwrap_or_else(PoisonError::into_inner);
        maps.retain(|map| map.strong_count() != 0);
        let mut live = maps.iter().filter_map(Weak::upgrade);
        let shared = live.find(|map| map.ram_inode() == inode);
        shared.or_else(|| {
            maps.extend(own.map(Arc::downgrade));
            own.cloned()
        })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.set_bars([]);
    }
}
