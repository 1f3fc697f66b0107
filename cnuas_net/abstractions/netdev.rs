// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ethernet devices with one transmit queue and one NAPI instance.
//!
//! C headers: `include/linux/netdevice.h`, `include/linux/etherdevice.h`

use super::{
    ethtool::{self, Ethtool},
    napi::{Napi, PollContext, Polled},
    on_unbind,
    skb::SkBuff,
};
use crate::common::{bindings, raw_device};
use core::{iter, marker::PhantomData, mem, ops::Deref, ptr::NonNull};
use kernel::{
    container_of,
    device::{Bound, Device},
    error::{from_result, to_result},
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc,
    },
    types::NotThreadSafe,
};

pub(crate) use bindings::rtnl_link_stats64 as Statistics;

/// An Ethernet address.
pub(crate) type MacAddress = [u8; 6];

/// The MTU that a device starts with.
pub(crate) const DEFAULT_MTU: u32 = bindings::ETH_DATA_LEN;

/// A driver's data for one device, and its `net_device_ops`.
#[vtable]
pub(crate) trait Operations: Send + Sync + Sized + 'static {
    /// The state that only [`Operations::poll`] needs, and so has no lock.
    type Poller: Send;

    /// Brings the device up, and ends with [`Rtnl::start_traffic`].
    fn open(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>) -> Result;

    /// Takes the device down, and begins with [`Rtnl::stop_traffic`].
    fn stop(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>);

    /// Prepares for an MTU within the device's range, which takes effect unless this fails.
    fn change_mtu(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>, mtu: u32) -> Result;

    /// Prepares for a valid address, which takes effect unless this fails.
    fn set_address(netdev: &Netdev<Self>, rtnl: &Rtnl<'_, Self>, address: MacAddress) -> Result;

    /// Notes which frames the stack wants. It may not sleep.
    fn set_rx_mode(netdev: &Netdev<Self>, mode: &RxMode<'_>);

    /// Sends or drops a frame. If `more`, another follows unless the queue stops. It may not sleep.
    fn transmit(netdev: &Netdev<Self>, parent: &Device<Bound>, skb: SkBuff, more: bool);

    /// Handles completions, and receives at most `budget` frames. It may not sleep.
    fn poll(
        netdev: &Netdev<Self>,
        context: &PollContext<'_, Self>,
        poller: &mut Self::Poller,
        budget: u32,
    ) -> Polled;

    /// Reads the counters. It may not sleep.
    fn statistics(netdev: &Netdev<Self>) -> Statistics;
}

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

impl<T: Operations + Ethtool> Netdev<T> {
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
            (*raw).netdev_ops = Callbacks::<T>::OPS;
            (*raw).ethtool_ops = ethtool::Callbacks::<T>::OPS;
            (*raw).max_mtu = max_mtu;
            bindings::netdev_add_priv_flags(raw, bindings::netdev_priv_flags_IFF_LIVE_ADDR_CHANGE);
            bindings::eth_hw_addr_set(raw, address.as_ptr());
            netdev.napi.add(&netdev);
        }
        netdev.set_carrier(false);
        Ok(netdev)
    }
}

impl<T: Operations> Netdev<T> {
    /// Shows the device to the stack until its parent is unbound. It works once for each device.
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

    /// Holds frames back in the stack.
    pub(crate) fn stop_queue(&self) {
        // SAFETY: The device is valid.
        unsafe { bindings::netif_stop_queue(self.as_raw()) }
    }

    /// Lets frames flow again, if they were held back.
    pub(crate) fn wake_queue(&self) {
        // SAFETY: The device is valid.
        unsafe { bindings::netif_wake_queue(self.as_raw()) }
    }
}

/// What a driver may do while the stack configures its device.
///
/// # Invariants
///
/// This thread holds the RTNL, and the device is registered.
pub(crate) struct Rtnl<'a, T: Operations> {
    netdev: &'a Netdev<T>,
    _thread: NotThreadSafe,
}

impl<'a, T: Operations> Rtnl<'a, T> {
    /// # Safety
    ///
    /// The caller is an operation of `raw`, a `Netdev<T>`, that runs under the RTNL for `'a`.
    unsafe fn from_raw(raw: *mut bindings::net_device) -> Self {
        Self {
            // SAFETY: The registration holds the device.
            netdev: unsafe { Netdev::from_raw(raw) },
            _thread: NotThreadSafe,
        }
    }

    /// The device for DMA.
    pub(crate) fn parent(&self) -> &'a Device<Bound> {
        // SAFETY: By the invariant.
        unsafe { self.netdev.bound_parent() }
    }

    pub(crate) fn mtu(&self) -> u32 {
        // SAFETY: The RTNL keeps it still.
        unsafe { (*self.netdev.as_raw()).mtu }
    }

    pub(crate) fn address(&self) -> MacAddress {
        // SAFETY: An Ethernet device's address has this length, and the RTNL keeps it still.
        unsafe { *(*self.netdev.as_raw()).dev_addr.cast() }
    }

    /// Whether traffic has been started.
    pub(crate) fn has_traffic(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { self.netdev.napi.is_enabled() }
    }

    /// Lets the stack poll and transmit.
    pub(crate) fn start_traffic(&mut self, poller: T::Poller) {
        // SAFETY: By the invariant; and `Callbacks::stop` disables NAPI.
        unsafe { self.netdev.napi.enable(poller) };
        self.netdev.wake_queue();
    }

    /// Waits for the last poll and the last transmission, and returns the poller if there was one.
    pub(crate) fn stop_traffic(&mut self) -> Option<T::Poller> {
        // SAFETY: By the invariant. Polling ends first, because it wakes the queue.
        unsafe {
            let poller = self.netdev.napi.disable();
            bindings::netif_tx_disable(self.netdev.as_raw());
            poller
        }
    }
}

/// Which frames the stack wants, besides broadcasts and those for the device's address.
///
/// # Invariants
///
/// `raw` is valid, and its address lists are locked, for `'a`.
pub(crate) struct RxMode<'a> {
    raw: *mut bindings::net_device,
    _lock: PhantomData<&'a ()>,
}

impl RxMode<'_> {
    fn has(&self, flag: bindings::net_device_flags) -> bool {
        // SAFETY: By the invariant.
        unsafe { (*self.raw).flags & flag != 0 }
    }

    /// All frames. The stack also asks for this when it needs a second unicast address.
    pub(crate) fn is_promiscuous(&self) -> bool {
        self.has(bindings::net_device_flags_IFF_PROMISC)
    }

    /// Those of all groups.
    pub(crate) fn is_all_multicast(&self) -> bool {
        self.has(bindings::net_device_flags_IFF_ALLMULTI)
    }

    /// Those of these groups.
    pub(crate) fn groups(&self) -> impl Iterator<Item = MacAddress> + '_ {
        // SAFETY: By the invariant.
        let head = unsafe { &raw mut (*self.raw).mc.list };
        let mut link = head;
        // SAFETY: The list is locked, and each link but its head is in a `netdev_hw_addr`.
        iter::from_fn(move || unsafe {
            let next = (*link).next;
            (next != head).then(|| {
                link = next;
                let entry = container_of!(link, bindings::netdev_hw_addr, list);
                *(&raw const (*entry).addr).cast()
            })
        })
    }
}

struct Callbacks<T>(PhantomData<T>);

impl<T: Operations> Callbacks<T> {
    const OPS: &'static bindings::net_device_ops = &bindings::net_device_ops {
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_change_mtu: Some(Self::change_mtu),
        ndo_set_mac_address: Some(Self::set_mac_address),
        ndo_validate_addr: Some(bindings::eth_validate_addr),
        ndo_set_rx_mode: Some(Self::set_rx_mode),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_get_stats64: Some(Self::get_stats64),
        // SAFETY: Each operation is optional, and null when absent.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the stack calls this, as the operation of a `Netdev<T>`.
    unsafe extern "C" fn open(raw: *mut bindings::net_device) -> c_int {
        // SAFETY: This operation runs under the RTNL.
        let mut rtnl = unsafe { Rtnl::from_raw(raw) };
        from_result(|| T::open(rtnl.netdev, &mut rtnl).map(|()| 0))
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn stop(raw: *mut bindings::net_device) -> c_int {
        // SAFETY: This operation runs under the RTNL.
        let mut rtnl = unsafe { Rtnl::from_raw(raw) };
        T::stop(rtnl.netdev, &mut rtnl);
        // No poll may outlast the registration, whatever the driver did.
        rtnl.stop_traffic();
        0
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn change_mtu(raw: *mut bindings::net_device, mtu: c_int) -> c_int {
        // SAFETY: This operation runs under the RTNL.
        let mut rtnl = unsafe { Rtnl::from_raw(raw) };
        from_result(|| {
            let mtu = u32::try_from(mtu)?;
            T::change_mtu(rtnl.netdev, &mut rtnl, mtu)?;
            // SAFETY: The RTNL excludes other writers, and readers expect `WRITE_ONCE`.
            unsafe { (&raw mut (*raw).mtu).write_volatile(mtu) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn set_mac_address(raw: *mut bindings::net_device, to: *mut c_void) -> c_int {
        // SAFETY: This operation runs under the RTNL.
        let rtnl = unsafe { Rtnl::from_raw(raw) };
        from_result(|| {
            // SAFETY: `to` is a `sockaddr`, which holds the address behind its family.
            let address = unsafe {
                to_result(bindings::eth_prepare_mac_addr_change(raw, to))?;
                *to.byte_add(size_of::<bindings::sa_family_t>()).cast()
            };
            T::set_address(rtnl.netdev, &rtnl, address)?;
            // SAFETY: The change has been prepared.
            unsafe { bindings::eth_commit_mac_addr_change(raw, to) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn set_rx_mode(raw: *mut bindings::net_device) {
        // INVARIANT: This operation runs with the address lists locked.
        let mode = RxMode {
            raw,
            _lock: PhantomData,
        };
        // SAFETY: The registration holds the device.
        T::set_rx_mode(unsafe { Netdev::from_raw(raw) }, &mode);
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn start_xmit(
        skb: *mut bindings::sk_buff,
        raw: *mut bindings::net_device,
    ) -> bindings::netdev_tx_t {
        // SAFETY: The device is registered, and `NETDEV_TX_OK` tells the stack that the buffer is
        // ours. Softirqs are off, as `netdev_xmit_more` needs.
        let (netdev, parent, skb, more) = unsafe {
            let netdev = Netdev::<T>::from_raw(raw);
            let more = bindings::netdev_xmit_more();
            (netdev, netdev.bound_parent(), SkBuff::from_raw(skb), more)
        };
        T::transmit(netdev, parent, skb, more);
        bindings::netdev_tx_NETDEV_TX_OK
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn get_stats64(raw: *mut bindings::net_device, result: *mut Statistics) {
        // SAFETY: The registration holds the device, and `result` is valid for writes.
        unsafe { *result = T::statistics(Netdev::from_raw(raw)) };
    }
}
