// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A wait queue that an interrupt handler can wake. `CondVar` would need a lock that turns
//! interrupts off, which the `kernel` crate lacks.
//!
//! C header: `include/linux/wait.h`

use crate::common::bindings;
use kernel::{error::to_result, prelude::*, types::Opaque};

/// Tasks that wait for a condition.
///
/// # Invariants
///
/// `inner` is initialised.
#[pin_data]
pub(crate) struct WaitQueue {
    #[pin]
    inner: Opaque<bindings::wait_queue_head>,
}

// SAFETY: A wait queue belongs to no thread.
unsafe impl Send for WaitQueue {}
// SAFETY: A wait queue has its own lock.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            inner <- Opaque::ffi_init(|slot| unsafe { bindings::init_waitqueue_head(slot) }),
        })
    }

    /// Makes each waiting task check its condition again. Any context may call this.
    pub(crate) fn wake_all(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::wake_up_all(self.inner.get()) }
    }

    /// Sleeps until `condition`, which must not sleep, is true. A signal ends the wait with
    /// `ERESTARTSYS`.
    pub(crate) fn wait_until<F: Fn() -> bool>(&self, mut condition: F) -> Result {
        /// # Safety
        ///
        /// `condition` points to an `F`.
        unsafe extern "C" fn check<F: Fn() -> bool>(condition: *mut c_void) -> bool {
            // SAFETY: By the caller's promise.
            unsafe { (*condition.cast::<F>())() }
        }

        let condition = (&raw mut condition).cast();
        // SAFETY: By the invariant. `check` gets `condition`, and only during the call.
        to_result(unsafe {
            bindings::wait_event_interruptible(self.inner.get(), Some(check::<F>), condition)
        })
    }
}
