// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The device memory that a context's loadable kernels can reach.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cnuasgpu_uapi::abi::CNUASGPU_PAGE_SIZE;

use super::lock;
use super::protocol::{DeviceRange, DEVICE_ADDRESSES};
use crate::heap::Buffer;

const PAGE: u64 = CNUASGPU_PAGE_SIZE as u64;

/// A context's memory at one moment. It keeps that memory from getting another owner.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// Changes whenever the ranges do.
    pub generation: u64,
    /// By their addresses.
    ranges: BTreeMap<u64, (DeviceRange, Arc<Buffer>)>,
}

impl Snapshot {
    pub fn ranges(&self) -> impl Iterator<Item = DeviceRange> {
        self.ranges.values().map(|it| it.0)
    }
}

/// A context changes this, and each step of its kernels takes a snapshot. Clones share the state.
#[derive(Clone, Default)]
pub struct KernelMemory(Arc<Mutex<Arc<Snapshot>>>);

impl KernelMemory {
    /// Adds the pages of a new mapping, unless that is where kernels cannot have it.
    pub fn add(&self, address: u64, buffer: &Arc<Buffer>, offset: u64, length: u64) {
        let length = length.next_multiple_of(PAGE);
        if (address | offset).is_multiple_of(PAGE)
            && DEVICE_ADDRESSES.contains(&address)
            && length <= DEVICE_ADDRESSES.end - address
        {
            let range = DeviceRange {
                address,
                offset: buffer.offset() + offset,
                length,
            };
            self.change(|it| it.ranges.insert(address, (range, buffer.clone())));
        }
    }

    pub fn remove(&self, address: u64) {
        if lock(&self.0).ranges.contains_key(&address) {
            self.change(|it| it.ranges.remove(&address));
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        lock(&self.0).clone()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Snapshot) -> T) {
        let mut current = lock(&self.0);
        let current = Arc::make_mut(&mut current);
        current.generation += 1;
        change(current);
    }
}
