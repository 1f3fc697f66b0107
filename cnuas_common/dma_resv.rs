// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The lock that the exporter and all importers of a dma-buf share.
//!
//! C header: `include/linux/dma-resv.h`

use super::bindings;
use core::ptr;

/// Calls `work` with the reservation of `dma_buf` locked.
///
/// # Safety
///
/// `dma_buf` must be valid until this returns.
pub(crate) unsafe fn with_reservation<R>(
    dma_buf: *mut bindings::dma_buf,
    work: impl FnOnce() -> R,
) -> R {
    // SAFETY: By the caller's promise. The field never changes.
    let reservation = unsafe { (*dma_buf).resv };
    // SAFETY: The reservation lives as long as the dma-buf. Without a context, the call cannot
    // fail.
    unsafe { bindings::dma_resv_lock(reservation, ptr::null_mut()) };
    let result = work();
    // SAFETY: This undoes the call above.
    unsafe { bindings::dma_resv_unlock(reservation) };
    result
}
