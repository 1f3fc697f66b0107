// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The registers in BAR 0. Writes are cheap and reads are not, so the data path only writes.

use super::abi;
use kernel::{
    device::Bound,
    devres::Devres,
    dma::DmaAddress,
    io::poll::read_poll_timeout,
    pci,
    prelude::*,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};

/// The value of every register of a device that is gone.
const GONE: u32 = u32::MAX;

const RESET_POLL: Delta = Delta::from_millis(1);
const RESET_TIMEOUT: Delta = Delta::from_secs(10);
/// A read that takes this long to fail has timed out in QEMU, which by default waits for 5 s.
const SLOW_READ: Delta = Delta::from_secs(1);
/// How long to wait for a reset that the device can no longer confirm.
const UNCONFIRMED_RESET: Delta = Delta::from_millis(200);

/// The mapped registers. After the function is unbound, reads give [`GONE`] and writes do nothing.
#[pin_data]
pub(crate) struct Registers {
    #[pin]
    bar: Devres<pci::Bar<{ abi::CNUAS_REGISTERS_SIZE as usize }>>,
}

impl Registers {
    /// Maps the registers, and claims them in the name of `driver`.
    pub(crate) fn map<'a>(
        function: &'a pci::Device<Bound>,
        driver: &'a CStr,
    ) -> impl PinInit<Self, Error> + 'a {
        try_pin_init!(Self {
            bar <- function.iomap_region_sized(abi::CNUAS_BAR_REGISTERS, driver),
        })
    }

    pub(crate) fn read<const REGISTER: u32>(&self) -> u32 {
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

    /// How many resets have completed.
    pub(crate) fn resets(&self) -> u32 {
        self.read::<{ abi::CNUAS_REG_RESET }>()
    }

    /// Resets a device whose count of resets was `before`, and returns the new count. Fails with
    /// `ENODEV` if the device is gone, and with `ETIMEDOUT` if it ignores the request.
    ///
    /// A read gives all ones in two cases: the device is gone, or QEMU has timed out waiting for
    /// the device's process. In the second case the process may only be stopped, and would resume
    /// its DMA later. So a slow failure is retried, and the device counts as gone only when a read
    /// fails at once. That shows that the process has either ended or run again. If it has run
    /// again it will find the reset request, and this function gives it some time to carry that
    /// out.
    pub(crate) fn reset(&self, before: u32) -> Result<u32> {
        loop {
            self.write::<{ abi::CNUAS_REG_RESET }>(0);
            let asked = Instant::<Monotonic>::now();
            let is_done = |&now: &u32| now != before || now == GONE;
            match read_poll_timeout(|| Ok(self.resets()), is_done, RESET_POLL, RESET_TIMEOUT)? {
                GONE if asked.elapsed() >= SLOW_READ => {}
                GONE => break,
                now => return Ok(now),
            }
        }
        fsleep(UNCONFIRMED_RESET);
        Err(ENODEV)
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

    /// Rings one of the doorbells that only some kinds of device have.
    pub(crate) fn ring<const DOORBELL: u32>(&self, queue: u32) {
        self.write::<DOORBELL>(queue);
    }
}
