// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs of completion queues.

use super::{context, object::Object, pointer, report, sys, Extended};
use crate::{cq::Cq, errno::Errno};
use cnuas_uapi::{abi::cnuas_create_cq_response, ring::Arm};
use std::{ffi::c_int, slice};

pub type CqObject = Object<sys::ibv_cq, Cq>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.create_cq = Some(create_cq);
    ops.destroy_cq = Some(destroy_cq);
    ops.poll_cq = Some(poll_cq);
    ops.req_notify_cq = Some(req_notify_cq);
}

unsafe extern "C" fn create_cq(
    context: *mut sys::ibv_context,
    entries: c_int,
    channel: *mut sys::ibv_comp_channel,
    vector: c_int,
) -> *mut sys::ibv_cq {
    // SAFETY: The verbs' contract.
    let state = unsafe { context::state(context) };
    pointer(CqObject::create(|cq| {
        let wanted = entries.try_into().map_err(|_| Errno::INVALID)?;
        Cq::new(state, wanted, |request| {
            let mut command = Extended::new(request);
            let mut response = Extended::new(cnuas_create_cq_response::default());
            let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
            // SAFETY: The verbs' contract; `cq` is new, and both buffers have the sizes given.
            Errno::check(unsafe {
                sys::ibv_cmd_create_cq(
                    context, entries, channel, vector, cq, command, size, reply, reply_size,
                )
            })
        })
    }))
}

unsafe extern "C" fn destroy_cq(cq: *mut sys::ibv_cq) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe { CqObject::destroy(cq, sys::ibv_cmd_destroy_cq(cq)) }
}

unsafe extern "C" fn poll_cq(cq: *mut sys::ibv_cq, room: c_int, wc: *mut sys::ibv_wc) -> c_int {
    // SAFETY: The verbs' contract.
    let cq = unsafe { CqObject::state(cq) };
    if cq.is_idle() {
        return 0;
    }
    // SAFETY: The verbs' contract.
    unsafe { poll_busy_cq(cq, room, wc) }
}

/// A function of its own, so that an empty poll saves no register. `poll_cq` ends in a jump to it
/// because both have the same calling convention.
#[inline(never)]
unsafe extern "C" fn poll_busy_cq(cq: &Cq, room: c_int, wc: *mut sys::ibv_wc) -> c_int {
    match usize::try_from(room) {
        Ok(0) => 0,
        Ok(length) => {
            // SAFETY: The program lends `room` completions, which need not be initialized.
            let completions = unsafe { slice::from_raw_parts_mut(wc.cast(), length) };
            cq.poll(completions).try_into().unwrap_or(room)
        }
        Err(_) => report(Errno::INVALID).wrapping_neg(),
    }
}

unsafe extern "C" fn req_notify_cq(cq: *mut sys::ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe { CqObject::state(cq) }.arm(match solicited_only {
        0 => Arm::Next,
        _ => Arm::Solicited,
    });
    0
}
