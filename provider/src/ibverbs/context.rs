// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Opening, querying and closing a device.

use super::{object::Object, operations, pointer, status, sys, Extended, Pages};
use crate::context::{write_firmware_version, Context};
use crate::errno::{Errno, Result};
use cnuas_uapi::abi::{cnuas_alloc_context_response, CNUAS_DRIVER_ID};
use std::ffi::{c_int, c_void};
use std::{mem::offset_of, ptr};
use zerocopy::IntoBytes;

type ContextObject = Object<sys::verbs_context, Context>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.free_context = Some(free_context);
    ops.query_device_ex = Some(query_device_ex);
    ops.query_port = Some(query_port);
}

/// The provider's part of a context.
///
/// # Safety
///
/// `context` is one of this provider's, and stays open during `'a`.
pub unsafe fn state<'a>(context: *mut sys::ibv_context) -> &'a Context {
    // SAFETY: `alloc_context` made it.
    unsafe { ContextObject::state(container(context)) }
}

/// Programs point at the last member of libibverbs' structure, which grows at its start.
fn container(context: *mut sys::ibv_context) -> *mut sys::verbs_context {
    let offset = offset_of!(sys::verbs_context, context);
    context.wrapping_byte_sub(offset).cast()
}

pub unsafe extern "C" fn alloc_context(
    device: *mut sys::ibv_device,
    file: c_int,
    _private_data: *mut c_void,
) -> *mut sys::verbs_context {
    let (size, offset) = (size_of::<ContextObject>(), ptr::null_mut());
    // SAFETY: libibverbs passes its device and an open file, which the new context takes over.
    let core = unsafe {
        sys::_verbs_init_and_alloc_context(device, file, size, offset, CNUAS_DRIVER_ID)
            .cast::<sys::verbs_context>()
    };
    if core.is_null() {
        return core;
    }
    // SAFETY: libibverbs has set up `core` in `size` bytes from `calloc`. It copies the operations.
    unsafe {
        let context = open(core, file);
        match context {
            Ok(_) => sys::verbs_set_ops(core, &operations()),
            Err(_) => sys::verbs_uninit_context(core),
        }
        pointer(ContextObject::finish(core, context))
    }
}

/// # Safety
///
/// libibverbs has set up `core` for `file`.
unsafe fn open(core: *mut sys::verbs_context, file: c_int) -> Result<Context> {
    let mut command = Extended::new(());
    let mut response = Extended::new(cnuas_alloc_context_response::default());
    let ((command, command_size), (reply, reply_size)) = (command.raw(), response.raw());
    // SAFETY: The caller vouches for `core`, and both buffers have the sizes given.
    Errno::check(unsafe {
        sys::ibv_cmd_get_context(core, command, command_size, reply, reply_size)
    })?;
    Context::new(&response.driver, |offset, protection| {
        Pages::of_device(file, offset, protection)
    })
}

unsafe extern "C" fn free_context(context: *mut sys::ibv_context) {
    let core = container(context);
    // SAFETY: The verbs' contract; the program is done with the context.
    unsafe {
        sys::verbs_uninit_context(core);
        ContextObject::free(core);
    }
}

unsafe extern "C" fn query_device_ex(
    context: *mut sys::ibv_context,
    input: *const sys::ibv_query_device_ex_input,
    attributes: *mut sys::ibv_device_attr_ex,
    size: usize,
) -> c_int {
    let mut response = sys::ib_uverbs_ex_query_device_resp::default();
    let mut length = size_of_val(&response);
    // SAFETY: The verbs' contract, and the buffer has the size given.
    let outcome = Errno::check(unsafe {
        sys::ibv_cmd_query_device_any(context, input, attributes, size, &mut response, &mut length)
    });
    status(outcome.map(|()| {
        // SAFETY: The command has checked that the attributes reach this far, and cleared them.
        let text = unsafe { &mut (*attributes).orig_attr.fw_ver };
        write_firmware_version(response.base.fw_ver, text.as_mut_bytes());
    }))
}

unsafe extern "C" fn query_port(
    context: *mut sys::ibv_context,
    port: u8,
    attributes: *mut sys::ibv_port_attr,
) -> c_int {
    let mut command = Extended::new(());
    let (command, size) = command.raw();
    // SAFETY: The verbs' contract, and the buffer has the size given.
    unsafe { sys::ibv_cmd_query_port(context, port, attributes, command, size) }
}
