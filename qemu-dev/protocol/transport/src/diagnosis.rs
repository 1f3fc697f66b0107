// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a request has failed or a packet was dropped, in words.
//!
//! A completion's status tells a program little, and a dropped packet tells it nothing. The adapter
//! knows the cause at that moment, so it hands the host a [`Note`], and each queue pair keeps the
//! sentence about its last error.

use std::fmt::{Display, Write};
use std::time::Duration;

use cnuas_diagnostics::{Cause, Endpoint, IncidentKind, RequestId};
use cnuas_wire::packet::Packet;
use cnuas_wire::{Operation, Psn, Qpn, Service};

use crate::attributes::QpState;
use crate::completion::Status;
use crate::context::{payload_length, sender_of, QpContext, TakenReceive};
use crate::host::Host;
use crate::inbound::{right_for, InboundMessage, RequestScope, ResponderFault};
use crate::keys::{Access, KeyOperation, KeySide};
use crate::port::ArrivalHeaders;
use crate::work::{RemoteAddress, SendData, SendOpcode, SendRequest, Sge, ATOMIC_LENGTH};

/// A failure or a drop.
pub struct Note<'a> {
    /// Why it happened.
    pub cause: Cause,
    /// What sort of thing it is.
    pub kind: IncidentKind,
    /// What has happened, in words.
    pub text: &'a dyn Display,
    /// The queue pair, unless the packet was too damaged to name one.
    pub qpn: Option<Qpn>,
    /// The sender of the packet, or else the connected peer.
    pub peer: Option<Endpoint>,
    /// The work request that fails, and its status.
    pub request: Option<(RequestId, Status)>,
    /// How long the request may have been retried.
    pub waited: Duration,
}

impl<'a> Note<'a> {
    /// A note with no peer and no request.
    pub fn new(qpn: Qpn, cause: Cause, text: &'a dyn Display) -> Self {
        Self {
            cause,
            kind: cause.kind(),
            text,
            qpn: Some(qpn),
            peer: None,
            request: None,
            waited: Duration::ZERO,
        }
    }
}

#[derive(Default)]
pub(crate) struct LastError {
    text: String,
    cause: Option<Cause>,
    /// Why the queue pair last entered an error state.
    pub flush_cause: Option<Cause>,
    /// The queue pair has failed at some time, as opposed to only dropping packets.
    pub was_fatal: bool,
}

impl LastError {
    /// Replaces the error, unless the note is mere evidence: packets go on arriving after a queue
    /// pair has failed, and must not hide why it did. The string's buffer is reused, because a peer
    /// can cause an error with every packet.
    pub fn set(&mut self, note: &Note) {
        if note.kind != IncidentKind::Evidence {
            self.cause = Some(note.cause);
            self.text.clear();
            // Writing to a string cannot fail.
            let _ = write!(self.text, "{}", note.text);
        }
    }

    /// Notes that the last error has failed the queue pair.
    pub fn make_fatal(&mut self) {
        (self.was_fatal, self.flush_cause) = (true, self.cause);
    }

    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    pub fn text(&self) -> Option<&str> {
        self.cause.map(|_| self.text.as_str())
    }
}

/// Notes why one of the queue pair's own requests has failed, at its packet `psn`.
#[cold]
pub(crate) fn note_request(
    cx: &mut QpContext<impl Host>,
    request: &SendRequest,
    status: Status,
    psn: Psn,
    peer_expects: Option<Psn>,
) {
    let (what, attributes) = (describe(request.opcode), cx.attributes);
    let packet = format!("PSN {} ({what})", psn.get());
    let is_datagram = cx.config.kind.service() == Service::Ud;
    let (cause, text) = match (status, peer_expects) {
        (Status::RetryExceeded, Some(expected)) => (
            if expected.precedes(psn) {
                Cause::PsnTooHigh
            } else {
                Cause::PsnTooLow
            },
            format!(
                "retry exceeded: the first request has {packet}, but the peer expects PSN {}",
                expected.get()
            ),
        ),
        (Status::RetryExceeded, None) => (
            Cause::NoAnswer,
            format!(
                "retry exceeded: no answer to {packet} after {} retries",
                attributes.retry_count
            ),
        ),
        (Status::RnrRetryExceeded, _) => (
            Cause::RnrRetryExceeded,
            format!("RNR retry exceeded: the peer had no receive posted for {packet}"),
        ),
        (Status::RemoteAccess, _) => (
            Cause::PeerDeniedAccess,
            format!("remote access error: the peer refused {packet}"),
        ),
        (Status::RemoteInvalidRequest, _) => (
            Cause::PeerFoundInvalid,
            format!("invalid request: the peer refused {packet}"),
        ),
        (Status::RemoteOperation, _) => (
            Cause::PeerFailed,
            format!("remote operation error: the peer could not serve {packet}"),
        ),
        (Status::BadResponse, _) => (
            Cause::BadResponse,
            format!("bad response: it does not answer {packet}"),
        ),
        (Status::LocalProtection, _) => {
            let (cause, text) = denial(cx, request);
            (cause, format!("local protection error: {text}"))
        }
        (Status::LocalLength, _) if cx.config.kind.is_raw() => (
            Cause::WrongLength,
            format!(
                "local length error: a frame of {} bytes has no Ethernet header, or exceeds the MTU of {}",
                request.data.length(),
                cx.port.ethernet_mtu
            ),
        ),
        (Status::LocalLength, _) if is_datagram => (
            Cause::DatagramTooLong,
            format!(
                "local length error: a datagram of {} bytes is longer than the port's MTU of {}",
                request.data.length(),
                cx.port.active_mtu.bytes()
            ),
        ),
        (Status::LocalLength, _) => (
            Cause::WrongLength,
            format!("local length error: the length does not suit {what}"),
        ),
        (Status::MemoryManagement, _) => (
            Cause::KeyOperationRefused,
            format!("memory management error: {what} is not allowed"),
        ),
        _ if is_datagram && !cx.config.kind.is_raw() => (
            Cause::WrongOperation,
            format!(
                "local operation error: {what} is no datagram, or its address handle or its P_Key \
             index is not this queue pair's"
            ),
        ),
        _ => (
            Cause::WrongOperation,
            format!(
                "local operation error: {} cannot carry out {what} as it was posted",
                cx.config.kind
            ),
        ),
    };
    let attempts = u32::from(attributes.retry_count) + 1;
    cx.record(Note {
        request: Some((cx.send_request(request.tag), status)),
        waited: Duration::from_nanos(4096 << attributes.timeout) * attempts,
        ..cx.new_note(cause, &text)
    });
}

/// Notes a send request that the host has found bad.
#[cold]
pub(crate) fn note_bad_request(
    cx: &mut QpContext<impl Host>,
    tag: u32,
    status: Status,
    cause: Cause,
) {
    cx.record(Note {
        request: Some((cx.send_request(tag), status)),
        ..cx.new_note(cause, &describe_defect(cause))
    });
}

fn describe_defect(cause: Cause) -> &'static str {
    match cause {
        Cause::Injected => "an injection has failed the request",
        Cause::AddressHandleGone => "local operation error: the request's address handle is gone",
        _ => "local operation error: the work request is malformed",
    }
}

/// A request in words, such as "a write at 0x1000, R_Key 0x15a".
pub(crate) fn describe(opcode: SendOpcode) -> String {
    let at = |what, RemoteAddress { address, key }| {
        format!("{what} at {address:#x}, R_Key {:#x}", key.0)
    };
    match opcode {
        SendOpcode::Send(_) => "a send".to_owned(),
        SendOpcode::SendInvalidate(key) => format!("a send that invalidates {:#x}", key.0),
        SendOpcode::Write(remote, _) => at("a write", remote),
        SendOpcode::Read(remote) => at("a read", remote),
        SendOpcode::CompareSwap { remote, .. } | SendOpcode::FetchAdd { remote, .. } => {
            at("an atomic", remote)
        }
        SendOpcode::AtomicWrite { remote, .. } => at("an atomic write", remote),
        SendOpcode::Flush { remote, .. } => at("a flush", remote),
        SendOpcode::Local(KeyOperation::Bind(bind)) => format!("binding {:#x}", bind.window.0),
        SendOpcode::Local(KeyOperation::Invalidate(key)) => format!("invalidating {:#x}", key.0),
        SendOpcode::Local(KeyOperation::FastRegister(it)) => format!("registering {:#x}", it.key.0),
    }
}

/// Says why the memory of a send request could not be used.
fn denial(cx: &QpContext<impl Host>, request: &SendRequest) -> (Cause, String) {
    let access = match request.opcode.operation() {
        Some(Operation::Send | Operation::Write) => Access::empty(),
        _ => Access::LOCAL_WRITE,
    };
    let denial = match &request.data {
        SendData::Sges(sges) => cx.memory.denial(sges, access),
        SendData::Inline(_) => None,
    };
    denial.unwrap_or_else(memory_is_gone)
}

fn memory_is_gone() -> (Cause, String) {
    (Cause::MemoryGone, "a region's memory is gone".to_owned())
}

/// The bytes that a receive request can take.
fn room_of(receive: &TakenReceive) -> u64 {
    let sges = receive.sges().unwrap_or_default();
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}

/// Says why a receive request has failed with `status`.
fn of_receive(
    cx: &mut QpContext<impl Host>,
    receive: &TakenReceive,
    status: Status,
) -> (Cause, String) {
    if let Some(cause) = receive.defect() {
        return (cause, describe_defect(cause).to_owned());
    }
    if status == Status::LocalLength {
        let room = room_of(receive);
        return (
            Cause::ReceiveTooShort,
            format!("the message is longer than the {room} bytes of its receive"),
        );
    }
    let memory = cx.memory.in_pd(receive.pd);
    let denial = memory.denial(receive.sges().unwrap_or_default(), Access::LOCAL_WRITE);
    let (cause, text) = denial.unwrap_or_else(memory_is_gone);
    (cause, format!("in its receive, {text}"))
}

/// Notes why a datagram was not stored in `receive`.
#[cold]
/// Records why a raw frame could not be stored in `receive`.
pub(crate) fn note_unstored_frame(
    cx: &mut QpContext<impl Host>,
    receive: &TakenReceive,
    status: Status,
) {
    let (cause, text) = of_receive(cx, receive, status);
    cx.record(Note {
        request: Some((receive.id(cx.qpn), status)),
        ..Note::new(
            cx.qpn,
            cause,
            &format_args!("a frame was not stored: {text}"),
        )
    });
}

pub(crate) fn note_unstored_datagram(
    cx: &mut QpContext<impl Host>,
    receive: &TakenReceive,
    status: Status,
    arrival: ArrivalHeaders,
    packet: &Packet,
) {
    let (length, room) = (payload_length(packet), room_of(receive));
    let (cause, text) = match of_receive(cx, receive, status) {
        (Cause::ReceiveTooShort, _) if u64::from(length) <= room => (
            Cause::NoRoomForGrh,
            format!(
                "its {length} bytes and the 40 for a GRH are more than the {room} of its receive"
            ),
        ),
        other => other,
    };
    cx.record(Note {
        peer: Some(sender_of(arrival, packet)),
        request: Some((receive.id(cx.qpn), status)),
        ..Note::new(
            cx.qpn,
            cause,
            &format_args!("a datagram was not stored: {text}"),
        )
    });
}

/// Notes why the responder has refused the peer's `request`.
#[cold]
pub(crate) fn note_refusal(
    cx: &mut QpContext<impl Host>,
    inbound: &InboundMessage,
    request: &Packet,
    fault: ResponderFault,
) {
    let (bth, attributes) = (request.headers.bth, cx.attributes);
    let needs = right_for(bth.opcode.operation()).unwrap_or_default();
    let (cause, text) = match (fault, &inbound.receive) {
        (ResponderFault::Key, _) => remote_denial(cx, inbound, request),
        (ResponderFault::Unmapped, _) => (
            Cause::MemoryGone,
            "its region is paged on demand, and has no page there that allows it".to_owned(),
        ),
        (ResponderFault::Overflow | ResponderFault::Local(_), Some(it)) => {
            of_receive(cx, it, fault.status())
        }
        (ResponderFault::Overflow | ResponderFault::Local(_), None) => memory_is_gone(),
        (ResponderFault::CqOverrun, _) => (
            Cause::CqOverrun,
            "the completion queue has overrun".to_owned(),
        ),
        (ResponderFault::Opcode, _) if !attributes.access.contains(needs) => (
            Cause::QpRights,
            format!("the queue pair does not allow {}", needs.in_words()),
        ),
        (ResponderFault::Opcode, _) => (
            Cause::UnexpectedOpcode,
            "it is not supported, or not in its place in a message".to_owned(),
        ),
        (ResponderFault::SharedQueue, _) => (
            Cause::WrongSrq,
            "its shared receive queue is not one to use".to_owned(),
        ),
        (ResponderFault::Length, _) => (
            Cause::MtuMismatch,
            format!(
                "its {} bytes do not fit its headers or the path MTU of {}",
                request.payload.len(),
                attributes.path_mtu.bytes()
            ),
        ),
        (ResponderFault::Misaligned, _) => (
            Cause::Misaligned,
            "its address is not a multiple of 8".to_owned(),
        ),
        (ResponderFault::TooManyReads, _) => (
            Cause::TooManyReads,
            format!(
                "max_dest_rd_atomic allows only {} reads and atomics at once",
                attributes.max_dest_rd_atomic
            ),
        ),
    };
    let (opcode, psn) = (bth.opcode, bth.psn.get());
    // UC drops what RC would fail on, unless the fault is this end's own.
    let is_own = matches!(fault, ResponderFault::Local(_) | ResponderFault::CqOverrun);
    let is_dropped = cx.config.kind.service() == Service::Uc && !is_own;
    let failing = inbound.receive.as_ref().filter(|_| !is_dropped);
    cx.record(Note {
        kind: if is_dropped {
            IncidentKind::Drop
        } else {
            cause.kind()
        },
        request: failing.map(|receive| (receive.id(cx.qpn), fault.status())),
        ..cx.new_note(
            cause,
            &format_args!("refused {opcode} with PSN {psn}: {text}"),
        )
    });
}

/// Notes that a connected peer's `request` has found no receive.
#[cold]
pub(crate) fn note_no_receive(cx: &mut QpContext<impl Host>, cause: Cause, request: &Packet) {
    let opcode = request.headers.bth.opcode;
    let answer = match cause {
        Cause::NoReceive => "dropped",
        _ => "sent an RNR NAK for",
    };
    let queue = match cx.config.uses_shared_queues() {
        true => " in the shared receive queue",
        false => "",
    };
    let remark = match opcode.operation() {
        Operation::Write => ", and a write with immediate data needs one too",
        _ => "",
    };
    cx.note(
        cause,
        format_args!("{answer} {opcode}: no receive was posted{queue}{remark}"),
    );
}

/// Notes a request whose PSN is below the first that the responder has ever expected.
#[cold]
pub(crate) fn note_false_duplicate(cx: &mut QpContext<impl Host>, request: &Packet, first: Psn) {
    let (opcode, psn, first) = (
        request.headers.bth.opcode,
        request.headers.bth.psn.get(),
        first.get(),
    );
    cx.record(Note {
        kind: IncidentKind::Drop,
        ..cx.new_note(
            Cause::PsnTooLow,
            &format_args!(
                "took {opcode} for a duplicate: its PSN {psn} is below the rq_psn of {first}"
            ),
        )
    });
}

/// Notes a packet that has come while its queue pair takes none.
#[cold]
pub(crate) fn note_wrong_state(
    cx: &mut QpContext<impl Host>,
    arrival: ArrivalHeaders,
    packet: &Packet,
) {
    let (opcode, state) = (packet.headers.bth.opcode, cx.attributes.state);
    // Packets go on arriving after a connection has ended, in ERR and in RESET.
    let (cause, kind) = match state {
        QpState::Init => (Cause::QpNotReady, IncidentKind::Drop),
        QpState::Error => (Cause::QpFailed, IncidentKind::Evidence),
        _ => (Cause::QpNotReady, IncidentKind::Evidence),
    };
    cx.record(Note {
        kind,
        peer: Some(sender_of(arrival, packet)),
        ..Note::new(
            cx.qpn,
            cause,
            &format_args!("dropped {opcode}: it came in the state {state}"),
        )
    });
}

/// Notes a packet whose addresses are not the reverse of the connection's.
#[cold]
pub(crate) fn note_wrong_addresses(
    cx: &mut QpContext<impl Host>,
    arrival: ArrivalHeaders,
    packet: &Packet,
) {
    let (opcode, address) = (packet.headers.bth.opcode, &cx.attributes.address);
    let (source, peer) = (arrival.source(), cx.port.destination_of(address));
    let text = match source == peer {
        false => format!("it came from {source}, another port than the peer's {peer}"),
        true => format!(
            "it was sent to {}, with other addresses than the connection has from sgid_index {}",
            arrival.destination(),
            address.sgid_index
        ),
    };
    cx.note_drop(
        Cause::WrongSource,
        (arrival, packet),
        format_args!("dropped {opcode}: {text}"),
    );
}

/// Notes a packet that has reached no queue pair.
#[cold]
pub(crate) fn note_stray(
    host: &mut impl Host,
    cause: Cause,
    arrival: ArrivalHeaders,
    packet: &Packet,
) {
    let (opcode, qpn) = (packet.headers.bth.opcode, packet.headers.bth.destination);
    let reason = match cause {
        Cause::UnknownQp => "no queue pair has that number",
        _ => "its LID or its GID is not this port's",
    };
    host.record(
        None,
        &Note {
            peer: Some(sender_of(arrival, packet)),
            ..Note::new(qpn, cause, &format_args!("dropped {opcode}: {reason}"))
        },
    );
}

/// Notes a packet whose transport headers cannot be trusted.
#[cold]
pub(crate) fn note_damage(host: &mut impl Host, arrival: ArrivalHeaders) {
    let text = "dropped a packet: its ICRC is wrong, or its headers are malformed";
    let (address, qpn) = (arrival.source(), None);
    host.record(
        None,
        &Note {
            qpn: None,
            peer: Some(Endpoint { address, qpn }),
            ..Note::new(Qpn::default(), Cause::Damaged, &text)
        },
    );
}

/// Says why the R_Key in the peer's `request` did not allow the access.
fn remote_denial(
    cx: &mut QpContext<impl Host>,
    inbound: &InboundMessage,
    request: &Packet,
) -> (Cause, String) {
    let headers = &request.headers;
    let operation = headers.bth.opcode.operation();
    let range = match operation {
        Operation::Send => {
            return (
                Cause::RkeyInvalidated,
                format!(
                    "the R_Key {:#x} cannot be invalidated",
                    headers.invalidate.0
                ),
            )
        }
        Operation::Write => inbound.target(),
        Operation::CompareSwap | Operation::FetchAdd => Sge {
            address: headers.atomic_eth.address,
            length: ATOMIC_LENGTH,
            key: headers.atomic_eth.key,
        },
        _ => headers.reth.into(),
    };
    let needs = right_for(operation).filter(|needs| !needs.is_empty());
    let needs = needs.unwrap_or(Access::FLUSH_GLOBAL);
    let pd = RequestScope::of(cx, request).map_or(cx.config.pd, |scope| scope.pd);
    let memory = cx.memory.in_pd(pd);
    memory
        .keys
        .denial(memory.user, KeySide::Remote, range, needs)
}
