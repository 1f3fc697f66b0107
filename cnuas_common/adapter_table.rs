// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The interface between the two modules: a table of functions that `cnuas_net` attaches to its
//! auxiliary device as platform data. `adapter_handle.rs` is the safe way for `cnuas_ib` to use it.
//!
//! Neither module links against the other. When `cnuas_net` lets go of an adapter, it unbinds the
//! auxiliary device first, while the whole table still works.

use super::abi;
use kernel::prelude::*;

/// The auxiliary device is called `MODULE_NAME.DEVICE_NAME.N`, where N is the adapter's number.
pub(crate) const MODULE_NAME: &CStr = c"cnuas_net";
pub(crate) const DEVICE_NAME: &CStr = c"rdma";
/// Changes with any change to [`AdapterTable`] or [`Subscriber`].
pub(crate) const VERSION: u32 = 6;

/// The size of the mapping at [`AdapterTable::doorbell_page`].
pub(crate) const DOORBELL_PAGE: usize = abi::CNUAS_PAGE_SIZE as usize;

/// What `cnuas_net` offers. Each function takes `context` as its first argument.
#[repr(C)]
pub(crate) struct AdapterTable {
    /// [`VERSION`]. Every version of the table starts with this field.
    pub(crate) version: u32,
    /// How many event queues there are for completions: at least one.
    pub(crate) completion_vectors: u32,
    /// The device's limits, which `cnuas_net` has checked.
    pub(crate) info: abi::cnuas_device_info,
    /// The port's registered `struct net_device`.
    pub(crate) netdev: *mut c_void,
    /// The kernel address of the first doorbell page, which is context 0's.
    pub(crate) doorbell_page: usize,
    pub(crate) context: *const c_void,
    /// This and the next two are the methods of [`Channel`](super::command::Channel).
    pub(crate) execute:
        unsafe extern "C" fn(*const c_void, u32, *const u8, usize, *mut u8, usize) -> c_int,
    pub(crate) kill: unsafe extern "C" fn(*const c_void),
    pub(crate) is_alive: unsafe extern "C" fn(*const c_void) -> bool,
    /// Returns once the device has stopped using what its page tables no longer map. It may sleep,
    /// but waits for no command and allocates nothing. Calls must not overlap.
    pub(crate) fence: unsafe extern "C" fn(*const c_void),
    /// Starts the flow of events. It fails if there is a subscriber already, or the device is dead.
    pub(crate) subscribe: unsafe extern "C" fn(*const c_void, Subscriber) -> c_int,
    /// Ends the flow of events, and waits for the subscriber's running calls.
    pub(crate) unsubscribe: unsafe extern "C" fn(*const c_void),
}

/// The methods of an `EventHandler` of `adapter_handle.rs`, in a form that can cross modules. Each
/// function takes `context` as its first argument.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Subscriber {
    pub(crate) context: *const c_void,
    pub(crate) event: unsafe extern "C" fn(*const c_void, &abi::cnuas_eqe),
    pub(crate) port_changed: unsafe extern "C" fn(*const c_void) -> c_int,
    pub(crate) died: unsafe extern "C" fn(*const c_void, bool),
}
