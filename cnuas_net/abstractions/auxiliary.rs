// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The auxiliary device, and this module's end of the table in [`crate::common::link`].
//!
//! C header: `include/linux/auxiliary_bus.h`

use super::{netdev::Netdev, on_unbind, operations::Operations};
use crate::common::{
    abi, bindings,
    command::Channel,
    link::{self, Subscriber, Table},
    raw_device,
    spinlock::{new_irq_spinlock, IrqSpinLock},
};
use core::{ptr::NonNull, slice};
use kernel::{
    device::Bound,
    error::from_result,
    pci,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

/// The device, as the RDMA driver may use it.
pub(crate) trait Parent: Channel + Send + Sync + 'static {
    /// False once the device will touch no memory again. It may not sleep.
    fn is_alive(&self) -> bool;
}

// SAFETY: A subscriber stands for a `Handler`, which is `Send` and `Sync`.
unsafe impl Send for Subscriber {}

/// The way to the RDMA driver's event handler, if there is one.
///
/// # Invariants
///
/// A subscriber is valid while it is in any of the slots. Each call is made with its slot locked,
/// so emptying a slot waits for the call.
#[pin_data]
pub(crate) struct Listener {
    /// For the calls that may sleep. It is also held while the other slots change.
    #[pin]
    sleeping: Mutex<Option<Subscriber>>,
    /// A slot for each event queue, so that they do not wait for each other.
    #[pin]
    queues: [IrqSpinLock<Option<Subscriber>>; abi::CNUAS_VECTORS as usize],
}

impl Listener {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            sleeping <- new_mutex!(None),
            queues <- pin_init::pin_init_array_from_fn(|_| new_irq_spinlock!(None)),
        })
    }

    /// Passes on an event of the queue `eqn`.
    pub(crate) fn event(&self, eqn: u32, event: &abi::cnuas_eqe) {
        let Some(slot) = self.queues.get(eqn as usize) else {
            return;
        };
        if let Some(subscriber) = &*slot.lock() {
            // SAFETY: By the invariant.
            unsafe { (subscriber.event)(subscriber.context, event) };
        }
    }

    /// Says that the device is dead. It may sleep.
    pub(crate) fn died(&self) {
        if let Some(subscriber) = &*self.sleeping.lock() {
            // SAFETY: By the invariant.
            unsafe { (subscriber.died)(subscriber.context) };
        }
    }
}

/// What the table's `context` points at.
struct Context<P> {
    parent: Arc<P>,
    listener: Arc<Listener>,
}

/// An auxiliary device that has been added, and its table.
///
/// # Invariants
///
/// `device` came from `auxiliary_device_create`, and `_table` is its platform data.
struct Registration {
    device: NonNull<bindings::auxiliary_device>,
    _table: Pin<KBox<Table>>,
}

// SAFETY: Any thread may remove the device, and the table is constant.
unsafe impl Send for Registration {}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::auxiliary_device_destroy(self.device.as_ptr().cast()) }
    }
}

/// Adds the device that `cnuas_ib` binds to, until `function` is unbound.
pub(crate) fn register<P: Parent, T: Operations>(
    function: &pci::Device<Bound>,
    parent: Arc<P>,
    listener: Arc<Listener>,
    netdev: Arc<Netdev<T>>,
    completion_vectors: u32,
) -> Result {
    const PAGE: usize = abi::CNUAS_PAGE_SIZE as usize;
    static NEXT_ID: Atomic<i32> = Atomic::new(0);

    let device = function.as_ref();
    let doorbells =
        function.iomap_region_sized::<PAGE>(abi::CNUAS_BAR_DOORBELLS, link::MODULE_NAME);
    let doorbells = KBox::pin_init(doorbells, GFP_KERNEL)?;
    let context = KBox::pin(Context { parent, listener }, GFP_KERNEL)?;
    let table = Table {
        version: link::VERSION,
        completion_vectors,
        device: raw_device(device),
        netdev: netdev.as_raw().cast(),
        doorbell_page: doorbells.access(device)?.addr(),
        context: (&raw const *context).cast(),
        execute: Context::<P>::execute,
        kill: Context::<P>::kill,
        is_alive: Context::<P>::is_alive,
        subscribe: Context::<P>::subscribe,
        unsubscribe: Context::<P>::unsubscribe,
    };
    let table = KBox::pin(table, GFP_KERNEL)?;
    // SAFETY: The names are static. The table and what it points at stay until the device has been
    // destroyed, which unbinds its driver.
    let auxiliary = unsafe {
        bindings::auxiliary_device_create(
            raw_device(device),
            link::MODULE_NAME.as_char_ptr(),
            link::DEVICE_NAME.as_char_ptr(),
            (&raw const *table).cast_mut().cast(),
            NEXT_ID.fetch_add(1, Relaxed),
        )
    };
    let registration = Registration {
        device: NonNull::new(auxiliary).ok_or(ENOMEM)?,
        _table: table,
    };
    // A tuple is dropped from left to right.
    let owned = (registration, context, doorbells, netdev);
    on_unbind(device, move || drop(owned))
}

impl<P: Parent> Context<P> {
    /// # Safety
    ///
    /// `context` is the table's, and the buffers are valid for their lengths.
    unsafe extern "C" fn execute(
        context: *const c_void,
        opcode: u32,
        request: *const u8,
        request_length: usize,
        reply: *mut u8,
        reply_length: usize,
    ) -> c_int {
        // SAFETY: The caller vouches for all three.
        let (this, request, reply) = unsafe {
            (
                &*context.cast::<Self>(),
                slice::from_raw_parts(request, request_length),
                slice::from_raw_parts_mut(reply, reply_length),
            )
        };
        from_result(|| this.parent.execute(opcode, request, reply).map(|()| 0))
    }

    /// # Safety
    ///
    /// `context` is the table's.
    unsafe extern "C" fn kill(context: *const c_void) {
        // SAFETY: The caller vouches for it.
        unsafe { &*context.cast::<Self>() }.parent.kill();
    }

    /// # Safety
    ///
    /// `context` is the table's.
    unsafe extern "C" fn is_alive(context: *const c_void) -> bool {
        // SAFETY: The caller vouches for it.
        unsafe { &*context.cast::<Self>() }.parent.is_alive()
    }

    /// # Safety
    ///
    /// `context` is the table's. If this succeeds, `subscriber` is valid until `unsubscribe` ends.
    unsafe extern "C" fn subscribe(context: *const c_void, subscriber: Subscriber) -> c_int {
        // SAFETY: The caller vouches for it.
        let this = unsafe { &*context.cast::<Self>() };
        let mut sleeping = this.listener.sleeping.lock();
        if sleeping.is_some() {
            return EBUSY.to_errno();
        }
        // Under the lock, so that a subscriber is either refused or told of the death.
        if !this.parent.is_alive() {
            return ENODEV.to_errno();
        }
        *sleeping = Some(subscriber);
        for slot in &this.listener.queues {
            *slot.lock() = Some(subscriber);
        }
        0
    }

    /// # Safety
    ///
    /// `context` is the table's.
    unsafe extern "C" fn unsubscribe(context: *const c_void) {
        // SAFETY: The caller vouches for it.
        let listener = &unsafe { &*context.cast::<Self>() }.listener;
        let mut sleeping = listener.sleeping.lock();
        *sleeping = None;
        for slot in &listener.queues {
            *slot.lock() = None;
        }
    }
}
