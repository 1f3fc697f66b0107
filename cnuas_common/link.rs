// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where the modules meet: the table that `cnuas_net` gives its auxiliary device as platform data,
//! and [`Link`], through which `cnuas_ib` uses it.
//!
//! Neither module links against the other. Removing `cnuas_net` unbinds the auxiliary device first,
//! while all of the table still works.

use super::{abi, bindings, command::Channel, error::EPROTO, raw_device};
use core::ptr::NonNull;
use kernel::{
    auxiliary,
    device::{Bound, Device},
    error::{from_result, to_result},
    io::{Io, IoRaw},
    prelude::*,
    sync::Arc,
};

/// The first half of the auxiliary device's name.
pub const MODULE_NAME: &CStr = c"cnuas_net";
/// The second half.
pub const DEVICE_NAME: &CStr = c"rdma";
/// Changes with any change to [`Table`] or [`Subscriber`].
pub const VERSION: u32 = 4;

const DOORBELL_PAGE: usize = abi::CNUAS_PAGE_SIZE as usize;

/// What `cnuas_net` offers. [`Link`] documents the entries; each function takes `context` first.
#[repr(C)]
#[allow(missing_docs)]
pub struct Table {
    pub version: u32,
    pub completion_vectors: u32,
    pub device: *mut bindings::device,
    pub info: abi::cnuas_device_info,
    pub netdev: *mut c_void,
    /// The mapping of the first doorbell page.
    pub doorbell_page: usize,
    pub context: *const c_void,
    pub execute:
        unsafe extern "C" fn(*const c_void, u32, *const u8, usize, *mut u8, usize) -> c_int,
    pub kill: unsafe extern "C" fn(*const c_void),
    pub is_alive: unsafe extern "C" fn(*const c_void) -> bool,
    pub subscribe: unsafe extern "C" fn(*const c_void, Subscriber) -> c_int,
    pub unsubscribe: unsafe extern "C" fn(*const c_void),
}

/// A [`Handler`], in the form that crosses modules. Each function takes `context` first.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Subscriber {
    pub context: *const c_void,
    pub event: unsafe extern "C" fn(*const c_void, &abi::cnuas_eqe),
    pub port_changed: unsafe extern "C" fn(*const c_void) -> c_int,
    pub died: unsafe extern "C" fn(*const c_void, bool),
}

/// Takes the device's events.
pub trait Handler: Send + Sync + 'static {
    /// An event of an RDMA object, as the device wrote it: nothing in it has been checked.
    ///
    /// It runs in an interrupt handler. The calls for one event queue are serialised.
    fn event(&self, event: &abi::cnuas_eqe);

    /// Something about the port may have changed. It may sleep. If it fails, it is called again.
    fn port_changed(&self) -> Result;

    /// The device is dead and will touch no memory again. It is called at most once, and may sleep.
    ///
    /// If it died of a reset, the auxiliary device is about to be replaced.
    fn died(&self, of_reset: bool);
}

/// The RDMA driver's handle on the adapter.
///
/// # Invariants
///
/// `table` is of this [`VERSION`], and it and all that it points at outlive the link.
#[derive(Clone)]
pub struct Link {
    table: NonNull<Table>,
}

// SAFETY: The table is constant, and any thread may call its functions.
unsafe impl Send for Link {}
// SAFETY: As above.
unsafe impl Sync for Link {}

impl Link {
    /// Finds the table of `device`, and refuses one of another version.
    ///
    /// # Safety
    ///
    /// `device` has matched [`MODULE_NAME`] and [`DEVICE_NAME`]. The link, its clones and its
    /// subscription are not used once the driver's data for `device` has been dropped.
    pub unsafe fn new(device: &auxiliary::Device<Bound>) -> Result<Self> {
        // SAFETY: The device is valid.
        let table = unsafe { bindings::dev_get_platdata(raw_device(device.as_ref())) };
        let table = NonNull::new(table).ok_or(ENODEV)?;
        // SAFETY: `cnuas_net` made the device, and every version of its table starts with this.
        let version = unsafe { *table.cast::<u32>().as_ptr() };
        if version != VERSION {
            dev_err!(
                device.as_ref(),
                "cnuas_net has interface {version}, not {VERSION}: build both modules together\n"
            );
            return Err(EPROTO);
        }
        // INVARIANT: `cnuas_net` keeps the table until the driver's data has been dropped.
        Ok(Self {
            table: table.cast(),
        })
    }

    fn table(&self) -> &Table {
        // SAFETY: By the invariant.
        unsafe { self.table.as_ref() }
    }

    /// The PCI function, which is the device for DMA.
    pub fn device(&self) -> &Device<Bound> {
        // SAFETY: A parent is bound for as long as its auxiliary device exists.
        unsafe { Device::from_raw(self.table().device.cast()) }
    }

    /// The port's registered `struct net_device`, which outlives the link.
    pub fn netdev(&self) -> *mut c_void {
        self.table().netdev
    }

    /// The device's limits, which have passed [`super::reports::check_device`].
    pub fn info(&self) -> abi::cnuas_device_info {
        self.table().info
    }

    /// How many event queues there are for completions: at least one.
    pub fn completion_vectors(&self) -> u32 {
        self.table().completion_vectors
    }

    /// The number of the event queue behind a completion vector.
    pub fn completion_eqn(&self, vector: u32) -> Option<u32> {
        (vector < self.completion_vectors()).then(|| abi::CNUAS_EQ_ASYNC + 1 + vector)
    }

    /// Writes `number` to one of `CNUAS_DOORBELL_*` in the kernel's page, which is context 0's.
    #[inline]
    pub fn ring(&self, doorbell: u32, number: u32) {
        if let Ok(page) = IoRaw::<DOORBELL_PAGE>::new(self.table().doorbell_page, DOORBELL_PAGE) {
            // SAFETY: By the invariant, the page is mapped.
            let page = unsafe { Io::from_raw(&page) };
            // An offset outside the page rings nothing.
            let _ = page.try_write32(number, doorbell as usize);
        }
    }

    /// False once the device is dead and will touch no memory again. It never sleeps.
    #[inline]
    pub fn is_alive(&self) -> bool {
        let table = self.table();
        // SAFETY: By the invariant.
        unsafe { (table.is_alive)(table.context) }
    }

    /// Sends events to `handler`. Fails if there is a handler already, or the device is dead.
    pub fn subscribe<H: Handler>(&self, handler: Arc<H>) -> Result<Subscription<H>> {
        let table = self.table();
        let subscriber = Subscriber {
            context: Arc::as_ptr(&handler).cast(),
            event: Subscription::<H>::event,
            port_changed: Subscription::<H>::port_changed,
            died: Subscription::<H>::died,
        };
        // SAFETY: By the invariant. The subscription keeps the handler until it has unsubscribed.
        to_result(unsafe { (table.subscribe)(table.context, subscriber) })?;
        Ok(Subscription {
            link: self.clone(),
            _handler: handler,
        })
    }
}

impl Channel for Link {
    fn execute(&self, opcode: u32, request: &[u8], reply: &mut [u8]) -> Result {
        let table = self.table();
        // SAFETY: By the invariant; and both buffers are valid for their lengths.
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

    fn kill(&self) {
        let table = self.table();
        // SAFETY: By the invariant.
        unsafe { (table.kill)(table.context) }
    }
}

/// Keeps events flowing to a handler. Dropping it waits for all of the handler's running calls.
pub struct Subscription<H: Handler> {
    link: Link,
    _handler: Arc<H>,
}

impl<H: Handler> Subscription<H> {
    /// # Safety
    ///
    /// `context` is that of a subscriber which has not been unsubscribed.
    unsafe extern "C" fn event(context: *const c_void, event: &abi::cnuas_eqe) {
        // SAFETY: The subscription still holds the handler.
        unsafe { &*context.cast::<H>() }.event(event);
    }

    /// # Safety
    ///
    /// As for [`Self::event`].
    unsafe extern "C" fn port_changed(context: *const c_void) -> c_int {
        // SAFETY: The subscription still holds the handler.
        let handler = unsafe { &*context.cast::<H>() };
        from_result(|| handler.port_changed().map(|()| 0))
    }

    /// # Safety
    ///
    /// As for [`Self::event`].
    unsafe extern "C" fn died(context: *const c_void, of_reset: bool) {
        // SAFETY: The subscription still holds the handler.
        unsafe { &*context.cast::<H>() }.died(of_reset);
    }
}

impl<H: Handler> Drop for Subscription<H> {
    fn drop(&mut self) {
        let table = self.link.table();
        // SAFETY: By the link's invariant.
        unsafe { (table.unsubscribe)(table.context) }
    }
}
