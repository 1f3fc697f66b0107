// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs of queue pairs.

use super::{context, cq::CqObject, object::Object, pointer, status, sys};
use super::{Extended, ReceiveRequest, SendRequest};
use crate::cq::Cq;
use crate::errno::{Errno, Result};
use crate::qp::{Attributes, Qp};
use std::{ffi::c_int, ptr};

/// libibverbs takes any `ibv_qp` for the start of a `verbs_qp`.
pub type QpObject = Object<sys::verbs_qp, Qp>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.create_qp = Some(create_qp);
    ops.modify_qp = Some(modify_qp);
    ops.query_qp = Some(query_qp);
    ops.destroy_qp = Some(destroy_qp);
    ops.post_send = Some(post_send);
    ops.post_recv = Some(post_recv);
}

unsafe extern "C" fn create_qp(
    pd: *mut sys::ibv_pd,
    init: *mut sys::ibv_qp_init_attr,
) -> *mut sys::ibv_qp {
    // SAFETY: The verbs' contract.
    let (context, init) = unsafe { ((*pd).context, &mut *init) };
    let qp = QpObject::create(|qp| {
        let qp = qp.cast::<sys::ibv_qp>();
        if !init.srq.is_null() {
            return Err(Errno::UNSUPPORTED);
        }
        // SAFETY: The verbs' contract.
        let (state, send_cq, receive_cq) = unsafe {
            let cq = |cq| cq_of(context, cq);
            (context::state(context), cq(init.send_cq), cq(init.recv_cq))
        };
        let attributes = Attributes {
            qp_type: init.qp_type,
            capabilities: init.cap,
            send_cq,
            receive_cq,
        };
        let made = Qp::new(state, &attributes, |request, cap| {
            let mut init = sys::ibv_qp_init_attr { cap, ..*init };
            let (mut command, mut response) = (Extended::new(request), Extended::new(()));
            let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
            // SAFETY: The verbs' contract; `qp` is new, and both buffers have the sizes given.
            unsafe {
                let status =
                    sys::ibv_cmd_create_qp(pd, qp, &mut init, command, size, reply, reply_size);
                Errno::check(status).map(|()| (*qp).qp_num)
            }
        })?;
        init.cap = made.capabilities();
        Ok(made)
    });
    pointer(qp).cast()
}

/// The provider's part of `cq`, unless that is null or another context's.
///
/// # Safety
///
/// `context` is one of this provider's, and `cq` is null or a CQ that lives during `'a`.
unsafe fn cq_of<'a>(context: *mut sys::ibv_context, cq: *mut sys::ibv_cq) -> Option<&'a Cq> {
    // SAFETY: This provider made each CQ of its contexts.
    unsafe { (!cq.is_null() && (*cq).context == context).then(|| CqObject::state(cq)) }
}

unsafe extern "C" fn modify_qp(
    qp: *mut sys::ibv_qp,
    attributes: *mut sys::ibv_qp_attr,
    mask: c_int,
) -> c_int {
    let changes_state = i64::from(mask) & i64::from(sys::IBV_QP_STATE) != 0;
    // SAFETY: The verbs' contract; the mask says that the state is set.
    let next = changes_state.then(|| unsafe { (*attributes).qp_state });
    let mut command = Extended::new(());
    let (command, size) = command.raw();
    // SAFETY: The verbs' contract, and the buffer has the size given.
    status(unsafe {
        QpObject::state(qp.cast()).modify(next, || {
            Errno::check(sys::ibv_cmd_modify_qp(qp, attributes, mask, command, size))
        })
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
    let state = unsafe { QpObject::state(qp.cast()) };
    // SAFETY: The verbs' contract, and the buffer has the size given.
    status(state.query(|| unsafe {
        let status = sys::ibv_cmd_query_qp(qp, attributes, mask, init, command, size);
        Errno::check(status)?;
        (*attributes).cap = state.capabilities();
        (*init).cap = state.capabilities();
        Ok((*attributes).qp_state)
    }))
}

unsafe extern "C" fn destroy_qp(qp: *mut sys::ibv_qp) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe { QpObject::destroy(qp.cast(), sys::ibv_cmd_destroy_qp(qp)) }
}

unsafe extern "C" fn post_send(
    qp: *mut sys::ibv_qp,
    first: *mut sys::ibv_send_wr,
    bad: *mut *mut sys::ibv_send_wr,
) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        let outcome = QpObject::state(qp.cast()).post_send(SendRequest::list(qp, first));
        posted(outcome.map_err(|it| (it.request.raw(), it.errno)), bad)
    }
}

unsafe extern "C" fn post_recv(
    qp: *mut sys::ibv_qp,
    first: *mut sys::ibv_recv_wr,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        let outcome = QpObject::state(qp.cast()).post_receive(ReceiveRequest::list(first));
        posted(outcome.map_err(|it| (it.request.raw(), it.errno)), bad)
    }
}

/// The return value of a post. `bad` is pointed at a request that was refused.
///
/// # Safety
///
/// `bad` is null, as some programs pass it, or may be written.
#[inline]
unsafe fn posted<W>(outcome: Result<(), (&W, Errno)>, bad: *mut *mut W) -> c_int {
    status(outcome.map_err(|(request, errno)| {
        if !bad.is_null() {
            // SAFETY: The caller's promise.
            unsafe { bad.write(ptr::from_ref(request).cast_mut()) };
        }
        errno
    }))
}
