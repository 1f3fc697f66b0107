// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A spinlock that interrupt handlers may take.

use super::bindings;
use kernel::{
    prelude::*,
    sync::lock::{spinlock::SpinLockBackend, Backend, Guard, Lock},
};

/// A spinlock that turns interrupts off while it is held.
///
/// Each guard restores what it found, so nested guards must be dropped innermost first.
pub type IrqSpinLock<T> = Lock<T, IrqSaveBackend>;

/// The guard of an [`IrqSpinLock`].
pub type IrqSpinLockGuard<'a, T> = Guard<'a, T, IrqSaveBackend>;

/// Creates an [`IrqSpinLock`] initialiser, with a lockdep class for this place in the source.
#[allow(unused_macros)]
macro_rules! new_irq_spinlock {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::common::spinlock::IrqSpinLock::new(
            $inner,
            ::kernel::optional_name!($($name)?),
            ::kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_irq_spinlock;

/// `spin_lock_irqsave()` and its kin.
pub struct IrqSaveBackend;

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
