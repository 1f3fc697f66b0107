// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Calls from a driver to the consumers of an object.

use super::bindings;
use crate::common::spinlock::{new_irq_spinlock, IrqSpinLock};
use core::ptr::NonNull;
use kernel::prelude::*;

/// The object `R` that events are for, as long as it exists.
///
/// An interrupt may find an object just as it is destroyed. Handlers run under this lock and the
/// destroy operation takes it to detach, so a handler never sees a freed object, and no two
/// handlers of one object run at once.
#[pin_data]
pub(super) struct Target<R> {
    #[pin]
    object: IrqSpinLock<Attached<R>>,
}

/// # Invariants
///
/// The pointer is valid.
struct Attached<R>(Option<NonNull<R>>);

// SAFETY: The core's objects take events on any CPU.
unsafe impl<R> Send for Attached<R> {}

impl<R> Target<R> {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { object <- new_irq_spinlock!(Attached(None)) })
    }

    /// # Safety
    ///
    /// `object` must stay valid until [`Self::detach`] returns.
    pub(super) unsafe fn attach(&self, object: *mut R) {
        // INVARIANT: By the caller's promise.
        self.object.lock().0 = NonNull::new(object);
    }

    /// Waits for a running handler, and drops all later events.
    pub(super) fn detach(&self) {
        self.object.lock().0 = None;
    }

    /// Calls `handler` with the object, which is valid meanwhile, unless it is gone.
    pub(super) fn deliver(&self, handler: impl FnOnce(*mut R)) {
        let object = self.object.lock();
        if let Some(object) = object.0 {
            handler(object.as_ptr());
        }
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
