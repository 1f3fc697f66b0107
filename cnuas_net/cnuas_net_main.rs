// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The PCI function of a CnuasNIC adapter: its command and event queues, its netdev, and the
//! auxiliary device that `cnuas_ib` binds to.
//!
//! Start at [`Driver::probe`]. Each of its steps arranges to be undone when the function is
//! unbound, so removal takes the same steps backwards.
//!
//! Mutexes are taken in this order: the job of a task (the service, or the one that replaces the
//! auxiliary device); `RdmaClient::device`; `RdmaClient::sleeping`; the RTNL; the cached counters,
//! the DCB settings or `StartedRings`; `Device::commands`; `Device::state`.
//!
//! Spinlocks come after all mutexes: first an event queue's, then that queue's slot in
//! `RdmaClient`, then those of `cnuas_ib`.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod abstractions;
#[allow(unsafe_code)]
mod commands;
mod common;
mod device;
mod ethernet;
mod events;
#[allow(unsafe_code)]
mod fence;
#[cfg(CNUAS_KUNIT)]
mod kunit;
mod limits;
mod service;
mod service_requests;
mod vectors;

use abstractions::auxiliary::{self, RdmaClient};
use commands::QueryDevice;
use common::{abi, command::Channel, fault, irq::Vectors};
use device::Device;
use events::EventQueues;
use kernel::{device::Core, driver, pci, prelude::*, sync::Arc};
use service::DeviceService;

module! {
    type: Module,
    name: "cnuas_net",
    description: "CnuasNIC Ethernet driver",
    license: "Dual MIT/GPL",
}

#[pin_data]
struct Module {
    _faults: fault::FaultControls,
    #[pin]
    _driver: common::pci::Registration<Driver>,
}

impl kernel::InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _faults: fault::FaultControls::new(c"fail_cnuas_command"),
            _driver <- driver::Registration::new(common::adapter_table::MODULE_NAME, module),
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
    client: Arc<RdmaClient>,
}

impl common::pci::Driver for Driver {
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe(function: &pci::Device<Core>) -> Result<Self> {
        // Programs choose completion vectors by number, so a guest with one CPU gets all of them
        // too.
        let vectors = Vectors::allocate(function, abi::CNUAS_VECTORS)?;
        let device = Device::start(function, &vectors)?;
        let info = device.run(QueryDevice)?;
        let doorbell_bytes = function.resource_len(abi::CNUAS_BAR_DOORBELLS)?;
        let doorbell_pages = u32::try_from(doorbell_bytes / u64::from(abi::CNUAS_PAGE_SIZE))?;
        limits::check_device(&info, doorbell_pages).map_err(|figure| figure.log(device.log()))?;

        let client = Arc::pin_init(RdmaClient::new(), GFP_KERNEL)?;
        let event_queues = EventQueues::new(&vectors, &device, &client, &info)?;
        let completion_vectors = event_queues.completion_vectors();
        let netdev = ethernet::start(&vectors, &device, &info)?;
        DeviceService::start(function, &device, &client, event_queues, &netdev)?;
        auxiliary::register(
            function,
            device.clone(),
            client.clone(),
            netdev,
            info,
            completion_vectors,
        )?;
        Ok(Self { device, client })
    }

    fn shutdown(&self) {
        // Stop the service first, or it would report the retired device as dead.
        self.device.service().stop();
        self.device.retire();
    }

    fn reset_prepare(&self) {
        self.device.begin_reset();
    }

    /// Waits for the recovery, so that the adapter works again by the time the reset call returns.
    fn reset_done(&self) {
        self.device.end_reset();
        self.device.service().task.flush();
        self.client.wait_for_restart();
    }
}
