// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A spinlock that interrupt handlers may take.

use super::bindings;
use kernel::{
    prelude::*,
    sync::{
        lock::{spinlock::SpinLockBackend, Backend, Lock},
        LockClassKey,
    },
};

/// A spinlock that turns interrupts off while it is held.
///
/// It has no guards. Unlocking restores the interrupt state that locking found, so dropping an
/// outer guard first would turn interrupts on under the inner lock. Closures can only nest
/// properly.
#[pin_data]
pub(crate) struct IrqSpinLock<T> {
    #[pin]
    inner: Lock<T, IrqSaveBackend>,
}

impl<T: Unpin> IrqSpinLock<T> {
    /// Use [`new_irq_spinlock`], which supplies `name` and `key`.
    pub(crate) fn new(
        data: T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self { inner <- Lock::new(data, name, key) })
    }

    /// Calls `work` with the lock held. `work` must not sleep.
    #[inline]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.inner.lock())
    }
}

/// Creates an [`IrqSpinLock`] initialiser, with a lockdep class for this place in the source.
macro_rules! new_irq_spinlock {
    ($data:expr) => {
        $crate::common::spinlock::IrqSpinLock::new(
            $data,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_irq_spinlock;

/// Locks with `spin_lock_irqsave()`.
struct IrqSaveBackend;

// SAFETY: A `spinlock_t` excludes other holders, and `relock` is the default one.
unsafe impl Backend for IrqSaveBackend {
    type State = <SpinLockBackend as Backend>::State;
    type GuardState = c_ulong;

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut kernel::bindings::lock_class_key,
    ) {
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::init(lock, name, key) }
    }

    unsafe fn lock(lock: *mut Self::State) -> c_ulong {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::spin_lock_irqsave(lock.cast()) }
    }

    unsafe fn try_lock(lock: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::spin_trylock_irqsave(lock.cast(), &mut flags) }.then_some(flags)
    }

    unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock.
        unsafe { bindings::spin_unlock_irqrestore(lock.cast(), *flags) }
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::assert_is_held(lock) }
    }
}
