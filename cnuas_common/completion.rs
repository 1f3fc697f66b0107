// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A completion that can be used again, and waited for with a timeout.
//!
//! C header: `include/linux/completion.h`

use super::bindings;
use kernel::{prelude::*, time::Jiffies, types::Opaque};

/// Lets an interrupt handler wake a task.
///
/// # Invariants
///
/// `inner` is initialised.
#[pin_data]
pub(crate) struct Completion {
    #[pin]
    inner: Opaque<bindings::completion>,
}

// SAFETY: A completion belongs to no thread.
unsafe impl Send for Completion {}
// SAFETY: A completion has its own lock.
unsafe impl Sync for Completion {}

impl Completion {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            inner <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    /// Ends one wait, now or in the future.
    pub(crate) fn complete(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::complete(self.inner.get()) }
    }

    /// Sleeps until [`Self::complete`] is called or the timeout expires. Signals do not end the
    /// wait.
    pub(crate) fn wait(&self, timeout: Jiffies) {
        // SAFETY: By the invariant.
        unsafe { bindings::wait_for_completion_timeout(self.inner.get(), timeout) };
    }
}
