// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs around raw packet queue pairs: flow steering, work queues and receive-side scaling.

use super::qp::{refused, QpCore, QpState};
use super::{context, cq::CqObject, library, object::Object, pd::PdObject, request::array};
use super::{only, pointer, status, sys, Extended, ReceiveRequest};
use crate::errno::{Errno, Result};
use crate::qp::{Attributes, Qp, QpPlan};
use crate::service::Service;
use cnuas_uapi::abi::{self, cnuas_create_srq_request, cnuas_toeplitz_hash};
use std::{ffi::c_int, ptr};

type FlowObject = Object<sys::ibv_flow, ()>;
type WqObject = Object<sys::ibv_wq, Qp>;
type TableObject = Object<sys::ibv_rwq_ind_table, ()>;

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.create_flow = Some(create_flow);
    ops.destroy_flow = Some(destroy_flow);
    ops.create_wq = Some(create_wq);
    ops.modify_wq = Some(modify_wq);
    ops.destroy_wq = Some(destroy_wq);
    ops.create_rwq_ind_table = Some(create_rwq_ind_table);
    ops.destroy_rwq_ind_table = Some(destroy_rwq_ind_table);
}

/// Adds the hash function and its fields to what the kernel has said of receive-side scaling.
#[expect(clippy::cast_possible_truncation, reason = "C types constants as int")]
pub fn describe_hashes(capabilities: &mut sys::ibv_rss_caps) {
    capabilities.rx_hash_function = sys::IBV_RX_HASH_FUNC_TOEPLITZ as u8;
    capabilities.rx_hash_fields_mask = abi::CNUAS_HASH_ALL.into();
}

unsafe extern "C" fn create_flow(
    qp: *mut sys::ibv_qp,
    rule: *mut sys::ibv_flow_attr,
) -> *mut sys::ibv_flow {
    // SAFETY: The verbs' contract, and `flow` is new.
    pointer(FlowObject::create(|flow| unsafe {
        only((*rule).comp_mask, 0)?;
        if (*qp).qp_type != sys::IBV_QPT_RAW_PACKET {
            return Err(Errno::UNSUPPORTED);
        }
        Errno::check(library((*qp).context).ibv_cmd_create_flow(qp, flow, rule, ptr::null_mut(), 0))
    }))
}

unsafe extern "C" fn destroy_flow(flow: *mut sys::ibv_flow) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        FlowObject::destroy(flow, 0, || {
            library((*flow).context).ibv_cmd_destroy_flow(flow)
        })
    }
}

unsafe extern "C" fn create_wq(
    context: *mut sys::ibv_context,
    init: *mut sys::ibv_wq_init_attr,
) -> *mut sys::ibv_wq {
    // SAFETY: The verbs' contract; `wq` is new, and both buffers have the sizes given.
    let create = |wq: *mut sys::ibv_wq| unsafe {
        let state = context::state(context);
        let attributes = Attributes {
            service: Service::WORK_QUEUE,
            capabilities: sys::ibv_qp_cap {
                max_recv_wr: (*init).max_wr,
                max_recv_sge: (*init).max_sge,
                ..Default::default()
            },
            send_cq: None,
            receive_cq: Some(&CqObject::required(context, (*init).cq.cast())?.cq),
            srq: None,
            heap: PdObject::required(context, (*init).pd)?.heap.clone(),
        };
        QpPlan::new(&attributes, &state.limits)?.create(state, |request| {
            let request = cnuas_create_srq_request {
                ring: request.receive,
                ..Default::default()
            };
            let (mut command, mut response) = (Extended::new(request), Extended::new(()));
            let ((command, size), (reply, reply_size)) = (command.raw(), response.raw());
            Errno::check(
                library(context)
                    .ibv_cmd_create_wq(context, init, wq, command, size, reply, reply_size),
            )?;
            (*wq).post_recv = Some(post_wq_recv);
            Ok((*wq).wq_num)
        })
    };
    // SAFETY: The verbs' contract.
    pointer(WqObject::create_listed(
        unsafe { context::objects(context) },
        create,
    ))
}

unsafe extern "C" fn modify_wq(wq: *mut sys::ibv_wq, attributes: *mut sys::ibv_wq_attr) -> c_int {
    let mut command = Extended::new(());
    let (command, size) = command.raw();
    // SAFETY: The verbs' contract, and the buffer has the size given.
    unsafe {
        let next = ((*attributes).attr_mask & sys::IBV_WQ_ATTR_STATE != 0).then(|| {
            match (*attributes).wq_state {
                sys::IBV_WQS_RESET => sys::IBV_QPS_RESET,
                sys::IBV_WQS_RDY => sys::IBV_QPS_RTR,
                _ => sys::IBV_QPS_ERR,
            }
        });
        status(WqObject::state(wq).modify(next, || {
            Errno::check(library((*wq).context).ibv_cmd_modify_wq(wq, attributes, command, size))
        }))
    }
}

unsafe extern "C" fn destroy_wq(wq: *mut sys::ibv_wq) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe { WqObject::destroy(wq, 0, || library((*wq).context).ibv_cmd_destroy_wq(wq)) }
}

unsafe extern "C" fn post_wq_recv(
    wq: *mut sys::ibv_wq,
    first: *mut sys::ibv_recv_wr,
    bad: *mut *mut sys::ibv_recv_wr,
) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        let queue = WqObject::state(wq);
        let Err(it) = queue.post_receive(ReceiveRequest::list(first)) else {
            return 0;
        };
        queue.report_receive(&it.request, it.errno);
        refused(it.request.raw(), it.errno, bad)
    }
}

unsafe extern "C" fn create_rwq_ind_table(
    context: *mut sys::ibv_context,
    init: *mut sys::ibv_rwq_ind_table_init_attr,
) -> *mut sys::ibv_rwq_ind_table {
    let mut response = Extended::new(());
    let (reply, size) = response.raw();
    // SAFETY: The verbs' contract; `table` is new, and the buffer has the size given.
    pointer(TableObject::create(|table| unsafe {
        Errno::check(
            library(context).ibv_cmd_create_rwq_ind_table(context, init, table, reply, size),
        )
    }))
}

unsafe extern "C" fn destroy_rwq_ind_table(table: *mut sys::ibv_rwq_ind_table) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        TableObject::destroy(table, 0, || {
            library((*table).context).ibv_cmd_destroy_rwq_ind_table(table)
        })
    }
}

/// Creates a queue pair that spreads its frames over the work queues of an indirection table.
///
/// # Safety
///
/// `context` and `init` keep the verbs' contract, and `core` is new.
pub unsafe fn create_rss_qp(
    context: *mut sys::ibv_context,
    core: *mut QpCore,
    init: &mut sys::ibv_qp_init_attr_ex,
) -> Result<QpState> {
    const NEEDED: u32 =
        sys::IBV_QP_INIT_ATTR_PD | sys::IBV_QP_INIT_ATTR_IND_TABLE | sys::IBV_QP_INIT_ATTR_RX_HASH;
    only(init.comp_mask, NEEDED | sys::IBV_QP_INIT_ATTR_CREATE_FLAGS)?;
    if init.comp_mask & NEEDED != NEEDED {
        return Err(Errno::INVALID);
    }
    let hash = init.rx_hash_conf;
    if u32::from(hash.rx_hash_function) != sys::IBV_RX_HASH_FUNC_TOEPLITZ
        || init.cap.max_send_wr != 0
    {
        return Err(Errno::UNSUPPORTED);
    }
    // SAFETY: The caller's promise; the mask says that all these are set. Both buffers have the
    // sizes given.
    unsafe {
        PdObject::required(context, init.pd)?;
        TableObject::required(context, init.rwq_ind_tbl)?;
        let key = array(hash.rx_hash_key, hash.rx_hash_key_len).and_then(|key| key.try_into().ok());
        let request = cnuas_toeplitz_hash {
            fields: hash.rx_hash_fields_mask,
            key: key.ok_or(Errno::INVALID)?,
            reserved: [0; 2],
        };
        let (mut command, mut response) = (Extended::new(request), Extended::new(()));
        Errno::check(library(context).create_qp_ex2(
            context,
            core.cast(),
            init,
            command.raw(),
            response.raw(),
        ))?;
    }
    Ok(QpState::new(Qp::without_queues(Service::WORK_QUEUE), None))
}
