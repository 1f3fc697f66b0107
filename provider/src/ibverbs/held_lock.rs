// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lock that a program holds from one verb to another, such as from `ibv_wr_start` to
//! `ibv_wr_complete`.

use crate::lock::lock;
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::{Mutex, MutexGuard};

/// A mutex whose guard is kept inside it, because no stack frame lasts from the first verb to the
/// last.
pub struct HeldLock<T: 'static> {
    /// Only the thread that holds `mutex` touches this field. It comes first so that it is dropped
    /// before the mutex.
    guard: UnsafeCell<Option<MutexGuard<'static, T>>>,
    mutex: Mutex<T>,
}

// SAFETY: One thread at a time reaches the guard, and any thread may release a futex.
unsafe impl<T: Send> Send for HeldLock<T> {}
// SAFETY: As above.
unsafe impl<T: Send> Sync for HeldLock<T> {}

impl<T> HeldLock<T> {
    pub fn new(value: T) -> Self {
        Self {
            guard: UnsafeCell::new(None),
            mutex: Mutex::new(value),
        }
    }

    /// Takes the lock, and keeps it until [`Self::leave`].
    ///
    /// # Safety
    ///
    /// `self` never moves again.
    #[inline]
    pub unsafe fn enter(&self) {
        // SAFETY: The mutex stays in place and outlives the guard, whose cell is the holder's.
        unsafe {
            let guard = lock(&*ptr::from_ref(&self.mutex));
            self.guard.get().write(Some(guard));
        }
    }

    /// Calls `work` with the guarded value, if the lock is held.
    ///
    /// # Safety
    ///
    /// No other thread holds the lock or takes it meanwhile, and `work` does not use `self`.
    #[inline]
    pub unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: The caller's promise.
        unsafe { &mut *self.guard.get() }.as_deref_mut().map(work)
    }

    /// Releases the lock, if it is held.
    ///
    /// # Safety
    ///
    /// As for [`Self::with`].
    #[inline]
    pub unsafe fn leave(&self) {
        // SAFETY: The caller's promise. The cell is empty before the mutex is released.
        drop(unsafe { self.guard.get().replace(None) });
    }
}
