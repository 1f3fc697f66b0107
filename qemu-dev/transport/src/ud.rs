// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The unreliable datagram service: one packet per message, and no answer.

use cnuas_wire::packet::{Deth, Packet};
use cnuas_wire::roce::{Envelope, GRH_LEN};
use cnuas_wire::{Operation, Position, Psn, Qkey};

use crate::attributes::QpKind;
use crate::completion::{Completion, CompletionOpcode, Source, Status};
use crate::context::{payload_length, Context, Failed, Receive};
use crate::host::Host;
use crate::keys::Access;
use crate::work::{AddressVector, SendFlags, SendOpcode, SendRequest};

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
        Err(cx.fail_send(tag, CompletionOpcode::Send, status))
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
        let mut headers = cx.headers(Operation::Send, Position::Only, extra, self.next_psn);
        headers.bth.destination = to.qpn;
        headers.bth.solicited = request.flags.contains(SendFlags::SOLICITED);
        headers.immediate = immediate;
        let uses_own_qkey = to.qkey.is_controlled() || cx.config.kind == QpKind::Gsi;
        headers.deth = Deth {
            qkey: if uses_own_qkey { own_qkey(cx) } else { to.qkey },
            source: cx.qpn,
        };
        let address = AddressVector {
            dmac: to.address.dgid.group_mac().unwrap_or(to.address.dmac),
            ..to.address
        };
        cx.send(&address, &headers, length, |host, memory, payload| {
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
    let Some(receive) = cx.next_receive(cx.config.srq) else {
        cx.counters.drops.no_receive += 1;
        return Ok(());
    };
    let completion = match store(cx, &receive, envelope, packet) {
        Ok(length) => Completion {
            source: Some(Source {
                qpn: packet.headers.deth.source,
                mac: envelope.route.source_mac,
                vlan: envelope.route.vlan.filter(|tag| tag.id() != 0),
                network: envelope.network,
            }),
            ..receive.filled(cx.qpn, length, packet)
        },
        Err(status @ Status::LocalLength) if receive.sges().is_ok() => {
            receive.ended(cx.qpn, status)
        }
        Err(status) => return Err(cx.fail_receive(&receive, status)),
    };
    cx.complete_or_fail(completion)
}

/// Stores the GRH and the payload if both fit, and returns their length.
fn store(
    cx: &mut Context<impl Host>,
    receive: &Receive,
    envelope: &Envelope,
    packet: &Packet,
) -> Result<u32, Status> {
    let length = GRH_LENGTH + payload_length(packet);
    let (memory, sges) = (cx.memory.in_pd(receive.pd), receive.sges()?);
    if memory.check(sges, Access::LOCAL_WRITE)? < length.into() {
        return Err(Status::LocalLength);
    }
    memory.scatter(cx.host, sges, 0, &envelope.grh())?;
    memory.scatter(cx.host, sges, GRH_LENGTH, packet.payload)?;
    Ok(length)
}

fn own_qkey(cx: &Context<impl Host>) -> Qkey {
    match cx.config.kind {
        QpKind::Gsi => Qkey::GSI,
        _ => cx.attributes.qkey,
    }
}
