// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `kernel::pci` lacks: shutdown, resets and disabling.
//!
//! C header: `include/linux/pci.h`

use super::on_unbind;
use crate::common::bindings;
use core::{marker::PhantomData, mem, ptr};
use kernel::{
    bindings::{pci_dev, pci_error_handlers},
    device::{Core, CoreInternal},
    dma::{Device as _, DmaMask},
    driver::{DriverLayout, RegistrationOps},
    error::to_result,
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

/// Allows the function to touch memory.
pub(crate) fn set_master(device: &pci::Device) {
    // SAFETY: The device is valid.
    unsafe { bindings::pci_set_master(raw(device)) }
}

/// Saves the configuration space for [`restore_configuration`].
pub(crate) fn save_configuration(device: &pci::Device<Core>) -> Result {
    // SAFETY: The device is valid, and locked.
    to_result(unsafe { bindings::pci_save_state(raw(device)) })
}

/// Restores the configuration space after a reset, and turns on the BARs.
pub(crate) fn restore_configuration(device: &pci::Device) {
    const COMMAND: c_int = bindings::PCI_COMMAND as c_int;
    let mut command = 0;
    // SAFETY: The device is valid. Linux saves a state for each function as it adds it.
    unsafe {
        bindings::pci_restore_state(raw(device));
        // Linux saves the state again before a reset, even if the BARs are off by then.
        bindings::pci_read_config_word(raw(device), COMMAND, &mut command);
        command |= bindings::PCI_COMMAND_MEMORY as u16;
        bindings::pci_write_config_word(raw(device), COMMAND, command);
    }
}

/// Whether the function's first BAR, of 64 bits, has lost its address, as it does in a reset.
pub(crate) fn has_lost_configuration(device: &pci::Device) -> bool {
    const FLAG_BITS: u32 = 4;
    let [low, high] = [bindings::PCI_BASE_ADDRESS_0, bindings::PCI_BASE_ADDRESS_1].map(|offset| {
        let mut word = u32::MAX;
        // SAFETY: The device is valid.
        unsafe { bindings::pci_read_config_dword(raw(device), offset as c_int, &mut word) };
        word
    });
    low >> FLAG_BITS == 0 && high == 0
}

/// The callbacks that [`pci::Driver`] lacks. The driver stays bound in all of them.
pub(crate) trait Callbacks: pci::Driver {
    /// The machine is about to halt, reboot or start another kernel. The device must stop its DMA
    /// and its interrupts.
    fn shutdown(&self);

    /// Linux is about to reset the function, or its bus.
    fn reset_prepare(&self);

    /// That reset is over, and Linux has restored the configuration space.
    fn reset_done(&self);
}

/// [`pci::Adapter`], with the [`Callbacks`].
pub(crate) struct Adapter<T>(PhantomData<T>);

// SAFETY: The layout is that of the adapter which does the work.
unsafe impl<T: Callbacks + 'static> DriverLayout for Adapter<T> {
    type DriverType = kernel::bindings::pci_driver;
    type DriverData = T;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<T>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both calls are passed on to an adapter that keeps the trait's promises.
unsafe impl<T: Callbacks + 'static> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<Self::DriverType>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: Nobody else knows the driver yet, and the requirements are the same.
        unsafe {
            (*driver.get()).shutdown = Some(Self::shutdown);
            (*driver.get()).err_handler = Self::ERROR_HANDLERS;
            pci::Adapter::<T>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<Self::DriverType>) {
        // SAFETY: The requirements are the same.
        unsafe { pci::Adapter::<T>::unregister(driver) }
    }
}

impl<T: Callbacks + 'static> Adapter<T> {
    const ERROR_HANDLERS: &'static pci_error_handlers = &pci_error_handlers {
        reset_prepare: Some(Self::reset_prepare),
        reset_done: Some(Self::reset_done),
        // SAFETY: Each callback is optional, and null when absent.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// `device` is locked, and bound to this driver, during `'a`.
    unsafe fn driver<'a>(device: *mut pci_dev) -> Pin<&'a T> {
        // SAFETY: `pci::Device` is a transparent wrapper, and probe has stored a `T`.
        unsafe {
            let device = &*device.cast::<pci::Device<CoreInternal>>();
            device.as_ref().drvdata_borrow::<T>()
        }
    }

    /// # Safety
    ///
    /// `device` is locked, and bound to this driver.
    unsafe extern "C" fn shutdown(device: *mut pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::driver(device) }.shutdown();
    }

    /// # Safety
    ///
    /// As for [`Self::shutdown`].
    unsafe extern "C" fn reset_prepare(device: *mut pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::driver(device) }.reset_prepare();
    }

    /// # Safety
    ///
    /// As for [`Self::shutdown`].
    unsafe extern "C" fn reset_done(device: *mut pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::driver(device) }.reset_done();
    }
}
