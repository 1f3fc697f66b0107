// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The list of a context's objects, so that closing the context frees those that are left.

use crate::errno::{Errno, Result};
use crate::lock::lock;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;

/// Frees the object at an address.
pub(super) type Free = unsafe fn(usize);

/// The objects of one context that have not been destroyed, by address.
///
/// # Invariants
///
/// Each address is that of an object which is being made, or which its function can free.
pub struct Objects(Mutex<Option<HashMap<usize, Free, BuildHasherDefault<DefaultHasher>>>>);

impl Objects {
    /// An empty list, for a context that is open.
    pub fn new() -> Self {
        Self(Mutex::new(Some(HashMap::default())))
    }

    /// Lists an object.
    ///
    /// # Safety
    ///
    /// Until the object is removed, `free` may be called with `address` whenever no verb is running.
    pub(super) unsafe fn insert(&self, address: usize, free: Free) -> Result {
        let mut objects = lock(&self.0);
        let objects = objects.as_mut().ok_or(Errno::INVALID)?;
        objects.try_reserve(1).map_err(|_| Errno::NO_ROOM)?;
        objects.insert(address, free);
        Ok(())
    }

    pub(super) fn remove(&self, address: usize) {
        if let Some(objects) = &mut *lock(&self.0) {
            objects.remove(&address);
        }
    }

    /// Whether [`Self::close`] has begun.
    pub(super) fn is_closed(&self) -> bool {
        lock(&self.0).is_none()
    }

    /// Frees all objects. Their order does not matter, because they share state only by counted
    /// references.
    ///
    /// # Safety
    ///
    /// No verb is running on the context, and none of its objects is used again.
    pub(super) unsafe fn close(&self) {
        let objects = lock(&self.0).take();
        for (address, free) in objects.into_iter().flatten() {
            // SAFETY: By the invariant and the caller's promise.
            unsafe { free(address) };
        }
    }
}
