// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Opening, importing, querying and closing a device.

use super::{driver::library_of_device, library, object::Object, Extended, ObjectList, Pages};
use super::{only, operations, pointer, raw_packet, status, sys};
use crate::allocation::Arc;
use crate::context::{write_firmware_version, Context};
use crate::errno::{Errno, Result};
use crate::flaw::Flaw;
use cnuas_uapi::abi::{self, cnuas_alloc_context_response, CNUAS_DRIVER_ID};
use std::ffi::{c_int, c_void};
use std::{mem::offset_of, ptr};
use zerocopy::IntoBytes;

type ContextObject = Object<ContextCore, Context>;

/// Room for the `verbs_context` of any known release. That structure ends in the `ibv_context`
/// that programs point to, and grows at its start.
#[repr(C)]
pub struct ContextCore {
    _extensions: [usize; 64],
    pub context: sys::ibv_context,
}

/// The most bytes that a `verbs_context` may have before its `ibv_context`.
pub const CONTEXT_OFFSET: usize = offset_of!(ContextCore, context);

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.free_context = Some(free_context);
    ops.query_device_ex = Some(query_device_ex);
    ops.query_port = Some(query_port);
    ops.query_rt_values = Some(query_rt_values);
}

/// The provider's part of a context.
///
/// # Safety
///
/// `context` is one of this provider's, and stays open during `'a`.
pub unsafe fn state<'a>(context: *mut sys::ibv_context) -> &'a Context {
    // SAFETY: `new_context` made it.
    unsafe { ContextObject::state(container(context)) }
}

/// The list to which new objects of `context` are added.
///
/// # Safety
///
/// As for [`state`].
pub unsafe fn objects<'a>(context: *mut sys::ibv_context) -> &'a Arc<ObjectList> {
    // SAFETY: The caller's promise.
    &unsafe { state(context) }.objects
}

fn container(context: *mut sys::ibv_context) -> *mut ContextCore {
    context.wrapping_byte_sub(CONTEXT_OFFSET).cast()
}

/// The `verbs_context` around `context`.
///
/// # Safety
///
/// `context` is one of this provider's.
unsafe fn extended(context: *mut sys::ibv_context) -> *mut sys::verbs_context {
    // SAFETY: The caller's promise.
    let offset = unsafe { library(context) }.release.context_offset;
    context.wrapping_byte_sub(offset).cast()
}

pub unsafe extern "C" fn alloc_context(
    device: *mut sys::ibv_device,
    file: c_int,
    _private_data: *mut c_void,
) -> *mut sys::verbs_context {
    // SAFETY: libibverbs passes its device and an open file. Both buffers have the sizes given.
    unsafe {
        new_context(device, file, |context| {
            let (mut command, mut response) =
                (Extended::new(()), Extended::new(Default::default()));
            let core = extended(context);
            Errno::check(library(context).get_context(core, command.raw(), response.raw()))?;
            Ok(response.driver)
        })
    }
}

/// Imports a context. The command that queries a context has no part for the driver. So this
/// queries the device instead, and the kernel adds the same response as for `alloc_context`.
pub unsafe extern "C" fn import_context(
    device: *mut sys::ibv_device,
    file: c_int,
) -> *mut sys::verbs_context {
    // SAFETY: libibverbs passes its device and an open file. Both buffers have the sizes given.
    unsafe {
        new_context(device, file, |context| {
            Errno::check(library(context).ibv_cmd_query_context(context, ptr::null_mut()))?;
            let mut attributes = sys::ibv_device_attr_ex::default();
            let size = size_of_val(&attributes);
            let mut response = Extended::new(Default::default());
            let (reply, mut reply_size) = response.raw();
            Errno::check(library(context).ibv_cmd_query_device_any(
                context,
                ptr::null(),
                &mut attributes,
                size,
                reply,
                &mut reply_size,
            ))?;
            Ok(response.driver)
        })
    }
}

/// Makes a context from the answer that `ask` gets from the kernel.
///
/// # Safety
///
/// `device` is one of this provider's, and `file` is open on it. The context takes the file over.
unsafe fn new_context(
    device: *mut sys::ibv_device,
    file: c_int,
    ask: impl FnOnce(*mut sys::ibv_context) -> Result<cnuas_alloc_context_response>,
) -> *mut sys::verbs_context {
    // SAFETY: The caller's promise.
    let library = unsafe { library_of_device(device) };
    // libibverbs takes the offset of the `verbs_context` in the form of a pointer.
    let offset = CONTEXT_OFFSET.saturating_sub(library.release.context_offset);
    let (size, offset) = (
        size_of::<ContextObject>(),
        ptr::without_provenance_mut(offset),
    );
    // SAFETY: The caller's promise, and a test shows that each release's structure fits.
    let core = unsafe {
        library
            ._verbs_init_and_alloc_context(device, file, size, offset, CNUAS_DRIVER_ID)
            .cast::<ContextCore>()
    };
    if core.is_null() {
        return ptr::null_mut();
    }
    let map = |offset, protection| Pages::of_device(file, offset, protection);
    let table = library.release.table(&operations());
    // SAFETY: libibverbs has set up `core` in `size` bytes from `calloc`. It copies the table.
    unsafe {
        let context = &raw mut (*core).context;
        let extended = extended(context);
        let state = ask(context).and_then(|response| Context::new(&response, map));
        let state = state.and_then(|it| {
            it.reporter
                .verdict(abi::CNUAS_VERB_OPEN_DEVICE)
                .map(|()| it)
        });
        match &state {
            Ok(_) => library.verbs_set_ops(extended, table.as_ptr().cast()),
            Err(_) => library.verbs_uninit_context(extended),
        }
        pointer(ContextObject::finish(core, state).map(|_| extended))
    }
}

/// Frees the context and the rings of its objects. The kernel destroys its own objects only when
/// the device's file is closed and its last mapping has gone. Until then the pages of the rings
/// stay pinned, although they are unmapped here.
unsafe extern "C" fn free_context(context: *mut sys::ibv_context) {
    // SAFETY: The verbs' contract; the program is done with the context.
    unsafe {
        objects(context).close();
        library(context).verbs_uninit_context(extended(context));
        ContextObject::free(container(context));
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
    let query = || {
        // SAFETY: The verbs' contract, and the buffer has the size given.
        Errno::check(unsafe {
            library(context).ibv_cmd_query_device_any(
                context,
                input,
                attributes,
                size,
                &mut response,
                &mut length,
            )
        })
    };
    // SAFETY: The verbs' contract.
    let outcome =
        unsafe { state(context) }
            .reporter
            .call(abi::CNUAS_VERB_QUERY_DEVICE, query, |_| None);
    status(outcome.map(|()| {
        // SAFETY: The command has checked that the attributes reach this far, and cleared them.
        let text = unsafe { &mut (*attributes).orig_attr.fw_ver };
        write_firmware_version(response.base.fw_ver, text.as_mut_bytes());
        // The kernel's answer has no place for the kinds of hash.
        if size >= offset_of!(sys::ibv_device_attr_ex, max_wq_type_rq)
            && response.rss_caps.supported_qpts != 0
        {
            // SAFETY: The attributes reach beyond these fields.
            raw_packet::describe_hashes(unsafe { &mut (*attributes).rss_caps });
        }
    }))
}

unsafe extern "C" fn query_port(
    context: *mut sys::ibv_context,
    port: u8,
    attributes: *mut sys::ibv_port_attr,
) -> c_int {
    let mut command = Extended::new(());
    let (command, size) = command.raw();
    let query = || {
        // SAFETY: The verbs' contract, and the buffer has the size given.
        Errno::check(unsafe {
            library(context).ibv_cmd_query_port(context, port, attributes, command, size)
        })
    };
    // SAFETY: The verbs' contract.
    let reporter = &unsafe { state(context) }.reporter;
    status(reporter.call(abi::CNUAS_VERB_QUERY_PORT, query, |_| {
        (port != 1).then_some(Flaw::Port(port))
    }))
}

/// As on other adapters, the whole count of ticks goes in `tv_nsec`.
unsafe extern "C" fn query_rt_values(
    context: *mut sys::ibv_context,
    values: *mut sys::ibv_values_ex,
) -> c_int {
    // SAFETY: The verbs' contract.
    let (context, values) = unsafe { (state(context), &mut *values) };
    status(
        only(values.comp_mask, sys::IBV_VALUES_MASK_RAW_CLOCK).and_then(|()| {
            if values.comp_mask != 0 {
                let tv_nsec = context.clock()?.try_into().map_err(|_| Errno::INVALID)?;
                values.raw_clock = sys::timespec { tv_sec: 0, tv_nsec };
            }
            Ok(())
        }),
    )
}
