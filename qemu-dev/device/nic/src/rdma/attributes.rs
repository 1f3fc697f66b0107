// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Converts a queue pair's attributes between the commands' layout and the transport's types.

use super::address::{decode_vector, encode_vector};
use super::region::decode_access;
use cnuas_pci::status::{reserved, CommandError, Result};
use cnuas_transport::{QpAttributes, QpChanges, QpState};
use cnuas_uapi::abi::{self, cnuas_qp_attributes};
use cnuas_wire::{Mtu, Psn, Qkey, Qpn};

/// The bits of a request's attribute mask that have not been decoded yet.
struct AttributeMask(u32);

impl AttributeMask {
    /// Returns `value` if the mask has the bit `attribute`, and clears that bit.
    fn take<T>(&mut self, attribute: u32, value: T) -> Option<T> {
        let named = self.0 & attribute != 0;
        self.0 &= !attribute;
        named.then_some(value)
    }
}

/// The changes that `mask` names. The caller checks `CNUAS_ATTR_CURRENT_STATE`.
pub fn decode(mask: u32, new: &cnuas_qp_attributes) -> Result<QpChanges> {
    let mut mask = AttributeMask(mask & !abi::CNUAS_ATTR_CURRENT_STATE);
    let changes = QpChanges {
        state: mask
            .take(abi::CNUAS_ATTR_STATE, decode_state(new.state))
            .transpose()?,
        access: mask
            .take(abi::CNUAS_ATTR_ACCESS, decode_access(new.access))
            .transpose()?,
        pkey_index: mask.take(abi::CNUAS_ATTR_PKEY_INDEX, new.pkey_index),
        port: mask.take(abi::CNUAS_ATTR_PORT, new.port),
        qkey: mask.take(abi::CNUAS_ATTR_QKEY, Qkey(new.qkey)),
        address: mask
            .take(abi::CNUAS_ATTR_VECTOR, decode_vector(&new.vector))
            .transpose()?,
        path_mtu: mask
            .take(abi::CNUAS_ATTR_PATH_MTU, decode_mtu(new.path_mtu))
            .transpose()?,
        dest_qpn: mask.take(abi::CNUAS_ATTR_DEST_QPN, Qpn::new(new.dest_qpn)),
        rq_psn: mask.take(abi::CNUAS_ATTR_RQ_PSN, Psn::new(new.rq_psn)),
        sq_psn: mask.take(abi::CNUAS_ATTR_SQ_PSN, Psn::new(new.sq_psn)),
        max_rd_atomic: mask.take(abi::CNUAS_ATTR_MAX_RD_ATOMIC, new.max_rd_atomic),
        max_dest_rd_atomic: mask.take(abi::CNUAS_ATTR_MAX_DEST_RD_ATOMIC, new.max_dest_rd_atomic),
        min_rnr_timer: mask.take(abi::CNUAS_ATTR_MIN_RNR_TIMER, new.min_rnr_timer),
        timeout: mask.take(abi::CNUAS_ATTR_TIMEOUT, new.timeout),
        retry_count: mask.take(abi::CNUAS_ATTR_RETRY_COUNT, new.retry_count),
        rnr_retry: mask.take(abi::CNUAS_ATTR_RNR_RETRY, new.rnr_retry),
        sqd_notify: mask.take(abi::CNUAS_ATTR_SQD_NOTIFY, new.sqd_notify != 0),
    };
    reserved(&mask.0)?;
    reserved(&new.reserved)?;
    Ok(changes)
}

pub fn encode(attributes: &QpAttributes) -> cnuas_qp_attributes {
    let state = encode_state(attributes.state);
    cnuas_qp_attributes {
        state,
        current_state: state,
        access: attributes.access.bits(),
        qkey: attributes.qkey.0,
        path_mtu: attributes.path_mtu.bytes(),
        dest_qpn: attributes.dest_qpn.get(),
        rq_psn: attributes.rq_psn.get(),
        sq_psn: attributes.sq_psn.get(),
        pkey_index: attributes.pkey_index,
        port: attributes.port,
        timeout: attributes.timeout,
        retry_count: attributes.retry_count,
        rnr_retry: attributes.rnr_retry,
        min_rnr_timer: attributes.min_rnr_timer,
        max_rd_atomic: attributes.max_rd_atomic,
        max_dest_rd_atomic: attributes.max_dest_rd_atomic,
        sqd_notify: attributes.sqd_notify.into(),
        sq_draining: attributes.sq_draining.into(),
        reserved: [0; 5],
        vector: encode_vector(&attributes.address),
    }
}

fn decode_mtu(bytes: u32) -> Result<Mtu> {
    Mtu::ALL
        .into_iter()
        .find(|mtu| mtu.bytes() == bytes)
        .ok_or(CommandError::Invalid)
}

fn decode_state(state: u32) -> Result<QpState> {
    Ok(match state {
        abi::CNUAS_QPS_RESET => QpState::Reset,
        abi::CNUAS_QPS_INIT => QpState::Init,
        abi::CNUAS_QPS_RTR => QpState::ReadyToReceive,
        abi::CNUAS_QPS_RTS => QpState::ReadyToSend,
        abi::CNUAS_QPS_SQD => QpState::SendQueueDrain,
        abi::CNUAS_QPS_SQE => QpState::SendQueueError,
        abi::CNUAS_QPS_ERROR => QpState::Error,
        _ => return Err(CommandError::Invalid),
    })
}

fn encode_state(state: QpState) -> u32 {
    match state {
        QpState::Reset => abi::CNUAS_QPS_RESET,
        QpState::Init => abi::CNUAS_QPS_INIT,
        QpState::ReadyToReceive => abi::CNUAS_QPS_RTR,
        QpState::ReadyToSend => abi::CNUAS_QPS_RTS,
        QpState::SendQueueDrain => abi::CNUAS_QPS_SQD,
        QpState::SendQueueError => abi::CNUAS_QPS_SQE,
        QpState::Error => abi::CNUAS_QPS_ERROR,
    }
}
