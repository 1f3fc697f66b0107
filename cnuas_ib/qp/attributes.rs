// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A queue pair's attributes, in the device's terms.

use crate::{
    ah,
    commands::flag,
    common::{abi, error::not_supported},
    rdma::{
        port::{self, Layer},
        qp::{Attributes, Transition},
        udata::Udata,
    },
};
use kernel::prelude::*;

/// The attributes that the device supports. Their bits are the same as in the verbs.
const KNOWN: u32 = abi::CNUAS_ATTR_STATE
    | abi::CNUAS_ATTR_CURRENT_STATE
    | abi::CNUAS_ATTR_SQD_NOTIFY
    | abi::CNUAS_ATTR_ACCESS
    | abi::CNUAS_ATTR_PKEY_INDEX
    | abi::CNUAS_ATTR_PORT
    | abi::CNUAS_ATTR_QKEY
    | abi::CNUAS_ATTR_VECTOR
    | abi::CNUAS_ATTR_PATH_MTU
    | abi::CNUAS_ATTR_TIMEOUT
    | abi::CNUAS_ATTR_RETRY_COUNT
    | abi::CNUAS_ATTR_RNR_RETRY
    | abi::CNUAS_ATTR_RQ_PSN
    | abi::CNUAS_ATTR_MAX_RD_ATOMIC
    | abi::CNUAS_ATTR_MIN_RNR_TIMER
    | abi::CNUAS_ATTR_SQ_PSN
    | abi::CNUAS_ATTR_MAX_DEST_RD_ATOMIC
    | abi::CNUAS_ATTR_DEST_QPN;

/// The rights that a queue pair can have.
const ACCESS: u32 = abi::CNUAS_ACCESS_LOCAL_WRITE
    | abi::CNUAS_ACCESS_REMOTE_WRITE
    | abi::CNUAS_ACCESS_REMOTE_READ
    | abi::CNUAS_ACCESS_REMOTE_ATOMIC
    | abi::CNUAS_ACCESS_FLUSH_GLOBAL
    | abi::CNUAS_ACCESS_FLUSH_PERSISTENT;

/// Refuses attributes that the device lacks, such as an alternate path.
pub(super) fn mask(verbs_mask: u32) -> Result<u32> {
    (verbs_mask & !KNOWN == 0)
        .then_some(verbs_mask)
        .ok_or_else(not_supported)
}

/// The flags of an address vector that stand for the ECE options in a program's request.
pub(super) fn vector_flags(udata: Option<&Udata>) -> Result<u8> {
    let request: abi::cnuas_modify_qp_request =
        udata.map(Udata::request).transpose()?.unwrap_or_default();
    if request.reserved | (request.ece_options & !abi::CNUAS_ECE_WITHOUT_ECN) != 0 {
        return Err(not_supported());
    }
    Ok(flag(request.ece_options != 0, abi::CNUAS_VECTOR_WITHOUT_ECN) as u8)
}

/// The device checks the ranges of the values.
pub(super) fn encode(Transition { from, to }: &Transition) -> abi::cnuas_qp_attributes {
    abi::cnuas_qp_attributes {
        state: to.state as u32,
        current_state: *from as u32,
        // Programs often pass their regions' flags, some of which mean nothing to a queue pair.
        access: to.access & ACCESS,
        qkey: to.qkey,
        path_mtu: to.path_mtu,
        dest_qpn: to.dest_qpn,
        rq_psn: to.rq_psn,
        sq_psn: to.sq_psn,
        pkey_index: to.pkey_index,
        port: port::NUMBER as u8,
        timeout: to.timeout,
        retry_count: to.retry_count,
        rnr_retry: to.rnr_retry,
        min_rnr_timer: to.min_rnr_timer,
        max_rd_atomic: to.max_rd_atomic,
        max_dest_rd_atomic: to.max_dest_rd_atomic,
        sqd_notify: to.notify_drained.into(),
        sq_draining: 0,
        reserved: [0; 5],
        vector: to.address.map(Into::into).unwrap_or_default(),
    }
}

pub(super) fn decode(layer: Layer, reply: &abi::cnuas_qp_attributes) -> Result<Attributes> {
    Ok(Attributes {
        state: reply.state.try_into()?,
        access: reply.access & ACCESS,
        qkey: reply.qkey,
        path_mtu: reply.path_mtu,
        dest_qpn: reply.dest_qpn,
        rq_psn: reply.rq_psn,
        sq_psn: reply.sq_psn,
        pkey_index: reply.pkey_index,
        timeout: reply.timeout,
        retry_count: reply.retry_count,
        rnr_retry: reply.rnr_retry,
        min_rnr_timer: reply.min_rnr_timer,
        max_rd_atomic: reply.max_rd_atomic,
        max_dest_rd_atomic: reply.max_dest_rd_atomic,
        notify_drained: reply.sqd_notify != 0,
        draining: reply.sq_draining != 0,
        address: ah::address(layer, &reply.vector)?,
    })
}
