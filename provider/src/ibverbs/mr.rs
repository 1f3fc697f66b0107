// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions, which are wholly the kernel's.

use super::{library, object::Object, pointer, status, sys, Extended};
use crate::{errno::Errno, flaw::Flaw};
use cnuas_uapi::abi;
use std::ffi::{c_int, c_void};

/// A `verbs_mr` starts with its `ibv_mr`.
pub type MrObject = Object<sys::verbs_mr, ()>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.reg_mr = Some(reg_mr);
    ops.reg_dmabuf_mr = Some(reg_dmabuf_mr);
    ops.rereg_mr = Some(rereg_mr);
    ops.advise_mr = Some(advise_mr);
    ops.dereg_mr = Some(dereg_mr);
    ops.import_mr = Some(import_mr);
    ops.unimport_mr = Some(unimport_mr);
}

unsafe extern "C" fn reg_mr(
    pd: *mut sys::ibv_pd,
    start: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut sys::ibv_mr {
    let (mut command, mut response) = (Extended::new(()), Extended::new(()));
    let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
    let create = || {
        MrObject::create(|mr| {
            // SAFETY: The verbs' contract; `mr` is new, and both buffers have the sizes given.
            Errno::check(unsafe {
                library((*pd).context).ibv_cmd_reg_mr(
                    pd, start, length, iova, access, mr, command, size, reply, reply_size,
                )
            })
        })
    };
    let explain = |errno| Flaw::of_new_region(start as u64, length, access.unsigned_abs(), errno);
    // SAFETY: The verbs' contract. The region is whole, or null.
    unsafe {
        let mr = MrObject::make((*pd).context, abi::CNUAS_VERB_REG_MR, create, explain);
        if !mr.is_null() {
            let is_plain =
                iova == start as u64 && access.unsigned_abs() & sys::IBV_ACCESS_ZERO_BASED == 0;
            set_plain(mr, is_plain);
        }
        mr.cast()
    }
}

/// Tells the reporter whether the addresses under a region's key are this process's own.
///
/// # Safety
///
/// `mr` is one of this provider's.
unsafe fn set_plain(mr: *mut sys::verbs_mr, is_plain: bool) {
    // SAFETY: The caller's promise.
    if let (Some(reporter), key) = unsafe { (MrObject::reporter(mr), (*mr).ibv_mr.lkey) } {
        reporter.set_plain(key, is_plain);
    }
}

unsafe extern "C" fn reg_dmabuf_mr(
    pd: *mut sys::ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    file: c_int,
    access: c_int,
) -> *mut sys::ibv_mr {
    let create = || {
        MrObject::create(|mr| {
            // SAFETY: The verbs' contract, and `mr` is new.
            Errno::check(unsafe {
                library((*pd).context).reg_dmabuf_mr(pd, (file, offset, length), iova, access, mr)
            })
        })
    };
    // UCX and NCCL pass the file -1 to learn whether the adapter takes dma-bufs, and expect `EBADF`.
    // That is no failure to report.
    if file == -1 {
        return pointer(create()).cast();
    }
    let explain =
        |Errno(errno)| matches!(errno, libc::EBADF | libc::EINVAL).then_some(Flaw::DmaBuf(file));
    // SAFETY: The verbs' contract.
    unsafe { MrObject::make((*pd).context, abi::CNUAS_VERB_REG_MR, create, explain).cast() }
}

unsafe extern "C" fn rereg_mr(
    mr: *mut sys::verbs_mr,
    changes: c_int,
    pd: *mut sys::ibv_pd,
    start: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    let (changes, iova) = (changes.unsigned_abs(), start as u64);
    let (mut command, mut response) = (Extended::new(()), Extended::new(()));
    let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
    // SAFETY: The verbs' contract, and both buffers have the sizes given.
    status(unsafe {
        set_plain(mr, false);
        MrObject::call(mr, abi::CNUAS_VERB_REREG_MR, || {
            Errno::check(library((*mr).ibv_mr.context).ibv_cmd_rereg_mr(
                mr, changes, start, length, iova, access, pd, command, size, reply, reply_size,
            ))
        })
    })
}

unsafe extern "C" fn advise_mr(
    pd: *mut sys::ibv_pd,
    advice: sys::ib_uverbs_advise_mr_advice,
    flags: u32,
    ranges: *mut sys::ibv_sge,
    count: u32,
) -> c_int {
    // SAFETY: The verbs' contract.
    status(Errno::check(unsafe {
        library((*pd).context).ibv_cmd_advise_mr(pd, advice, flags, ranges, count)
    }))
}

unsafe extern "C" fn dereg_mr(mr: *mut sys::verbs_mr) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        set_plain(mr, false);
        MrObject::destroy(mr, abi::CNUAS_VERB_DEREG_MR, || {
            library((*mr).ibv_mr.context).ibv_cmd_dereg_mr(mr)
        })
    }
}

unsafe extern "C" fn import_mr(pd: *mut sys::ibv_pd, handle: u32) -> *mut sys::ibv_mr {
    let mr = MrObject::create(|mr| {
        // SAFETY: The verbs' contract, and `mr` is new.
        Errno::check(unsafe { library((*pd).context).ibv_cmd_query_mr(pd, mr, handle) })
    });
    pointer(mr).cast()
}

unsafe extern "C" fn unimport_mr(mr: *mut sys::ibv_mr) {
    // SAFETY: The verbs' contract.
    unsafe {
        set_plain(mr.cast(), false);
        MrObject::free(mr.cast())
    }
}
