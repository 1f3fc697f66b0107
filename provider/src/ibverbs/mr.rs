// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions, which are wholly the kernel's.

use super::{object::Object, pointer, sys, Extended};
use crate::errno::Errno;
use std::ffi::{c_int, c_void};

type MrObject = Object<sys::verbs_mr, ()>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.reg_mr = Some(reg_mr);
    ops.dereg_mr = Some(dereg_mr);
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
    let mr = MrObject::create(|mr| {
        // SAFETY: The verbs' contract; `mr` is new, and both buffers have the sizes given.
        Errno::check(unsafe {
            sys::ibv_cmd_reg_mr(
                pd, start, length, iova, access, mr, command, size, reply, reply_size,
            )
        })
    });
    // A `verbs_mr` starts with its `ibv_mr`.
    pointer(mr).cast()
}

unsafe extern "C" fn dereg_mr(mr: *mut sys::verbs_mr) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe { MrObject::destroy(mr, sys::ibv_cmd_dereg_mr(mr)) }
}
