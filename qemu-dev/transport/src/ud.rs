// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The unreliable datagram service: one packet per message, and no answer.

use cnuas_wire::packet::{Deth, Packet};
use cnuas_wire::roce::{Envelope, GRH_LEN};
use cnuas_wire::{Opcode, Operation, Psn, Qkey};

use crate::attributes::QpKind;
use crate::context::{payload_length, Context, Failed};
use crate::host::{EventKind, Host, Overrun};
use crate::memory::Access;
use crate::work::{
    Completion, CompletionOpcode, SendFlags, SendOpcode, SendRequest, Sge, Source, Status,
};

/// The length of a management datagram.
const MAD_LENGTH: u32 = 256;
#[expect(clippy::cast_possible_truncation, reason = "it is 40")]
const GRH_LENGTH: u32 = GRH_LEN as u32;

#[derive(Default)]
pub(crate) struct Sender {
    pub next_psn: Psn,
}

impl Sender {
    /// Sends and completes the next request.
    pub fn transmit(&mut self, cx: &mut Context<impl Host>) -> Result<(), Failed> {
        let (tag, status) = match cx.next_send() {
            None => return Ok(()),
            Some(Err(bad)) => (bad.tag, bad.status),
            Some(Ok(request)) => match self.send(cx, &request) {
                Ok(length) => return cx.complete_send(&request, length),
                Err(status) => (request.tag, status),
            },
        };
        Err(cx.fail_request(tag, CompletionOpcode::Send, status))
    }

    fn send(&mut self, cx: &mut Context<impl Host>, request: &SendRequest) -> Result<u32, Status> {
        let to = match (request.opcode, &request.destination) {
            (SendOpcode::Send(_), Some(to)) if to.pd == cx.config.pd => to,
            _ => return Err(Status::LocalQpOperation),
        };
        let length = cx.memory.check_message(&request.data, Access::empty())?;
        if length > cx.port.active_mtu.bytes() {
            // The specification wants neither a packet nor an error.
            cx.counters.drops.too_long += 1;
            return Ok(length);
        }

        let (extra, immediate) = request.opcode.extra();
        let mut headers = cx.headers(Opcode::ud(extra), self.next_psn);
        headers.bth.destination = to.qpn;
        headers.bth.solicited = request.flags.contains(SendFlags::SOLICITED);
        headers.immediate = immediate;
        let uses_own_qkey = to.qkey.is_controlled() || cx.config.kind == QpKind::Gsi;
        headers.deth = Deth {
            qkey: if uses_own_qkey { own_qkey(cx) } else { to.qkey },
            source: cx.qpn,
        };
        cx.send(&to.address, &headers, length, |host, memory, payload| {
            memory.gather(host, &request.data, 0, payload)
        })?;
        self.next_psn = self.next_psn + 1;
        Ok(length)
    }
}

/// Delivers a datagram or drops it. Nothing that a sender can choose fails the queue pair.
pub(crate) fn receive(
    cx: &mut Context<impl Host>,
    envelope: &Envelope,
    packet: &Packet,
) -> Result<(), Failed> {
    let longest = match cx.config.kind {
        QpKind::Gsi => MAD_LENGTH,
        _ => cx.port.active_mtu.bytes(),
    };
    if packet.headers.bth.opcode.operation() != Operation::Send {
        cx.counters.drops.malformed += 1;
    } else if packet.headers.deth.qkey != own_qkey(cx) {
        cx.counters.drops.wrong_qkey += 1;
    } else if payload_length(packet) > longest {
        cx.counters.drops.too_long += 1;
    } else {
        deliver(cx, envelope, packet)?;
    }
    Ok(())
}

fn deliver(
    cx: &mut Context<impl Host>,
    envelope: &Envelope,
    packet: &Packet,
) -> Result<(), Failed> {
    const OPCODE: CompletionOpcode = CompletionOpcode::Receive;
    let request = match cx.host.next_receive(&mut cx.queues.rings) {
        Some(Ok(request)) => request,
        Some(Err(bad)) => return Err(cx.fail_request(bad.tag, OPCODE, bad.status)),
        None => {
            cx.counters.drops.no_receive += 1;
            return Ok(());
        }
    };
    let completion = match store(cx, &request.sges, envelope, packet) {
        Ok(length) => Completion {
            source: Some(Source {
                qpn: packet.headers.deth.source,
                mac: envelope.route.source_mac,
                vlan: envelope.route.vlan.filter(|tag| tag.id() != 0),
                network: envelope.network,
            }),
            ..cx.received(request.tag, OPCODE, length, packet)
        },
        Err(status @ Status::LocalLength) => Completion::bare(cx.qpn, request.tag, OPCODE, status),
        Err(status) => return Err(cx.fail_request(request.tag, OPCODE, status)),
    };
    cx.complete(completion)
        .map_err(|Overrun| cx.fail(EventKind::Fatal))
}

/// Stores the GRH and the payload if both fit, and returns their length.
fn store(
    cx: &mut Context<impl Host>,
    sges: &[Sge],
    envelope: &Envelope,
    packet: &Packet,
) -> Result<u32, Status> {
    let length = GRH_LENGTH + payload_length(packet);
    if cx.memory.check(sges, Access::LOCAL_WRITE)? < length.into() {
        return Err(Status::LocalLength);
    }
    cx.memory.scatter(cx.host, sges, 0, &envelope.grh())?;
    cx.memory
        .scatter(cx.host, sges, GRH_LENGTH, packet.payload)?;
    Ok(length)
}

fn own_qkey(cx: &Context<impl Host>) -> Qkey {
    match cx.config.kind {
        QpKind::Gsi => Qkey::GSI,
        _ => cx.attributes.qkey,
    }
}
