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
        self,
        ethtool::Ethtool,
        napi::{PollContext, Polled},
        netdev::{MacAddress, Netdev, DEFAULT_MTU},
        operations::{Operations, Rtnl, RxMode, Statistics},
        skb::SkBuff,
    },
    chores::Chore,
    common::{
        abi,
        command::{Channel, QueryEthCounters, QueryPfc, SetEthFilter, SetEthPort},
        spinlock::{new_irq_spinlock, IrqSpinLock},
        Plain,
    },
    device::Device,
    vectors,
};
use counters::Counters;
use kernel::{
    device::Bound,
    pci,
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};
use queues::{Poller, Queues};
use transmit::Transmitter;

/// What a frame has beyond its MTU: an Ethernet header and a VLAN tag.
const FRAME_OVERHEAD: u32 = 14 + 4;

/// Registers the netdev without carrier, until the function is unbound.
pub(crate) fn start(
    function: &pci::Device<Bound>,
    device: &Arc<Device>,
    info: &abi::cnuas_device_info,
) -> Result<Arc<Netdev<Port>>> {
    let max_mtu = info.max_frame.saturating_sub(FRAME_OVERHEAD);
    let max_mtu = max_mtu.min(u16::MAX.into());
    let port = try_pin_init!(Port {
        device: device.clone(),
        firmware_version: info.firmware_version,
        speed: Atomic::new(0),
        transmitter <- Transmitter::new(),
        filter <- new_irq_spinlock!(abi::cnuas_eth_filter::zeroed()),
        dcb <- new_mutex!(dcb::Settings::default()),
        counters: Counters::new(),
        device_counters <- new_mutex!((Plain::zeroed(), Plain::zeroed())),
    });
    let netdev = Netdev::new(function.as_ref(), info.mac, max_mtu, port)?;
    netdev.configure(info.mac, DEFAULT_MTU)?;

    let owned = netdev.clone();
    let poll = move || owned.schedule_poll();
    abstractions::irq::request_irq(function, vectors::ETHERNET, c"ethernet", poll)?;
    netdev.register(function.as_ref())?;
    Ok(netdev)
}

/// The driver's data for the netdev.
#[pin_data]
pub(crate) struct Port {
    device: Arc<Device>,
    firmware_version: [u16; 3],
    /// In Mbit/s, and zero while the link is down.
    speed: Atomic<u32>,
    #[pin]
    transmitter: Transmitter,
    /// What the stack last asked for. It asks where nothing may sleep, so the service passes it on.
    #[pin]
    filter: IrqSpinLock<abi::cnuas_eth_filter>,
    #[pin]
    dcb: Mutex<dcb::Settings>,
    counters: Counters,
    /// As last read, which is what a dead device goes on showing.
    #[pin]
    device_counters: Mutex<(abi::cnuas_eth_counters, abi::cnuas_pfc)>,
}

impl Port {
    /// Makes the carrier follow the device's port.
    pub(crate) fn follow(netdev: &Netdev<Self>, port: &abi::cnuas_port_info) {
        let up = port.mode == abi::CNUAS_PORT_ETHERNET && port.link_up != 0;
        Self::set_link(netdev, up.then_some(port.speed));
    }

    /// Gives the device the filter that the stack last asked for.
    pub(crate) fn update_filter(&self) -> Result {
        let filter = *self.filter.lock();
        self.device.run(SetEthFilter(filter))
    }

    /// Drops the carrier, and the frames that a dead device will never send: sockets wait for them.
    pub(crate) fn died(netdev: &Netdev<Self>) {
        Self::set_link(netdev, None);
        netdev.transmitter.replace_queue(netdev, None);
    }

    /// Tells a device that has been reset all that it knew, and gives it new queues.
    pub(crate) fn restart(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>) -> Result {
        netdev.configure(rtnl.address(), rtnl.mtu())?;
        netdev.update_filter()?;
        netdev.restore_dcb()?;
        if rtnl.is_running() {
            Queues::stop(netdev, rtnl);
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
impl Operations for Port {
    type Poller = Poller;

    fn open(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>) -> Result {
        Queues::allocate(netdev, rtnl.parent(), rtnl.mtu())?.start(rtnl)
    }

    fn stop(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>) {
        Queues::stop(netdev, rtnl);
    }

    fn change_mtu(netdev: &Netdev<Self>, rtnl: &mut Rtnl<'_, Self>, mtu: u32) -> Result {
        if !rtnl.has_traffic() {
            return netdev.configure(rtnl.address(), mtu);
        }
        // All that may fail comes first, and leaves the old queues running if it does.
        let queues = Queues::allocate(netdev, rtnl.parent(), mtu)?;
        netdev.configure(rtnl.address(), mtu)?;
        Queues::stop(netdev, rtnl);
        queues.start(rtnl).inspect_err(|_| netdev.device.kill())
    }

    fn set_address(netdev: &Netdev<Self>, rtnl: &Rtnl<'_, Self>, address: MacAddress) -> Result {
        netdev.configure(address, rtnl.mtu())
    }

    fn set_rx_mode(netdev: &Netdev<Self>, mode: &RxMode<'_>) {
        filter::fill(&mut netdev.filter.lock(), mode);
        netdev.device.chores().request(Chore::Filter);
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
impl Ethtool for Port {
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
