// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Completions: how work requests end.

use cnuas_diagnostics::Cause;
use cnuas_wire::roce::{IpVersion, RoceVersion};
use cnuas_wire::{Key, Lid, MacAddr, Qpn, Srqn, VlanTag};

use crate::work::Immediate;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// `SUCCESS`.
    Success,
    /// `LOC_LEN_ERR`: the message is too long for its buffer, or is over the size limit.
    LocalLength,
    /// `LOC_QP_OP_ERR`: the request does not suit its queue pair.
    LocalQpOperation,
    /// `LOC_PROT_ERR`: an L_Key does not allow the request.
    LocalProtection,
    /// `WR_FLUSH_ERR`: the queue pair, or its send queue, had failed.
    Flushed,
    /// `MW_BIND_ERR`: a bind, an invalidation or a fast registration was not allowed.
    MemoryManagement,
    /// `BAD_RESP_ERR`: the response did not fit the request.
    BadResponse,
    /// `LOC_ACCESS_ERR`: an R_Key did not allow an incoming request that uses a receive.
    LocalAccess,
    /// `REM_INV_REQ_ERR`: the responder found the request invalid.
    RemoteInvalidRequest,
    /// `REM_ACCESS_ERR`: the R_Key does not allow the request.
    RemoteAccess,
    /// `REM_OP_ERR`: the responder failed.
    RemoteOperation,
    /// `RETRY_EXC_ERR`: the responder did not answer.
    RetryExceeded,
    /// `RNR_RETRY_EXC_ERR`: the responder stayed not ready. It had no receive posted, or a page was
    /// not present.
    RnrRetryExceeded,
    /// `FATAL_ERR`, which only an injection gives.
    Fatal,
    /// `GENERAL_ERR`, which only an injection gives.
    General,
}

/// The kind of request that has completed. In a failed completion, the opcode only tells a send
/// request from a receive request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionOpcode {
    /// A send.
    Send,
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
    /// An atomic write.
    AtomicWrite,
    /// A flush.
    Flush,
    /// The binding of a window.
    Bind,
    /// A local invalidation.
    LocalInvalidate,
    /// A fast registration.
    FastRegister,
    /// A receive that a send has filled.
    Receive,
    /// A receive that an RDMA write with immediate data has used.
    ReceiveWrite,
}

impl CompletionOpcode {
    /// Whether the request came from the receive queue.
    pub fn is_receive(self) -> bool {
        matches!(self, Self::Receive | Self::ReceiveWrite)
    }
}

/// The sender of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramSource {
    /// The sender's queue pair.
    pub qpn: Qpn,
    /// The index of the entry in our P_Key table that matched the datagram.
    pub pkey_index: u16,
    /// The sender's address.
    pub origin: DatagramOrigin,
}

/// The link-level details of a received datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatagramOrigin {
    /// Over Ethernet.
    Roce {
        /// The source MAC address, which is a router's if the datagram was routed.
        mac: MacAddr,
        /// The VLAN and priority, unless the frame was on no VLAN.
        vlan: Option<VlanTag>,
        /// The kind of IP header in the buffer's first 40 bytes.
        network: IpVersion,
        /// With RoCEv1, that header is a GRH.
        version: RoceVersion,
    },
    /// Over InfiniBand.
    InfiniBand {
        /// The SLID.
        lid: Lid,
        /// The service level.
        service_level: u8,
        /// Which of our LIDs the datagram was sent to.
        path_bits: u8,
        /// The datagram had a GRH, which is in the buffer's first 40 bytes. Otherwise those bytes
        /// are untouched.
        is_global: bool,
    },
}

/// The result of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's queue pair.
    pub qpn: Qpn,
    /// The shared receive queue that the request came from.
    pub srq: Option<Srqn>,
    /// The request's tag.
    pub tag: u32,
    /// Success, or the kind of failure.
    pub status: Status,
    /// Why the request has failed.
    pub cause: Option<Cause>,
    /// The kind of request.
    pub opcode: CompletionOpcode,
    /// The message's length, which for a received datagram includes the GRH.
    pub length: u32,
    /// The immediate data of a received message.
    pub immediate: Option<Immediate>,
    /// The key that a received message has invalidated.
    pub invalidated: Option<Key>,
    /// The sender of a received message asked for an event.
    pub solicited: bool,
    /// The sender of a received datagram.
    pub source: Option<DatagramSource>,
}

impl Completion {
    /// Returns a completion with a length of zero and no optional field.
    pub(crate) fn bare(qpn: Qpn, tag: u32, opcode: CompletionOpcode, status: Status) -> Self {
        Self {
            qpn,
            srq: None,
            tag,
            status,
            cause: None,
            opcode,
            length: 0,
            immediate: None,
            invalidated: None,
            solicited: false,
            source: None,
        }
    }
}
