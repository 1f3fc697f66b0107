// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The auxiliary device, and this module's end of the table in [`crate::common::adapter_table`].
//!
//! C header: `include/linux/auxiliary_bus.h`

use super::{netdev::Netdev, operations::Operations};
use crate::common::{
    abi,
    adapter_table::{self, AdapterTable, Subscriber, DOORBELL_PAGE},
    bindings::{self, raw_device},
    command::Channel,
    instance::InstanceNumber,
    on_unbind,
    spinlock::{new_irq_spinlock, IrqSpinLock},
    task::Task,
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
        atomic::{Atomic, Full},
        new_mutex, Arc, Mutex,
    },
};

/// The device behind the table, whose methods `cnuas_ib` may call from any thread.
///
/// # Safety
///
/// `fence` must keep the promise of [`AdapterTable::fence`].
pub(crate) unsafe trait Parent: Channel + Send + Sync + 'static {
    fn fence(&self);
}

// SAFETY: A subscriber stands for an `EventHandler`, which is `Send` and `Sync`.
unsafe impl Send for Subscriber {}

/// This module's view of the RDMA driver: the auxiliary device that it binds to, and its
/// subscription to events, if it has one.
///
/// # Invariants
///
/// A subscriber is valid while it is in `sleeping` or in any slot of `queues`. Each call to it is
/// made with that slot locked, so emptying a slot waits for the call.
#[pin_data]
pub(crate) struct RdmaClient {
    /// The subscriber, for the calls that may sleep. This lock is also held while `queues` changes.
    #[pin]
    sleeping: Mutex<Option<Subscriber>>,
    /// The subscriber again, once for each event queue, so that the queues do not wait for each
    /// other.
    #[pin]
    queues: [IrqSpinLock<Option<Subscriber>>; abi::CNUAS_VECTORS as usize],
    /// The auxiliary device, from its registration until the function is unbound. The lock is held
    /// while the device is added or deleted.
    #[pin]
    device: Mutex<Option<KBox<dyn Replaceable>>>,
    /// Not zero if the auxiliary device is to be replaced.
    stale: Atomic<u32>,
    /// Replaces the auxiliary device. The service cannot do that: as the RDMA driver's consumers
    /// leave, they may wait for [`Self::died`], which the service calls.
    #[pin]
    replacer: Task,
}

impl RdmaClient {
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
        slot.with(|slot| {
            if let Some(subscriber) = slot {
                // SAFETY: By the invariant.
                unsafe { (subscriber.event)(subscriber.context, event) };
            }
        });
    }

    /// Tells the subscriber that the port may have changed. It may sleep.
    pub(crate) fn port_changed(&self) -> Result {
        match &*self.sleeping.lock() {
            // SAFETY: By the invariant.
            Some(subscriber) => to_result(unsafe { (subscriber.port_changed)(subscriber.context) }),
            None => Ok(()),
        }
    }

    /// Asks for the auxiliary device to be deleted and added again, so that its driver starts
    /// afresh.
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

    /// Tells the subscriber that the device is dead, and whether a reset is the cause. It may
    /// sleep.
    pub(crate) fn died(&self, of_reset: bool) {
        if let Some(subscriber) = &*self.sleeping.lock() {
            // SAFETY: By the invariant.
            unsafe { (subscriber.died)(subscriber.context, of_reset) };
        }
    }
}

/// What the table's `context` points at.
struct TableContext<P> {
    parent: Arc<P>,
    client: Arc<RdmaClient>,
}

/// An auxiliary device that can be deleted and added again, with its table and all that the table
/// points to.
///
/// # Invariants
///
/// `device` came from `auxiliary_device_create`, with `table` as its platform data. `function` is
/// bound.
struct AuxiliaryDevice<P: Parent, T: Operations> {
    device: Option<NonNull<bindings::auxiliary_device>>,
    /// Ends the device's name. It stays the same when the device is replaced.
    number: InstanceNumber,
    table: Pin<KBox<AdapterTable>>,
    _context: Pin<KBox<TableContext<P>>>,
    function: ARef<Device>,
    _doorbells: Pin<KBox<Devres<pci::Bar<DOORBELL_PAGE>>>>,
    _netdev: Arc<Netdev<T>>,
}

// SAFETY: Any thread may add or remove the device, the table is constant, and the rest is `Send`.
unsafe impl<P: Parent, T: Operations> Send for AuxiliaryDevice<P, T> {}

/// An [`AuxiliaryDevice`], without its type parameters.
trait Replaceable: Send {
    /// Deletes the device, if there is one.
    fn empty(&mut self);

    /// Deletes the device if there is one, and adds a new one. A failure is logged.
    fn refill(&mut self);
}

impl<P: Parent, T: Operations> AuxiliaryDevice<P, T> {
    /// Deletes the device if there is one, and adds a new one.
    fn fill(&mut self) -> Result {
        self.empty();
        // SAFETY: The names are static. The table and what it points at stay until the device has
        // been destroyed, which unbinds its driver.
        self.device = NonNull::new(unsafe {
            bindings::auxiliary_device_create(
                raw_device(&self.function),
                adapter_table::MODULE_NAME.as_char_ptr(),
                adapter_table::DEVICE_NAME.as_char_ptr(),
                (&raw const *self.table).cast_mut().cast(),
                self.number.get(),
            )
        });
        self.device.map(drop).ok_or(ENOMEM)
    }
}

impl<P: Parent, T: Operations> Replaceable for AuxiliaryDevice<P, T> {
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

impl<P: Parent, T: Operations> Drop for AuxiliaryDevice<P, T> {
    fn drop(&mut self) {
        self.empty();
    }
}

/// Adds the auxiliary device that `cnuas_ib` binds to. It is deleted when `function` is unbound.
pub(crate) fn register<P: Parent, T: Operations>(
    function: &pci::Device<Bound>,
    parent: Arc<P>,
    client: Arc<RdmaClient>,
    netdev: Arc<Netdev<T>>,
    info: abi::cnuas_device_info,
    completion_vectors: u32,
) -> Result {
    let device = function.as_ref();
    let doorbells = function
        .iomap_region_sized::<DOORBELL_PAGE>(abi::CNUAS_BAR_DOORBELLS, adapter_table::MODULE_NAME);
    let doorbells = KBox::pin_init(doorbells, GFP_KERNEL)?;
    let context = TableContext {
        parent,
        client: client.clone(),
    };
    let context = KBox::pin(context, GFP_KERNEL)?;
    let table = AdapterTable {
        version: adapter_table::VERSION,
        completion_vectors,
        info,
        netdev: netdev.as_raw().cast(),
        doorbell_page: doorbells.access(device)?.addr(),
        context: (&raw const *context).cast(),
        execute: TableContext::<P>::execute,
        kill: TableContext::<P>::kill,
        is_alive: TableContext::<P>::is_alive,
        fence: TableContext::<P>::fence,
        subscribe: TableContext::<P>::subscribe,
        unsubscribe: TableContext::<P>::unsubscribe,
    };
    // INVARIANT: The closure at the end drops `slot` before the function is unbound.
    let slot = AuxiliaryDevice {
        device: None,
        number: InstanceNumber::allocate()?,
        table: KBox::pin(table, GFP_KERNEL)?,
        _context: context,
        function: device.into(),
        _doorbells: doorbells,
        _netdev: netdev,
    };
    let mut slot = KBox::new(slot, GFP_KERNEL)?;
    let owned = client.clone();
    let job = KBox::new(move || owned.replace_if_stale(), GFP_KERNEL)?;
    {
        let mut place = client.device.lock();
        slot.fill()?;
        *place = Some(slot);
    }
    client.replacer.set_job(Some(job));
    // A restart may have been asked for before the task had its job.
    client.replacer.run_soon();
    on_unbind(device, move || {
        client.replacer.set_job(None);
        *client.device.lock() = None;
    })
}

impl<P: Parent> TableContext<P> {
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
        // SAFETY: By the caller's promise, `context` points to a `Self`.
        unsafe { &*context.cast::<Self>() }.parent.kill();
    }

    /// # Safety
    ///
    /// `context` is the table's.
    unsafe extern "C" fn is_alive(context: *const c_void) -> bool {
        // SAFETY: By the caller's promise, `context` points to a `Self`.
        unsafe { &*context.cast::<Self>() }.parent.is_alive()
    }

    /// # Safety
    ///
    /// As for [`Self::execute`].
    unsafe extern "C" fn fence(context: *const c_void) {
        // SAFETY: By the caller's promise, `context` points to a `Self`.
        unsafe { &*context.cast::<Self>() }.parent.fence();
    }

    /// # Safety
    ///
    /// `context` is the table's. If this succeeds, `subscriber` is valid until `unsubscribe` ends.
    unsafe extern "C" fn subscribe(context: *const c_void, subscriber: Subscriber) -> c_int {
        // SAFETY: By the caller's promise, `context` points to a `Self`.
        let this = unsafe { &*context.cast::<Self>() };
        let mut sleeping = this.client.sleeping.lock();
        if sleeping.is_some() {
            return EBUSY.to_errno();
        }
        // This check is under the lock, so a subscriber is either refused here or told of the death
        // later.
        if !this.parent.is_alive() {
            return ENODEV.to_errno();
        }
        *sleeping = Some(subscriber);
        for slot in &this.client.queues {
            slot.with(|slot| *slot = Some(subscriber));
        }
        0
    }

    /// # Safety
    ///
    /// `context` is the table's.
    unsafe extern "C" fn unsubscribe(context: *const c_void) {
        // SAFETY: By the caller's promise, `context` points to a `Self`.
        let client = &unsafe { &*context.cast::<Self>() }.client;
        let mut sleeping = client.sleeping.lock();
        *sleeping = None;
        for slot in &client.queues {
            slot.with(|slot| *slot = None);
        }
    }
}
