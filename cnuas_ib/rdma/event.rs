// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Calls from a driver to the consumers of an object.

use super::bindings;
use crate::common::spinlock::{new_irq_spinlock, IrqSpinLock};
use core::{
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::prelude::*;

/// A revocable pointer to the core's object `R`, such as an `ib_cq`, for which events are meant.
///
/// An interrupt may find an object just as it is being destroyed. Handlers run under the lock, and
/// the destroy operation takes the lock to detach the object. So a handler never sees a freed
/// object, and no two handlers of one object run at once.
///
/// # Invariants
///
/// `object` is null or valid. It changes only with `lock` held.
#[pin_data]
pub(super) struct EventTarget<R> {
    object: AtomicPtr<R>,
    #[pin]
    lock: IrqSpinLock<()>,
}

impl<R> EventTarget<R> {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { object: AtomicPtr::default(), lock <- new_irq_spinlock!(()) })
    }

    /// # Safety
    ///
    /// `object` must stay valid until [`Self::detach`] returns.
    pub(super) unsafe fn attach(&self, object: *mut R) {
        // INVARIANT: By the caller's promise.
        self.lock
            .with(|()| self.object.store(object, Ordering::Release));
    }

    /// Waits for a running handler to return, and discards all later events.
    pub(super) fn detach(&self) {
        self.lock
            .with(|()| self.object.store(ptr::null_mut(), Ordering::Release));
    }

    /// Returns the object, unless it has been detached. Nothing keeps it valid afterwards.
    #[inline]
    pub(super) fn peek(&self) -> Option<NonNull<R>> {
        NonNull::new(self.object.load(Ordering::Acquire))
    }

    /// Calls `handler` with the object, which stays valid during the call, unless it is detached.
    pub(super) fn deliver(&self, handler: impl FnOnce(*mut R)) {
        self.lock
            .with(|()| self.peek().map(|object| handler(object.as_ptr())));
    }
}

/// An event that names no object yet.
pub(super) fn new_event(
    device: *mut bindings::ib_device,
    event: bindings::ib_event_type,
) -> bindings::ib_event {
    bindings::ib_event {
        device,
        event,
        ..Default::default()
    }
}
