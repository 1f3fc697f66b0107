// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Polling a network device in softirq context.
//!
//! C header: `include/linux/netdevice.h`

use super::{netdev::Netdev, operations::Operations, skb::ReceivedFrame};
use crate::common::bindings;
use core::cell::{Cell, UnsafeCell};
use kernel::{
    device::{Bound, Device},
    prelude::*,
    types::Opaque,
};

/// How a poll ended.
pub(crate) enum Polled {
    /// There is more to do.
    Again,
    /// This many frames arrived, which is fewer than the budget. The next completion will raise an
    /// interrupt.
    Idle(u32),
}

/// A NAPI instance, and the state that only its polls touch.
///
/// # Invariants
///
/// While `enabled` is false, NAPI is disabled and `poller` belongs to the holder of the RTNL.
/// While it is true, `poller` belongs to whichever poll runs. The RTNL guards `enabled`.
#[pin_data]
pub(super) struct Napi<T: Operations> {
    #[pin]
    inner: Opaque<bindings::napi_struct>,
    enabled: Cell<bool>,
    poller: UnsafeCell<Option<T::Poller>>,
}

impl<T: Operations> Napi<T> {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            inner: Opaque::zeroed(),
            enabled: Cell::new(false),
            poller: UnsafeCell::new(None),
        })
    }

    /// Adds the instance to its device, disabled.
    ///
    /// # Safety
    ///
    /// This instance belongs to `netdev`, and none of its methods has been called before.
    pub(super) unsafe fn add(&self, netdev: &Netdev<T>) {
        // SAFETY: The instance is pinned, and `free_netdev` deletes it before it is dropped.
        unsafe { bindings::netif_napi_add(netdev.as_raw(), self.inner.get(), Some(Self::poll)) }
    }

    /// Asks for a poll, unless NAPI is disabled.
    pub(super) fn schedule(&self) {
        // SAFETY: The instance has been added.
        unsafe { bindings::napi_schedule(self.inner.get()) }
    }

    /// # Safety
    ///
    /// The caller holds the RTNL.
    pub(super) unsafe fn is_enabled(&self) -> bool {
        self.enabled.get()
    }

    /// Enables NAPI with `poller`, in place of any earlier poller, and schedules a first poll.
    ///
    /// # Safety
    ///
    /// The caller holds the RTNL. The device is registered, and calls `disable` when it stops.
    pub(super) unsafe fn enable(&self, poller: T::Poller) {
        // SAFETY: With NAPI disabled, the RTNL makes `poller` ours.
        unsafe {
            drop(self.disable());
            *self.poller.get() = Some(poller);
            self.enabled.set(true);
            bindings::napi_enable(self.inner.get());
            // In process context, a scheduled softirq runs only when bottom halves are enabled
            // again.
            bindings::local_bh_disable();
            self.schedule();
            bindings::local_bh_enable();
        }
    }

    /// Disables NAPI, waits for the last poll to end, and returns the poller.
    ///
    /// # Safety
    ///
    /// The caller holds the RTNL.
    pub(super) unsafe fn disable(&self) -> Option<T::Poller> {
        if self.enabled.replace(false) {
            // SAFETY: By the invariant, NAPI is enabled.
            unsafe { bindings::napi_disable(self.inner.get()) };
        }
        // SAFETY: With NAPI disabled, the RTNL makes `poller` ours.
        unsafe { (*self.poller.get()).take() }
    }

    /// # Safety
    ///
    /// Only NAPI calls this, for an instance that was added with it.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // Netpoll calls with a budget of zero, from any context, and then nothing may be received.
        let Ok(frames @ 1..) = u32::try_from(budget) else {
            return 0;
        };
        // SAFETY: The instance belongs to a `Netdev<T>`.
        let netdev = unsafe { Netdev::<T>::from_raw((*napi).dev) };
        let context = PollContext { netdev, napi };
        // SAFETY: By the invariant. The borrow ends before `napi_complete_done` lets another poll
        // in.
        let polled = match unsafe { &mut *netdev.napi().poller.get() } {
            Some(poller) => T::poll(netdev, &context, poller, frames),
            None => Polled::Idle(0),
        };
        match polled {
            Polled::Idle(received) if received < frames => {
                // SAFETY: This is the instance's poll, and it has budget left.
                unsafe { bindings::napi_complete_done(napi, received as c_int) };
                received as c_int
            }
            _ => budget,
        }
    }
}

/// What a driver may do during a poll.
///
/// # Invariants
///
/// `napi` is `netdev`'s, and this thread is polling it.
pub(crate) struct PollContext<'a, T: Operations> {
    netdev: &'a Netdev<T>,
    napi: *mut bindings::napi_struct,
}

impl<T: Operations> PollContext<'_, T> {
    /// The device for DMA.
    pub(crate) fn parent(&self) -> &Device<Bound> {
        // SAFETY: Only a registered device is polled.
        unsafe { self.netdev.bound_parent() }
    }

    /// Gives a frame to the stack, through GRO. `sum` is the ones' complement sum of all bytes
    /// after the Ethernet header.
    pub(crate) fn receive(&self, frame: ReceivedFrame, sum: [u8; 2]) {
        let (skb, netdev) = (frame.into_raw(), self.netdev.as_raw());
        // SAFETY: The buffer is ours and starts with an Ethernet header, and this is the poll.
        unsafe {
            if (&raw const (*netdev).features).read_volatile() & bindings::NETIF_F_RXCSUM != 0 {
                bindings::skb_set_csum(skb, u16::from_ne_bytes(sum));
                bindings::skb_set_ip_summed(skb, bindings::CHECKSUM_COMPLETE);
            }
            bindings::skb_set_protocol(skb, bindings::eth_type_trans(skb, netdev));
            bindings::napi_gro_receive(self.napi, skb);
        }
    }
}
