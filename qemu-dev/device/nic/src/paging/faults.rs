// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page faults that the driver has yet to resolve, and those that it has denied.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use cnuas_transport::{MemoryFault, PageMiss};
use cnuas_uapi::abi::{self, cnuas_page_fault};
use cnuas_wire::{Key, Psn, Qpn};

use crate::limits;

/// A queue pair can wait in four places: for a request's source and its result, and for the target
/// and the source of its peer's request.
const FAULTS_PER_QP: usize = 4;

/// A fault's id is its queue pair's number, followed by this many bits of a serial number.
const SERIAL_BITS: u32 = 16;
const _: () = assert!(limits::QPS <= 1 << (u32::BITS - SERIAL_BITS));

/// What tells a retry of an access from another access of the same queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FaultingAccess {
    region: Key,
    offset: u64,
    psn: Psn,
    is_write: bool,
}

struct PageFault {
    access: FaultingAccess,
    needed: u32,
    wanted: u32,
    /// The driver has found no page. The next retry of this access fails, and no other does: by
    /// then the program may have mapped the page.
    is_denied: bool,
}

#[derive(Default)]
pub struct PageFaults {
    by_id: BTreeMap<u32, PageFault>,
    /// The faults that the driver has not seen yet.
    untaken: BTreeSet<u32>,
    serial: u16,
}

fn ids_of(qpn: Qpn) -> RangeInclusive<u32> {
    let first = qpn.get() << SERIAL_BITS;
    first..=first | u32::from(u16::MAX)
}

impl PageFaults {
    /// Whether the driver has been told to take faults, and has not taken the last.
    pub fn has_untaken(&self) -> bool {
        !self.untaken.is_empty()
    }

    /// Records a fault for `miss`, whose offset counts from the start of the page table, unless an
    /// earlier attempt has done so.
    pub fn raise(&mut self, region: Key, miss: &PageMiss) -> MemoryFault {
        let PageMiss {
            qpn,
            psn,
            offset,
            needed,
            wanted,
            is_write,
        } = *miss;
        let access = FaultingAccess {
            region,
            offset,
            psn,
            is_write,
        };
        let own = || self.by_id.range(ids_of(qpn));
        if let Some((&id, fault)) = own().find(|(_, fault)| fault.access == access) {
            if !fault.is_denied {
                return MemoryFault::NotPresent;
            }
            self.by_id.remove(&id);
            return MemoryFault::Unmapped;
        }
        if own().count() >= FAULTS_PER_QP {
            // A denial that was never collected gives way. Otherwise the queue pair tries again
            // when one of its other faults ends.
            let Some((&id, _)) = own().find(|(_, fault)| fault.is_denied) else {
                return MemoryFault::NotPresent;
            };
            self.by_id.remove(&id);
        }
        let id = self.free_id(qpn);
        self.by_id.insert(
            id,
            PageFault {
                access,
                needed,
                wanted,
                is_denied: false,
            },
        );
        self.untaken.insert(id);
        MemoryFault::NotPresent
    }

    fn free_id(&mut self, qpn: Qpn) -> u32 {
        loop {
            self.serial = self.serial.wrapping_add(1);
            let id = ids_of(qpn).start() | u32::from(self.serial);
            if !self.by_id.contains_key(&id) {
                return id;
            }
        }
    }

    /// Describes a fault that the driver has not seen yet.
    pub fn take(&mut self) -> Option<cnuas_page_fault> {
        let id = self.untaken.pop_first()?;
        let PageFault {
            access,
            needed,
            wanted,
            ..
        } = *self.by_id.get(&id)?;
        let page = u64::from(abi::CNUAS_PAGE_SIZE);
        let pages = |length: u32| {
            let count = (access.offset % page + u64::from(length)).div_ceil(page);
            count.try_into().unwrap_or(u32::MAX)
        };
        Some(cnuas_page_fault {
            id,
            key: access.region.0,
            page: access.offset / page,
            needed: pages(needed),
            wanted: pages(wanted),
            flags: (u32::from(access.is_write) * abi::CNUAS_FAULT_WRITE)
                | (u32::from(self.has_untaken()) * abi::CNUAS_FAULT_MORE),
            reserved: 0,
        })
    }

    /// Ends a fault that the driver has taken, and returns its queue pair. The fault may be gone
    /// already, with its queue pair or its region.
    pub fn end(&mut self, id: u32, is_denied: bool) -> Option<Qpn> {
        let fault = self.by_id.get_mut(&id);
        let fault = fault.filter(|fault| !fault.is_denied && !self.untaken.contains(&id))?;
        match is_denied {
            true => fault.is_denied = true,
            false => _ = self.by_id.remove(&id),
        }
        Some(Qpn::new(id >> SERIAL_BITS))
    }

    pub fn forget_queue_pair(&mut self, qpn: Qpn) {
        while let Some((&id, _)) = self.by_id.range(ids_of(qpn)).next() {
            self.by_id.remove(&id);
            self.untaken.remove(&id);
        }
    }

    /// Forgets the faults in the region at the index of `key`.
    pub fn forget_region(&mut self, key: Key) {
        let index = |key: Key| key.0 >> abi::CNUAS_KEY_TAG_BITS;
        self.by_id
            .retain(|_, fault| index(fault.access.region) != index(key));
        self.untaken.retain(|id| self.by_id.contains_key(id));
    }
}
