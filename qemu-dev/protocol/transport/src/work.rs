// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Work requests, as copies that the guest can no longer change.

use cnuas_diagnostics::Cause;
use cnuas_wire::packet::Feth;
use cnuas_wire::packet::Reth;
use cnuas_wire::{Extra, Gid, Key, Lid, MacAddr, Operation, Qkey, Qpn, Srqn};
use smallvec::SmallVec;

use crate::completion::{CompletionOpcode, Status};
use crate::keys::{KeyOperation, Pd};

/// The most entries in a scatter or gather list.
pub const MAX_SGES: usize = 60;
/// The most bytes in an inline request.
pub const MAX_INLINE: usize = 960;
/// The length of the longest message: 2 GiB.
pub const MAX_MESSAGE: u32 = 1 << 31;
/// The size and the alignment of the word that an atomic operation changes.
pub(crate) const ATOMIC_LENGTH: u32 = 8;

/// A scatter or gather entry: a range of a region. An entry of length 0 is skipped, and its key is
/// not checked.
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
    pub fn after(self, bytes: u32) -> Self {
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

/// A scatter or gather list. Only a long one is allocated, so that short ones take little room.
pub type SgeList = SmallVec<[Sge; 4]>;
/// The bytes of an inline request. As for [`SgeList`], only a long one is allocated.
pub type InlineData = SmallVec<[u8; 64]>;
/// Immediate data, in its order on the wire.
pub type Immediate = [u8; 4];

/// The local side of a send request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendData {
    /// Registered memory.
    Sges(SgeList),
    /// Bytes that came with the request.
    Inline(InlineData),
}

impl SendData {
    /// The total length in bytes.
    pub fn length(&self) -> u64 {
        match self {
            Self::Sges(sges) => sges.iter().map(|sge| u64::from(sge.length)).sum(),
            Self::Inline(bytes) => bytes.len() as u64,
        }
    }

    /// The length of the message, unless that is over [`MAX_MESSAGE`].
    pub(crate) fn message_length(&self) -> Result<u32, Status> {
        let length = u32::try_from(self.length()).ok();
        length
            .filter(|&length| length <= MAX_MESSAGE)
            .ok_or(Status::LocalLength)
    }
}

/// An address in the peer's memory, with its R_Key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteAddress {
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
    /// Sends a message, and invalidates one of the peer's keys.
    SendInvalidate(Key),
    /// Writes the peer's memory. With immediate data it also completes a receive there.
    Write(RemoteAddress, Option<Immediate>),
    /// Reads the peer's memory.
    Read(RemoteAddress),
    /// Fetches a word of the peer's memory, and replaces it if it has a given value.
    CompareSwap {
        /// The word.
        remote: RemoteAddress,
        /// The value to compare the word with.
        compare: u64,
        /// The value to store if they are equal.
        swap: u64,
    },
    /// Fetches a word of the peer's memory, and adds to it.
    FetchAdd {
        /// The word.
        remote: RemoteAddress,
        /// What to add. The sum wraps.
        add: u64,
    },
    /// Stores a word in the peer's memory atomically. The request's `data` is ignored.
    AtomicWrite {
        /// The word.
        remote: RemoteAddress,
        /// Its new value.
        value: u64,
    },
    /// Completes once the peer has placed all earlier writes. The request's `data` is ignored.
    Flush {
        /// The start of the range.
        remote: RemoteAddress,
        /// Its length in bytes.
        length: u32,
        /// The placement type and the selectivity.
        feth: Feth,
    },
    /// Changes one of our own keys. Nothing is sent, and the request's `data` is ignored.
    Local(KeyOperation),
}

impl SendOpcode {
    /// The extra header that the message's last packet carries, and the immediate data if that is
    /// the header.
    pub(crate) fn extra(self) -> (Extra, Immediate) {
        match self {
            Self::Send(Some(bytes)) | Self::Write(_, Some(bytes)) => (Extra::Immediate, bytes),
            Self::SendInvalidate(_) => (Extra::Invalidate, Immediate::default()),
            _ => (Extra::None, Immediate::default()),
        }
    }

    /// The opcode's name in the verbs, without `IBV_WR_`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send(None) => "SEND",
            Self::Send(Some(_)) => "SEND_WITH_IMM",
            Self::SendInvalidate(_) => "SEND_WITH_INV",
            Self::Write(_, None) => "RDMA_WRITE",
            Self::Write(_, Some(_)) => "RDMA_WRITE_WITH_IMM",
            Self::Read(_) => "RDMA_READ",
            Self::CompareSwap { .. } => "ATOMIC_CMP_AND_SWP",
            Self::FetchAdd { .. } => "ATOMIC_FETCH_AND_ADD",
            Self::AtomicWrite { .. } => "ATOMIC_WRITE",
            Self::Flush { .. } => "FLUSH",
            Self::Local(KeyOperation::Bind(_)) => "BIND_MW",
            Self::Local(KeyOperation::Invalidate(_)) => "LOCAL_INV",
            Self::Local(KeyOperation::FastRegister(_)) => "REG_MR",
        }
    }

    /// The operation in the request's packets, or `None` for a local request.
    pub(crate) fn operation(self) -> Option<Operation> {
        Some(match self {
            Self::Send(_) | Self::SendInvalidate(_) => Operation::Send,
            Self::Write(..) => Operation::Write,
            Self::Read(_) => Operation::Read,
            Self::CompareSwap { .. } => Operation::CompareSwap,
            Self::FetchAdd { .. } => Operation::FetchAdd,
            Self::AtomicWrite { .. } => Operation::AtomicWrite,
            Self::Flush { .. } => Operation::Flush,
            Self::Local(_) => return None,
        })
    }

    /// The opcode of the request's completion.
    pub fn completes_as(self) -> CompletionOpcode {
        match self {
            Self::Send(_) | Self::SendInvalidate(_) => CompletionOpcode::Send,
            Self::Write(..) => CompletionOpcode::Write,
            Self::Read(_) => CompletionOpcode::Read,
            Self::CompareSwap { .. } => CompletionOpcode::CompareSwap,
            Self::FetchAdd { .. } => CompletionOpcode::FetchAdd,
            Self::AtomicWrite { .. } => CompletionOpcode::AtomicWrite,
            Self::Flush { .. } => CompletionOpcode::Flush,
            Self::Local(KeyOperation::Bind(_)) => CompletionOpcode::Bind,
            Self::Local(KeyOperation::Invalidate(_)) => CompletionOpcode::LocalInvalidate,
            Self::Local(KeyOperation::FastRegister(_)) => CompletionOpcode::FastRegister,
        }
    }
}

bitflags::bitflags! {
    /// The options of a send request.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// The request starts only when all earlier reads and atomics have completed.
        const FENCE = 1 << 0;
        /// The request gets a completion even if it succeeds.
        const SIGNALED = 1 << 1;
        /// The receiver's completion is a solicited one.
        const SOLICITED = 1 << 2;
    }
}

/// The addresses and header fields for reaching another port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressVector {
    /// The destination GID.
    pub dgid: Gid,
    /// RoCE: the MAC address of the next hop.
    pub dmac: MacAddr,
    /// The entry of our GID table that gives the source addresses and the VLAN.
    pub sgid_index: u16,
    /// The IP hop limit.
    pub hop_limit: u8,
    /// The IP traffic class.
    pub traffic_class: u8,
    /// The IPv6 flow label, in the low 20 bits.
    pub flow_label: u32,
    /// The UDP source port, or 0 to derive one from the flow.
    pub udp_source_port: u16,
    /// The service level, whose low three bits are the priority on a VLAN.
    pub service_level: u8,
    /// InfiniBand: the destination LID.
    pub dlid: Lid,
    /// InfiniBand: which of our own LIDs is the source.
    pub path_bits: u8,
    /// InfiniBand: packets have a GRH. Without one, only the LIDs and the service level are used.
    pub is_global: bool,
    /// The static rate, as the verbs encode it. It is kept for queries, and limits nothing.
    pub static_rate: u8,
    /// RoCE: a connection's packets are not ECN-capable, so no switch marks them.
    pub is_without_ecn: bool,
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
    /// The destination's Q_Key. If its top bit is set (a controlled Q_Key), the sending queue
    /// pair's own Q_Key is used instead.
    pub qkey: Qkey,
    /// The P_Key index, if the sender is the GSI queue pair. Any other queue pair uses its own
    /// attribute.
    pub pkey_index: u16,
}

/// A request from a send queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendRequest {
    /// Identifies the request in its completion.
    pub tag: u32,
    /// What to do.
    pub opcode: SendOpcode,
    /// The request's options.
    pub flags: SendFlags,
    /// The bytes to send, or the buffers for the result of a read or an atomic.
    pub data: SendData,
    /// Needed on a datagram queue pair, and ignored on a connected one.
    pub destination: Option<Destination>,
    /// The peer's shared receive queue. Only an XRC initiator uses it.
    pub remote_srq: Srqn,
}

/// A request from a receive queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiveRequest {
    /// Identifies the request in its completion.
    pub tag: u32,
    /// The buffers for the message.
    pub sges: SgeList,
}

/// A malformed request. It completes with an error in order with the others, and fails its queue
/// pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadRequest {
    /// Identifies the request in its completion.
    pub tag: u32,
    /// The completion's status.
    pub status: Status,
    /// What is wrong with the request.
    pub cause: Cause,
}
