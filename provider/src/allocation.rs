// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The provider's use of Rust's allocator. The verbs objects themselves come from `calloc`.
//!
//! The standard library aborts the program when memory runs out, but a verb must fail with
//! `ENOMEM`. So all allocation goes through these functions. A verb that creates an object
//! allocates before it calls the kernel, so that it never has to undo the kernel's part.

use crate::errno::{Errno, Result};
use cnuas_uapi::ring::Geometry;

pub use triomphe::Arc;

/// Moves `value` to the heap, for several owners.
pub fn shared<T>(value: T) -> Result<Arc<T>> {
    Arc::try_new(value).map_err(|_| Errno::NO_ROOM)
}

/// Makes room for `total` elements in all.
pub fn reserve<T>(vector: &mut Vec<T>, total: usize) -> Result {
    let more = total.saturating_sub(vector.len());
    vector.try_reserve(more).map_err(|_| Errno::NO_ROOM)
}

/// An empty vector with room for `count` elements.
pub fn reserved<T>(count: u32) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    reserve(&mut vector, count as usize).map(|()| vector)
}

/// A vector with an element for each entry of a ring.
pub fn for_each_entry<T: Default>(geometry: Geometry) -> Result<Vec<T>> {
    let mut vector = reserved(geometry.entries())?;
    vector.resize_with(geometry.entries() as usize, T::default);
    Ok(vector)
}
