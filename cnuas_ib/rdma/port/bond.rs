// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Port events for a RoCE port whose netdev is part of a bond.
//!
//! The RDMA core raises `PORT_ACTIVE` and `PORT_ERR` when a netdev's state changes, but leaves that
//! to the driver if the netdev is in a bond. The core's cached port state would then go stale too.

use crate::rdma::{bindings, device::Driver};
use kernel::{error::to_result, prelude::*, types::Opaque};

/// Raises those events for all devices of one driver, until it is dropped.
///
/// # Invariants
///
/// `notifier` is registered for netdev events.
#[pin_data(PinnedDrop)]
pub(crate) struct BondWatcher {
    #[pin]
    notifier: Opaque<bindings::notifier_block>,
}

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for BondWatcher {}
// SAFETY: A shared reference permits nothing.
unsafe impl Sync for BondWatcher {}

impl BondWatcher {
    pub(crate) fn new<T: Driver>() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            notifier <- Opaque::try_ffi_init(|slot: *mut bindings::notifier_block| {
                let notifier = bindings::notifier_block {
                    notifier_call: Some(netdev_event::<T>),
                    ..Default::default()
                };
                // SAFETY: `slot` is valid for writes and pinned, and `drop` unregisters it.
                to_result(unsafe {
                    slot.write(notifier);
                    bindings::register_netdevice_notifier(slot)
                })
            }),
        })
    }
}

#[pinned_drop]
impl PinnedDrop for BondWatcher {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant, the notifier is registered.
        unsafe { bindings::unregister_netdevice_notifier(self.notifier.get()) };
    }
}

/// # Safety
///
/// Only the chain of netdev notifiers may call this.
unsafe extern "C" fn netdev_event<T: Driver>(
    _: *mut bindings::notifier_block,
    event: c_ulong,
    info: *mut c_void,
) -> c_int {
    let changes = [
        bindings::NETDEV_UP,
        bindings::NETDEV_CHANGE,
        bindings::NETDEV_DOWN,
    ];
    // SAFETY: The chain passes a valid netdev, with the RTNL held. The lookup returns null, or a
    // registered device that stays so until `ib_device_put`.
    unsafe {
        let netdev = bindings::netdev_notifier_info_to_dev(info);
        if changes.contains(&(event as u32)) && bindings::netif_is_lag_port(netdev) {
            let device = bindings::ib_device_get_by_netdev(netdev, T::ID);
            if !device.is_null() {
                // The core raises an event only if the state differs from the last one reported.
                bindings::ib_dispatch_port_state_event(device, netdev);
                bindings::ib_device_put(device);
            }
        }
    }
    bindings::NOTIFY_DONE as c_int
}
