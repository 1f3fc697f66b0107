// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The send or write that is arriving. Each packet passes every check before it changes a byte.

use cnuas_wire::packet::{Packet, Syndrome};
use cnuas_wire::{Extra, Opcode, Operation};

use crate::context::{payload_length, Context};
use crate::host::{EventKind, Host, MemoryFault, Overrun};
use crate::memory::Access;
use crate::work::{CompletionOpcode, ReceiveRequest, Sge, SgeList, Status, MAX_MESSAGE};

/// Why a request with the expected PSN was not executed.
pub(super) enum Refusal {
    /// It needs a receive request, and none is posted.
    NotReady,
    Fatal(Fault),
}

/// An error that fails the responder's queue pair.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// The opcode is unsupported, not enabled, or out of sequence.
    Opcode,
    /// The packet's length does not fit the MTU or the RETH.
    Length,
    /// The message is longer than its receive buffer.
    Overflow,
    /// More than `max_dest_rd_atomic` reads await their responses.
    TooManyReads,
    /// The R_Key does not allow the request.
    Key,
    /// The request was sound, and this end could not serve it.
    Local(Status),
}

impl Fault {
    /// A region's memory or a CQ has failed.
    pub const DEVICE: Self = Self::Local(Status::LocalProtection);

    /// What the requester is told.
    pub fn syndrome(self) -> Syndrome {
        match self {
            Self::Key => Syndrome::RemoteAccessError,
            Self::Local(_) => Syndrome::RemoteOperationalError,
            _ => Syndrome::InvalidRequest,
        }
    }

    /// What this end is told, if a receive request was in use.
    pub fn status(self) -> Status {
        match self {
            Self::Overflow => Status::LocalLength,
            Self::Key => Status::LocalAccess,
            Self::Local(status) => status,
            _ => Status::RemoteInvalidRequest,
        }
    }

    /// What this end is told if none was.
    pub fn event(self) -> EventKind {
        match self {
            Self::Opcode => EventKind::InvalidRequest,
            Self::Local(_) => EventKind::Fatal,
            _ => EventKind::AccessViolation,
        }
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Fatal(fault)
    }
}

#[derive(Default)]
pub(super) struct Inbound {
    /// The operation whose first packet has come, and whose last has not.
    operation: Option<Operation>,
    /// The bytes of it that have been stored.
    length: u32,
    /// The receive request that it uses.
    receive: Option<ReceiveRequest>,
    /// For a send, the room in that request.
    capacity: u32,
    /// For a write, its whole range.
    target: Sge,
}

impl Inbound {
    /// Checks that a request may come now, and that this queue pair serves its kind.
    pub fn check_opcode(&self, cx: &Context<impl Host>, opcode: Opcode) -> Result<(), Fault> {
        let continues = (!opcode.position().starts()).then_some(opcode.operation());
        let is_served = match opcode.operation() {
            Operation::Send => opcode.extra() != Extra::Invalidate,
            Operation::Write => cx.attributes.access.contains(Access::REMOTE_WRITE),
            Operation::Read => cx.attributes.access.contains(Access::REMOTE_READ),
            _ => false,
        };
        let is_valid = is_served && continues == self.operation;
        is_valid.then_some(()).ok_or(Fault::Opcode)
    }

    /// Executes a packet of a send or a write.
    pub fn store(&mut self, cx: &mut Context<impl Host>, packet: &Packet) -> Result<(), Refusal> {
        let opcode = packet.headers.bth.opcode;
        let (operation, position) = (opcode.operation(), opcode.position());
        let (length, mtu) = (payload_length(packet), cx.attributes.path_mtu.bytes());
        let shortest = match position.ends() {
            true => u32::from(!position.starts()),
            false => mtu,
        };
        if !(shortest..=mtu).contains(&length) {
            return Err(Fault::Length.into());
        }
        if position.starts() {
            self.length = 0;
        }

        let completes_as = if operation == Operation::Send {
            self.store_send(cx, packet)?;
            CompletionOpcode::Receive
        } else {
            self.store_write(cx, packet)?;
            CompletionOpcode::ReceiveWrite
        };
        self.length += length;
        self.operation = (!position.ends()).then_some(operation);

        if let Some(tag) = position.ends().then(|| self.release()).flatten() {
            let completion = cx.received(tag, completes_as, self.length, packet);
            cx.complete(completion).map_err(|Overrun| Fault::DEVICE)?;
        }
        Ok(())
    }

    fn store_send(&mut self, cx: &mut Context<impl Host>, packet: &Packet) -> Result<(), Refusal> {
        if packet.headers.bth.opcode.position().starts() {
            self.take_receive(cx)?;
            let capacity = cx.memory.check(self.sges(), Access::LOCAL_WRITE);
            let capacity = u32::try_from(capacity.map_err(Fault::Local)?);
            self.capacity = capacity.unwrap_or(u32::MAX).min(MAX_MESSAGE);
        }
        if payload_length(packet) > self.capacity - self.length {
            return Err(Fault::Overflow.into());
        }
        cx.memory
            .scatter(cx.host, self.sges(), self.length, packet.payload)
            .map_err(|status| Fault::Local(status).into())
    }

    fn store_write(&mut self, cx: &mut Context<impl Host>, packet: &Packet) -> Result<(), Refusal> {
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
            return Err(Fault::Length.into());
        }
        // The key must allow all the rest, so a write that cannot end does not begin.
        let place = cx.memory.remote(rest, Access::REMOTE_WRITE);
        let written = place.ok_or(Fault::Key)?.write(cx.host, packet.payload);
        written.map_err(|MemoryFault| Fault::DEVICE.into())
    }

    fn take_receive(&mut self, cx: &mut Context<impl Host>) -> Result<(), Refusal> {
        let request = cx.host.next_receive(&mut cx.queues.rings);
        match request.ok_or(Refusal::NotReady)? {
            Ok(request) => {
                self.receive = Some(request);
                Ok(())
            }
            Err(bad) => {
                let (tag, sges) = (bad.tag, SgeList::new());
                self.receive = Some(ReceiveRequest { tag, sges });
                Err(Fault::Local(bad.status).into())
            }
        }
    }

    fn sges(&self) -> &[Sge] {
        self.receive.as_ref().map_or(&[], |receive| &receive.sges)
    }

    /// Lets go of the receive request in use, and returns its tag for the caller to complete.
    pub fn release(&mut self) -> Option<u32> {
        self.receive.take().map(|receive| receive.tag)
    }
}
