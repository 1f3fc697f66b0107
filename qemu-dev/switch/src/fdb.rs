// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The forwarding database: which port leads to each address of each VLAN.
//!
//! Ageing needs no timer, so an idle switch sleeps: an old entry is ignored, and goes when its room
//! is needed.

use std::collections::BTreeMap;
use std::time::Duration;

use cnuas_wire::{MacAddr, Time};

use crate::PortId;

/// How long an address is remembered after its last frame.
pub const AGEING_TIME: Duration = Duration::from_secs(300);

/// How many addresses are remembered. Frames for others are flooded.
pub const FDB_CAPACITY: usize = 8192;

/// The least time between two searches of a full table for old entries.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// An address that the switch has learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FdbEntry {
    /// The VLAN; 0 for frames of none.
    pub vlan: u16,
    /// The address.
    pub mac: MacAddr,
    /// The port that leads to it.
    pub port: PortId,
    /// When its last frame came.
    pub seen: Time,
}

impl FdbEntry {
    fn is_fresh(&self, now: Time) -> bool {
        now < self.seen + AGEING_TIME
    }
}

#[derive(Default)]
pub struct Fdb {
    entries: BTreeMap<u64, FdbEntry>,
    next_sweep: Time,
}

/// Each frame needs two look-ups, and one integer is the quickest thing to compare.
fn key(vlan: u16, MacAddr([a, b, c, d, e, f]): MacAddr) -> u64 {
    (u64::from(vlan) << 48) | u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

impl Fdb {
    pub fn learn(&mut self, entry: FdbEntry) {
        let key = key(entry.vlan, entry.mac);
        if let Some(known) = self.entries.get_mut(&key) {
            *known = entry;
        } else if self.make_room(entry.seen) {
            self.entries.insert(key, entry);
        }
    }

    fn make_room(&mut self, now: Time) -> bool {
        if self.entries.len() == FDB_CAPACITY && now >= self.next_sweep {
            self.entries.retain(|_, entry| entry.is_fresh(now));
            self.next_sweep = now + SWEEP_INTERVAL;
        }
        self.entries.len() < FDB_CAPACITY
    }

    pub fn look_up(&self, vlan: u16, mac: MacAddr, now: Time) -> Option<PortId> {
        let entry = self.entries.get(&key(vlan, mac))?;
        entry.is_fresh(now).then_some(entry.port)
    }

    pub fn forget(&mut self, port: PortId) {
        self.entries.retain(|_, entry| entry.port != port);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn entries(&self, now: Time) -> impl Iterator<Item = &FdbEntry> {
        self.entries
            .values()
            .filter(move |entry| entry.is_fresh(now))
    }
}
