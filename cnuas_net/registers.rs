// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers in BAR 0. Writes are cheap and reads are not, so the data path only writes.

use crate::common::{abi, link::MODULE_NAME};
use kernel::{
    device::Bound, devres::Devres, dma::DmaAddress, io::poll::read_poll_timeout, pci, prelude::*,
    time::Delta,
};

/// What a device that is gone reads as.
const GONE: u32 = u32::MAX;

const RESET_POLL: Delta = Delta::from_millis(1);
const RESET_TIMEOUT: Delta = Delta::from_secs(10);

/// Once the function is unbound, it behaves like a device that is gone.
#[pin_data]
pub(crate) struct Registers {
    #[pin]
    bar: Devres<pci::Bar<{ abi::CNUAS_REGISTERS_SIZE as usize }>>,
}

impl Registers {
    pub(crate) fn map(function: &pci::Device<Bound>) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            bar <- function.iomap_region_sized(abi::CNUAS_BAR_REGISTERS, MODULE_NAME),
        })
    }

    fn read<const REGISTER: u32>(&self) -> u32 {
        self.bar
            .try_access_with(|bar| bar.read32(REGISTER as usize))
            .unwrap_or(GONE)
    }

    fn write<const REGISTER: u32>(&self, value: u32) {
        self.bar
            .try_access_with(|bar| bar.write32(value, REGISTER as usize));
    }

    /// The version of the hardware contract, unless the device is gone.
    pub(crate) fn version(&self) -> Option<u32> {
        Some(self.read::<{ abi::CNUAS_REG_VERSION }>()).filter(|&version| version != GONE)
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.read::<{ abi::CNUAS_REG_HEALTH }>() == abi::CNUAS_HEALTHY
    }

    /// Resets the device, and waits until it has done so or is gone.
    pub(crate) fn reset(&self) -> Result {
        let resets = || self.read::<{ abi::CNUAS_REG_RESET }>();
        let before = resets();
        self.write::<{ abi::CNUAS_REG_RESET }>(0);
        let done = |&now: &u32| now != before || now == GONE;
        read_poll_timeout(|| Ok(resets()), done, RESET_POLL, RESET_TIMEOUT).map(drop)
    }

    pub(crate) fn set_emulated(&self) {
        self.write::<{ abi::CNUAS_REG_EMULATED }>(1);
    }

    pub(crate) fn set_command_queue(&self, address: DmaAddress) {
        self.write::<{ abi::CNUAS_REG_COMMAND_LOW }>(address as u32);
        self.write::<{ abi::CNUAS_REG_COMMAND_HIGH }>((address >> 32) as u32);
    }

    pub(crate) fn ring_command_queue(&self) {
        self.write::<{ abi::CNUAS_REG_COMMAND_DOORBELL }>(0);
    }

    pub(crate) fn ring_event_queue(&self, eqn: u32) {
        self.write::<{ abi::CNUAS_REG_EQ_DOORBELL }>(eqn);
    }

    pub(crate) fn ring_transmit_queue(&self) {
        self.write::<{ abi::CNUAS_REG_ETH_DOORBELL }>(0);
    }
}
