// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a queue pair is made with, and what modifying it changes.

use crate::common::error::not_supported;
use crate::rdma::{ah::Address, bindings, int, port};
use kernel::prelude::*;

/// A transport service.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Service {
    /// The subnet management interface: queue pair 0, which only InfiniBand has.
    Smi = bindings::IB_QPT_SMI,
    /// The general services interface: queue pair 1, for management datagrams.
    Gsi = bindings::IB_QPT_GSI,
    /// Reliable connection.
    Rc = bindings::IB_QPT_RC,
    /// Unreliable datagram.
    Ud = bindings::IB_QPT_UD,
    /// Unreliable connection.
    Uc = bindings::IB_QPT_UC,
    /// The end of an extended reliable connection that only sends.
    XrcInitiator = bindings::IB_QPT_XRC_INI,
    /// The receiving end of an extended reliable connection. It serves all shared receive queues of
    /// a domain.
    XrcTarget = bindings::IB_QPT_XRC_TGT,
    /// Whole Ethernet frames. The core allows this only to programs with `CAP_NET_RAW`.
    RawPacket = bindings::IB_QPT_RAW_PACKET,
}

impl Service {
    pub(super) fn from_raw(raw: bindings::ib_qp_type) -> Result<Self> {
        let mut known = [
            Self::Smi,
            Self::Gsi,
            Self::Rc,
            Self::Ud,
            Self::Uc,
            Self::XrcInitiator,
            Self::XrcTarget,
            Self::RawPacket,
        ]
        .into_iter();
        known
            .find(|service| *service as u32 == raw)
            .ok_or_else(not_supported)
    }
}

/// A queue pair's state, with its value in the user verbs ABI.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd)]
#[repr(u32)]
pub(crate) enum State {
    #[default]
    Reset = bindings::IB_QPS_RESET,
    Init = bindings::IB_QPS_INIT,
    ReadyToReceive = bindings::IB_QPS_RTR,
    ReadyToSend = bindings::IB_QPS_RTS,
    SendQueueDrained = bindings::IB_QPS_SQD,
    SendQueueError = bindings::IB_QPS_SQE,
    Error = bindings::IB_QPS_ERR,
}

impl TryFrom<u32> for State {
    type Error = Error;

    fn try_from(raw: u32) -> Result<Self> {
        Ok(match raw {
            bindings::IB_QPS_RESET => Self::Reset,
            bindings::IB_QPS_INIT => Self::Init,
            bindings::IB_QPS_RTR => Self::ReadyToReceive,
            bindings::IB_QPS_RTS => Self::ReadyToSend,
            bindings::IB_QPS_SQD => Self::SendQueueDrained,
            bindings::IB_QPS_SQE => Self::SendQueueError,
            bindings::IB_QPS_ERR => State::Error,
            _ => return Err(EINVAL),
        })
    }
}

/// The sizes of a queue pair's queues and requests.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capabilities {
    pub(crate) send_wr: u32,
    pub(crate) receive_wr: u32,
    pub(crate) send_sge: u32,
    pub(crate) receive_sge: u32,
    pub(crate) inline: u32,
}

impl Capabilities {
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            send_wr: raw.max_send_wr,
            receive_wr: raw.max_recv_wr,
            send_sge: raw.max_send_sge,
            receive_sge: raw.max_recv_sge,
            inline: raw.max_inline_data,
        }
    }

    pub(super) fn fill(self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.send_wr;
        raw.max_recv_wr = self.receive_wr;
        raw.max_send_sge = self.send_sge;
        raw.max_recv_sge = self.receive_sge;
        raw.max_inline_data = self.inline;
    }
}

/// The attributes that a queue pair can be given.
#[derive(Default)]
pub(crate) struct Attributes {
    pub(crate) state: State,
    /// `IB_ACCESS_*` flags.
    pub(crate) access: u32,
    pub(crate) qkey: u32,
    /// In bytes; zero if there is none.
    pub(crate) path_mtu: u32,
    pub(crate) dest_qpn: u32,
    pub(crate) rq_psn: u32,
    pub(crate) sq_psn: u32,
    pub(crate) pkey_index: u16,
    pub(crate) timeout: u8,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    pub(crate) min_rnr_timer: u8,
    pub(crate) max_rd_atomic: u8,
    pub(crate) max_dest_rd_atomic: u8,
    /// Asks for an event once the send queue has drained.
    pub(crate) notify_drained: bool,
    /// Whether the send queue is still draining. Only a query reports this.
    pub(crate) draining: bool,
    pub(crate) address: Option<Address>,
}

/// Each path MTU, and its size in bytes.
const MTUS: [(bindings::ib_mtu, u32); 5] = [
    (bindings::IB_MTU_256, 256),
    (bindings::IB_MTU_512, 512),
    (bindings::IB_MTU_1024, 1024),
    (bindings::IB_MTU_2048, 2048),
    (bindings::IB_MTU_4096, 4096),
];

impl Attributes {
    pub(super) fn fill(&self, raw: &mut bindings::ib_qp_attr) {
        let mtu = MTUS.iter().find(|(_, bytes)| *bytes == self.path_mtu);
        raw.qp_state = self.state as u32;
        raw.cur_qp_state = self.state as u32;
        raw.qp_access_flags = int(self.access);
        raw.qkey = self.qkey;
        raw.path_mtu = mtu.map_or(0, |(mtu, _)| *mtu);
        raw.dest_qp_num = self.dest_qpn;
        raw.rq_psn = self.rq_psn;
        raw.sq_psn = self.sq_psn;
        raw.pkey_index = self.pkey_index;
        raw.port_num = port::NUMBER;
        raw.timeout = self.timeout;
        raw.retry_cnt = self.retry_count;
        raw.rnr_retry = self.rnr_retry;
        raw.min_rnr_timer = self.min_rnr_timer;
        raw.max_rd_atomic = self.max_rd_atomic;
        raw.max_dest_rd_atomic = self.max_dest_rd_atomic;
        raw.en_sqd_async_notify = self.notify_drained.into();
        raw.sq_draining = self.draining.into();
        if let Some(address) = self.address {
            raw.ah_attr = address.to_raw();
        }
    }
}

/// A consumer's request to modify a queue pair.
pub(crate) struct Change<'a> {
    pub(super) raw: &'a bindings::ib_qp_attr,
    pub(super) mask: u32,
    pub(super) service: Service,
    /// The new address, if the change names one.
    pub(super) address: Option<Address>,
}

/// A change that the specification's state machine allows.
pub(crate) struct Transition {
    pub(crate) from: State,
    /// The new state, and the attributes that the change names. The others are zero.
    pub(crate) to: Attributes,
}

impl Change<'_> {
    /// Which attributes the change names, with the bits of the user verbs ABI.
    pub(crate) fn mask(&self) -> u32 {
        self.mask
    }

    /// Checks the change against the state machine. The queue pair is taken to be in `state`,
    /// unless the change itself names a current state.
    pub(crate) fn check(&self, state: State) -> Result<Transition> {
        let raw = self.raw;
        let named_state = |bit, raw| self.named(bit, raw).map(State::try_from).transpose();
        let from = named_state(bindings::IB_QP_CUR_STATE, &raw.cur_qp_state)?.unwrap_or(state);
        let to = named_state(bindings::IB_QP_STATE, &raw.qp_state)?.unwrap_or(from);
        // SAFETY: The states and the service, which index its table, are in range.
        let allowed = unsafe {
            bindings::ib_modify_qp_is_ok(from as u32, to as u32, self.service as u32, self.mask)
        };
        let port = self.named(bindings::IB_QP_PORT, &raw.port_num);
        if !allowed || port.is_some_and(|port| port != port::NUMBER) {
            return Err(EINVAL);
        }
        Ok(Transition {
            from,
            to: self.attributes(to)?,
        })
    }

    fn attributes(&self, state: State) -> Result<Attributes> {
        let raw = self.raw;
        let path_mtu = match self.named(bindings::IB_QP_PATH_MTU, &raw.path_mtu) {
            Some(named) => MTUS.iter().find(|(mtu, _)| *mtu == named).ok_or(EINVAL)?.1,
            None => 0,
        };
        Ok(Attributes {
            state,
            access: self.or_zero(bindings::IB_QP_ACCESS_FLAGS, &raw.qp_access_flags) as u32,
            qkey: self.or_zero(bindings::IB_QP_QKEY, &raw.qkey),
            path_mtu,
            dest_qpn: self.or_zero(bindings::IB_QP_DEST_QPN, &raw.dest_qp_num),
            rq_psn: self.or_zero(bindings::IB_QP_RQ_PSN, &raw.rq_psn),
            sq_psn: self.or_zero(bindings::IB_QP_SQ_PSN, &raw.sq_psn),
            pkey_index: self.or_zero(bindings::IB_QP_PKEY_INDEX, &raw.pkey_index),
            timeout: self.or_zero(bindings::IB_QP_TIMEOUT, &raw.timeout),
            retry_count: self.or_zero(bindings::IB_QP_RETRY_CNT, &raw.retry_cnt),
            rnr_retry: self.or_zero(bindings::IB_QP_RNR_RETRY, &raw.rnr_retry),
            min_rnr_timer: self.or_zero(bindings::IB_QP_MIN_RNR_TIMER, &raw.min_rnr_timer),
            max_rd_atomic: self.or_zero(bindings::IB_QP_MAX_QP_RD_ATOMIC, &raw.max_rd_atomic),
            max_dest_rd_atomic: self
                .or_zero(bindings::IB_QP_MAX_DEST_RD_ATOMIC, &raw.max_dest_rd_atomic),
            notify_drained: self.or_zero(
                bindings::IB_QP_EN_SQD_ASYNC_NOTIFY,
                &raw.en_sqd_async_notify,
            ) != 0,
            draining: false,
            address: self.address,
        })
    }

    /// Reads a field only if the mask names it: consumers leave the others uninitialised.
    fn named<V: Copy>(&self, bit: u32, field: &V) -> Option<V> {
        (self.mask & bit != 0).then_some(field).copied()
    }

    fn or_zero<V: Copy + Default>(&self, bit: u32, field: &V) -> V {
        self.named(bit, field).unwrap_or_default()
    }
}
