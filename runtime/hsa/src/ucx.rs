// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The one exception to the rule that a device pointer faults on the CPU.
//!
//! When UCX allocates GPU memory itself, as it does for `ucx_perftest`, it takes the address of that
//! memory for its own handle (`uct_rocm_copy_mem_alloc`). To pack a remote key, it then reads two
//! pointers from the handle with the CPU. On AMD's GPUs it gets the first 16 bytes of the memory, and
//! makes no use of them. No setting of UCX 1.18 avoids the read.
//!
//! So the first page of such an allocation reads as zeros. It has no link to the GPU's memory. A
//! write to it still faults, and so does any access to a later page.

use std::ffi::{c_int, c_void, CStr};

use rustix::mm::{mprotect, MprotectFlags};

use crate::status::{Result, Status};

const MODULE: &str = "libuct_rocm";

fn is_loaded() -> bool {
    /// # Safety
    ///
    /// `object` is what `dl_iterate_phdr` passes.
    unsafe extern "C" fn is_module(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        _data: *mut c_void,
    ) -> c_int {
        // SAFETY: The loader describes each object with a C string, which is empty for the program.
        let path = unsafe { CStr::from_ptr((*object).dlpi_name) };
        path.to_string_lossy().contains(MODULE).into()
    }

    // SAFETY: The callback has the promised argument, and ignores the data.
    unsafe { libc::dl_iterate_phdr(Some(is_module), std::ptr::null_mut()) != 0 }
}

/// Makes the exception for a new allocation, if the process has UCX's module for ROCm.
///
/// # Safety
///
/// `base` is the start of an allocation of device memory.
pub unsafe fn allow_reading_handle(base: *mut c_void) -> Result {
    if !is_loaded() {
        return Ok(());
    }
    // SAFETY: libcnuasdev only reserves that page, and unmaps it when the memory is freed.
    let protected = unsafe { mprotect(base, 2 * size_of::<usize>(), MprotectFlags::READ) };
    protected.map_err(|_| Status::OUT_OF_RESOURCES)
}
