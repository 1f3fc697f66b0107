// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A record of what HIP has made: programs ask for its flags, and `hipDeviceReset` releases it.

use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::ptr::{with_exposed_provenance_mut, without_provenance_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cnuasdev_client::{self as client, Allocation, Event, Gpu, Stream};

use crate::error::Result;
use crate::hsa;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Stream(usize),
    Event(usize),
    /// The id tells an allocation from a later one at the same address.
    Memory(Memory, usize, u64),
    Settings(Gpu),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    Device,
    Pinned,
    Registered,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub gpu: Gpu,
    pub flags: c_uint,
}

impl Memory {
    /// The resource of this kind that `pointer` is in.
    pub fn at(self, pointer: *const c_void) -> Option<Resource> {
        let Allocation { base, id, .. } = Allocation::containing(pointer)?;
        Some(Resource::Memory(self, base.expose_provenance(), id))
    }

    /// Gives up memory of this kind, whichever library made it.
    ///
    /// # Safety
    ///
    /// Nothing uses pinned memory afterwards.
    pub unsafe fn release(self, pointer: *mut c_void) -> Result {
        let resource = self.at(pointer);
        match self {
            Self::Device => hsa::free(pointer)?,
            // SAFETY: The caller's promise.
            Self::Pinned => unsafe { client::free_host(pointer) }?,
            Self::Registered => client::unregister(pointer)?,
        }
        if let Some(resource) = resource {
            remove(resource);
        }
        Ok(())
    }
}

fn records() -> MutexGuard<'static, BTreeMap<Resource, Record>> {
    static RECORDS: Mutex<BTreeMap<Resource, Record>> = Mutex::new(BTreeMap::new());
    RECORDS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn add(resource: Resource, gpu: Gpu, flags: c_uint) {
    records().insert(resource, Record { gpu, flags });
}

pub fn find(resource: Resource) -> Option<Record> {
    records().get(&resource).copied()
}

pub fn remove(resource: Resource) {
    records().remove(&resource);
}

/// Releases all that HIP has made on `gpu`.
///
/// # Safety
///
/// Nothing uses that GPU's pinned allocations afterwards.
pub unsafe fn release_all(gpu: Gpu) -> Result {
    let resources: Vec<_> = records().extract_if(.., |_, it| it.gpu == gpu).collect();
    let mut result = Ok(());
    // Another library may have released any of these, so a stale handle or address is no failure.
    for (resource, _) in resources {
        match resource {
            Resource::Stream(handle) => _ = Stream(without_provenance_mut(handle)).destroy(),
            Resource::Event(handle) => _ = Event(without_provenance_mut(handle)).destroy(),
            Resource::Memory(kind, base, _) => {
                let pointer = with_exposed_provenance_mut(base);
                if kind.at(pointer) == Some(resource) {
                    // SAFETY: The caller's promise.
                    result = result.and(unsafe { kind.release(pointer) });
                }
            }
            Resource::Settings(_) => {}
        }
    }
    result
}
