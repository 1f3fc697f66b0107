// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Protection domains, which are wholly the kernel's.

use super::{object::Object, pointer, sys, Extended};
use crate::errno::Errno;
use std::ffi::c_int;

type PdObject = Object<sys::ibv_pd, ()>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.alloc_pd = Some(alloc_pd);
    ops.dealloc_pd = Some(dealloc_pd);
}

unsafe extern "C" fn alloc_pd(context: *mut sys::ibv_context) -> *mut sys::ibv_pd {
    let (mut command, mut response) = (Extended::new(()), Extended::new(()));
    let ((command, command_size), (reply, reply_size)) = (command.raw(), response.raw());
    pointer(PdObject::create(|pd| {
        // SAFETY: The verbs' contract; `pd` is new, and both buffers have the sizes given.
        Errno::check(unsafe {
            sys::ibv_cmd_alloc_pd(context, pd, command, command_size, reply, reply_size)
        })
    }))
}

unsafe extern "C" fn dealloc_pd(pd: *mut sys::ibv_pd) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe { PdObject::destroy(pd, sys::ibv_cmd_dealloc_pd(pd)) }
}
