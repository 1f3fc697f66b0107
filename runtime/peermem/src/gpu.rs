// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU's side: dma-bufs of device memory, from libcnuasdev.

use std::ffi::{c_int, c_void};
use std::os::fd::OwnedFd;
use std::ptr::null_mut;

use cnuasdev_client::{self as client, fetch, sys, Allocation, Failure};

use crate::{Errno, Result};

fn errno(Failure(status): Failure) -> Errno {
    match status {
        sys::CNUASDEV_ERROR_INVALID_VALUE | sys::CNUASDEV_ERROR_BAD_ENVIRONMENT => libc::EINVAL,
        sys::CNUASDEV_ERROR_OUT_OF_MEMORY => libc::ENOMEM,
        sys::CNUASDEV_ERROR_NOT_SUPPORTED => libc::EOPNOTSUPP,
        sys::CNUASDEV_ERROR_NOT_PERMITTED => libc::EACCES,
        sys::CNUASDEV_ERROR_INVALID_DEVICE
        | sys::CNUASDEV_ERROR_DEVICE_LOST
        | sys::CNUASDEV_ERROR_NO_DRIVER => libc::ENODEV,
        _ => libc::EIO,
    }
}

/// A dma-buf that holds a range of device memory.
pub struct Dmabuf {
    pub file: OwnedFd,
    /// Where the range starts in it.
    pub offset: u64,
}

impl Dmabuf {
    pub fn export(pointer: *mut c_void, size: usize) -> Result<Self> {
        if pointer.is_null() || size == 0 {
            return Err(libc::EINVAL);
        }
        let allocation = Allocation::containing(pointer).filter(|it| it.is_on_device);
        // libcnuasdev would allow the rest of the last page too, which would hide an overrun.
        let end = allocation.map_or(0, |it| it.base.addr() + it.size);
        if size > end.saturating_sub(pointer.addr()) {
            return Err(libc::EFAULT);
        }
        let (file, offset) = client::export_dmabuf(pointer, size).map_err(errno)?;
        Ok(Self { file, offset })
    }
}

/// A page of device memory to try a registration with. It keeps its GPU open.
pub struct TrialPage {
    device: sys::cnuasdev_t,
    /// Null until the page has been allocated.
    pointer: *mut c_void,
}

impl TrialPage {
    pub const SIZE: usize = 4096;

    pub fn allocate(index: c_int) -> Result<Self> {
        let gpu = client::Gpu::new(index).map_err(errno)?;
        let (device, pointer) = (gpu.open().map_err(errno)?, null_mut());
        let mut page = Self { device, pointer };
        // SAFETY: The device is open, and `pointer` has room for the result.
        let pointer = fetch(|pointer| unsafe { sys::cnuasdev_alloc(device, Self::SIZE, pointer) });
        page.pointer = pointer.map_err(errno)?;
        Ok(page)
    }

    pub fn pointer(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for TrialPage {
    fn drop(&mut self) {
        // SAFETY: Both are ours, and libcnuasdev refuses a null pointer.
        unsafe {
            sys::cnuasdev_free(self.pointer);
            sys::cnuasdev_close(self.device);
        }
    }
}
