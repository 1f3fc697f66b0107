// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One send request in flight: its packets, and the data that a read brings back.

use cnuas_wire::packet::{Packet, Reth};
use cnuas_wire::{Extra, Opcode, Operation, Position, Psn};

use crate::context::{payload_length, Context};
use crate::host::Host;
use crate::memory::Access;
use crate::work::{BadRequest, Data, SendFlags, SendOpcode, SendRequest, SgeList, Status};

/// A PSN that never wraps, so that the requester can compare packets as plain numbers.
pub(super) type Sequence = u64;

pub(super) fn psn(sequence: Sequence) -> Psn {
    Psn::new((sequence & 0xff_ffff) as u32)
}

pub(super) struct Request {
    pub work: SendRequest,
    pub length: u32,
    /// The request's packets are `first..end`. For a read they are those of the response.
    pub first: Sequence,
    pub end: Sequence,
    /// How many reads the queue pair had begun before this request.
    pub earlier_reads: u64,
    /// It has failed here, and waits for its turn to complete.
    pub error: Option<Status>,
}

impl Request {
    /// Checks a request from the send queue, whose first packet will be `first`.
    pub fn new(
        cx: &Context<impl Host>,
        work: Result<SendRequest, BadRequest>,
        first: Sequence,
        earlier_reads: u64,
    ) -> Self {
        let (checked, work) = match work {
            Ok(work) => (check(cx, &work), work),
            Err(bad) => (Err(bad.status), empty_send(bad.tag)),
        };
        let length = checked.unwrap_or(0);
        Self {
            work,
            length,
            first,
            end: first + Sequence::from(cx.attributes.path_mtu.packets(length)),
            earlier_reads,
            error: checked.err(),
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self.work.opcode, SendOpcode::Read(_))
    }

    /// The sequence that follows once the packet `sequence` has been sent.
    pub fn after(&self, sequence: Sequence) -> Sequence {
        if self.is_read() {
            self.end
        } else {
            sequence + 1
        }
    }

    /// Sends the packet `sequence`. For a read, that asks for all the data from there on.
    pub fn send(
        &self,
        cx: &mut Context<impl Host>,
        sequence: Sequence,
        ack_request: bool,
    ) -> Result<(), Status> {
        let (offset, length) = self.part(cx, sequence);
        let position = Position::new(sequence == self.first, sequence + 1 == self.end);
        let (extra, immediate) = self.work.opcode.extra();
        let extra = if position.ends() { extra } else { Extra::None };
        let (operation, position, remote, length) = match self.work.opcode {
            SendOpcode::Send(_) => (Operation::Send, position, None, length),
            SendOpcode::Write(remote, _) => (Operation::Write, position, Some(remote), length),
            SendOpcode::Read(remote) => (Operation::Read, Position::Only, Some(remote), 0),
        };

        let mut headers = cx.headers(Opcode::rc(operation, position, extra), psn(sequence));
        let completes_a_receive =
            position.ends() && (operation == Operation::Send || extra == Extra::Immediate);
        headers.bth.solicited =
            completes_a_receive && self.work.flags.contains(SendFlags::SOLICITED);
        headers.bth.ack_request = ack_request;
        headers.immediate = immediate;
        if let Some(remote) = remote {
            headers.reth = Reth {
                address: remote.address.wrapping_add(offset.into()),
                key: remote.key,
                length: self.length - offset,
            };
        }
        let address = &cx.attributes.address;
        cx.send(address, &headers, length, |host, memory, payload| {
            memory.gather(host, &self.work.data, offset, payload)
        })
    }

    /// Stores the data of the response to the packet `sequence`, if it is what a read awaits.
    pub fn store(
        &self,
        cx: &mut Context<impl Host>,
        sequence: Sequence,
        response: &Packet,
    ) -> Result<(), Status> {
        let opcode = response.headers.bth.opcode;
        // Responders differ on whether a resumed read starts with a first or a middle packet.
        let is_expected = self.is_read()
            && opcode.operation() == Operation::ReadResponse
            && (opcode.position().starts() || sequence != self.first);
        let (true, Data::Sges(sges)) = (is_expected, &self.work.data) else {
            return Err(Status::BadResponse);
        };
        let (offset, length) = self.part(cx, sequence);
        if payload_length(response) != length
            || opcode.position().ends() != (sequence + 1 == self.end)
        {
            return Err(Status::LocalLength);
        }
        cx.memory.scatter(cx.host, sges, offset, response.payload)
    }

    /// The offset and length of the part of the message that belongs to the packet `sequence`.
    fn part(&self, cx: &Context<impl Host>, sequence: Sequence) -> (u32, u32) {
        let mtu = cx.attributes.path_mtu.bytes();
        let offset = psn(sequence).since(psn(self.first)) * mtu;
        (offset, mtu.min(self.length - offset))
    }
}

/// Returns the message's length, if the request can be carried out.
fn check(cx: &Context<impl Host>, work: &SendRequest) -> Result<u32, Status> {
    let access = match (work.opcode, &work.data) {
        (SendOpcode::Read(_), Data::Sges(_)) if cx.attributes.max_rd_atomic > 0 => {
            Access::LOCAL_WRITE
        }
        (SendOpcode::Read(_), _) => return Err(Status::LocalQpOperation),
        _ => Access::empty(),
    };
    cx.memory.check_message(&work.data, access)
}

/// Holds the place of a request that the host could not read.
fn empty_send(tag: u32) -> SendRequest {
    SendRequest {
        tag,
        opcode: SendOpcode::Send(None),
        flags: SendFlags::empty(),
        data: Data::Sges(SgeList::new()),
        destination: None,
    }
}
