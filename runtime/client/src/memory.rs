// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The calls that take only a pointer.

// libcnuasdev looks these pointers up, and never follows them.
#![allow(clippy::not_unsafe_ptr_arg_deref)]

use std::ffi::c_void;
use std::os::fd::{FromRawFd, OwnedFd};

use crate::{check, fetch, sys, Gpu, Result};

/// Device memory or pinned host memory, whichever library of the process made it.
#[derive(Clone, Copy)]
pub struct Allocation {
    /// The GPU that has the memory, or that pinned it first.
    pub gpu: Gpu,
    /// False for pinned host memory.
    pub is_on_device: bool,
    /// Its first byte.
    pub base: *mut c_void,
    /// Its size in bytes.
    pub size: usize,
    /// A number that no other allocation of the process ever has.
    pub id: u64,
}

impl Allocation {
    /// The allocation that `pointer` is in, if there is one.
    pub fn containing(pointer: *const c_void) -> Option<Self> {
        // SAFETY: `pointer` is only looked up, and `info` has room for the result.
        let info = fetch(|info| unsafe { sys::cnuasdev_query_pointer(pointer, info) }).ok()?;
        (info.kind != sys::CNUASDEV_MEMORY_UNKNOWN).then_some(Self {
            gpu: Gpu(info.index),
            is_on_device: info.kind == sys::CNUASDEV_MEMORY_DEVICE,
            base: info.base,
            size: info.size,
            id: info.id,
        })
    }

    /// The GPU whose own memory `pointer` is in, if there is one.
    pub fn owner_of(pointer: *const c_void) -> Option<Gpu> {
        let allocation = Self::containing(pointer)?;
        allocation.is_on_device.then_some(allocation.gpu)
    }
}

/// Frees device memory.
pub fn free(pointer: *mut c_void) -> Result {
    // SAFETY: libcnuasdev checks the pointer, and no Rust reference can point into device memory.
    check(unsafe { sys::cnuasdev_free(pointer) })
}

/// Frees what [`Gpu::allocate_host`] gave.
///
/// # Safety
///
/// Nothing uses the memory afterwards.
pub unsafe fn free_host(pointer: *mut c_void) -> Result {
    // SAFETY: The caller's promise. libcnuasdev checks the pointer.
    check(unsafe { sys::cnuasdev_host_free(pointer) })
}

/// Undoes [`Gpu::register`].
pub fn unregister(pointer: *mut c_void) -> Result {
    // SAFETY: libcnuasdev checks the pointer, and leaves the memory as it is.
    check(unsafe { sys::cnuasdev_host_unregister(pointer) })
}

/// Makes a dma-buf of device memory. Returns it with the offset of `pointer` in it.
pub fn export_dmabuf(pointer: *mut c_void, size: usize) -> Result<(OwnedFd, u64)> {
    // SAFETY: libcnuasdev checks the range, and `fd` and `offset` have room for the results.
    let (fd, offset) =
        fetch(|(fd, offset)| unsafe { sys::cnuasdev_export_dmabuf(pointer, size, fd, offset) })?;
    // SAFETY: The descriptor is new, and is the caller's to close.
    Ok((unsafe { OwnedFd::from_raw_fd(fd) }, offset))
}

/// Opens device memory to the GPU's peers on CnuasLink, with `CNUASDEV_LINK_*` flags.
pub fn export_to_peers(
    pointer: *mut c_void,
    size: usize,
    flags: u32,
) -> Result<sys::cnuasdev_remote_t> {
    // SAFETY: libcnuasdev checks the range, and `remote` has room for the result.
    fetch(|remote| unsafe { sys::cnuasdev_link_export(pointer, size, flags, remote) })
}

/// Undoes [`export_to_peers`].
pub fn revoke(remote: &sys::cnuasdev_remote_t) -> Result {
    // SAFETY: libcnuasdev only reads `remote`.
    check(unsafe { sys::cnuasdev_link_revoke(remote) })
}
