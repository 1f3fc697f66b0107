// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the transport needs from the adapter around it.

use cnuas_diagnostics::{Activity, Address};
use cnuas_wire::{Psn, Qpn, Srqn};

use crate::attributes::Xrcd;
use crate::completion::Completion;
use crate::diagnosis::Note;
use crate::keys::Pd;
use crate::work::{BadRequest, ReceiveRequest, SendRequest};

/// The adapter around the transport. It owns the rings, and accesses the guest's memory.
///
/// The transport never asks for a request from a queue that the queue pair does not have.
pub trait Host {
    /// What the adapter keeps for each queue pair, such as its rings and its CQs' numbers.
    type Queues;
    /// The memory behind a region.
    type Pages;

    /// Takes the next request from the send queue.
    ///
    /// After `None`, the transport might not ask again until the host calls `ring_send`.
    fn next_send(&mut self, queues: &mut Self::Queues) -> Option<Result<SendRequest, BadRequest>>;

    /// Takes the next request from the receive queue, for a message that has arrived.
    fn next_receive(
        &mut self,
        queues: &mut Self::Queues,
    ) -> Option<Result<ReceiveRequest, BadRequest>>;

    /// Takes the next request from the receive queue of a failed queue pair, and returns its tag.
    ///
    /// After `None`, the transport might not ask again until the host calls `ring_receive`.
    fn next_receive_to_flush(&mut self, queues: &mut Self::Queues) -> Option<u32>;

    /// Describes a shared receive queue, if it exists. With XRC, `srqn` comes unchecked from a
    /// peer.
    fn shared_queue(&mut self, srqn: Srqn) -> Option<SharedQueue>;

    /// Takes the next request from a shared receive queue, for a message that has arrived at the
    /// queue pair with these `queues`.
    fn next_shared_receive(
        &mut self,
        queues: &Self::Queues,
        srqn: Srqn,
    ) -> Option<Result<ReceiveRequest, BadRequest>>;

    /// Adds a completion to the queue pair's send CQ or receive CQ, as the opcode says.
    ///
    /// An XRC target has no CQ, and uses the CQ of the completion's shared receive queue.
    fn complete(
        &mut self,
        queues: &mut Self::Queues,
        completion: Completion,
    ) -> Result<(), CqOverrun>;

    /// Empties both work queues, because their queue pair has moved to the reset state.
    fn reset(&mut self, queues: &mut Self::Queues);

    /// Reports an asynchronous event.
    fn event(&mut self, queues: &Self::Queues, event: AsyncEvent);

    /// Fills `buffer` from `offset` bytes into a region. The transport has checked the range.
    fn read(
        &mut self,
        pages: &Self::Pages,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<(), MemoryFault>;

    /// Stores `data` at `offset` bytes into a region. The transport has checked the range.
    ///
    /// The last bytes must become visible last, and after the bytes of all earlier calls.
    fn write(&mut self, pages: &Self::Pages, offset: u64, data: &[u8]) -> Result<(), MemoryFault>;

    /// Asks for the pages that [`Self::read`] or [`Self::write`] has just found not present.
    ///
    /// Returns [`MemoryFault::NotPresent`] if the queue pair is to wait, and
    /// [`MemoryFault::Unmapped`] if the same packet has waited before and the pages cannot be had.
    fn request_pages(&mut self, pages: &Self::Pages, miss: PageMiss) -> MemoryFault;

    /// Whether another packet may be stored now.
    fn can_store(&self) -> bool {
        true
    }

    /// Like [`Self::read`], at a bus address that nobody has checked.
    fn read_bus(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), MemoryFault>;

    /// Like [`Self::write`], at a bus address that nobody has checked.
    fn write_bus(&mut self, address: u64, data: &[u8]) -> Result<(), MemoryFault>;

    /// Copies the page addresses of a fast registration. Fails unless they are valid and cover
    /// `length` bytes.
    fn load_pages(&mut self, table: &PageTable, length: u64) -> Result<Self::Pages, MemoryFault>;

    /// Takes note of a failure or a drop. `queues` is `None` if the packet had no queue pair.
    fn record(&mut self, _queues: Option<&Self::Queues>, _note: &Note) {}

    /// Shows the host a management datagram that QP1 has sent to `peer`, or received from it.
    fn show_datagram(&mut self, _mad: &[u8], _peer: Address, _is_sent: bool) {}

    /// Tells the host that the frame which it gets next is from this raw packet queue pair.
    fn announce_raw_frame(&mut self, _sender: Qpn) {}

    /// Whether the host wants calls of [`Self::watch`].
    #[inline]
    fn is_watching(&self) -> bool {
        false
    }

    /// Shows the host a step of a queue pair. The host sees completions in [`Self::complete`].
    fn watch(&mut self, _queues: &Self::Queues, _activity: Activity) {}
}

/// What the transport must know of a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedQueue {
    /// The protection domain for the L_Keys of its receive requests, and for the R_Keys of XRC
    /// requests that name this queue.
    pub pd: Pd,
    /// For an XRC queue, the domain of the targets that may use it.
    pub xrcd: Option<Xrcd>,
}

/// An array of page addresses in the guest's memory, as a request gave it: nothing is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageTable {
    /// The array's bus address.
    pub address: u64,
    /// The number of pages in the array.
    pub count: u32,
    /// The binary logarithm of the page size.
    pub page_shift: u32,
    /// Where the region starts in the first page.
    pub offset: u32,
}

/// The CQ could not take a completion. The queue pair fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqOverrun;

/// Why the host could not access memory. The bytes before the fault may have been transferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryFault {
    /// A page is not present now, but may be later. The queue pair waits.
    ///
    /// Once the page is present, or is known to stay absent, the host must call
    /// [`Transport::resume`](crate::Transport::resume). Until then, a peer's retries can make the
    /// transport try the same page again.
    NotPresent,
    /// The region is paged on demand, and its owner has no such page, or none that allows the
    /// access. The request fails as if its key were wrong.
    Unmapped,
    /// There is no memory at the address, or it does not allow the access. The request fails.
    Denied,
}

/// An access that has met a page which is not present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageMiss {
    /// The queue pair that waits.
    pub qpn: Qpn,
    /// The packet that it waits with. A retry of the same access has the same PSN.
    pub psn: Psn,
    /// Where the access starts in its region.
    pub offset: u64,
    /// The length of the access.
    pub needed: u32,
    /// How many bytes from `offset` on this packet and later ones may use.
    pub wanted: u32,
    /// Whether the access is a write.
    pub is_write: bool,
}

/// An affiliated asynchronous event or error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    /// The queue pair that the event concerns.
    pub qpn: Qpn,
    /// What happened.
    pub kind: EventKind,
}

/// What happened to a queue pair. The last three kinds also put it in the error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// `COMM_EST`: a request arrived in the ready-to-receive state.
    CommunicationEstablished,
    /// `SQ_DRAINED`: in the SQD state, all requests that had begun have completed.
    SendQueueDrained,
    /// `QP_LAST_WQE_REACHED`: the queue pair has failed, and will complete no more requests of its
    /// shared receive queue.
    LastWqeReached,
    /// `QP_FATAL`: a CQ overran, or a region's memory is gone.
    Fatal,
    /// `QP_REQ_ERR`: a request had an opcode that is unsupported or out of sequence.
    InvalidRequest,
    /// `QP_ACCESS_ERR`: a request was not allowed by its R_Key, had a bad length or alignment, or
    /// exceeded `max_dest_rd_atomic`.
    AccessViolation,
}
