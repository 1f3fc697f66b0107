// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPUs that the runtime has opened, and each thread's current one.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use cnuasdev_client::{check, required, store, sys, text_array, Gpu, Output};

use crate::error::{recorded, Error, Result};

const MAX_DEVICES: usize = 64;

/// The handle of each GPU that the runtime has opened, or null. There is no lock, because a thread
/// could be holding it when another forks.
static OPENED: [AtomicPtr<sys::cnuasdev_device>; MAX_DEVICES] =
    [const { AtomicPtr::new(null_mut()) }; MAX_DEVICES];

thread_local! {
    static CURRENT: Cell<c_int> = const { Cell::new(0) };
}

/// The handle of the thread's current device.
pub fn current() -> Result<sys::cnuasdev_t> {
    open(CURRENT.get())
}

/// The thread's current device, which this does not open.
pub fn current_gpu() -> Result<Gpu> {
    gpu(CURRENT.get())
}

/// The handle of a GPU, which is opened on first use. The runtime opens it only once, unlike
/// the methods of [`Gpu`], so that `cnuasShutdown` can give up exactly its own reference.
fn open(index: c_int) -> Result<sys::cnuasdev_t> {
    let slot = usize::try_from(index).ok().and_then(|it| OPENED.get(it));
    let slot = slot.ok_or(Error::INVALID_DEVICE)?;
    let handle = slot.load(Acquire);
    if !handle.is_null() {
        return Ok(handle);
    }
    forget_handles_at_fork()?;
    let handle = gpu(index)?.open()?;
    match slot.compare_exchange(null_mut(), handle, AcqRel, Acquire) {
        Ok(_) => Ok(handle),
        // Another thread was first.
        Err(first) => close(handle).map(|()| first),
    }
}

fn close(handle: sys::cnuasdev_t) -> Result {
    // SAFETY: libcnuasdev checks the handle.
    Ok(check(unsafe { sys::cnuasdev_close(handle) })?)
}

/// libcnuasdev starts afresh in the child of a fork, where the parent's handles mean nothing.
fn forget_handles_at_fork() -> Result {
    static IS_ARRANGED: AtomicBool = AtomicBool::new(false);

    extern "C" fn forget() {
        for slot in &OPENED {
            slot.store(null_mut(), Release);
        }
    }

    // Two threads may both get past this test. The child then forgets twice, which is harmless.
    if !IS_ARRANGED.load(Acquire) {
        // SAFETY: `forget` only stores to atomics, and this library is never unloaded.
        if unsafe { libc::pthread_atfork(None, None, Some(forget)) } != 0 {
            return Err(Error::MEMORY_ALLOCATION);
        }
        IS_ARRANGED.store(true, Release);
    }
    Ok(())
}

/// How many GPUs there are. None is an error.
fn count() -> Result<c_int> {
    let count = Gpu::count()?;
    (count > 0).then_some(count).ok_or(Error::NO_DEVICE)
}

fn gpu(index: c_int) -> Result<Gpu> {
    count()?;
    Ok(Gpu::new(index)?)
}

/// `cnuasDeviceProp`.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    total_global_mem: u64,
    multi_processor_count: u32,
    pci_domain: u32,
    pci_bus: u32,
    pci_device: u32,
    gpu_id: u32,
    in_process: u32,
    reserved: [u32; 32],
}

impl Properties {
    fn of(gpu: Gpu) -> Result<Self> {
        let (info, address) = (gpu.info()?, gpu.pci_address()?);
        Ok(Self {
            name: text_array(&gpu.name()?),
            uuid: info.uuid,
            total_global_mem: info.memory_size,
            multi_processor_count: info.sm_count,
            pci_domain: address.domain.into(),
            pci_bus: address.bus.into(),
            pci_device: address.device.into(),
            gpu_id: info.gpu_id,
            in_process: info.in_process,
            reserved: [0; 32],
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn cnuasInit() -> Error {
    recorded(|| current().map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasShutdown() -> Error {
    recorded(|| {
        let mut result = Ok(());
        for slot in &OPENED {
            let handle = slot.swap(null_mut(), AcqRel);
            if !handle.is_null() {
                result = result.and(close(handle));
            }
        }
        result
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetDeviceCount(output: Output<c_int>) -> Error {
    recorded(|| {
        let output = required(output)?.write(0);
        *output = count()?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetDevice(output: Output<c_int>) -> Error {
    recorded(|| Ok(store(output, CURRENT.get())?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasSetDevice(index: c_int) -> Error {
    recorded(|| open(index).map(|_| CURRENT.set(index)))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasGetDeviceProperties(output: Output<Properties>, index: c_int) -> Error {
    recorded(|| Ok(store(output, Properties::of(gpu(index)?)?)?))
}

#[unsafe(no_mangle)]
extern "C" fn cnuasDeviceSynchronize() -> Error {
    // SAFETY: libcnuasdev checks the handle.
    recorded(|| Ok(check(unsafe { sys::cnuasdev_synchronize(current()?) })?))
}
