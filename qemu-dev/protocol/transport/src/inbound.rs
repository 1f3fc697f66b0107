// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Stores the packets of an incoming send or write. Each packet is fully checked before it changes
//! any memory.

use std::mem;

use cnuas_wire::packet::{Packet, Syndrome};
use cnuas_wire::{Extra, Opcode, Operation, Srqn};

use crate::attributes::QpState;
use crate::completion::Status;
use crate::context::{payload_length, FailedPart, QpContext, TakenReceive};
use crate::host::{CqOverrun, EventKind, Host, MemoryFault};
use crate::keys::{Access, Pd};
use crate::memory::TransferError;
use crate::work::{Sge, MAX_MESSAGE};

/// Why a request with the expected PSN was not executed.
pub(crate) enum RequestRefusal {
    /// The request needs a receive request, and none is posted.
    NoReceive,
    /// A page that the request needs is not present. Executing the same packet again later is
    /// harmless.
    NotPresent,
    Fatal(ResponderFault),
}

/// An error that fails a reliable responder's queue pair.
#[derive(Clone, Copy)]
pub(crate) enum ResponderFault {
    /// The opcode is unsupported, not enabled, or out of sequence.
    Opcode,
    /// The XRCETH names no shared receive queue in the target's domain, or names a different queue
    /// than the message's first packet did.
    SharedQueue,
    /// The packet's length does not fit the MTU or the RETH.
    Length,
    /// The address of an atomic is not a multiple of 8.
    Misaligned,
    /// The message is longer than its receive buffer.
    Overflow,
    /// More than `max_dest_rd_atomic` reads and atomics await their responses.
    TooManyReads,
    /// The R_Key does not allow the request.
    Key,
    /// The R_Key is of a region that is paged on demand, and its owner has not mapped the range.
    Unmapped,
    /// The request was valid, but the responder failed to carry it out.
    Local(Status),
    /// The CQ has no room for the completion of the receive.
    CqOverrun,
}

impl ResponderFault {
    /// The NAK that the requester gets.
    pub fn syndrome(self) -> Syndrome {
        match self {
            Self::Key | Self::Unmapped => Syndrome::RemoteAccessError,
            Self::Local(_) | Self::CqOverrun => Syndrome::RemoteOperationalError,
            _ => Syndrome::InvalidRequest,
        }
    }

    /// The status for the receive request that was in use.
    pub fn status(self) -> Status {
        match self {
            Self::Overflow => Status::LocalLength,
            Self::Key | Self::Unmapped => Status::LocalAccess,
            Self::Local(status) => status,
            Self::CqOverrun => Status::LocalProtection,
            _ => Status::RemoteInvalidRequest,
        }
    }

    /// The event to raise if no receive request was in use.
    pub fn event(self) -> EventKind {
        match self {
            Self::Opcode => EventKind::InvalidRequest,
            Self::Local(_) | Self::CqOverrun => EventKind::Fatal,
            _ => EventKind::AccessViolation,
        }
    }
}

impl From<ResponderFault> for RequestRefusal {
    fn from(fault: ResponderFault) -> Self {
        Self::Fatal(fault)
    }
}

impl From<MemoryFault> for RequestRefusal {
    fn from(fault: MemoryFault) -> Self {
        match fault {
            MemoryFault::Unmapped => ResponderFault::Unmapped.into(),
            _ => TransferError::from(fault).into(),
        }
    }
}

impl From<TransferError> for RequestRefusal {
    fn from(error: TransferError) -> Self {
        match error {
            TransferError::NotPresent => Self::NotPresent,
            TransferError::Failed(status) => Self::Fatal(ResponderFault::Local(status)),
        }
    }
}

/// The access right that an operation needs, or `None` if the operation is not a request.
#[inline]
pub(crate) fn right_for(operation: Operation) -> Option<Access> {
    Some(match operation {
        // The right that a flush needs is in its FETH.
        Operation::Send | Operation::Flush => Access::empty(),
        Operation::Write | Operation::AtomicWrite => Access::REMOTE_WRITE,
        Operation::Read => Access::REMOTE_READ,
        Operation::CompareSwap | Operation::FetchAdd => Access::REMOTE_ATOMIC,
        _ => return None,
    })
}

/// The queue from which a request takes its receive, and the protection domain in which its R_Keys
/// are checked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RequestScope {
    srq: Option<Srqn>,
    pub pd: Pd,
}

impl RequestScope {
    /// Returns the queue pair's own scope. On an XRC target, returns the scope of the shared
    /// receive queue that `request` names.
    pub fn of(cx: &mut QpContext<impl Host>, request: &Packet) -> Result<Self, ResponderFault> {
        let (srq, pd) = if cx.config.xrcd.is_none() {
            (cx.config.srq, cx.config.pd)
        } else {
            let queue = cx.host.shared_queue(request.headers.srq);
            let queue = queue.filter(|queue| queue.xrcd == cx.config.xrcd);
            (
                Some(request.headers.srq),
                queue.ok_or(ResponderFault::SharedQueue)?.pd,
            )
        };
        Ok(Self { srq, pd })
    }
}

#[derive(Default)]
pub(crate) struct InboundMessage {
    /// The operation whose first packet has come, and whose last has not.
    operation: Option<Operation>,
    scope: RequestScope,
    /// How many bytes of the message have been stored.
    length: u32,
    /// The receive request that the message uses. If a UC message is dropped, its receive request
    /// stays here for the next message.
    pub receive: Option<TakenReceive>,
    /// For a send, the size of that receive request's buffers.
    capacity: u32,
    /// For a write, the whole range that it targets.
    target: Sge,
    has_heard_peer: bool,
}

impl InboundMessage {
    /// Notes that a request has arrived. The first one raises `COMM_EST` if the state is RTR.
    pub fn notice_peer(&mut self, cx: &mut QpContext<impl Host>) {
        let is_first = !mem::replace(&mut self.has_heard_peer, true);
        if is_first && cx.attributes.state == QpState::ReadyToReceive {
            cx.raise(EventKind::CommunicationEstablished);
        }
    }

    /// The whole range of the write that is arriving.
    pub fn target(&self) -> Sge {
        self.target
    }

    pub fn is_between_messages(&self) -> bool {
        self.operation.is_none()
    }

    /// Abandons the present message. Its receive request is kept for the next message.
    pub fn drop_message(&mut self) {
        self.operation = None;
    }

    /// Checks that the opcode fits its place in a message, and that the queue pair allows the
    /// operation.
    pub fn check_opcode(
        &self,
        cx: &QpContext<impl Host>,
        opcode: Opcode,
    ) -> Result<(), ResponderFault> {
        let continues = (!opcode.position().starts()).then_some(opcode.operation());
        let needs = right_for(opcode.operation()).ok_or(ResponderFault::Opcode)?;
        let is_valid = cx.attributes.access.contains(needs) && continues == self.operation;
        is_valid.then_some(()).ok_or(ResponderFault::Opcode)
    }

    /// Executes a packet of a send or a write.
    pub fn store(
        &mut self,
        cx: &mut QpContext<impl Host>,
        scope: RequestScope,
        packet: &Packet,
    ) -> Result<(), RequestRefusal> {
        let opcode = packet.headers.bth.opcode;
        let (operation, position) = (opcode.operation(), opcode.position());
        let (length, mtu) = (payload_length(packet), cx.attributes.path_mtu.bytes());
        let shortest = match position.ends() {
            true => u32::from(!position.starts()),
            false => mtu,
        };
        if !(shortest..=mtu).contains(&length) {
            return Err(ResponderFault::Length.into());
        }
        if position.starts() {
            (self.scope, self.length) = (scope, 0);
        } else if scope != self.scope {
            return Err(ResponderFault::SharedQueue.into());
        }

        if operation == Operation::Send {
            self.store_send(cx, packet)?;
        } else {
            self.store_write(cx, packet)?;
        }
        cx.count_received(length);
        self.length += length;
        self.operation = (!position.ends()).then_some(operation);

        let uses_receive = operation == Operation::Send || opcode.extra() == Extra::Immediate;
        if let (true, Some(receive)) = (position.ends() && uses_receive, &self.receive) {
            let completion = receive.filled(cx.qpn, self.length, packet);
            self.receive = None;
            cx.complete(completion)
                .map_err(|CqOverrun| ResponderFault::CqOverrun)?;
        }
        Ok(())
    }

    fn store_send(
        &mut self,
        cx: &mut QpContext<impl Host>,
        packet: &Packet,
    ) -> Result<(), RequestRefusal> {
        let opcode = packet.headers.bth.opcode;
        if opcode.position().starts() {
            self.take_receive(cx)?;
        }
        let receive = self.receive.as_ref().ok_or(ResponderFault::SharedQueue)?;
        let sges = receive.sges().map_err(ResponderFault::Local)?;
        let memory = cx.memory.in_pd(receive.pd);
        if opcode.position().starts() {
            let capacity = memory.check(sges, Access::LOCAL_WRITE);
            let capacity = u32::try_from(capacity.map_err(ResponderFault::Local)?);
            self.capacity = capacity.unwrap_or(u32::MAX).min(MAX_MESSAGE);
        }
        if payload_length(packet) > self.capacity - self.length {
            return Err(ResponderFault::Overflow.into());
        }
        memory.scatter(cx.host, sges, self.length, packet.payload)?;
        // Invalidate only after storing, because the message's own buffer may be under that key.
        if opcode.extra() == Extra::Invalidate {
            let key = packet.headers.invalidate;
            let done = cx.memory.in_pd(self.scope.pd).invalidate_for_peer(key);
            done.ok_or(ResponderFault::Key)?;
        }
        Ok(())
    }

    fn store_write(
        &mut self,
        cx: &mut QpContext<impl Host>,
        packet: &Packet,
    ) -> Result<(), RequestRefusal> {
        let opcode = packet.headers.bth.opcode;
        if opcode.position().starts() {
            self.target = packet.headers.reth.into();
        }
        if opcode.extra() == Extra::Immediate {
            self.take_receive(cx)?;
        }
        let rest = self.target.after(self.length);
        let fits = match opcode.position().ends() {
            true => payload_length(packet) == rest.length,
            false => payload_length(packet) < rest.length,
        };
        if !fits || self.target.length > MAX_MESSAGE {
            return Err(ResponderFault::Length.into());
        }
        // Check the key for the whole rest of the message, so that a write which would fail halfway
        // stores nothing.
        let memory = cx.memory.in_pd(self.scope.pd);
        let place = memory.remote(rest, Access::REMOTE_WRITE);
        Ok(place
            .ok_or(ResponderFault::Key)?
            .write(cx.host, packet.payload)?)
    }

    #[inline]
    fn take_receive(&mut self, cx: &mut QpContext<impl Host>) -> Result<(), RequestRefusal> {
        if self.receive.is_none() {
            self.receive = cx.next_receive(self.scope.srq);
        }
        let receive = self.receive.as_ref().ok_or(RequestRefusal::NoReceive)?;
        receive.sges().map_err(ResponderFault::Local)?;
        Ok(())
    }

    /// Fails the queue pair. The error goes to the receive request in use, or to an event if there
    /// is none.
    pub fn fail(&mut self, cx: &mut QpContext<impl Host>, fault: ResponderFault) -> FailedPart {
        match self.receive.take() {
            Some(receive) => cx.fail_receive(&receive, fault.status()),
            None => cx.fail(fault.event()),
        }
    }
}
