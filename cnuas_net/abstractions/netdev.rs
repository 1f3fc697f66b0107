// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ethernet devices with one transmit queue and one NAPI instance.
//!
//! C headers: `include/linux/netdevice.h`, `include/linux/etherdevice.h`

use super::{
    dcb::{self, Dcb},
    ethtool::{self, Ethtool},
    napi::Napi,
    operations::{self, Operations},
};
use crate::common::{
    bindings::{self, raw_device},
    on_unbind,
};
use core::{ops::Deref, ptr::NonNull};
use kernel::{
    device::{Bound, Device},
    error::to_result,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// An Ethernet address.
pub(crate) type MacAddress = [u8; 6];

/// The MTU that a device starts with.
pub(crate) const DEFAULT_MTU: u32 = bindings::ETH_DATA_LEN;

/// The offloads that a device has, unless `ethtool --features` turns them off: all that a
/// [`TransmitFrame`](super::transmit_frame::TransmitFrame) can ask for, and the checksum of each
/// received frame.
const OFFLOADS: bindings::netdev_features_t = bindings::NETIF_F_SG
    | bindings::NETIF_F_HW_CSUM
    | bindings::NETIF_F_TSO
    | bindings::NETIF_F_TSO6
    | bindings::NETIF_F_TSO_ECN
    | bindings::NETIF_F_RXCSUM;

/// An allocated `net_device`.
///
/// # Invariants
///
/// The pointer is valid, and the device is not registered when this is dropped.
struct Allocation(NonNull<bindings::net_device>);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::free_netdev(self.0.as_ptr()) }
    }
}

/// An Ethernet device with its driver's data.
///
/// # Invariants
///
/// The device's private area points back here. It is registered only while `parent` is bound.
#[pin_data]
pub(crate) struct Netdev<T: Operations> {
    // Dropped first, because freeing the device unlinks `napi`.
    allocation: Allocation,
    parent: ARef<Device>,
    /// Not zero once registration has been tried.
    claimed: Atomic<u32>,
    #[pin]
    napi: Napi<T>,
    #[pin]
    data: T,
}

// SAFETY: A `net_device` belongs to no thread, and the data and the poller are `Send`.
unsafe impl<T: Operations> Send for Netdev<T> {}
// SAFETY: The safe methods may be called at any time, and the data is `Sync`.
unsafe impl<T: Operations> Sync for Netdev<T> {}

impl<T: Operations> Deref for Netdev<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

impl<T: Ethtool + Dcb> Netdev<T> {
    /// Makes a device without carrier, for [`Netdev::register`] to show to the stack.
    pub(crate) fn new(
        parent: &Device<Bound>,
        address: MacAddress,
        max_mtu: u32,
        data: impl PinInit<T, Error>,
    ) -> Result<Arc<Self>> {
        // SAFETY: Any size will do.
        let raw = unsafe { bindings::alloc_etherdev(size_of::<*const Self>() as c_int) };
        let allocation = Allocation(NonNull::new(raw).ok_or(ENOMEM)?);
        let netdev = Arc::pin_init(
            try_pin_init!(Self {
                allocation,
                parent: parent.into(),
                claimed: Atomic::new(0),
                napi <- Napi::new(),
                data <- data,
            }),
            GFP_KERNEL,
        )?;
        // SAFETY: Nobody else knows the device yet, and its private area has room for a pointer.
        unsafe {
            *bindings::netdev_priv(raw).cast() = Arc::as_ptr(&netdev);
            (*raw).dev.parent = raw_device(parent);
            (*raw).netdev_ops = operations::Callbacks::<T>::OPS;
            (*raw).ethtool_ops = ethtool::Callbacks::<T>::OPS;
            bindings::netdev_set_dcbnl_ops(raw, dcb::Callbacks::<T>::OPS);
            (*raw).max_mtu = max_mtu;
            (*raw).hw_features = OFFLOADS;
            (*raw).features = OFFLOADS | bindings::NETIF_F_HIGHDMA;
            (*raw).vlan_features = (*raw).features;
            bindings::netdev_add_priv_flags(raw, bindings::netdev_priv_flags_IFF_LIVE_ADDR_CHANGE);
            bindings::eth_hw_addr_set(raw, address.as_ptr());
            netdev.napi.add(&netdev);
        }
        netdev.set_carrier(false);
        Ok(netdev)
    }
}

impl<T: Operations> Netdev<T> {
    /// Registers the device with the stack, until its parent is unbound. A device can be registered
    /// only once.
    pub(crate) fn register(self: &Arc<Self>, parent: &Device<Bound>) -> Result {
        if raw_device(parent) != raw_device(&self.parent) || self.claimed.xchg(1, Relaxed) != 0 {
            return Err(EINVAL);
        }
        // SAFETY: The device is set up, and has never been registered.
        to_result(unsafe { bindings::register_netdev(self.as_raw()) })?;
        let netdev = self.clone();
        // SAFETY: This undoes the call above.
        on_unbind(parent, move || unsafe {
            bindings::unregister_netdev(netdev.as_raw());
        })
    }

    /// # Safety
    ///
    /// `raw` belongs to a `Netdev<T>` that outlives `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: By the invariant.
        unsafe { &**bindings::netdev_priv(raw).cast::<*const Self>() }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::net_device {
        self.allocation.0.as_ptr()
    }

    pub(super) fn napi(&self) -> &Napi<T> {
        &self.napi
    }

    /// # Safety
    ///
    /// The device's unregistration does not end while the result is in use.
    pub(super) unsafe fn bound_parent(&self) -> &Device<Bound> {
        // SAFETY: By the invariant.
        unsafe { self.parent.as_bound() }
    }

    /// Tells the stack whether the link is up.
    pub(crate) fn set_carrier(&self, up: bool) {
        let set = if up {
            bindings::netif_carrier_on
        } else {
            bindings::netif_carrier_off
        };
        // SAFETY: The device is valid.
        unsafe { set(self.as_raw()) }
    }

    /// Asks for a call of [`Operations::poll`], unless traffic is stopped.
    pub(crate) fn schedule_poll(&self) {
        self.napi.schedule();
    }

    /// Stops the transmit queue, so that the stack holds frames back.
    pub(crate) fn stop_queue(&self) {
        // SAFETY: The device is valid.
        unsafe { bindings::netif_stop_queue(self.as_raw()) }
    }

    /// Restarts the transmit queue, if it was stopped.
    pub(crate) fn wake_queue(&self) {
        // SAFETY: The device is valid.
        unsafe { bindings::netif_wake_queue(self.as_raw()) }
    }
}
