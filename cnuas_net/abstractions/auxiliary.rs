// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The auxiliary device, and this module's end of the table in [`crate::common::link`].
//!
//! C header: `include/linux/auxiliary_bus.h`

use super::{netdev::Netdev, on_unbind, operations::Operations, task::Task};
use crate::common::{
    abi, bindings,
    command::Channel,
    link::{self, Subscriber, Table},
    raw_device,
    spinlock::{new_irq_spinlock, IrqSpinLock},
};
use core::{ptr::NonNull, slice};
use kernel::{
    device::{Bound, Device},
    devres::Devres,
    error::{from_result, to_result},
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Full, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

const PAGE: usize = abi::CNUAS_PAGE_SIZE as usize;

/// The device, as the RDMA driver may use it.
pub(crate) trait Parent: Channel + Send + Sync + 'static {
    /// False once the device will touch no memory again. It may not sleep.
    fn is_alive(&self) -> bool;
}

// SAFETY: A subscriber stands for a `Handler`, which is `Send` and `Sync`.
unsafe impl Send for Subscriber {}

/// The way to the RDMA driver, if there is one.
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
    /// The auxiliary device, while the function offers one. It is locked while that comes or goes.
    #[pin]
    device: Mutex<Option<KBox<dyn Replaceable>>>,
    /// Not zero if the auxiliary device is to be replaced.
    stale: Atomic<u32>,
    /// Replaces it. The RDMA driver's consumers may wait for [`Self::died`] as they leave, so this
    /// cannot be a chore of whoever calls that.
    #[pin]
    replacer: Task,
}

impl Listener {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            sleeping <- new_mutex!(None),
            queues <- pin_init::pin_init_array_from_fn(|_| new_irq_spinlock!(None)),
            device <- new_mutex!(None),
            stale: Atomic::new(0),
            replacer <- Task::new(),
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

    /// Says that the port may have changed. It may sleep.
    pub(crate) fn port_changed(&self) -> Result {
        match &*self.sleeping.lock() {
            // SAFETY: By the invariant.
            Some(subscriber) => to_result(unsafe { (subscriber.port_changed)(subscriber.context) }),
            None => Ok(()),
        }
    }

    /// Has the auxiliary device deleted and added again soon, so that its driver starts afresh.
    pub(crate) fn restart(&self) {
        self.stale.xchg(1, Full);
        self.replacer.run_soon();
    }

    /// Waits until a [`Self::restart`] has ended.
    pub(crate) fn wait_for_restart(&self) {
        self.replacer.flush();
    }

    /// Deletes the auxiliary device and calls `work`. If that succeeds, the device is added again
    /// soon. Call [`Self::died`] first.
    pub(crate) fn restart_after(&self, work: impl FnOnce() -> Result) -> Result {
        let mut device = self.device.lock();
        if let Some(device) = &mut *device {
            device.empty();
        }
        work().map(|()| self.restart())
    }

    fn replace_if_stale(&self) {
        if let Some(device) = &mut *self.device.lock() {
            if self.stale.xchg(0, Full) != 0 {
                device.refill();
            }
        }
    }

    /// Says that the device is dead, and whether a reset is the cause. It may sleep.
    pub(crate) fn died(&self, of_reset: bool) {
        if let Some(subscriber) = &*self.sleeping.lock() {
            // SAFETY: By the invariant.
            unsafe { (subscriber.died)(subscriber.context, of_reset) };
        }
    }
}

/// What the table's `context` points at.
struct Context<P> {
    parent: Arc<P>,
    listener: Arc<Listener>,
}

/// An auxiliary device's place on the bus, with its table and what that points at.
///
/// # Invariants
///
/// `device` came from `auxiliary_device_create`, with `table` as its platform data. `function` is
/// bound.
struct Slot<P: Parent, T: Operations> {
    device: Option<NonNull<bindings::auxiliary_device>>,
    id: i32,
    table: Pin<KBox<Table>>,
    _context: Pin<KBox<Context<P>>>,
    function: ARef<Device>,
    _doorbells: Pin<KBox<Devres<pci::Bar<PAGE>>>>,
    _netdev: Arc<Netdev<T>>,
}

// SAFETY: Any thread may add or remove the device, the table is constant, and the rest is `Send`.
unsafe impl<P: Parent, T: Operations> Send for Slot<P, T> {}

/// A [`Slot`], whatever its types.
trait Replaceable: Send {
    /// Deletes the device, if there is one.
    fn empty(&mut self);

    /// Adds a device in place of the one that is there, and logs a failure.
    fn refill(&mut self);
}

impl<P: Parent, T: Operations> Slot<P, T> {
    /// Adds a device, in place of the one that is there.
    fn fill(&mut self) -> Result {
        self.empty();
        // SAFETY: The names are static. The table and what it points at stay until the device has
        // been destroyed, which unbinds its driver.
        self.device = NonNull::new(unsafe {
            bindings::auxiliary_device_create(
                self.table.device,
                link::MODULE_NAME.as_char_ptr(),
                link::DEVICE_NAME.as_char_ptr(),
                (&raw const *self.table).cast_mut().cast(),
                self.id,
            )
        });
        self.device.map(drop).ok_or(ENOMEM)
    }
}

impl<P: Parent, T: Operations> Replaceable for Slot<P, T> {
    fn refill(&mut self) {
        if self.fill().is_err() {
            dev_err!(self.function, "cannot add the RDMA device again\n");
        }
    }

    fn empty(&mut self) {
        if let Some(device) = self.device.take() {
            // SAFETY: By the invariant.
            unsafe { bindings::auxiliary_device_destroy(device.as_ptr().cast()) }
        }
    }
}

impl<P: Parent, T: Operations> Drop for Slot<P, T> {
    fn drop(&mut self) {
        self.empty();
    }
}

/// Adds the device that `cnuas_ib` binds to, until `function` is unbound.
pub(crate) fn register<P: Parent, T: Operations>(
    function: &pci::Device<Bound>,
    parent: Arc<P>,
    listener: Arc<Listener>,
    netdev: Arc<Netdev<T>>,
    info: abi::cnuas_device_info,
    completion_vectors: u32,
) -> Result {
    static NEXT_ID: Atomic<i32> = Atomic::new(0);

    let device = function.as_ref();
    let doorbells =
        function.iomap_region_sized::<PAGE>(abi::CNUAS_BAR_DOORBELLS, link::MODULE_NAME);
    let doorbells = KBox::pin_init(doorbells, GFP_KERNEL)?;
    let context = Context {
        parent,
        listener: listener.clone(),
    };
    let context = KBox::pin(context, GFP_KERNEL)?;
    let table = Table {
        version: link::VERSION,
        completion_vectors,
        device: raw_device(device),
        info,
        netdev: netdev.as_raw().cast(),
        doorbell_page: doorbells.access(device)?.addr(),
        context: (&raw const *context).cast(),
        execute: Context::<P>::execute,
        kill: Context::<P>::kill,
        is_alive: Context::<P>::is_alive,
        subscribe: Context::<P>::subscribe,
        unsubscribe: Context::<P>::unsubscribe,
    };
    // INVARIANT: The listener drops the slot before the function is unbound.
    let slot = Slot {
        device: None,
        id: NEXT_ID.fetch_add(1, Relaxed),
        table: KBox::pin(table, GFP_KERNEL)?,
        _context: context,
        function: device.into(),
        _doorbells: doorbells,
        _netdev: netdev,
    };
    let mut slot = KBox::new(slot, GFP_KERNEL)?;
    let owned = listener.clone();
    let job = KBox::new(move || owned.replace_if_stale(), GFP_KERNEL)?;
    {
        let mut place = listener.device.lock();
        slot.fill()?;
        *place = Some(slot);
    }
    listener.replacer.set_job(Some(job));
    // The mode may have changed meanwhile.
    listener.replacer.run_soon();
    on_unbind(device, move || {
        listener.replacer.set_job(None);
        *listener.device.lock() = None;
    })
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
