// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the transport needs from the adapter around it.

use cnuas_wire::Qpn;

use crate::work::{BadRequest, Completion, ReceiveRequest, SendRequest};

/// The adapter: it owns the rings, and reaches the guest's memory.
pub trait Host {
    /// What the adapter keeps for each queue pair, such as its rings and its CQs' numbers.
    type Queues;
    /// The memory behind a region.
    type Pages;

    /// Takes the next request from the send queue.
    ///
    /// After `None` the transport may not ask again until `ring_send`.
    fn next_send(&mut self, queues: &mut Self::Queues) -> Option<Result<SendRequest, BadRequest>>;

    /// Takes the next request from the receive queue, for a message that has arrived.
    fn next_receive(
        &mut self,
        queues: &mut Self::Queues,
    ) -> Option<Result<ReceiveRequest, BadRequest>>;

    /// Takes the next request from the receive queue of a failed queue pair, and returns its tag.
    ///
    /// After `None` the transport may not ask again until `ring_receive`.
    fn next_receive_to_flush(&mut self, queues: &mut Self::Queues) -> Option<u32>;

    /// Adds a completion to the CQ that its opcode's side of the queue pair uses.
    fn complete(
        &mut self,
        queues: &mut Self::Queues,
        completion: Completion,
    ) -> Result<(), Overrun>;

    /// Empties both queues, as their queue pair has gone to the reset state.
    fn reset(&mut self, queues: &mut Self::Queues);

    /// Reports something that no completion can.
    fn event(&mut self, queues: &Self::Queues, event: AsyncEvent);

    /// Fills `buffer` from `offset` bytes past a region's first byte. The range is in the region.
    fn read(
        &mut self,
        pages: &Self::Pages,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<(), MemoryFault>;

    /// Stores `data` at `offset` bytes past a region's first byte. The range is in the region.
    ///
    /// The last bytes must become visible last, and after those of earlier calls.
    fn write(&mut self, pages: &Self::Pages, offset: u64, data: &[u8]) -> Result<(), MemoryFault>;

    /// Like [`Self::read`], at a bus address that nobody has checked.
    fn read_bus(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), MemoryFault>;

    /// Like [`Self::write`], at a bus address that nobody has checked.
    fn write_bus(&mut self, address: u64, data: &[u8]) -> Result<(), MemoryFault>;
}

/// The CQ could not take a completion. The queue pair fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun;

/// There is no memory at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryFault;

/// An affiliated asynchronous event or error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    /// The queue pair that it concerns.
    pub qpn: Qpn,
    /// What happened.
    pub kind: EventKind,
}

/// What happened to a queue pair. All but the first put it in the error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// `COMM_EST`: a request arrived in the ready-to-receive state.
    CommunicationEstablished,
    /// `QP_FATAL`: a CQ overran, or a region's memory is gone.
    Fatal,
    /// `QP_REQ_ERR`: a request had an opcode that is unsupported or out of sequence.
    InvalidRequest,
    /// `QP_ACCESS_ERR`: a request broke an R_Key's limits, or its own length, or the read depth.
    AccessViolation,
}
