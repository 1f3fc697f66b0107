// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The provider's locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock. None is ever poisoned, as nothing here panics.
///
/// Locks sleep when they are contended: on a guest's one CPU, spinning would keep the holder out.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
