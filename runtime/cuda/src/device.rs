// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A GPU's identity and attributes.

use std::ffi::{c_int, CStr};

use cnuasdev_client::{sys, Gpu, PciAddress};

use crate::driver;
use crate::error::{require, Error, Result};
use crate::primary::PrimaryContext;

// The values of `CUdevice_attribute` for which the answer is not always 0.
const GPU_OVERLAP: c_int = 15;
const MULTIPROCESSOR_COUNT: c_int = 16;
const CAN_MAP_HOST_MEMORY: c_int = 19;
const PCI_BUS_ID: c_int = 33;
const PCI_DEVICE_ID: c_int = 34;
const ASYNC_ENGINE_COUNT: c_int = 40;
const UNIFIED_ADDRESSING: c_int = 41;
const PCI_DOMAIN_ID: c_int = 50;
const CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: c_int = 91;
const HOST_REGISTER_SUPPORTED: c_int = 99;
const DMA_BUF_SUPPORTED: c_int = 124;
const HOST_NUMA_ID: c_int = 134;
const GPU_PCI_DEVICE_ID: c_int = 139;
const GPU_PCI_SUBSYSTEM_ID: c_int = 140;
const LAST_ATTRIBUTE: c_int = 161;

pub struct Device {
    pub gpu: Gpu,
    pub info: sys::cnuasdev_info_t,
    pub primary: PrimaryContext,
    /// `None` for the in-process GPU.
    address: Option<PciAddress>,
}

/// CUDA lets a program leave out either the domain or the function, which is then 0.
fn parse_pci_address(text: &str) -> Option<PciAddress> {
    let spellings = [text, &format!("0:{text}"), &format!("{text}.0")];
    let address = spellings.into_iter().find_map(PciAddress::parse);
    address.filter(|_| !text.contains('+'))
}

impl Device {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let info = gpu.info()?;
        Ok(Self {
            gpu,
            info,
            primary: PrimaryContext::new(gpu),
            address: (info.in_process == 0).then_some(gpu.pci_address()?),
        })
    }

    pub fn with_pci_bus_id(text: &CStr) -> Result<&'static Self> {
        let wanted = text.to_str().ok().and_then(parse_pci_address);
        require(wanted.is_some(), Error::INVALID_VALUE)?;
        let device = driver::devices()?.iter().find(|it| it.address == wanted);
        device.ok_or(Error::INVALID_DEVICE)
    }

    pub fn pci_bus_id(&self) -> Result<String> {
        Ok(self.address.ok_or(Error::NOT_SUPPORTED)?.to_string())
    }

    pub fn attribute(&self, attribute: c_int) -> Result<c_int> {
        require(
            (1..=LAST_ATTRIBUTE).contains(&attribute),
            Error::INVALID_VALUE,
        )?;
        let address = self.address.unwrap_or_default();
        Ok(match attribute {
            GPU_OVERLAP
            | ASYNC_ENGINE_COUNT
            | UNIFIED_ADDRESSING
            | CAN_MAP_HOST_MEMORY
            | HOST_REGISTER_SUPPORTED
            | CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM => 1,
            MULTIPROCESSOR_COUNT => self.info.sm_count.cast_signed(),
            PCI_DOMAIN_ID => address.domain.into(),
            PCI_BUS_ID => address.bus.into(),
            PCI_DEVICE_ID => address.device.into(),
            DMA_BUF_SUPPORTED => (self.info.in_process == 0).into(),
            HOST_NUMA_ID => -1,
            GPU_PCI_DEVICE_ID | GPU_PCI_SUBSYSTEM_ID => return Err(Error::NOT_SUPPORTED),
            // Each of the rest is a feature that we lack, such as managed memory, or a limit of
            // one. GPU_DIRECT_RDMA_SUPPORTED is among them: it promises that `ibv_reg_mr` takes a
            // device pointer.
            _ => 0,
        })
    }
}
