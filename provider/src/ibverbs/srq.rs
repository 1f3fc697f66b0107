// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs of shared receive queues.

use super::placement::page_aligned_section;
use super::{context, cq::CqObject, library, object::Object, pd::PdObject, xrcd::XrcdObject};
use super::{only, qp::refused, status, sys, Extended, ReceiveRequest};
use crate::errno::{Errno, Result};
use crate::{flaw::Flaw, srq::Srq};
use cnuas_uapi::abi::{self, cnuas_create_srq_request, cnuas_create_srq_response};
use std::ffi::c_int;

/// A `verbs_srq` starts with its `ibv_srq`.
pub type SrqObject = Object<sys::verbs_srq, Srq>;

const XRC_FIELDS: u32 = sys::IBV_SRQ_INIT_ATTR_XRCD | sys::IBV_SRQ_INIT_ATTR_CQ;
const FIELDS: u32 = sys::IBV_SRQ_INIT_ATTR_TYPE | sys::IBV_SRQ_INIT_ATTR_PD | XRC_FIELDS;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.create_srq = Some(create_srq);
    ops.create_srq_ex = Some(create_srq_ex);
    ops.modify_srq = Some(modify_srq);
    ops.query_srq = Some(query_srq);
    ops.get_srq_num = Some(get_srq_num);
    ops.destroy_srq = Some(destroy_srq);
    ops.post_srq_recv = Some(post_srq_recv);
}

unsafe extern "C" fn create_srq(
    pd: *mut sys::ibv_pd,
    init: *mut sys::ibv_srq_init_attr,
) -> *mut sys::ibv_srq {
    // SAFETY: The verbs' contract.
    unsafe {
        let mut extended = sys::ibv_srq_init_attr_ex {
            srq_context: (*init).srq_context,
            attr: (*init).attr,
            comp_mask: sys::IBV_SRQ_INIT_ATTR_PD,
            pd,
            ..Default::default()
        };
        let srq = create_srq_ex((*pd).context, &mut extended);
        (*init).attr = extended.attr;
        srq
    }
}

unsafe extern "C" fn create_srq_ex(
    context: *mut sys::ibv_context,
    init: *mut sys::ibv_srq_init_attr_ex,
) -> *mut sys::ibv_srq {
    // SAFETY: The verbs' contract.
    let objects = unsafe { context::objects(context) };
    // SAFETY: The verbs' contract; `srq` is new.
    unsafe {
        let create = || SrqObject::create_listed(objects, |srq| create(context, srq, &mut *init));
        let explain =
            |errno| Flaw::of_new_srq(&context::state(context).limits, &(*init).attr, errno);
        SrqObject::make(context, abi::CNUAS_VERB_CREATE_SRQ, create, explain).cast()
    }
}

/// # Safety
///
/// `context` and `init` keep the verbs' contract, and `srq` is new.
unsafe fn create(
    context: *mut sys::ibv_context,
    srq: *mut sys::verbs_srq,
    init: &mut sys::ibv_srq_init_attr_ex,
) -> Result<Srq> {
    only(init.comp_mask, FIELDS)?;
    let has = |fields| init.comp_mask & fields == fields;
    // SAFETY: The caller's promise.
    let state = unsafe { context::state(context) };
    let srq_type = if has(sys::IBV_SRQ_INIT_ATTR_TYPE) {
        init.srq_type
    } else {
        sys::IBV_SRQT_BASIC
    };
    let cq = match srq_type {
        sys::IBV_SRQT_BASIC => None,
        sys::IBV_SRQT_XRC => {
            if !has(XRC_FIELDS) {
                return Err(Errno::INVALID);
            }
            // SAFETY: The caller's promise; the mask says that both are set.
            unsafe {
                XrcdObject::required(context, init.xrcd.cast())?;
                Some(&CqObject::required(context, init.cq.cast())?.cq)
            }
        }
        _ => return Err(Errno::UNSUPPORTED),
    };
    if !has(sys::IBV_SRQ_INIT_ATTR_PD) {
        return Err(Errno::INVALID);
    }
    // SAFETY: The caller's promise; the mask says that it is set.
    let pd = unsafe { PdObject::required(context, init.pd) }?;
    let made = Srq::new(state, &pd.heap, init.attr, cq, |request, attr| {
        let mut init = sys::ibv_srq_init_attr_ex {
            attr,
            srq_type,
            ..*init
        };
        let mut command = Extended::new(request);
        let mut response = Extended::new(cnuas_create_srq_response::default());
        let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
        // SAFETY: The caller's promise, and both buffers have the sizes given.
        Errno::check(unsafe {
            ((*srq).srq.srq_context, (*srq).srq.pd) = (init.srq_context, init.pd);
            library(context)
                .ibv_cmd_create_srq_ex(context, srq, &mut init, command, size, reply, reply_size)
        })?;
        Ok(response.driver.srqn)
    })?;
    (init.attr.max_wr, init.attr.max_sge) = (made.size().max_wr, made.size().max_sge);
    Ok(made)
}

unsafe extern "C" fn modify_srq(
    srq: *mut sys::ibv_srq,
    attributes: *mut sys::ibv_srq_attr,
    mask: c_int,
) -> c_int {
    let (mask, size_bit) = (mask.unsigned_abs(), sys::IBV_SRQ_MAX_WR);
    // SAFETY: The verbs' contract, and the buffer has the size given.
    let run = |mask: u32, request: cnuas_create_srq_request| unsafe {
        let mut command = Extended::new(request);
        let ((command, size), mask) = (command.raw(), mask.try_into().map_err(|_| Errno::INVALID)?);
        Errno::check(
            library((*srq).context).ibv_cmd_modify_srq(srq, attributes, mask, command, size),
        )
    };
    // SAFETY: The verbs' contract; the mask says which attributes are set.
    let modify = || unsafe {
        only(mask, size_bit | sys::IBV_SRQ_LIMIT)?;
        // The kernel changes one attribute at a time. The limit must suit the new size.
        if mask & size_bit != 0 {
            let (state, max_wr) = (SrqObject::state(srq.cast()), (*attributes).max_wr);
            if mask != size_bit && (*attributes).srq_limit > max_wr {
                return Err(Errno::INVALID);
            }
            state.resize(context::state((*srq).context), max_wr, |it| {
                run(size_bit, it)
            })?;
            (*attributes).max_wr = state.size().max_wr;
        }
        match mask & !size_bit {
            0 => Ok(()),
            rest => run(rest, Default::default()),
        }
    };
    // SAFETY: The verbs' contract.
    status(unsafe { SrqObject::call(srq.cast(), abi::CNUAS_VERB_MODIFY_SRQ, modify) })
}

unsafe extern "C" fn query_srq(
    srq: *mut sys::ibv_srq,
    attributes: *mut sys::ibv_srq_attr,
) -> c_int {
    let mut command = Extended::new(());
    let (command, size) = command.raw();
    // SAFETY: The verbs' contract, and the buffer has the size given.
    unsafe { library((*srq).context).ibv_cmd_query_srq(srq, attributes, command, size) }
}

unsafe extern "C" fn get_srq_num(srq: *mut sys::ibv_srq, number: *mut u32) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        let found = SrqObject::state(srq.cast()).xrc_number();
        status(found.map(|it| number.write(it)).ok_or(Errno::UNSUPPORTED))
    }
}

unsafe extern "C" fn destroy_srq(srq: *mut sys::ibv_srq) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        SrqObject::destroy(srq.cast(), abi::CNUAS_VERB_DESTROY_SRQ, || {
            library((*srq).context).ibv_cmd_destroy_srq(srq)
        })
    }
}

page_aligned_section!(".text.post_srq_recv");

#[unsafe(link_section = ".text.post_srq_recv")]
unsafe extern "C" fn post_srq_recv(
    srq: *mut sys::ibv_srq,
    first: *mut sys::ibv_recv_wr,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        let state = SrqObject::state(srq.cast());
        let Err(it) = state.post_receive(ReceiveRequest::list(first)) else {
            return 0;
        };
        state.report_refusal(&it.request, it.errno);
        refused(it.request.raw(), it.errno, bad)
    }
}
