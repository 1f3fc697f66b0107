// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! PCI drivers, with what `kernel::pci` lacks: shutdown, resets, and disabling the function.
//!
//! C header: `include/linux/pci.h`

use super::{bindings, on_unbind};
use core::{marker::PhantomData, mem, ptr};
use kernel::{
    bindings::{pci_dev, pci_error_handlers},
    device::{Core, CoreInternal},
    dma::{Device as _, DmaMask},
    driver::{self, DriverLayout, RegistrationOps},
    error::to_result,
    pci,
    prelude::*,
    sync::aref::ARef,
    types::Opaque,
};

/// Returns the `struct pci_dev` behind `device`.
pub(crate) fn raw(device: &pci::Device) -> *mut bindings::pci_dev {
    // `pci::Device` is a transparent wrapper.
    ptr::from_ref(device).cast_mut().cast()
}

/// Turns bus mastering off, so that the function cannot touch memory.
pub(crate) fn clear_master(device: &pci::Device) {
    // SAFETY: The device is valid.
    unsafe { bindings::pci_clear_master(raw(device)) }
}

/// Turns bus mastering on, so that the function can touch memory.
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
        // Linux saves the state again just before a reset, when the BARs may be off already. So the
        // restored state may have them off too.
        bindings::pci_read_config_word(raw(device), COMMAND, &mut command);
        command |= bindings::PCI_COMMAND_MEMORY as u16;
        bindings::pci_write_config_word(raw(device), COMMAND, command);
    }
}

/// Whether the function's first BAR, which is 64 bits wide, has lost its address. A reset does
/// that.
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

/// A driver's data for one PCI function. The function stays bound during all the callbacks.
pub(crate) trait Driver: Send + Sync + Sized + 'static {
    /// The functions that the driver binds to.
    const ID_TABLE: pci::IdTable<()>;

    /// Starts on `function`, whose BARs are enabled and whose DMA may use all 64 address bits.
    fn probe(function: &pci::Device<Core>) -> Result<Self>;

    /// The machine is about to halt, reboot or start another kernel. The device must stop its DMA
    /// and its interrupts.
    fn shutdown(&self);

    /// Linux is about to reset the function, or its bus.
    fn reset_prepare(&self);

    /// The announced reset is over, and Linux has restored the configuration space.
    fn reset_done(&self);
}

/// Keeps a [`Driver`] registered with the PCI core.
pub(crate) type Registration<T> = driver::Registration<Adapter<T>>;

/// A [`Driver`] in the form that `kernel::pci` knows.
pub(crate) struct DriverData<T>(T);

impl<T: Driver> pci::Driver for DriverData<T> {
    type IdInfo = ();

    const ID_TABLE: pci::IdTable<()> = T::ID_TABLE;

    fn probe(function: &pci::Device<Core>, (): &()) -> impl PinInit<Self, Error> {
        let enable = || {
            function.enable_device_mem()?;
            let owned = ARef::from(function);
            // SAFETY: The device is valid, and this undoes the call above.
            on_unbind(function.as_ref(), move || unsafe {
                bindings::pci_disable_device(raw(&owned));
            })?;
            // SAFETY: `T` has not seen the function yet, so nothing can be mapping memory for it.
            unsafe { function.dma_set_mask_and_coherent(DmaMask::new::<64>()) }
        };
        enable().and_then(|()| T::probe(function)).map(Self)
    }
}

/// Adds the callbacks for shutdown and resets to [`pci::Adapter`].
pub(crate) struct Adapter<T>(PhantomData<T>);

// SAFETY: The layout is that of `pci::Adapter`, which does the registration.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = kernel::bindings::pci_driver;
    type DriverData = DriverData<T>;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<DriverData<T>>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both calls are passed on to an adapter that keeps the trait's promises.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<Self::DriverType>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: Nobody else knows the driver yet, and the requirements are the same.
        unsafe {
            (*driver.get()).shutdown = Some(Self::shutdown);
            (*driver.get()).err_handler = Self::ERROR_HANDLERS;
            pci::Adapter::<DriverData<T>>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<Self::DriverType>) {
        // SAFETY: The requirements are the same.
        unsafe { pci::Adapter::<DriverData<T>>::unregister(driver) }
    }
}

impl<T: Driver> Adapter<T> {
    const ERROR_HANDLERS: &'static pci_error_handlers = &pci_error_handlers {
        reset_prepare: Some(Self::reset_prepare),
        reset_done: Some(Self::reset_done),
        // SAFETY: Each callback is optional, and null when absent.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// `device` is locked, and bound to this driver, during `'a`.
    unsafe fn driver<'a>(device: *mut pci_dev) -> &'a T {
        // SAFETY: `pci::Device` is a transparent wrapper, and probe has stored the driver's data.
        unsafe {
            let device = &*device.cast::<pci::Device<CoreInternal>>();
            &device
                .as_ref()
                .drvdata_borrow::<DriverData<T>>()
                .get_ref()
                .0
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
