// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The PCI function of a CnuasNIC adapter: its command and event queues, its netdev, and the
//! auxiliary device that `cnuas_ib` binds to.
//!
//! Start at [`Driver::attach`]. Each of its steps arranges to be undone when the function is
//! unbound, so removal takes the same steps backwards.
//!
//! Locks, outermost first: the service's job or the one that replaces the auxiliary device, that
//! device's place, the listener's mutex, the RTNL, the cached counters or the DCB settings, the
//! command queue, the device's life.
//! Spinlocks come last: an event queue's, then its slot in the listener, then those of `cnuas_ib`.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod abstractions;
mod chores;
#[path = "../cnuas_common/command_queue.rs"]
mod command_queue;
#[path = "../cnuas_common/mod.rs"]
mod common;
mod device;
mod ethernet;
mod events;
mod injection;
#[cfg(CNUAS_KUNIT)]
mod kunit;
mod registers;
mod service;
mod vectors;

use abstractions::{
    auxiliary::{self, Listener},
    fault,
};
use common::{abi, command::Channel, command::QueryDevice, reports};
use device::Device;
use events::EventQueues;
use kernel::{device::Core, driver, pci, prelude::*, sync::Arc};
use service::Service;

module! {
    type: Module,
    name: "cnuas_net",
    description: "CnuasNIC Ethernet driver",
    license: "Dual MIT/GPL",
}

#[pin_data]
struct Module {
    _faults: fault::Controls,
    #[pin]
    _driver: driver::Registration<abstractions::pci::Adapter<Driver>>,
}

impl kernel::InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _faults: fault::Controls::new(injection::NAME),
            _driver <- driver::Registration::new(common::link::MODULE_NAME, module),
        })
    }
}

static_assert!(pci::Vendor::REDHAT_QUMRANET.as_raw() as u32 == abi::CNUAS_PCI_VENDOR);

kernel::pci_device_table!(
    PCI_TABLE,
    MODULE_PCI_TABLE,
    (),
    [(
        pci::DeviceId::from_id(pci::Vendor::REDHAT_QUMRANET, abi::CNUAS_PCI_DEVICE),
        ()
    )]
);

struct Driver {
    device: Arc<Device>,
    listener: Arc<Listener>,
}

impl Driver {
    fn attach(function: &pci::Device<Core>) -> Result<Self> {
        abstractions::pci::enable(function)?;
        vectors::allocate(function)?;
        let device = Device::start(function)?;
        let info = device.run(QueryDevice)?;
        let doorbell_bytes = function.resource_len(abi::CNUAS_BAR_DOORBELLS)?;
        let doorbell_pages = u32::try_from(doorbell_bytes / u64::from(abi::CNUAS_PAGE_SIZE))?;
        reports::check_device(&info, doorbell_pages).map_err(|figure| figure.log(device.log()))?;

        let listener = Arc::pin_init(Listener::new(), GFP_KERNEL)?;
        let event_queues = EventQueues::start(function, &device, &listener, &info)?;
        let completion_vectors = event_queues.completion_vectors();
        let netdev = ethernet::start(function, &device, &info)?;
        Service::start(function, &device, &listener, event_queues, &netdev)?;
        auxiliary::register(
            function,
            device.clone(),
            listener.clone(),
            netdev,
            info,
            completion_vectors,
        )?;
        Ok(Self { device, listener })
    }
}

impl pci::Driver for Driver {
    type IdInfo = ();
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe(function: &pci::Device<Core>, (): &()) -> impl PinInit<Self, Error> {
        Self::attach(function)
    }
}

impl abstractions::pci::Callbacks for Driver {
    fn shutdown(&self) {
        // First, so that nobody takes the silence for a failure.
        self.device.chores().stop();
        self.device.retire();
    }

    fn reset_prepare(&self) {
        self.device.begin_reset();
    }

    /// Whoever has asked for the reset finds the adapter working again when that call returns.
    fn reset_done(&self) {
        self.device.end_reset();
        self.device.chores().task.flush();
        self.listener.wait_for_restart();
    }
}
