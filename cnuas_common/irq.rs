// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Handlers for any MSI-X vector. Safe code in `kernel::pci` reaches only the first and the last.
//!
//! C header: `include/linux/pci.h`

use super::{on_unbind, pci::raw};
use crate::common::bindings;
use core::{cell::UnsafeCell, ptr};
use kernel::{device::Bound, error::to_result, pci, prelude::*, sync::aref::ARef};

/// Calls `handler` in interrupt context for each interrupt of `vector`, until the device is unbound.
pub(crate) fn request_irq<F: FnMut() + Send + 'static>(
    device: &pci::Device<Bound>,
    vector: u32,
    name: &CStr,
    handler: F,
) -> Result {
    /// # Safety
    ///
    /// `handler` was requested with this function, and has not been freed.
    unsafe extern "C" fn call<F: FnMut()>(_: c_int, handler: *mut c_void) -> bindings::irqreturn_t {
        // SAFETY: The kernel never runs an interrupt's handler twice at once.
        unsafe { (*handler.cast::<F>())() };
        bindings::irqreturn_IRQ_HANDLED
    }

    let handler = KBox::pin(UnsafeCell::new(handler), GFP_KERNEL)?;
    // SAFETY: `call` takes this type, and one call at a time may change it.
    unsafe { request(device, vector, name, handler, Some(call::<F>), None) }
}

/// An interrupt's handler that can leave work to a thread. The two may run at once.
pub(crate) trait Threaded: Send + Sync + 'static {
    /// Runs in interrupt context, and says whether [`Self::follow_up`] is to run.
    fn handle(&self) -> bool;

    /// Runs in the interrupt's thread, which has no more right to the CPU than a program has.
    fn follow_up(&self);
}

/// Like [`request_irq`], for a handler with a thread.
pub(crate) fn request_threaded_irq<T: Threaded>(
    device: &pci::Device<Bound>,
    vector: u32,
    name: &CStr,
    handler: impl PinInit<T>,
) -> Result {
    /// # Safety
    ///
    /// `handler` was requested with this function, and has not been freed.
    unsafe extern "C" fn handle<T: Threaded>(
        _: c_int,
        handler: *mut c_void,
    ) -> bindings::irqreturn_t {
        // SAFETY: By the caller's promise.
        match unsafe { &*handler.cast::<T>() }.handle() {
            true => bindings::irqreturn_IRQ_WAKE_THREAD,
            false => bindings::irqreturn_IRQ_HANDLED,
        }
    }

    /// # Safety
    ///
    /// As for `handle`, in the interrupt's thread.
    unsafe extern "C" fn follow_up<T: Threaded>(
        _: c_int,
        handler: *mut c_void,
    ) -> bindings::irqreturn_t {
        // The thread starts as a real-time one, and never pauses while it is woken again and again.
        let thread = current!().as_ptr();
        // SAFETY: By the caller's promise, and the thread may sleep.
        unsafe {
            bindings::sched_set_normal(thread.cast(), 0);
            bindings::cond_resched();
            (*handler.cast::<T>()).follow_up();
        }
        bindings::irqreturn_IRQ_HANDLED
    }

    let handler = KBox::pin_init(handler, GFP_KERNEL)?;
    let (first, second) = (handle::<T>, follow_up::<T>);
    // SAFETY: Both take this type, and only share it.
    unsafe { request(device, vector, name, handler, Some(first), Some(second)) }
}

/// # Safety
///
/// It is sound for the interrupt to call `first`, and its thread `second`, with a pointer to `data`.
unsafe fn request<T: Send + 'static>(
    device: &pci::Device<Bound>,
    vector: u32,
    name: &CStr,
    data: Pin<KBox<T>>,
    first: bindings::irq_handler_t,
    second: bindings::irq_handler_t,
) -> Result {
    let pointer = |data: &T| ptr::from_ref(data).cast_mut().cast();
    // SAFETY: The format fits its arguments, and `data` stays until the interrupt is freed.
    to_result(unsafe {
        bindings::pci_request_irq(
            raw(device),
            vector,
            first,
            second,
            pointer(&data),
            c"cnuas-%s-%u".as_char_ptr(),
            name.as_char_ptr(),
            vector,
        )
    })?;
    let owned = ARef::from(device);
    // SAFETY: This undoes the call above. The vector was allocated earlier, so it is freed later.
    on_unbind(device.as_ref(), move || unsafe {
        bindings::pci_free_irq(raw(&owned), vector, pointer(&data));
    })
}
