// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The forwarding database (FDB): which port leads to each address of each VLAN.
//!
//! Ageing uses no timer, so that an idle switch can sleep. A look-up ignores an entry that is too
//! old, and such entries are removed when the table is full.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use cnuas_wire::{MacAddr, Time};
use foldhash::fast::RandomState;

use crate::PortId;

/// How long an address is remembered after its last frame.
pub const AGEING_TIME: Duration = Duration::from_secs(300);

/// How many addresses are remembered. Frames for others are flooded.
pub const FDB_CAPACITY: usize = 8192;

/// How many addresses one port can add. Without this limit a guest could fill the table, and the
/// switch would then flood other guests' frames to it.
pub const FDB_PORT_CAPACITY: usize = FDB_CAPACITY / 2;

/// The least time between two searches of a full table for old entries.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// An address that the switch has learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FdbEntry {
    /// The VLAN, or 0 for untagged frames.
    pub vlan: u16,
    /// The address.
    pub mac: MacAddr,
    /// The port that leads to the address.
    pub port: PortId,
    /// When the last frame from the address came.
    pub seen: Time,
}

impl FdbEntry {
    fn is_fresh(&self, now: Time) -> bool {
        now < self.seen + AGEING_TIME
    }
}

#[derive(Default)]
pub struct Fdb {
    /// A hash table, so that a look-up takes no longer when there are many idle stations.
    entries: HashMap<u64, FdbEntry, RandomState>,
    /// How many entries each port has.
    counts: BTreeMap<PortId, usize>,
    next_sweep: Time,
}

/// Packs a VLAN and an address into one integer, which is quick to hash and compare. Each frame
/// needs two look-ups.
fn key(vlan: u16, MacAddr([a, b, c, d, e, f]): MacAddr) -> u64 {
    (u64::from(vlan) << 48) | u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

impl Fdb {
    pub fn learn(&mut self, entry: FdbEntry) {
        let key = key(entry.vlan, entry.mac);
        match self.entries.get_mut(&key) {
            Some(known) if known.port == entry.port => known.seen = entry.seen,
            _ => self.add(key, entry),
        }
    }

    /// Takes in an address that is new, or has moved.
    #[cold]
    fn add(&mut self, key: u64, entry: FdbEntry) {
        if let Some(old) = self.entries.remove(&key) {
            self.counts.entry(old.port).and_modify(|count| *count -= 1);
        }
        if !self.has_room(entry.port) && entry.seen >= self.next_sweep {
            self.retain(|old| old.is_fresh(entry.seen));
            self.next_sweep = entry.seen + SWEEP_INTERVAL;
        }
        if self.has_room(entry.port) {
            self.entries.insert(key, entry);
            *self.counts.entry(entry.port).or_default() += 1;
        }
    }

    fn has_room(&self, port: PortId) -> bool {
        let count = self.counts.get(&port).copied().unwrap_or(0);
        self.entries.len() < FDB_CAPACITY && count < FDB_PORT_CAPACITY
    }

    fn retain(&mut self, keep: impl Fn(&FdbEntry) -> bool) {
        self.entries.retain(|_, entry| keep(entry));
        self.counts.clear();
        for entry in self.entries.values() {
            *self.counts.entry(entry.port).or_default() += 1;
        }
    }

    pub fn look_up(&self, vlan: u16, mac: MacAddr, now: Time) -> Option<PortId> {
        let entry = self.entries.get(&key(vlan, mac))?;
        entry.is_fresh(now).then_some(entry.port)
    }

    pub fn forget(&mut self, port: PortId) {
        self.retain(|entry| entry.port != port);
    }

    pub fn clear(&mut self) {
        self.retain(|_| false);
    }

    /// The entries that have not aged, ordered by VLAN and address.
    pub fn entries(&self, now: Time) -> impl Iterator<Item = &FdbEntry> {
        let mut entries = Vec::from_iter(self.entries.values().filter(|it| it.is_fresh(now)));
        entries.sort_unstable_by_key(|entry| key(entry.vlan, entry.mac));
        entries.into_iter()
    }
}
