// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The netdev: its configuration and its link. The other files here move and count its frames.

mod buffer_queue;
mod counters;
mod dcb;
mod filter;
mod queues;
mod receive;
mod transmit;

use crate::{
    abstractions::{
        ethtool::Ethtool,
        napi::{PollContext, Polled},
        netdev::{MacAddress, Netdev, DEFAULT_MTU},
        operations::{Operations, Rtnl, RxMode, Statistics},
        skb::SkBuff,
    },
    commands::{QueryEthCounters, QueryPfc, SetEthFilter, SetEthPort},
    common::{
        abi,
        command::Channel,
        irq::Vectors,
        spinlock::{new_irq_spinlock, IrqSpinLock},
    },
    device::Device,
    service_requests::ServiceRequest,
    vectors,
};
use counters::Counters;
use kernel::{
    device::Bound,
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use queues::{EthernetRings, Poller};
use transmit::Transmitter;

/// The bytes that a frame may have beyond the MTU: an Ethernet header and a VLAN tag.
const FRAME_OVERHEAD: u32 = 14 + 4;

/// Registers the netdev without carrier, until the function is unbound.
pub(crate) fn start(
    vectors: &Vectors<'_>,
    device: &Arc<Device>,
    info: &abi::cnuas_device_info,
) -> Result<Arc<Netdev<EthernetPort>>> {
    let function = vectors.function();
    let max_mtu = info.max_frame.saturating_sub(FRAME_OVERHEAD);
    let max_mtu = max_mtu.min(u16::MAX.into());
    let port = try_pin_init!(EthernetPort {
        device: device.clone(),
        firmware_version: info.firmware_version,
        speed: Atomic::new(0),
        transmitter <- Transmitter::new(),
        filter <- new_irq_spinlock!(abi::cnuas_eth_filter::default()),
        dcb <- new_mutex!(dcb::DcbSettings::default()),
        counters: Counters::new(),
        device_counters <- new_mutex!((Default::default(), Default::default())),
    });
    let netdev = Netdev::new(function.as_ref(), info.mac, max_mtu, port)?;
    netdev.configure(info.mac, DEFAULT_MTU)?;

    let owned = netdev.clone();
    let poll = move || owned.schedule_poll();
    vectors.request(vectors::ETHERNET, c"ethernet", poll)?;
    netdev.register(function.as_ref())?;
    Ok(netdev)
}

/// The driver's data for the netdev.
#[pin_data]
pub(crate) struct EthernetPort {
    device: Arc<Device>,
    firmware_version: [u16; 3],
    /// In Mbit/s, and zero while the link is down.
    speed: Atomic<u32>,
    #[pin]
    transmitter: Transmitter,
    /// The filter that the stack last asked for. The stack asks in a context that may not sleep, so
    /// the service passes the filter on to the device.
    #[pin]
    filter: IrqSpinLock<abi::cnuas_eth_filter>,
    #[pin]
    dcb: Mutex<dcb::DcbSettings>,
    counters: Counters,
    /// The device's counters as they were last read. If the device dies, `ethtool` goes on showing
    /// these.
    #[pin]
    device_counters: Mutex<(abi::cnuas_eth_counters, abi::cnuas_pfc)>,
}

impl EthernetPort {
    /// Makes the carrier follow the device's port.
    pub(crate) fn follow(netdev: &Netdev<Self>, port: &abi::cnuas_port_info) {
        let up = port.mode == abi::CNUAS_PORT_ETHERNET && port.link_up != 0;
        Self::set_link(netdev, up.then_some(port.speed));
    }

    /// Gives the device the filter that the stack last asked for.
    pub(crate) fn update_filter(&self) -> Result {
        let filter = self.filter.with(|filter| *filter);
        self.device.run(SetEthFilter(filter))
    }

    /// Turns the carrier off, and frees the frames that the dead device will never send. Sockets
    /// may be waiting for those to be freed.
    pub(crate) fn died(netdev: &Netdev<Self>) {
        Self::set_link(netdev, None);
        netdev.transmitter.replace_queue(netdev, None);
    }

    /// Gives a device that has been reset its settings again, and new rings if the netdev is up.
    pub(crate) fn restart(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>) -> Result {
        netdev.configure(rtnl.address(), rtnl.mtu())?;
        netdev.update_filter()?;
        netdev.restore_dcb()?;
        if rtnl.is_running() {
            EthernetRings::stop(netdev, rtnl);
            Self::open(netdev, rtnl)?;
        }
        Ok(())
    }

    fn set_link(netdev: &Netdev<Self>, speed: Option<u32>) {
        netdev.speed.store(speed.unwrap_or(0), Relaxed);
        netdev.set_carrier(speed.is_some());
    }

    fn configure(&self, mac: MacAddress, mtu: u32) -> Result {
        let mtu = mtu.try_into()?;
        self.device
            .run(SetEthPort(abi::cnuas_eth_port { mac, mtu }))
    }
}

#[vtable]
impl Operations for EthernetPort {
    type Poller = Poller;

    fn open(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>) -> Result {
        EthernetRings::allocate(netdev, rtnl.parent(), rtnl.mtu())?.start(rtnl)
    }

    fn stop(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>) {
        EthernetRings::stop(netdev, rtnl);
    }

    fn change_mtu(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>, mtu: u32) -> Result {
        if !rtnl.has_traffic() {
            return netdev.configure(rtnl.address(), mtu);
        }
        // The steps that can be expected to fail come first, so that a failure leaves the old rings
        // running.
        let queues = EthernetRings::allocate(netdev, rtnl.parent(), mtu)?;
        netdev.configure(rtnl.address(), mtu)?;
        EthernetRings::stop(netdev, rtnl);
        queues.start(rtnl).inspect_err(|_| netdev.device.kill())
    }

    fn set_address(netdev: &Netdev<Self>, rtnl: &Rtnl<'_, Self>, address: MacAddress) -> Result {
        netdev.configure(address, rtnl.mtu())
    }

    fn set_rx_mode(netdev: &Netdev<Self>, mode: &RxMode<'_>) {
        netdev.filter.with(|it| filter::fill(it, mode));
        netdev.device.service().request(ServiceRequest::SetFilter);
    }

    fn transmit(
        netdev: &Netdev<Self>,
        parent: &kernel::device::Device<Bound>,
        skb: SkBuff,
        more: bool,
    ) {
        netdev.transmitter.send(netdev, parent, skb, more);
    }

    fn poll(
        netdev: &Netdev<Self>,
        context: &PollContext<'_, Self>,
        poller: &mut Poller,
        budget: u32,
    ) -> Polled {
        poller.poll(netdev, context, budget)
    }

    fn statistics(netdev: &Netdev<Self>) -> Statistics {
        netdev.counters.statistics()
    }
}

#[vtable]
impl Ethtool for EthernetPort {
    const COUNTERS: &'static [&'static CStr] = counters::NAMES;

    fn read_counters(&self, values: &mut [u64]) {
        let mut last = self.device_counters.lock();
        let (port, pfc) = &mut *last;
        *port = self.device.run(QueryEthCounters).unwrap_or(*port);
        *pfc = self.device.run(QueryPfc).unwrap_or(*pfc);
        for (to, value) in values.iter_mut().zip(self.counters.with_device(port, pfc)) {
            *to = value;
        }
    }

    fn firmware_version(&self) -> Result<CString> {
        let [major, minor, patch] = self.firmware_version;
        CString::try_from_fmt(fmt!("{major}.{minor}.{patch}"))
    }

    fn speed(&self) -> Option<u32> {
        Some(self.speed.load(Relaxed)).filter(|&speed| speed != 0)
    }
}
