// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work requests and completions: private copies, which the guest can no longer change.

use arrayvec::ArrayVec;
use cnuas_wire::packet::Reth;
use cnuas_wire::roce::Network;
use cnuas_wire::{Extra, Gid, Key, MacAddr, Qkey, Qpn, VlanTag};

use crate::memory::Pd;

/// The most entries in a scatter or gather list.
pub const MAX_SGES: usize = 16;
/// The most bytes in an inline request.
pub const MAX_INLINE: usize = 256;
/// The length of the longest message: 2 GiB.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// A scatter or gather entry: a range of a region. An empty one is skipped, whatever its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sge {
    /// Where the range starts.
    pub address: u64,
    /// Its length in bytes.
    pub length: u32,
    /// The region that holds it.
    pub key: Key,
}

impl Sge {
    /// What is left of the range without its first `bytes`.
    pub(crate) fn after(self, bytes: u32) -> Self {
        Self {
            address: self.address.wrapping_add(bytes.into()),
            length: self.length.saturating_sub(bytes),
            key: self.key,
        }
    }
}

impl From<Reth> for Sge {
    fn from(reth: Reth) -> Self {
        Self {
            address: reth.address,
            length: reth.length,
            key: reth.key,
        }
    }
}

/// A scatter or gather list.
pub type SgeList = ArrayVec<Sge, MAX_SGES>;
/// The bytes of an inline request.
pub type InlineData = ArrayVec<u8, MAX_INLINE>;
/// Immediate data, in its order on the wire.
pub type Immediate = [u8; 4];

/// The local side of a send request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    /// Registered memory.
    Sges(SgeList),
    /// Bytes that came with the request.
    Inline(InlineData),
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address of the first byte.
    pub address: u64,
    /// The region that holds it.
    pub key: Key,
}

/// What a send request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendOpcode {
    /// Sends a message to the peer's receive queue.
    Send(Option<Immediate>),
    /// Writes the peer's memory. With immediate data it also completes a receive there.
    Write(Remote, Option<Immediate>),
    /// Reads the peer's memory.
    Read(Remote),
}

impl SendOpcode {
    /// What the message's last packet carries besides data, and its immediate bytes if so.
    pub(crate) fn extra(self) -> (Extra, Immediate) {
        match self {
            Self::Send(Some(bytes)) | Self::Write(_, Some(bytes)) => (Extra::Immediate, bytes),
            _ => (Extra::None, Immediate::default()),
        }
    }

    pub(crate) fn completes_as(self) -> CompletionOpcode {
        match self {
            Self::Send(_) => CompletionOpcode::Send,
            Self::Write(..) => CompletionOpcode::Write,
            Self::Read(_) => CompletionOpcode::Read,
        }
    }
}

bitflags::bitflags! {
    /// The options of a send request.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// It starts only when all earlier reads have completed.
        const FENCE = 1 << 0;
        /// It gets a completion even if it succeeds.
        const SIGNALED = 1 << 1;
        /// The receiver's completion is a solicited one.
        const SOLICITED = 1 << 2;
    }
}

/// The way to another port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressVector {
    /// That port's address.
    pub dgid: Gid,
    /// The next hop.
    pub dmac: MacAddr,
    /// The entry of our GID table that gives the source addresses and the VLAN.
    pub sgid_index: u16,
    /// The IP hop limit.
    pub hop_limit: u8,
    /// The IP traffic class.
    pub traffic_class: u8,
    /// The IPv6 flow label, in the low 20 bits.
    pub flow_label: u32,
    /// The UDP source port, or 0 for one that follows from the flow.
    pub udp_source_port: u16,
    /// The service level, whose low three bits are the priority on a VLAN.
    pub service_level: u8,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The contents of the request's address handle.
    pub address: AddressVector,
    /// That handle's protection domain, which must be the queue pair's.
    pub pd: Pd,
    /// The receiving queue pair.
    pub qpn: Qpn,
    /// Its Q_Key. A controlled one stands for the sending queue pair's own.
    pub qkey: Qkey,
}

/// A request from a send queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendRequest {
    /// Comes back in the completion.
    pub tag: u32,
    /// What to do.
    pub opcode: SendOpcode,
    /// How to do it.
    pub flags: SendFlags,
    /// The bytes to send, or the place for those that a read fetches.
    pub data: Data,
    /// Needed on a datagram queue pair, and ignored on a connected one.
    pub destination: Option<Destination>,
}

/// A request from a receive queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiveRequest {
    /// Comes back in the completion.
    pub tag: u32,
    /// The place for the message.
    pub sges: SgeList,
}

/// A request that cannot be carried out. It completes in its turn, and fails its queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadRequest {
    /// Comes back in the completion.
    pub tag: u32,
    /// The completion's status.
    pub status: Status,
}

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
    /// `WR_FLUSH_ERR`: the queue pair was in the error state.
    Flushed,
    /// `BAD_RESP_ERR`: the response did not fit the request.
    BadResponse,
    /// `LOC_ACCESS_ERR`: an R_Key did not allow an incoming write with immediate data.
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
pub struct Source {
    /// Its queue pair.
    pub qpn: Qpn,
    /// The last hop.
    pub mac: MacAddr,
    /// The VLAN and priority, unless the frame was on no VLAN.
    pub vlan: Option<VlanTag>,
    /// The kind of IP header in the buffer's first 40 bytes.
    pub network: Network,
}

/// The end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's queue pair.
    pub qpn: Qpn,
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
    /// The sender of a received message asked for an event.
    pub solicited: bool,
    /// The sender of a received datagram.
    pub source: Option<Source>,
}

impl Completion {
    /// Returns a completion that tells nothing but the status.
    pub(crate) fn bare(qpn: Qpn, tag: u32, opcode: CompletionOpcode, status: Status) -> Self {
        Self {
            qpn,
            tag,
            status,
            opcode,
            length: 0,
            immediate: None,
            solicited: false,
            source: None,
        }
    }
}
