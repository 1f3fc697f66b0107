// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands that create, modify, query and destroy queue pairs.

use super::{attributes, refusal, region::decode_pd, srq::decode_xrcd};
use crate::moderation::Moderation;
use crate::{limits, Bus, Nic};
use cnuas_diagnostics::Cause;
use cnuas_pci::pages::LoadedPageLists;
use cnuas_pci::ring::InboundRing;
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_transport::{QpConfig, QpKind, QpState};
use cnuas_uapi::abi::{self, cnuas_create_qp, cnuas_modify_qp, cnuas_qp_attributes, cnuas_ring};
use cnuas_uapi::Plain;
use cnuas_wire::{Qpn, Srqn};

/// The adapter's part of a queue pair. The transport has the rest.
pub struct QpRings {
    pub qpn: Qpn,
    pub kind: QpKind,
    /// The context that owns the queue pair. Only doorbells in that context's page count for it.
    pub context: u32,
    pub cookie: u64,
    pub send: Option<InboundRing<abi::cnuas_send_wqe>>,
    pub moderation: Moderation,
    pub receive: Option<InboundRing<abi::cnuas_receive_wqe>>,
    pub send_cqn: Option<u32>,
    pub receive_cqn: Option<u32>,
    pub srq: Option<Srqn>,
    /// A ring has broken since the last reset, and the driver has been told.
    pub broken: bool,
}

/// The objects that must outlive a queue pair.
#[derive(Clone, Copy)]
struct QpDependencies {
    cqns: [Option<u32>; 2],
    srq: Option<Srqn>,
}

impl QpRings {
    /// Whether this is a datagram queue pair of the guest's kernel.
    pub fn is_kernel_datagram(&self) -> bool {
        self.context == 0 && matches!(self.kind, QpKind::Smi | QpKind::Gsi | QpKind::Ud)
    }

    fn uses(&self) -> QpDependencies {
        QpDependencies {
            cqns: [self.send_cqn, self.receive_cqn],
            srq: self.srq,
        }
    }
}

impl<B: Bus> Nic<B> {
    pub(crate) fn create_qp(&mut self, qp: &cnuas_create_qp) -> Result {
        let send = optional_ring(&mut self.lists, &qp.send);
        let receive = optional_ring(&mut self.lists, &qp.receive);
        let (send, receive, config) = (send?, receive?, decode_config(qp)?);
        require(send.is_some() == config.kind.has_send_queue())?;
        require(receive.is_some() == config.has_receive_queue())?;
        require(qp.context < limits::CONTEXTS)?;
        let queues = QpRings {
            qpn: decode_qpn(qp.qpn)?,
            kind: config.kind,
            context: qp.context,
            cookie: qp.cookie,
            send_cqn: send.is_some().then_some(qp.send_cqn),
            receive_cqn: (receive.is_some() || config.srq.is_some()).then_some(qp.receive_cqn),
            send,
            moderation: Moderation::default(),
            receive,
            srq: config.srq,
            broken: false,
        };
        let uses = queues.uses();
        self.count_users(uses, |_| {})?;
        self.transport()?
            .create_qp(queues.qpn, config, queues)
            .map_err(refusal)?;
        self.guest.debugger.qp_created(qp.qpn, qp.context);
        self.count_users(uses, |users| *users += 1)
    }

    pub(crate) fn destroy_qp(&mut self, qpn: u32) -> Result {
        let qpn = decode_qpn(qpn)?;
        if self
            .transport()?
            .config(qpn)
            .is_some_and(|it| it.kind.is_raw())
        {
            self.steering.release(qpn)?;
        }
        let transport = self.transport()?;
        let held = transport.held_shared_receive(qpn);
        let peer = transport.peer(qpn);
        let queues = transport.destroy_qp(qpn).map_err(refusal)?;
        self.guest
            .debugger
            .qp_destroyed(&queues, peer, self.guest.now);
        self.guest.faults.forget_queue_pair(qpn);
        self.return_shared_receive(held);
        self.count_users(queues.uses(), |users| *users -= 1)
    }

    /// Calls `count` with the user count of each CQ and shared receive queue in `uses`. Fails if
    /// one does not exist, or if the shared receive queue is for XRC.
    fn count_users(&mut self, uses: QpDependencies, count: impl Fn(&mut u32)) -> Result {
        for cqn in uses.cqns.into_iter().flatten() {
            count(&mut self.guest.cqs.get(cqn)?.users);
        }
        if let Some(srqn) = uses.srq {
            let srq = self.guest.srqs.get(srqn.get())?;
            require(srq.domains.xrcd.is_none())?;
            count(&mut srq.users);
        }
        Ok(())
    }

    pub(crate) fn modify_qp(&mut self, request: &cnuas_modify_qp) -> Result {
        let qpn = decode_qpn(request.qpn)?;
        let changes = attributes::decode(request.mask, &request.attributes)?;
        let depth = changes.max_rd_atomic.max(changes.max_dest_rd_atomic);
        // The transport tells the debugger about a depth that is past the standard limit.
        require(self.profile.is_standard() || depth <= Some(self.limits().rd_atomic))?;
        if request.mask & abi::CNUAS_ATTR_CURRENT_STATE != 0 {
            require(request.attributes.current_state == self.query_qp(request.qpn)?.state)?;
        }
        let transport = self.transport.as_mut().ok_or(CommandError::NoObject)?;
        let held = transport.held_shared_receive(qpn);
        transport
            .modify_qp(&mut self.guest, qpn, &changes)
            .map_err(refusal)?;
        if changes.state == Some(QpState::Reset) {
            self.return_shared_receive(held);
        }
        Ok(())
    }

    pub(crate) fn query_qp(&mut self, qpn: u32) -> Result<cnuas_qp_attributes> {
        let found = self.transport()?.query_qp(decode_qpn(qpn)?);
        Ok(attributes::encode(&found.map_err(refusal)?))
    }

    /// Moves the queue pairs whose rings have broken to the error state. A ring is found broken
    /// during a call from the transport, when the transport cannot be called back, so this runs
    /// later.
    #[inline]
    pub(crate) fn fail_broken_queue_pairs(&mut self) {
        while let (Some(transport), Some((qpn, cause))) =
            (&mut self.transport, self.guest.broken.pop())
        {
            let text = match cause {
                Cause::CqOverrun => "the completion queue has overrun",
                _ => "a ring is broken: its index is impossible, or its memory is gone",
            };
            transport.fail_qp(&mut self.guest, qpn, cause, text);
        }
    }
}

/// Creates a work queue, or returns `None` if the request's description of it is all zeroes.
fn optional_ring<T: Plain>(
    lists: &mut LoadedPageLists,
    ring: &cnuas_ring,
) -> Result<Option<InboundRing<T>>> {
    let is_given = *ring != cnuas_ring::default();
    is_given
        .then(|| InboundRing::new(lists, ring, limits::WORK_REQUESTS))
        .transpose()
}

pub fn decode_qpn(number: u32) -> Result<Qpn> {
    require(number < limits::QPS).map(|()| Qpn::new(number))
}

fn decode_config(qp: &cnuas_create_qp) -> Result<QpConfig> {
    let known = abi::CNUAS_QP_PRIVILEGED | abi::CNUAS_QP_SIGNAL_ALL | abi::CNUAS_QP_SRQ;
    reserved(&[qp.reserved, qp.flags & !known])?;
    let has = |flag| qp.flags & flag != 0;
    require(!has(abi::CNUAS_QP_SRQ) || qp.srqn < limits::SRQS)?;
    let kind = match qp.service {
        abi::CNUAS_QP_SMI => QpKind::Smi,
        abi::CNUAS_QP_GSI => QpKind::Gsi,
        abi::CNUAS_QP_RC => QpKind::Rc,
        abi::CNUAS_QP_UC => QpKind::Uc,
        abi::CNUAS_QP_UD => QpKind::Ud,
        abi::CNUAS_QP_XRC_INITIATOR => QpKind::XrcInitiator,
        abi::CNUAS_QP_XRC_TARGET => QpKind::XrcTarget,
        abi::CNUAS_QP_RAW_PACKET => QpKind::RawPacket,
        abi::CNUAS_QP_WORK_QUEUE => QpKind::WorkQueue,
        abi::CNUAS_QP_RSS => QpKind::Rss,
        _ => return Err(CommandError::Unsupported),
    };
    let is_target = kind == QpKind::XrcTarget;
    Ok(QpConfig {
        kind,
        pd: decode_pd(if is_target { 0 } else { qp.pd })?,
        signal_all: has(abi::CNUAS_QP_SIGNAL_ALL),
        privileged: has(abi::CNUAS_QP_PRIVILEGED),
        srq: has(abi::CNUAS_QP_SRQ).then_some(Srqn::new(qp.srqn)),
        xrcd: is_target.then(|| decode_xrcd(qp.xrcd)).transpose()?,
    })
}
