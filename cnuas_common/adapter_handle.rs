// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How `cnuas_ib` uses the [`AdapterTable`] of `cnuas_net`, with no `unsafe` of its own.
//!
//! The table is valid only while the auxiliary device is bound. A [`Connection`] therefore borrows
//! the bound device, and an [`AdapterHandle`], which may be kept, is revoked when it is unbound.

use super::{
    abi,
    adapter_table::{AdapterTable, Subscriber, DEVICE_NAME, DOORBELL_PAGE, MODULE_NAME, VERSION},
    bindings::{self, raw_device},
    command::Channel,
    on_unbind,
};
use core::ptr::NonNull;
use kernel::{
    auxiliary,
    device::{Bound, Device},
    error::{from_result, to_result},
    io::{Io, IoRaw},
    prelude::*,
    revocable::Revocable,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
    types::Opaque,
};

/// Receives the device's events.
pub(crate) trait EventHandler: Send + Sync + 'static {
    /// Handles an event of an RDMA object. Nothing has checked the values in `event`.
    ///
    /// It runs with interrupts off. The calls for one event queue never overlap.
    fn event(&self, event: &abi::cnuas_eqe);

    /// Something about the port may have changed. It may sleep. If it fails, it is called again.
    fn port_changed(&self) -> Result;

    /// The device is dead, and will not touch memory again. It is called at most once, and may
    /// sleep.
    ///
    /// If `of_reset`, `cnuas_net` is about to replace the auxiliary device.
    fn died(&self, of_reset: bool);
}

/// A pointer to the table of `cnuas_net`.
#[derive(Clone, Copy)]
struct TablePointer(NonNull<AdapterTable>);

// SAFETY: The table never changes, and any thread may call its functions.
unsafe impl Send for TablePointer {}
// SAFETY: As above.
unsafe impl Sync for TablePointer {}

impl TablePointer {
    /// Finds the table of `device`. Refuses another module's device, and a table of another
    /// version.
    fn of(device: &auxiliary::Device<Bound>) -> Result<Self> {
        let raw = raw_device(device.as_ref());
        // SAFETY: The device is valid, and auxiliary devices are never renamed.
        let name = unsafe { CStr::from_char_ptr(bindings::dev_name(raw)) };
        let name = name.to_bytes().split(|&byte| byte == b'.').take(2);
        if !name.eq([MODULE_NAME.to_bytes(), DEVICE_NAME.to_bytes()]) {
            return Err(ENODEV);
        }
        // SAFETY: The device is valid.
        let table = NonNull::new(unsafe { bindings::dev_get_platdata(raw) }).ok_or(ENODEV)?;
        // SAFETY: `cnuas_net` made the device, and each version of its table starts with this word.
        let version = unsafe { *table.cast::<u32>().as_ptr() };
        if version != VERSION {
            dev_err!(
                device.as_ref(),
                "cnuas_net has interface {version}, not {VERSION}: build both modules together\n"
            );
            return Err(Error::from_errno(-(kernel::bindings::EPROTO as i32)));
        }
        Ok(Self(table.cast()))
    }

    /// # Safety
    ///
    /// The auxiliary device must not finish unbinding during `'a`.
    unsafe fn get<'a>(self) -> &'a AdapterTable {
        // SAFETY: `cnuas_net` keeps the table, and all that it points to, until the device is
        // unbound.
        unsafe { self.0.as_ref() }
    }
}

/// A registered `struct net_device`.
#[repr(transparent)]
pub(crate) struct Netdev(Opaque<()>);

impl Netdev {
    pub(crate) fn as_raw(&self) -> *mut c_void {
        self.0.get().cast()
    }
}

/// What a driver can do with the adapter while it probes the auxiliary device.
pub(crate) struct Connection<'a> {
    device: &'a auxiliary::Device<Bound>,
    table: &'a AdapterTable,
    handle: Arc<AdapterHandle>,
}

impl<'a> Connection<'a> {
    /// Connects to the adapter behind `device`.
    pub(crate) fn new(device: &'a auxiliary::Device<Bound>) -> Result<Self> {
        let pointer = TablePointer::of(device)?;
        let handle = try_pin_init!(AdapterHandle {
            function: device.parent().into(),
            table <- Revocable::new::<Error>(Ok(pointer)),
            sleeping_calls <- new_mutex!(()),
            fences <- new_mutex!(()),
        });
        let handle = Arc::pin_init(handle, GFP_KERNEL)?;
        let owned = handle.clone();
        // INVARIANT: The handle is revoked before the device has finished unbinding.
        on_unbind(device.as_ref(), move || owned.revoke())?;
        Ok(Self {
            device,
            // SAFETY: The device is bound during `'a`.
            table: unsafe { pointer.get() },
            handle,
        })
    }

    /// The handle, which the driver may clone and keep.
    pub(crate) fn handle(&self) -> &Arc<AdapterHandle> {
        &self.handle
    }

    /// The PCI function, which is the device for DMA.
    pub(crate) fn function(&self) -> &'a Device<Bound> {
        self.device.parent()
    }

    /// The port's netdev.
    pub(crate) fn netdev(&self) -> &'a Netdev {
        // SAFETY: The netdev is registered as long as the table is valid, and `Netdev` has no size.
        unsafe { &*self.table.netdev.cast() }
    }

    /// The device's limits, which `cnuas_net` has checked.
    pub(crate) fn info(&self) -> abi::cnuas_device_info {
        self.table.info
    }

    /// How many event queues there are for completions: at least one.
    pub(crate) fn completion_vectors(&self) -> u32 {
        self.table.completion_vectors
    }

    /// Sends events to `handler` until the auxiliary device is unbound. Fails if there is a handler
    /// already, or the device is dead.
    pub(crate) fn subscribe<H: EventHandler>(&self, handler: Arc<H>) -> Result {
        let subscriber = Subscriber {
            context: Arc::as_ptr(&handler).cast(),
            event: event::<H>,
            port_changed: port_changed::<H>,
            died: died::<H>,
        };
        // SAFETY: The closure below keeps the handler until it has unsubscribed.
        to_result(unsafe { (self.table.subscribe)(self.table.context, subscriber) })?;
        let pointer = TablePointer(self.table.into());
        on_unbind(self.device.as_ref(), move || {
            // SAFETY: The device has not finished unbinding, and this undoes the call above.
            unsafe {
                let table = pointer.get();
                (table.unsubscribe)(table.context);
            }
            drop(handler);
        })
    }
}

/// # Safety
///
/// `context` is that of a [`Subscriber`] for an `H`, which has not been unsubscribed.
unsafe extern "C" fn event<H: EventHandler>(context: *const c_void, event: &abi::cnuas_eqe) {
    // SAFETY: The handler is kept until it is unsubscribed.
    unsafe { &*context.cast::<H>() }.event(event);
}

/// # Safety
///
/// As for [`event`].
unsafe extern "C" fn port_changed<H: EventHandler>(context: *const c_void) -> c_int {
    // SAFETY: The handler is kept until it is unsubscribed.
    let handler = unsafe { &*context.cast::<H>() };
    from_result(|| handler.port_changed().map(|()| 0))
}

/// # Safety
///
/// As for [`event`].
unsafe extern "C" fn died<H: EventHandler>(context: *const c_void, of_reset: bool) {
    // SAFETY: The handler is kept until it is unsubscribed.
    unsafe { &*context.cast::<H>() }.died(of_reset);
}

/// The RDMA driver's access to the adapter's commands and doorbells.
///
/// Unbinding the auxiliary device stops RDMA in the adapter, and revokes the handle. From then on,
/// the handle behaves as if the device were dead.
///
/// # Invariants
///
/// The table is valid until `table` is revoked, which happens only with both mutexes held.
#[pin_data]
pub(crate) struct AdapterHandle {
    function: ARef<Device>,
    #[pin]
    table: Revocable<TablePointer>,
    /// Held during calls that sleep, for which RCU cannot keep `table` from being revoked. It slows
    /// nothing down, because the device runs one command at a time anyway.
    #[pin]
    sleeping_calls: Mutex<()>,
    /// Like `sleeping_calls`, for fences. Those run during memory reclaim, and so must not wait for
    /// a command.
    #[pin]
    fences: Mutex<()>,
}

impl AdapterHandle {
    /// The device to name in the kernel's log.
    pub(crate) fn log(&self) -> &Device {
        &self.function
    }

    /// Writes `number` to `doorbell`, one of `CNUAS_DOORBELL_*`, in the kernel's doorbell page.
    pub(crate) fn ring(&self, doorbell: u32, number: u32) {
        self.with_table(|table| {
            let page = IoRaw::<DOORBELL_PAGE>::new(table.doorbell_page, DOORBELL_PAGE)?;
            // SAFETY: The page is mapped as long as the table is valid.
            unsafe { Io::from_raw(&page) }.try_write32(number, doorbell as usize)
        });
    }

    /// Returns once the device has stopped using the pages and tables that have been cleared from
    /// its page tables. It may sleep, and may be called during memory reclaim.
    pub(crate) fn fence(&self) {
        let _no_revoking = self.fences.lock();
        // If the handle has been revoked, RDMA has been stopped.
        if let Some(pointer) = self.table.try_access_with(|pointer| *pointer) {
            // SAFETY: By the invariant, since the lock is held. The context is the table's own.
            unsafe { (pointer.get().fence)(pointer.get().context) }
        }
    }

    /// Calls `work`, which must not sleep, unless the handle has been revoked.
    #[inline]
    fn with_table<R>(&self, work: impl FnOnce(&AdapterTable) -> R) -> Option<R> {
        // SAFETY: By the invariant; revoking waits for this closure.
        let call = |pointer: &TablePointer| work(unsafe { pointer.get() });
        self.table.try_access_with(call)
    }

    /// Like [`Self::with_table`], but `work` may sleep.
    fn with_table_sleeping<R>(&self, work: impl FnOnce(&AdapterTable) -> R) -> Option<R> {
        let _no_revoking = self.sleeping_calls.lock();
        let pointer = self.table.try_access_with(|pointer| *pointer)?;
        // SAFETY: By the invariant, since the lock is held.
        Some(work(unsafe { pointer.get() }))
    }

    /// Stops RDMA, and revokes the handle.
    ///
    /// As a rule the driver has stopped RDMA already. But an object that a consumer has leaked
    /// keeps it running, and that object could no longer tell the device before it frees its
    /// memory. The device would also refuse to start RDMA for the next probe.
    fn revoke(&self) {
        self.with_table_sleeping(|table| {
            if execute(table, abi::CNUAS_CMD_STOP_RDMA, &[], &mut []).is_err() {
                kill(table);
            }
            let _no_fences = self.fences.lock();
            self.table.revoke();
        });
    }
}

/// Private, like [`kill`], and called only with a table from `cnuas_net`.
fn execute(table: &AdapterTable, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result {
    // SAFETY: The context is the table's own, and both buffers are valid for their lengths.
    to_result(unsafe {
        (table.execute)(
            table.context,
            opcode,
            request.as_ptr(),
            request.len(),
            reply.as_mut_ptr(),
            reply.len(),
        )
    })
}

fn kill(table: &AdapterTable) {
    // SAFETY: The context is the table's own.
    unsafe { (table.kill)(table.context) }
}

// SAFETY: The table leads to a `Channel` of `cnuas_net`. A revoked handle claims that the device is
// dead, and `revoke` has made that true for RDMA's objects, which hold all that the handle has
// lent.
unsafe impl Channel for AdapterHandle {
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result {
        self.with_table_sleeping(|table| execute(table, opcode, request, reply))
            .unwrap_or(Err(ENODEV))
    }

    fn kill(&self) {
        self.with_table_sleeping(kill);
    }

    #[inline]
    fn is_alive(&self) -> bool {
        // SAFETY: The context is the table's own.
        self.with_table(|table| unsafe { (table.is_alive)(table.context) })
            .unwrap_or(false)
    }
}
