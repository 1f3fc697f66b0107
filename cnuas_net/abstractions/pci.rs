// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `kernel::pci` lacks: shutdown and disabling.
//!
//! C header: `include/linux/pci.h`

use super::on_unbind;
use crate::common::bindings;
use core::{marker::PhantomData, ptr};
use kernel::{
    device::{Core, CoreInternal},
    dma::{Device as _, DmaMask},
    driver::{DriverLayout, RegistrationOps},
    pci,
    prelude::*,
    sync::aref::ARef,
    types::Opaque,
};

pub(super) fn raw(device: &pci::Device) -> *mut bindings::pci_dev {
    // `pci::Device` is a transparent wrapper.
    ptr::from_ref(device).cast_mut().cast()
}

/// Enables the function's BARs until it is unbound, and lets its DMA use all 64 bits.
pub(crate) fn enable(device: &pci::Device<Core>) -> Result {
    device.enable_device_mem()?;
    let owned = ARef::from(device);
    // SAFETY: The device is valid, and this undoes the call above.
    on_unbind(device.as_ref(), move || unsafe {
        bindings::pci_disable_device(raw(&owned));
    })?;
    // SAFETY: Bus callbacks are serialised, and probe calls this before it maps any memory.
    unsafe { device.dma_set_mask_and_coherent(DmaMask::new::<64>()) }
}

/// Forbids the function to touch memory.
pub(crate) fn clear_master(device: &pci::Device) {
    // SAFETY: The device is valid.
    unsafe { bindings::pci_clear_master(raw(device)) }
}

/// A PCI driver that is told when the machine halts, reboots or starts another kernel.
pub(crate) trait Shutdown: pci::Driver {
    /// Makes the device stop its DMA and its interrupts. The driver stays bound.
    fn shutdown(&self);
}

/// [`pci::Adapter`], with the `shutdown` callback.
pub(crate) struct Adapter<T>(PhantomData<T>);

// SAFETY: The layout is that of the adapter which does the work.
unsafe impl<T: Shutdown + 'static> DriverLayout for Adapter<T> {
    type DriverType = kernel::bindings::pci_driver;
    type DriverData = T;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<T>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both calls are passed on to an adapter that keeps the trait's promises.
unsafe impl<T: Shutdown + 'static> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<Self::DriverType>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: Nobody else knows the driver yet, and the requirements are the same.
        unsafe {
            (*driver.get()).shutdown = Some(Self::shutdown);
            pci::Adapter::<T>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<Self::DriverType>) {
        // SAFETY: The requirements are the same.
        unsafe { pci::Adapter::<T>::unregister(driver) }
    }
}

impl<T: Shutdown + 'static> Adapter<T> {
    /// # Safety
    ///
    /// `device` is locked, and bound to this driver.
    unsafe extern "C" fn shutdown(device: *mut kernel::bindings::pci_dev) {
        // SAFETY: `pci::Device` is a transparent wrapper, and probe has stored a `T`.
        let driver = unsafe {
            let device = &*device.cast::<pci::Device<CoreInternal>>();
            device.as_ref().drvdata_borrow::<T>()
        };
        driver.shutdown();
    }
}
