// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The life of a queue pair.

use super::{attributes, region::decode_pd};
use crate::ring::Inbound;
use crate::status::{require, reserved, Refusal, Result};
use crate::{limits, Bus, Nic};
use cnuas_transport::{QpChanges, QpConfig, QpKind, QpState};
use cnuas_uapi::abi::{self, cnuas_create_qp, cnuas_modify_qp, cnuas_qp_attributes};
use cnuas_wire::Qpn;

/// The adapter's part of a queue pair. The transport has the rest.
pub struct Queues {
    pub qpn: Qpn,
    pub kind: QpKind,
    /// The context whose doorbell page moves it.
    pub context: u32,
    pub cookie: u64,
    pub send: Inbound<abi::cnuas_send_wqe>,
    pub receive: Inbound<abi::cnuas_receive_wqe>,
    pub send_cqn: u32,
    pub receive_cqn: u32,
    /// A ring has broken since the last reset, and the driver has been told.
    pub broken: bool,
}

impl<B: Bus> Nic<B> {
    pub(crate) fn create_qp(&mut self, qp: &cnuas_create_qp) -> Result {
        let send = Inbound::new(&mut self.lists, &qp.send, limits::WORK_REQUESTS);
        let receive = Inbound::new(&mut self.lists, &qp.receive, limits::WORK_REQUESTS);
        let config = decode_config(qp)?;
        let queues = Queues {
            qpn: decode_qpn(qp.qpn)?,
            kind: config.kind,
            context: qp.context,
            cookie: qp.cookie,
            send: send?,
            receive: receive?,
            send_cqn: qp.send_cqn,
            receive_cqn: qp.receive_cqn,
            broken: false,
        };
        require(qp.context < limits::CONTEXTS)?;
        self.guest.cqs.get(qp.send_cqn)?;
        self.guest.cqs.get(qp.receive_cqn)?;

        self.transport()?.create_qp(queues.qpn, config, queues)?;
        self.guest.cqs.get(qp.send_cqn)?.users += 1;
        self.guest.cqs.get(qp.receive_cqn)?.users += 1;
        Ok(())
    }

    pub(crate) fn destroy_qp(&mut self, qpn: u32) -> Result {
        let queues = self.transport()?.destroy_qp(decode_qpn(qpn)?)?;
        self.guest.cqs.get(queues.send_cqn)?.users -= 1;
        self.guest.cqs.get(queues.receive_cqn)?.users -= 1;
        Ok(())
    }

    pub(crate) fn modify_qp(&mut self, request: &cnuas_modify_qp) -> Result {
        let qpn = decode_qpn(request.qpn)?;
        let changes = attributes::decode(request.mask, &request.attributes)?;
        if request.mask & abi::CNUAS_ATTR_CURRENT_STATE != 0 {
            require(request.attributes.current_state == self.query_qp(request.qpn)?.state)?;
        }
        let transport = self.transport.as_mut().ok_or(Refusal::NoObject)?;
        Ok(transport.modify_qp(&mut self.guest, qpn, &changes)?)
    }

    pub(crate) fn query_qp(&mut self, qpn: u32) -> Result<cnuas_qp_attributes> {
        Ok(attributes::encode(
            &self.transport()?.query_qp(decode_qpn(qpn)?)?,
        ))
    }

    /// Moves the queue pairs whose rings have broken to the error state. That cannot be done as it
    /// happens, in the middle of a call from the transport.
    #[inline]
    pub(crate) fn fail_broken_queue_pairs(&mut self) {
        while let (Some(transport), Some(qpn)) = (&mut self.transport, self.guest.broken.pop()) {
            let error = QpChanges {
                state: Some(QpState::Error),
                ..QpChanges::default()
            };
            // Only a queue pair in the reset state can refuse, and its rings are not read.
            let _ = transport.modify_qp(&mut self.guest, qpn, &error);
        }
    }
}

fn decode_qpn(number: u32) -> Result<Qpn> {
    require(number < limits::QPS).map(|()| Qpn::new(number))
}

fn decode_config(qp: &cnuas_create_qp) -> Result<QpConfig> {
    reserved(&[
        qp.reserved,
        qp.flags & !(abi::CNUAS_QP_PRIVILEGED | abi::CNUAS_QP_SIGNAL_ALL),
    ])?;
    Ok(QpConfig {
        kind: match qp.service {
            abi::CNUAS_QP_GSI => QpKind::Gsi,
            abi::CNUAS_QP_RC => QpKind::Rc,
            abi::CNUAS_QP_UD => QpKind::Ud,
            _ => return Err(Refusal::Unsupported),
        },
        pd: decode_pd(qp.pd)?,
        signal_all: qp.flags & abi::CNUAS_QP_SIGNAL_ALL != 0,
        privileged: qp.flags & abi::CNUAS_QP_PRIVILEGED != 0,
    })
}
