// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs of queue pairs.

use super::placement::page_aligned_section;
use super::{attributes::of_change, Extended, ReceiveRequest, RingHeap, SendRequest};
use super::{
    context, cq::CqObject, held_lock::HeldLock, library, object::Object, pd::PdObject, qp_ex,
};
use super::{only, pointer, raw_packet, srq::SrqObject, status, sys, xrcd::XrcdObject};
use crate::errno::{Errno, Result};
use crate::qp::{Attributes, Qp, QpPlan};
use crate::{batch::Batch, flaw::Flaw, service::Service};
use cnuas_uapi::{abi, ring::Side};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{ffi::c_int, ptr};

pub type QpObject = Object<QpCore, QpState>;

/// Room for the `verbs_qp` of any known release. libibverbs assumes that every `ibv_qp` starts one.
/// That structure is an `ibv_qp_ex`, whose size depends on the release, and then a mask.
#[repr(C)]
pub struct QpCore {
    _qp: sys::ibv_qp_ex,
    _rest: [usize; 8],
}

const FIELDS: u32 = sys::IBV_QP_INIT_ATTR_PD
    | sys::IBV_QP_INIT_ATTR_XRCD
    | sys::IBV_QP_INIT_ATTR_CREATE_FLAGS
    | sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

pub struct QpState {
    pub qp: Qp,
    /// Present if the program asked for the `ibv_wr_*` calls.
    pub batch: Option<HeldLock<Batch>>,
    /// The `CNUAS_ECE_*` options that the queue pair's next address is to have.
    pub ece_options: AtomicU32,
}

impl QpState {
    pub fn new(qp: Qp, batch: Option<Batch>) -> Self {
        let batch = batch.map(HeldLock::new);
        Self {
            qp,
            batch,
            ece_options: AtomicU32::new(0),
        }
    }
}

/// `query_qp_data_in_order` is not installed, so it answers no. The device stores the last word of
/// a message last. But that verb asks about every byte, and the bytes of one packet land in any
/// order.
pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.create_qp = Some(create_qp);
    ops.create_qp_ex = Some(create_qp_ex);
    ops.open_qp = Some(open_qp);
    ops.modify_qp = Some(modify_qp);
    ops.query_qp = Some(query_qp);
    ops.destroy_qp = Some(destroy_qp);
    ops.post_send = Some(post_send);
    ops.post_recv = Some(post_recv);
    ops.attach_mcast = Some(attach_mcast);
    ops.detach_mcast = Some(detach_mcast);
}

/// The provider's part of a queue pair.
///
/// # Safety
///
/// `qp` is one of this provider's, and lives during `'a`.
#[inline]
pub unsafe fn state<'a>(qp: *mut sys::ibv_qp) -> &'a QpState {
    // SAFETY: The caller's promise.
    unsafe { QpObject::state(qp.cast()) }
}

unsafe extern "C" fn create_qp(
    pd: *mut sys::ibv_pd,
    init: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    // SAFETY: The verbs' contract.
    let (context, init) = unsafe { ((*pd).context, &mut *init) };
    let mut extended = sys::ibv_qp_init_attr_ex {
        qp_context: init.qp_context,
        send_cq: init.send_cq,
        recv_cq: init.recv_cq,
        srq: init.srq,
        cap: init.cap,
        qp_type: init.qp_type,
        sq_sig_all: init.sq_sig_all,
        comp_mask: sys::IBV_QP_INIT_ATTR_PD,
        pd,
        ..Default::default()
    };
    // SAFETY: The verbs' contract.
    let qp = unsafe { create_qp_ex(context, &mut extended) };
    init.cap = extended.cap;
    qp
}

unsafe extern "C" fn create_qp_ex(
    context: *mut sys::ibv_context,
    init: *mut sys::ibv_qp_init_attr_ex,
) -> *mut sys::ibv_qp {
    // SAFETY: The verbs' contract.
    let objects = unsafe { context::objects(context) };
    // SAFETY: The verbs' contract; `qp` is new.
    unsafe {
        let create = || QpObject::create_listed(objects, |qp| create(context, qp, &mut *init));
        let explain = |errno| Flaw::of_new_qp(&context::state(context).limits, &*init, errno);
        QpObject::make(context, abi::CNUAS_VERB_CREATE_QP, create, explain).cast()
    }
}

/// # Safety
///
/// `context` and `given` keep the verbs' contract, and `core` is new.
unsafe fn create(
    context: *mut sys::ibv_context,
    core: *mut QpCore,
    given: &mut sys::ibv_qp_init_attr_ex,
) -> Result<QpState> {
    if given.comp_mask & sys::IBV_QP_INIT_ATTR_IND_TABLE != 0 {
        // SAFETY: The caller's promise.
        return unsafe { raw_packet::create_rss_qp(context, core, given) };
    }
    // SAFETY: The caller's promise.
    let state = unsafe { context::state(context) };
    let service = Service::new(given.qp_type)?;
    let mut init = applicable(service, given)?;
    // SAFETY: The caller's promise, and what does not apply is null.
    let attributes = unsafe {
        let pd = PdObject::of(context, init.pd)?;
        let xrcd = XrcdObject::of(context, init.xrcd.cast())?;
        if pd.is_none() && xrcd.is_none() {
            return Err(Errno::INVALID);
        }
        Attributes {
            service,
            capabilities: init.cap,
            send_cq: CqObject::of(context, init.send_cq.cast())?.map(|it| &it.cq),
            receive_cq: CqObject::of(context, init.recv_cq.cast())?.map(|it| &it.cq),
            srq: SrqObject::of(context, init.srq.cast())?,
            heap: pd.map_or_else(RingHeap::default, |pd| pd.heap.clone()),
        }
    };
    let plan = QpPlan::new(&attributes, &state.limits)?;
    let extended = given.comp_mask & sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
    // SAFETY: The caller's promise.
    let library = unsafe { library(context) };
    if extended && given.send_ops_flags & qp_ex::lacking(library.qp_ex_size) != 0 {
        return Err(Errno::UNSUPPORTED);
    }
    let batch = extended
        .then(|| Batch::new(service, plan.capabilities))
        .transpose()?;
    init.cap = plan.capabilities;
    let qp = plan.create(state, |request| {
        let (mut command, mut response) = (Extended::new(request), Extended::new(()));
        let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
        // SAFETY: The caller's promise, and both buffers have the sizes given.
        unsafe {
            let status = library.ibv_cmd_create_qp_ex(
                context,
                core.cast(),
                &mut init,
                command,
                size,
                reply,
                reply_size,
            );
            Errno::check(status).map(|()| (*core.cast::<sys::ibv_qp>()).qp_num)
        }
    })?;
    given.cap = qp.capabilities();
    if extended {
        // SAFETY: The caller's promise, and the size is the library's.
        unsafe { qp_ex::install(core, library.qp_ex_size) };
    }
    Ok(QpState::new(qp, batch))
}

/// Copies only the attributes that are set and that apply to the service. A program may leave
/// garbage in the others.
fn applicable(
    service: Service,
    given: &sys::ibv_qp_init_attr_ex,
) -> Result<sys::ibv_qp_init_attr_ex> {
    only(given.comp_mask, FIELDS)?;
    let has = |field| given.comp_mask & field != 0;
    if (has(sys::IBV_QP_INIT_ATTR_CREATE_FLAGS) && given.create_flags != 0)
        || (has(sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && !service.takes_all(given.send_ops_flags))
    {
        return Err(Errno::UNSUPPORTED);
    }
    let mut init = sys::ibv_qp_init_attr_ex {
        qp_context: given.qp_context,
        cap: given.cap,
        qp_type: given.qp_type,
        ..Default::default()
    };
    if service.sends() && has(sys::IBV_QP_INIT_ATTR_PD) {
        (init.comp_mask, init.pd) = (sys::IBV_QP_INIT_ATTR_PD, given.pd);
        (init.send_cq, init.sq_sig_all) = (given.send_cq, given.sq_sig_all);
    }
    if service.receives() {
        (init.recv_cq, init.srq) = (given.recv_cq, given.srq);
    }
    if !service.sends() && has(sys::IBV_QP_INIT_ATTR_XRCD) {
        (init.comp_mask, init.xrcd) = (sys::IBV_QP_INIT_ATTR_XRCD, given.xrcd);
    }
    Ok(init)
}

/// Opens the receiving end of XRC, which another process may have made.
unsafe extern "C" fn open_qp(
    context: *mut sys::ibv_context,
    attributes: *mut sys::ibv_qp_open_attr,
) -> *mut sys::ibv_qp {
    let (mut command, mut response) = (Extended::new(()), Extended::new(()));
    let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
    // SAFETY: The verbs' contract.
    let objects = unsafe { context::objects(context) };
    // SAFETY: The verbs' contract; `qp` is new, and all have the sizes given.
    let qp = QpObject::create_listed(objects, |qp| unsafe {
        let service = Service::new(sys::IBV_QPT_XRC_RECV)?;
        let room = QpObject::CORE_SIZE;
        Errno::check(library(context).ibv_cmd_open_qp(
            context,
            qp.cast(),
            room,
            attributes,
            command,
            size,
            reply,
            reply_size,
        ))?;
        Ok(QpState::new(Qp::without_queues(service), None))
    });
    pointer(qp).cast()
}

unsafe extern "C" fn modify_qp(
    qp: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
) -> c_int {
    let changes_state = i64::from(mask) & i64::from(sys::IBV_QP_STATE) != 0;
    // SAFETY: The verbs' contract; the mask says that the state is set.
    let next = changes_state.then(|| unsafe { (*attributes).qp_state });
    let mut command = Extended::new(abi::cnuas_modify_qp_request {
        // SAFETY: The verbs' contract.
        ece_options: unsafe { state(qp) }.ece_options.load(Relaxed),
        reserved: 0,
    });
    let (command, size) = command.raw();
    // SAFETY: The verbs' contract, and the buffer has the size given.
    let modify = || unsafe {
        state(qp).qp.modify(next, || {
            Errno::check(
                library((*qp).context).ibv_cmd_modify_qp(qp, attributes, mask, command, size),
            )
        })
    };
    let explain = |_| {
        // SAFETY: The verbs' contract.
        Some(Flaw::Attributes(unsafe {
            of_change((*qp).qp_num, attributes, mask.unsigned_abs())
        }))
    };
    // SAFETY: The verbs' contract.
    status(match unsafe { QpObject::reporter(qp.cast()) } {
        Some(reporter) => reporter.call(abi::CNUAS_VERB_MODIFY_QP, modify, explain),
        None => modify(),
    })
}

unsafe extern "C" fn query_qp(
    qp: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
    init: *mut sys::ibv_qp_init_attr,
) -> c_int {
    let mut command = Extended::new(());
    let (command, size) = command.raw();
    // SAFETY: The verbs' contract.
    let state = &unsafe { state(qp) }.qp;
    let query = || {
        // SAFETY: The verbs' contract, and the buffer has the size given.
        state.query(|| unsafe {
            let status =
                library((*qp).context).ibv_cmd_query_qp(qp, attributes, mask, init, command, size);
            Errno::check(status)?;
            (*attributes).cap = state.capabilities();
            (*init).cap = state.capabilities();
            Ok((*attributes).qp_state)
        })
    };
    // SAFETY: The verbs' contract.
    status(unsafe { QpObject::call(qp.cast(), abi::CNUAS_VERB_QUERY_QP, query) })
}

unsafe extern "C" fn destroy_qp(qp: *mut sys::ibv_qp) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        QpObject::destroy(qp.cast(), abi::CNUAS_VERB_DESTROY_QP, || {
            library((*qp).context).ibv_cmd_destroy_qp(qp)
        })
    }
}

unsafe extern "C" fn attach_mcast(
    qp: *mut sys::ibv_qp,
    gid: *const sys::ibv_gid,
    lid: u16,
) -> c_int {
    // SAFETY: The verbs' contract.
    status(unsafe {
        QpObject::call(qp.cast(), abi::CNUAS_VERB_ATTACH_MCAST, || {
            Errno::check(library((*qp).context).ibv_cmd_attach_mcast(qp, gid, lid))
        })
    })
}

unsafe extern "C" fn detach_mcast(
    qp: *mut sys::ibv_qp,
    gid: *const sys::ibv_gid,
    lid: u16,
) -> c_int {
    // SAFETY: The verbs' contract.
    status(unsafe {
        QpObject::call(qp.cast(), abi::CNUAS_VERB_DETACH_MCAST, || {
            Errno::check(library((*qp).context).ibv_cmd_detach_mcast(qp, gid, lid))
        })
    })
}

page_aligned_section!(".text.post_send");

#[unsafe(link_section = ".text.post_send")]
unsafe extern "C" fn post_send(
    qp: *mut sys::ibv_qp,
    first: *mut sys::ibv_send_wr,
    bad: *mut *mut sys::ibv_send_wr,
) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        let outcome = state(qp).qp.post_send(SendRequest::list(qp, first));
        outcome.map_or_else(
            |it| send_refused(qp, it.request.raw(), it.errno, bad),
            |()| 0,
        )
    }
}

/// # Safety
///
/// As for `post_send`, whose list has `request`.
#[cold]
#[inline(never)]
unsafe fn send_refused(
    qp: *mut sys::ibv_qp,
    request: &sys::ibv_send_wr,
    errno: Errno,
    bad: *mut *mut sys::ibv_send_wr,
) -> c_int {
    // SAFETY: The caller's promise.
    unsafe {
        let mut list = SendRequest::list(qp, ptr::from_ref(request).cast_mut());
        if list
            .next()
            .is_some_and(|it| !state(qp).qp.report_send(&it, errno))
        {
            report_no_queue(qp, Side::Send, request.wr_id);
        }
        refused(request, errno, bad)
    }
}

/// # Safety
///
/// `qp` is one of this provider's.
unsafe fn report_no_queue(qp: *mut sys::ibv_qp, side: Side, wr_id: u64) {
    let verb = if side == Side::Send {
        abi::CNUAS_VERB_POST_SEND
    } else {
        abi::CNUAS_VERB_POST_RECV
    };
    // SAFETY: The caller's promise.
    if let (Some(reporter), qpn) = unsafe { (QpObject::reporter(qp.cast()), (*qp).qp_num) } {
        reporter.post_refused(verb, Errno::INVALID, qpn, wr_id, Flaw::NoQueue(side));
    }
}

page_aligned_section!(".text.post_recv");

#[unsafe(link_section = ".text.post_recv")]
unsafe extern "C" fn post_recv(
    qp: *mut sys::ibv_qp,
    first: *mut sys::ibv_recv_wr,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        let outcome = state(qp).qp.post_receive(ReceiveRequest::list(first));
        outcome.map_or_else(|it| receive_refused(qp, it.request, it.errno, bad), |()| 0)
    }
}

/// # Safety
///
/// As for `post_recv`, whose list has `request`.
#[cold]
#[inline(never)]
unsafe fn receive_refused(
    qp: *mut sys::ibv_qp,
    request: ReceiveRequest<'_>,
    errno: Errno,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The caller's promise.
    unsafe {
        if !state(qp).qp.report_receive(&request, errno) {
            report_no_queue(qp, Side::Receive, request.id());
        }
        refused(request.raw(), errno, bad)
    }
}

/// Returns the result of a post verb that has refused `request`, and makes `*bad` point to it.
///
/// # Safety
///
/// `bad` is null, as some programs pass it, or may be written.
pub unsafe fn refused<W>(request: &W, errno: Errno, bad: *mut *mut W) -> c_int {
    if !bad.is_null() {
        // SAFETY: The caller's promise.
        unsafe { bad.write(ptr::from_ref(request).cast_mut()) };
    }
    status(Err(errno))
}
