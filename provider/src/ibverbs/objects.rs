// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The list of a context's objects that have rings, so that closing the context frees those rings.
//!
//! The objects' own small structures stay allocated, as with every other provider. Some programs
//! destroy objects after closing their context: pyverbs does, whenever Python collects a cycle that
//! holds both.

use crate::errno::{Errno, Result};
use crate::lock::lock;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;

/// Drops the state of the object at an address.
pub(super) type DropState = unsafe fn(usize);

/// The objects of one context that have not been destroyed, by address.
///
/// # Invariants
///
/// Each address is that of an object which is being made, or whose state its function can drop.
pub struct ObjectList(Mutex<Option<HashMap<usize, DropState, BuildHasherDefault<DefaultHasher>>>>);

impl ObjectList {
    /// An empty list, for a context that is open.
    pub fn new() -> Self {
        Self(Mutex::new(Some(HashMap::default())))
    }

    /// Lists an object.
    ///
    /// # Safety
    ///
    /// Until the object is removed, `drop_state` may be called with `address` whenever no verb is
    /// running.
    pub(super) unsafe fn insert(&self, address: usize, drop_state: DropState) -> Result {
        let mut objects = lock(&self.0);
        let objects = objects.as_mut().ok_or(Errno::INVALID)?;
        objects.try_reserve(1).map_err(|_| Errno::NO_ROOM)?;
        objects.insert(address, drop_state);
        Ok(())
    }

    /// Removes an object, and returns whether it was listed. After [`Self::close`], no object is.
    pub(super) fn remove(&self, address: usize) -> bool {
        let mut objects = lock(&self.0);
        objects
            .as_mut()
            .is_some_and(|objects| objects.remove(&address).is_some())
    }

    /// Whether [`Self::close`] has begun.
    pub(super) fn is_closed(&self) -> bool {
        lock(&self.0).is_none()
    }

    /// Drops the state of all objects. Their order does not matter, because they share state only
    /// by counted references.
    ///
    /// # Safety
    ///
    /// No verb is running on the context, and its objects are at most destroyed afterwards.
    pub(super) unsafe fn close(&self) {
        let objects = lock(&self.0).take();
        for (address, drop_state) in objects.into_iter().flatten() {
            // SAFETY: By the invariant and the caller's promise.
            unsafe { drop_state(address) };
        }
    }
}
