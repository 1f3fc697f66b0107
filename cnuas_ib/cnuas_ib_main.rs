// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The RDMA driver of CnuasNIC: an `ib_device` on the auxiliary device of `cnuas_net`.
//!
//! Each verbs object has a file, written against the abstractions in [`rdma`]. Programs call this
//! module only to create and change objects; they post and poll through the provider. Kernel
//! consumers use the same kind of rings through [`work_queue`], [`srq`] and [`cq`].
//!
//! Mutexes are taken in this order: a queue pair's state or groups, the ring of a CQ or a shared
//! queue, the port watcher's, or a dma-buf's reservation and then its region's key; then the
//! `AdapterHandle`'s, for each command. Apart from these, memory reclaim takes a page table's, and
//! then the `AdapterHandle`'s for fences. Nothing allocates or runs a command under those two.
//!
//! Spinlocks are taken in this order: an object's event handlers; a kernel CQ; a kernel work queue,
//! shared or not; a table of [`numbers`] or the table of address handles.

#![deny(unsafe_code)]

mod common;
#[allow(unsafe_code)]
mod rdma;

mod adapter;
mod ah;
#[allow(unsafe_code)]
mod commands;
mod context;
mod counters;
mod cq;
mod dm;
mod events;
mod key;
#[cfg(CNUAS_KUNIT)]
mod kunit;
mod mr;
mod mw;
mod numbers;
mod paging;
mod pd;
mod port;
mod qp;
mod raw_packet;
mod requests;
mod srq;
mod user_ring;
mod work_queue;
mod xrcd;

use adapter::Adapter;
use commands::QueryPort;
use common::{
    adapter_handle::Connection,
    adapter_table::{DEVICE_NAME, MODULE_NAME},
    command::Channel,
    on_unbind,
};
use kernel::{
    auxiliary,
    device::{Bound, Core},
    driver,
    prelude::*,
};
use rdma::{port::bond::BondWatcher, workers::Workers};

module! {
    type: Module,
    name: "cnuas_ib",
    description: "CnuasNIC RDMA driver",
    license: "Dual MIT/GPL",
    imports_ns: ["DMA_BUF"],
}

#[pin_data]
struct Module {
    #[pin]
    _bonds: BondWatcher,
    #[pin]
    _driver: driver::Registration<auxiliary::Adapter<Driver>>,
}

impl kernel::InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _bonds <- BondWatcher::new::<Adapter>(),
            _driver <- driver::Registration::new(c"cnuas_ib", module),
        })
    }
}

kernel::auxiliary_device_table!(
    AUXILIARY_TABLE,
    MODULE_AUXILIARY_TABLE,
    (),
    [(auxiliary::DeviceId::new(MODULE_NAME, DEVICE_NAME), ())]
);

struct Driver;

impl auxiliary::Driver for Driver {
    type IdInfo = ();

    const ID_TABLE: auxiliary::IdTable<()> = &AUXILIARY_TABLE;

    fn probe(device: &auxiliary::Device<Core>, (): &()) -> impl PinInit<Self, Error> {
        attach(device).map(|()| Self)
    }
}

/// Starts an RDMA device on the adapter behind `device`.
///
/// Unbinding undoes these steps backwards. Consumers wait for completions as they leave, so events
/// still flow while the device is unregistered, and RDMA stops last.
fn attach(device: &auxiliary::Device<Bound>) -> Result {
    let connection = Connection::new(device)?;
    let hardware = connection.handle();
    let port = hardware.run(QueryPort)?;
    let workers = Workers::start(device, c"cnuas_ib")?;
    let adapter = Adapter::start(&connection, port.mode, workers).map_err(|error| {
        match hardware.run(QueryPort) {
            // The mode has just changed, and `cnuas_net` is about to replace the auxiliary device.
            // Linux logs no error for `ENODEV`.
            Ok(now) if now.mode_changes != port.mode_changes => ENODEV,
            _ => error,
        }
    })?;
    connection.subscribe(adapter.clone())?;
    rdma::device::register(
        &THIS_MODULE,
        match connection.info().profile {
            common::abi::CNUAS_PROFILE_CONNECTX => "mlx5_",
            _ => "cnuas",
        },
        device,
        connection.netdev(),
        adapter.clone(),
        adapter.events.clone(),
    )?;
    let leaving = adapter.clone();
    on_unbind(device.as_ref(), move || qp::fail_connections(&leaving))?;
    // Consumers would never be told if the device had died before it was registered.
    if !hardware.is_alive() {
        return Err(ENODEV);
    }
    adapter.port_watcher.start(hardware, &adapter.events, port)
}
