// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Why a request has failed or a packet was dropped, in words.
//!
//! A completion's status tells a program little, and a dropped packet tells it nothing. The adapter
//! knows the cause at that moment, so each queue pair keeps a sentence about its last error.

use std::fmt::{self, Write};

use cnuas_wire::packet::Packet;
use cnuas_wire::{Operation, Psn, Service};

use crate::completion::Status;
use crate::context::{QpContext, TakenReceive};
use crate::host::Host;
use crate::inbound::{right_for, InboundMessage, RequestScope, ResponderFault};
use crate::keys::{Access, KeyOperation, KeySide};
use crate::work::{RemoteAddress, SendData, SendOpcode, SendRequest, Sge, ATOMIC_LENGTH};

/// The cause when the host could not read a send request.
pub(crate) const MALFORMED: &str =
    "local operation error: the work request is malformed, or its address handle is gone";

#[derive(Default)]
pub(crate) struct LastError {
    cause: String,
    /// The queue pair has failed at some time, as opposed to only dropping packets.
    pub was_fatal: bool,
}

impl LastError {
    /// Replaces the cause. The string's buffer is reused, because a peer can cause an error with
    /// every packet.
    pub fn set(&mut self, cause: fmt::Arguments) {
        self.cause.clear();
        // Writing to a string cannot fail.
        let _ = self.cause.write_fmt(cause);
    }

    pub fn cause(&self) -> Option<&str> {
        Some(self.cause.as_str()).filter(|cause| !cause.is_empty())
    }
}

/// Notes why one of the queue pair's own requests has failed, at its packet `psn`.
#[cold]
pub(crate) fn note_request(
    cx: &mut QpContext<impl Host>,
    request: &SendRequest,
    status: Status,
    psn: Psn,
) {
    let (what, psn, attributes) = (name(request.opcode), psn.get(), cx.attributes);
    let cause = match status {
        Status::RetryExceeded => format!(
            "retry exceeded: no answer to PSN {psn} ({what}) after {} retries",
            attributes.retry_count
        ),
        Status::RnrRetryExceeded => {
            format!("RNR retry exceeded: the peer had no receive posted for PSN {psn} ({what})")
        }
        Status::RemoteAccess => format!("remote access error: the peer refused PSN {psn} ({what})"),
        Status::RemoteInvalidRequest => {
            format!("invalid request: the peer refused PSN {psn} ({what})")
        }
        Status::RemoteOperation => {
            format!("remote operation error: the peer could not serve PSN {psn} ({what})")
        }
        Status::BadResponse => format!("bad response: it does not answer PSN {psn} ({what})"),
        Status::LocalProtection => format!("local protection error: {}", denial(cx, request)),
        Status::LocalLength if cx.config.kind.service() == Service::Ud => format!(
            "local length error: a datagram of {} bytes is longer than the port's MTU of {}",
            request.data.length(),
            cx.port.active_mtu.bytes()
        ),
        Status::LocalLength => format!("local length error: the length does not suit {what}"),
        Status::MemoryManagement => format!("memory management error: {what} is not allowed"),
        _ if cx.config.kind.service() == Service::Ud => format!(
            "local operation error: {what} is no datagram, or its address handle or its P_Key \
             index is not this queue pair's"
        ),
        _ => format!(
            "local operation error: {} cannot carry out {what} as it was posted",
            cx.config.kind
        ),
    };
    cx.note(format_args!("{cause}"));
}

fn name(opcode: SendOpcode) -> String {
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
fn denial(cx: &QpContext<impl Host>, request: &SendRequest) -> String {
    let access = match request.opcode.operation() {
        Some(Operation::Send | Operation::Write) => Access::empty(),
        _ => Access::LOCAL_WRITE,
    };
    let denial = match &request.data {
        SendData::Sges(sges) => cx.memory.denial(sges, access),
        SendData::Inline(_) => None,
    };
    denial.unwrap_or_else(|| "a region's memory is gone".to_owned())
}

/// Says why a receive request has failed with `status`.
#[cold]
pub(crate) fn of_receive(
    cx: &mut QpContext<impl Host>,
    receive: &TakenReceive,
    status: Status,
) -> String {
    let Ok(sges) = receive.sges() else {
        return "the receive request is malformed".to_owned();
    };
    if status == Status::LocalLength {
        let room: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
        return format!("the message is longer than the {room} bytes of its receive");
    }
    let denial = cx
        .memory
        .in_pd(receive.pd)
        .denial(sges, Access::LOCAL_WRITE);
    denial.unwrap_or_else(|| "a region's memory is gone".to_owned())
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
    let cause = match (fault, &inbound.receive) {
        (ResponderFault::Key, _) => remote_denial(cx, inbound, request),
        (ResponderFault::Overflow | ResponderFault::Local(_), Some(it)) => {
            of_receive(cx, it, fault.status())
        }
        (ResponderFault::Overflow | ResponderFault::Local(_), None) => {
            "a region's memory is gone, or the completion queue has overrun".to_owned()
        }
        (ResponderFault::Opcode, _) if !attributes.access.contains(needs) => {
            format!("the queue pair does not allow {}", needs.in_words())
        }
        (ResponderFault::Opcode, _) => {
            "it is not supported, or not in its place in a message".to_owned()
        }
        (ResponderFault::SharedQueue, _) => "its shared receive queue is not one to use".to_owned(),
        (ResponderFault::Length, _) => format!(
            "its {} bytes do not fit its headers or the path MTU of {}",
            request.payload.len(),
            attributes.path_mtu.bytes()
        ),
        (ResponderFault::Misaligned, _) => "its address is not a multiple of 8".to_owned(),
        (ResponderFault::TooManyReads, _) => format!(
            "max_dest_rd_atomic allows only {} reads and atomics at once",
            attributes.max_dest_rd_atomic
        ),
    };
    let (opcode, psn) = (bth.opcode, bth.psn.get());
    cx.note(format_args!("refused {opcode} with PSN {psn}: {cause}"));
}

/// Says why the R_Key in the peer's `request` did not allow the access.
fn remote_denial(
    cx: &mut QpContext<impl Host>,
    inbound: &InboundMessage,
    request: &Packet,
) -> String {
    let headers = &request.headers;
    let operation = headers.bth.opcode.operation();
    let range = match operation {
        Operation::Send => {
            return format!(
                "the R_Key {:#x} cannot be invalidated",
                headers.invalidate.0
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
