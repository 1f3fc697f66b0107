// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The life of a GPU: starting it, watching its health, resets and removal.
//!
//! One rule shapes all of this: the GPU's memory, and the BAR's addresses, get no new owner while
//! an old one can still reach them. So the current [`Epoch`] ends before the device is revived and
//! before the function is unbound.

use crate::{
    abstractions::{pci::BarMemory, user_pages},
    common::{
        abi,
        device::{Condition, HEALTH_PERIOD_MS},
        irq::Vectors,
        on_unbind,
    },
    device::Device,
    epoch::{Epoch, Hardware},
    interrupts::Interrupts,
};
use kernel::{
    device::Core,
    pci,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
    time::msecs_to_jiffies,
};

#[pin_data]
pub(crate) struct Gpu {
    hardware: Hardware,
    /// Held while an epoch ends or begins, which can take long.
    #[pin]
    transition: Mutex<()>,
    /// `None` while the device does not run. It changes only with `transition` held.
    #[pin]
    epoch: Mutex<Option<Arc<Epoch>>>,
}

impl Gpu {
    /// Runs the GPU until the function is unbound.
    pub(crate) fn start(function: &pci::Device<Core>) -> Result<Arc<Self>> {
        user_pages::allow_long_segments(function.as_ref());
        let vectors = Vectors::allocate(function, abi::CNUASGPU_VECTORS)?;
        let hardware = Hardware {
            function: function.into(),
            bar: BarMemory::claim(function, abi::CNUASGPU_BAR_MEMORY, crate::NAME)?,
            device: Device::start(function, &vectors)?,
            interrupts: Interrupts::request(&vectors)?,
        };
        let epoch = Epoch::begin(&hardware)?;
        let gpu = pin_init!(Self {
            hardware,
            transition <- new_mutex!(()),
            epoch <- new_mutex!(Some(epoch)),
        });
        let gpu = Arc::pin_init(gpu, GFP_KERNEL)?;

        let owned = gpu.clone();
        on_unbind(function.as_ref(), move || owned.remove())?;
        let owned = gpu.clone();
        let service = gpu.device().service();
        service.set_job(Some(KBox::new(move || owned.supervise(), GFP_KERNEL)?));
        service.run_soon();
        Ok(gpu)
    }

    /// The epoch that a new file joins.
    pub(crate) fn epoch(&self) -> Result<Arc<Epoch>> {
        self.epoch.lock().clone().ok_or(ENODEV)
    }

    /// Linux is about to reset the function.
    pub(crate) fn begin_reset(&self) {
        let _transition = self.transition.lock();
        self.end_epoch(Device::begin_reset);
    }

    /// The announced reset is over. This waits for the recovery, so that the GPU can be opened
    /// again by the time the reset call returns.
    pub(crate) fn end_reset(&self) {
        self.device().end_reset();
        self.device().service().flush();
    }

    /// Stops the device's DMA, because the machine is shutting down. No memory will get a new
    /// owner, so this waits for no importer.
    pub(crate) fn halt(&self) {
        self.device().retire();
    }

    fn remove(&self) {
        self.device().service().set_job(None);
        let _transition = self.transition.lock();
        self.end_epoch(Device::retire);
    }

    /// The service's job. It runs periodically, and whenever the device's condition has changed.
    fn supervise(&self) {
        let _transition = self.transition.lock();
        let device = self.device();
        match device.check_health() {
            Condition::Running => device
                .service()
                .run_after(msecs_to_jiffies(HEALTH_PERIOD_MS)),
            Condition::WasReset => {
                self.end_epoch(|_| ());
                match device.revive().and_then(|()| Epoch::begin(&self.hardware)) {
                    Ok(epoch) => {
                        *self.epoch.lock() = Some(epoch);
                        dev_info!(device.log(), "the device is back after its reset\n");
                    }
                    Err(error) => {
                        device.give_up(fmt!("cannot restart it after a reset: {error:?}"));
                    }
                }
            }
            Condition::BeingReset | Condition::Dead | Condition::Retired => self.end_epoch(|_| ()),
        }
    }

    /// Ends the current epoch, if there is one, and calls `stop`. The caller holds `transition`.
    fn end_epoch(&self, stop: impl FnOnce(&Device)) {
        let epoch = self.epoch.lock().take();
        match epoch {
            Some(epoch) => epoch.end(|| stop(self.device())),
            None => stop(self.device()),
        }
    }

    fn device(&self) -> &Device {
        &self.hardware.device
    }
}
