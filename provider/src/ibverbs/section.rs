// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lock that a program holds from one verb to another.

use crate::lock::lock;
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::{Mutex, MutexGuard};

/// Guards what the verbs between a start and an end work on.
pub struct Section<T: 'static> {
    /// Only the thread that holds `mutex` touches this. It is first, and so is dropped first.
    guard: UnsafeCell<Option<MutexGuard<'static, T>>>,
    mutex: Mutex<T>,
}

// SAFETY: One thread at a time reaches the guard, and any thread may release a futex.
unsafe impl<T: Send> Send for Section<T> {}
// SAFETY: As above.
unsafe impl<T: Send> Sync for Section<T> {}

impl<T> Section<T> {
    pub fn new(value: T) -> Self {
        Self {
            guard: UnsafeCell::new(None),
            mutex: Mutex::new(value),
        }
    }

    /// Waits until no other thread is inside, and enters.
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

    /// Calls `work` with what is guarded, if this thread is inside.
    ///
    /// # Safety
    ///
    /// No other thread is inside or enters meanwhile, and `work` does not use `self`.
    #[inline]
    pub unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: The caller's promise.
        unsafe { &mut *self.guard.get() }.as_deref_mut().map(work)
    }

    /// Leaves, if this thread is inside.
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
