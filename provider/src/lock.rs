// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The provider's locks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock. None is ever poisoned, as nothing here panics.
///
/// The locks sleep when they are contended. If they spun, a guest with one CPU could not run the
/// holder meanwhile.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
