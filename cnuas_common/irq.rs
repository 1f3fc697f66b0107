// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Handlers for any MSI-X vector. Safe code in `kernel::pci` reaches only the first and the last.
//!
//! C header: `include/linux/pci.h`

use super::{
    bindings::{self, raw_device},
    on_unbind,
    pci::raw,
};
use core::{cell::UnsafeCell, ptr};
use kernel::{
    device::Bound,
    error::to_result,
    pci::{self, IrqType, IrqTypes},
    prelude::*,
    sync::aref::ARef,
};

/// An interrupt handler that can leave work to a thread. Both methods may run at the same time.
pub(crate) trait ThreadedHandler: Send + Sync + 'static {
    /// Runs in interrupt context, and returns whether [`Self::follow_up`] should run.
    fn handle(&self) -> bool;

    /// Runs in the interrupt's thread, which has the priority of an ordinary program.
    fn follow_up(&self);
}

/// The MSI-X vectors of a PCI function.
///
/// # Invariants
///
/// The vectors are allocated, and devres frees them when the function is unbound.
pub(crate) struct Vectors<'a>(&'a pci::Device<Bound>);

impl<'a> Vectors<'a> {
    /// Allocates exactly `count` vectors, which the function keeps until it is unbound.
    pub(crate) fn allocate(function: &'a pci::Device<Bound>, count: u32) -> Result<Self> {
        function.alloc_irq_vectors(count, count, IrqTypes::default().with(IrqType::MsiX))?;
        Ok(Self(function))
    }

    /// The PCI function that has these vectors.
    pub(crate) fn function(&self) -> &'a pci::Device<Bound> {
        self.0
    }

    /// Calls `handler`, in interrupt context, for each interrupt until the function is unbound.
    pub(crate) fn request<F: FnMut() + Send + 'static>(
        &self,
        vector: u32,
        name: &CStr,
        handler: F,
    ) -> Result {
        /// # Safety
        ///
        /// `handler` was requested together with this function, and has not been freed.
        unsafe extern "C" fn call<F: FnMut()>(
            _: c_int,
            handler: *mut c_void,
        ) -> bindings::irqreturn_t {
            // SAFETY: The kernel never runs an interrupt's handler twice at once.
            unsafe { (*handler.cast::<F>())() };
            bindings::irqreturn_IRQ_HANDLED
        }

        let handler = KBox::pin(UnsafeCell::new(handler), GFP_KERNEL)?;
        // SAFETY: `call` expects an `F`, which the cell lets it change.
        unsafe { self.request_raw(vector, name, handler, Some(call::<F>), None) }
    }

    /// Like [`Self::request`], for a handler with a thread.
    pub(crate) fn request_threaded<T: ThreadedHandler>(
        &self,
        vector: u32,
        name: &CStr,
        handler: T,
    ) -> Result {
        /// # Safety
        ///
        /// `handler` was requested together with this function, and has not been freed.
        unsafe extern "C" fn handle<T: ThreadedHandler>(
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
        /// As for `handle`, and the caller is the interrupt's thread.
        unsafe extern "C" fn follow_up<T: ThreadedHandler>(
            _: c_int,
            handler: *mut c_void,
        ) -> bindings::irqreturn_t {
            // Linux gives the thread real-time priority, and never lets it yield while interrupts
            // keep waking it. Either would starve programs, so undo both.
            let thread = current!().as_ptr();
            // SAFETY: By the caller's promise, `handler` is valid and this thread may sleep.
            unsafe {
                bindings::sched_set_normal(thread.cast(), 0);
                bindings::cond_resched();
                (*handler.cast::<T>()).follow_up();
            }
            bindings::irqreturn_IRQ_HANDLED
        }

        let handler = KBox::pin(handler, GFP_KERNEL)?;
        let (primary, threaded) = (handle::<T>, follow_up::<T>);
        // SAFETY: Both functions expect a `T`, which is `Sync`, and only share it.
        unsafe { self.request_raw(vector, name, handler, Some(primary), Some(threaded)) }
    }

    /// # Safety
    ///
    /// It must be sound to pass a pointer to `data` to `primary` in interrupt context, and to
    /// `threaded` in the interrupt's thread.
    unsafe fn request_raw<T: Send + 'static>(
        &self,
        vector: u32,
        name: &CStr,
        data: Pin<KBox<T>>,
        primary: bindings::irq_handler_t,
        threaded: bindings::irq_handler_t,
    ) -> Result {
        let pointer = |data: &T| ptr::from_ref(data).cast_mut().cast();
        // SAFETY: The format fits its arguments, and `data` stays until the interrupt is freed.
        to_result(unsafe {
            bindings::pci_request_irq(
                raw(self.0),
                vector,
                primary,
                threaded,
                pointer(&data),
                c"cnuas-%s-%u@%s".as_char_ptr(),
                name.as_char_ptr(),
                vector,
                bindings::dev_name(raw_device(self.0.as_ref())),
            )
        })?;
        let owned = ARef::from(self.0);
        // SAFETY: This undoes the call above. By the invariant the vectors were allocated earlier,
        // so devres frees them later.
        on_unbind(self.0.as_ref(), move || unsafe {
            bindings::pci_free_irq(raw(&owned), vector, pointer(&data));
        })
    }
}
