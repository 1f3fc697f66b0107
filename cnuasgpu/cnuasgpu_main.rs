// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The driver of CnuasGPU: `/dev/cnuasgpuN`, which `uapi/cnuasgpu-abi.h` specifies.
//!
//! Programs call this module to make and destroy objects, to ring doorbells and to sleep. Their
//! work goes through rings that only the device reads and checks. Start at [`file`], which has the
//! ioctls. [`gpu`] has what happens when the device is reset or goes away.
//!
//! Mutexes are taken in this order: the service's job; `Gpu::transition`; a process's `mmap_lock`;
//! a file's context; a context's resources; the `EpochChannel`'s; `Device::commands`;
//! `Device::state`. So nothing touches a program's memory while it holds a context's resources.
//!
//! `Aperture::is_open`, `Gpu::epoch`, a table of numbers and the locks of a dma-buf may each be
//! taken after the first five, and are never held during one of the GPU's commands.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod abstractions;
mod aperture;
mod buffer;
mod channel;
#[allow(unsafe_code)]
mod commands;
mod common;
mod context;
mod device;
mod epoch;
mod file;
mod gpu;
mod interrupts;
#[cfg(CNUAS_KUNIT)]
mod kunit;
mod numbers;
mod ranges;
mod reports;
mod resources;
mod sysfs;

use abstractions::miscdevice::OperationTable;
use common::{abi, fault, instance::InstanceNumber, on_unbind};
use file::GpuFile;
use gpu::Gpu;
use kernel::{device::Core, driver, page::PAGE_SIZE, pci, prelude::*, str::CString, sync::Arc};

module! {
    type: Module,
    name: "cnuasgpu",
    description: "CnuasGPU driver",
    license: "Dual MIT/GPL",
    imports_ns: ["DMA_BUF"],
}

const NAME: &CStr = c"cnuasgpu";
/// Anybody may use a GPU, as anybody may use an adapter: contexts keep programs apart.
const NODE_MODE: u16 = 0o666;

static FILE_OPERATIONS: OperationTable<GpuFile> = OperationTable::new(&THIS_MODULE);

#[pin_data]
struct Module {
    _faults: fault::FaultControls,
    #[pin]
    _driver: common::pci::Registration<Driver>,
}

impl kernel::InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _faults: fault::FaultControls::new(c"fail_cnuasgpu_command"),
            _driver <- driver::Registration::new(NAME, module),
        })
    }
}

static_assert!(PAGE_SIZE == abi::CNUASGPU_PAGE_SIZE as usize);
static_assert!(pci::Vendor::REDHAT_QUMRANET.as_raw() as u32 == abi::CNUASGPU_PCI_VENDOR);

kernel::pci_device_table!(
    PCI_TABLE,
    MODULE_PCI_TABLE,
    (),
    [(
        pci::DeviceId::from_id(pci::Vendor::REDHAT_QUMRANET, abi::CNUASGPU_PCI_DEVICE),
        ()
    )]
);

struct Driver(Arc<Gpu>);

impl common::pci::Driver for Driver {
    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe(function: &pci::Device<Core>) -> Result<Self> {
        let number = InstanceNumber::allocate()?;
        let name = CString::try_from_fmt(fmt!("cnuasgpu{}", number.get()))?;
        on_unbind(function.as_ref(), move || drop(number))?;
        let gpu = Gpu::start(function)?;
        FILE_OPERATIONS.register(
            function.as_ref(),
            name,
            NODE_MODE,
            &sysfs::ATTRIBUTES,
            gpu.clone(),
        )?;
        Ok(Self(gpu))
    }

    fn shutdown(&self) {
        self.0.halt();
    }

    fn reset_prepare(&self) {
        self.0.begin_reset();
    }

    fn reset_done(&self) {
        self.0.end_reset();
    }
}
