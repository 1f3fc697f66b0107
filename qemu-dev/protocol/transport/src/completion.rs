// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How requests end.

use cnuas_wire::roce::IpVersion;
use cnuas_wire::{Key, Lid, MacAddr, Qpn, Srqn, VlanTag};

use crate::work::Immediate;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// `SUCCESS`.
    Success,
    /// `LOC_LEN_ERR`: the message is too long, for its buffer or for any.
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
    /// `RNR_RETRY_EXC_ERR`: the responder had no receive posted.
    RnrRetryExceeded,
}

/// What has completed. After a failure it only tells the two queues apart.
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
    /// Its queue pair.
    pub qpn: Qpn,
    /// The entry of our P_Key table that has admitted it.
    pub pkey_index: u16,
    /// Its port.
    pub origin: DatagramOrigin,
}

/// The way by which a datagram has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatagramOrigin {
    /// Over Ethernet.
    Roce {
        /// The last hop.
        mac: MacAddr,
        /// The VLAN and priority, unless the frame was on no VLAN.
        vlan: Option<VlanTag>,
        /// The kind of IP header in the buffer's first 40 bytes.
        network: IpVersion,
    },
    /// Over InfiniBand.
    InfiniBand {
        /// The SLID.
        lid: Lid,
        /// The service level.
        service_level: u8,
        /// Which of our LIDs it was sent to.
        path_bits: u8,
        /// The buffer's first 40 bytes are a GRH. If not, they are untouched.
        is_global: bool,
    },
}

/// The end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's queue pair.
    pub qpn: Qpn,
    /// The shared receive queue that the request came from.
    pub srq: Option<Srqn>,
    /// The request's tag.
    pub tag: u32,
    /// How it ended.
    pub status: Status,
    /// What it was.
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
    /// Returns a completion that tells nothing but the status.
    pub(crate) fn bare(qpn: Qpn, tag: u32, opcode: CompletionOpcode, status: Status) -> Self {
        Self {
            qpn,
            srq: None,
            tag,
            status,
            opcode,
            length: 0,
            immediate: None,
            invalidated: None,
            solicited: false,
            source: None,
        }
    }
}
