// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The unreliable datagram service: one packet per message, and no answer.

use cnuas_diagnostics::Cause;
use cnuas_wire::infiniband::GRH_LEN;
use cnuas_wire::packet::{Deth, Packet};
use cnuas_wire::{Operation, Pkey, Position, Psn, Qkey};

use crate::attributes::QpKind;
use crate::completion::{Completion, CompletionOpcode, DatagramSource, Status};
use crate::context::{payload_length, FailedPart, QpContext, TakenReceive};
use crate::diagnosis;
use crate::host::Host;
use crate::keys::Access;
use crate::memory::TransferError;
use crate::port::ArrivalHeaders;
use crate::raw;
use crate::scheduler::Lane;
use crate::work::{AddressVector, SendFlags, SendOpcode, SendRequest};

/// The length of a management datagram.
const MAD_LENGTH: u32 = 256;
#[expect(clippy::cast_possible_truncation, reason = "it is 40")]
const GRH_LENGTH: u32 = GRH_LEN as u32;

#[derive(Default)]
pub(crate) struct Sender {
    pub next_psn: Psn,
    /// The request that has left the send queue and has not been sent. It waits for a page, or for
    /// a turn on its own lane if it was fetched during the turn of another lane.
    held: Option<SendRequest>,
    /// The held request waits for a page that is not present.
    pub is_parked: bool,
}

impl Sender {
    pub fn is_idle(&self) -> bool {
        self.held.is_none()
    }

    /// Whether there is a packet to send, or a request to fetch.
    #[inline]
    pub fn is_ready(&self, may_fetch: bool) -> bool {
        (may_fetch || !self.is_idle()) && !self.is_parked
    }

    /// For flushing: removes the held request, and returns its tag.
    pub fn abandon(&mut self) -> Option<u32> {
        self.held.take().map(|request| request.tag)
    }

    /// Sends and completes the next request. If that request needs another lane, moves the queue
    /// pair there instead.
    pub fn transmit(&mut self, cx: &mut QpContext<impl Host>) -> Result<(), FailedPart> {
        let request = match self.held.take().map(Ok).or_else(|| cx.next_send()) {
            None => {
                *cx.lane = Lane::Free;
                return Ok(());
            }
            Some(Err(bad)) => {
                diagnosis::note_bad_request(cx, bad.tag, bad.status, bad.cause);
                return Err(cx.fail_send(bad.tag, CompletionOpcode::Send, bad.status));
            }
            Some(Ok(request)) => request,
        };
        match self.send_on_own_lane(cx, &request) {
            Ok(Some(length)) => cx.complete_send(&request, length),
            Ok(None) => {
                self.held = Some(request);
                Ok(())
            }
            Err(TransferError::NotPresent) => {
                (self.held, self.is_parked) = (Some(request), true);
                cx.park();
                Ok(())
            }
            Err(TransferError::Failed(status)) => {
                diagnosis::note_request(cx, &request, status, self.next_psn, None);
                Err(cx.fail_send(request.tag, CompletionOpcode::Send, status))
            }
        }
    }

    /// Returns the message's length, or `None` if the queue pair has had to move to another lane.
    fn send_on_own_lane(
        &mut self,
        cx: &mut QpContext<impl Host>,
        request: &SendRequest,
    ) -> Result<Option<u32>, TransferError> {
        let lane = match (cx.config.kind, &request.destination) {
            (QpKind::RawPacket, _) => raw::lane_of(cx, request, self.next_psn)?,
            (QpKind::Smi, _) | (_, None) => Lane::Free,
            (_, Some(to)) => Lane::Data(cx.port.priority(&to.address)),
        };
        if std::mem::replace(cx.lane, lane) != lane {
            return Ok(None);
        }
        let length = request.data.length().try_into().unwrap_or(u32::MAX);
        cx.watch_begin((request.tag, request.opcode), length, self.next_psn, 1);
        let length = match cx.config.kind {
            QpKind::RawPacket => raw::send(cx, request, self.next_psn)?,
            _ => self.send_datagram(cx, request)?,
        };
        self.next_psn = self.next_psn + 1;
        Ok(Some(length))
    }

    fn send_datagram(
        &self,
        cx: &mut QpContext<impl Host>,
        request: &SendRequest,
    ) -> Result<u32, TransferError> {
        let to = match (request.opcode, &request.destination) {
            (SendOpcode::Send(_), Some(to)) if to.pd == cx.config.pd => to,
            _ => return Err(Status::LocalQpOperation.into()),
        };
        let length = cx.memory.check_source(&request.data)?;
        if length > cx.port.active_mtu.bytes() {
            return Err(Status::LocalLength.into());
        }

        let (extra, immediate) = request.opcode.extra();
        let mut headers = cx.headers(Operation::Send, Position::Only, extra, self.next_psn);
        headers.bth.destination = to.qpn;
        headers.bth.solicited = request.flags.contains(SendFlags::SOLICITED);
        headers.immediate = immediate;
        match cx.config.kind {
            QpKind::Smi => headers.bth.pkey = Pkey::DEFAULT,
            QpKind::Gsi => {
                let pkey = cx.port.pkey(to.pkey_index);
                headers.bth.pkey = pkey.ok_or(Status::LocalQpOperation)?;
            }
            _ => {}
        }
        let uses_own_qkey = to.qkey.is_controlled() || cx.config.kind == QpKind::Gsi;
        headers.deth = Deth {
            qkey: if uses_own_qkey { own_qkey(cx) } else { to.qkey },
            source: cx.qpn,
        };
        let address = AddressVector {
            dmac: to.address.dgid.group_mac().unwrap_or(to.address.dmac),
            ..to.address
        };
        let agent = (cx.config.kind == QpKind::Gsi).then(|| cx.port.destination_of(&address));
        cx.send(&address, &headers, length, |host, memory, payload| {
            memory.gather(host, &request.data, 0, payload)?;
            if let Some(peer) = agent {
                host.show_datagram(payload, peer, true);
            }
            Ok::<_, TransferError>(())
        })?;
        Ok(length)
    }
}

#[derive(Default)]
pub(crate) struct Receiver {
    /// A receive request whose page was not present. Its datagram uses it once the page is.
    pub held: Option<TakenReceive>,
}

impl Receiver {
    /// Delivers a datagram or drops it. A bad receive request can fail the queue pair, but no
    /// choice of the sender's can.
    pub fn receive(
        &mut self,
        cx: &mut QpContext<impl Host>,
        arrival: ArrivalHeaders,
        packet: &Packet,
        pkey_index: u16,
    ) -> Result<(), FailedPart> {
        let (shortest, longest) = match cx.config.kind {
            // Drop a short MAD. Linux treats the whole buffer as the MAD, and could send the stale
            // bytes behind it back in an answer.
            QpKind::Smi | QpKind::Gsi => (MAD_LENGTH, MAD_LENGTH),
            _ => (0, cx.port.active_mtu.bytes()),
        };
        let (Qkey(theirs), Qkey(ours)) = (packet.headers.deth.qkey, own_qkey(cx));
        if packet.headers.bth.opcode.operation() != Operation::Send {
            cx.counters.drops.malformed += 1;
        } else if theirs != ours && cx.config.kind != QpKind::Smi {
            cx.counters.drops.wrong_qkey += 1;
            cx.note_drop(
                Cause::WrongQkey,
                (arrival, packet),
                format_args!("dropped a datagram: its Q_Key {theirs:#x} is not {ours:#x}"),
            );
        } else if payload_length(packet) > longest {
            cx.counters.drops.too_long += 1;
            let length = payload_length(packet);
            cx.note_drop(
                Cause::DatagramOverMtu,
                (arrival, packet),
                format_args!("dropped a datagram: its {length} bytes are more than {longest}"),
            );
        } else if payload_length(packet) < shortest {
            cx.counters.drops.malformed += 1;
        } else {
            if cx.config.kind == QpKind::Gsi {
                cx.host
                    .show_datagram(packet.payload, arrival.source(), false);
            }
            self.deliver(cx, arrival, packet, pkey_index)?;
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        cx: &mut QpContext<impl Host>,
        arrival: ArrivalHeaders,
        packet: &Packet,
        pkey_index: u16,
    ) -> Result<(), FailedPart> {
        let Some(receive) = self.held.take().or_else(|| cx.next_receive(cx.config.srq)) else {
            cx.counters.drops.no_receive += 1;
            cx.note_drop(
                Cause::NoReceive,
                (arrival, packet),
                format_args!("dropped a datagram: no receive was posted"),
            );
            return Ok(());
        };
        match store(cx, &receive, arrival, packet) {
            Ok(length) => cx.complete_or_fail(Completion {
                source: Some(DatagramSource {
                    qpn: packet.headers.deth.source,
                    pkey_index,
                    origin: cx.port.origin(arrival),
                }),
                ..receive.filled(cx.qpn, length, packet)
            }),
            Err(TransferError::NotPresent) => {
                self.held = Some(receive);
                cx.block();
                Ok(())
            }
            Err(TransferError::Failed(status)) => {
                diagnosis::note_unstored_datagram(cx, &receive, status, arrival, packet);
                cx.reject_message(&receive, status)
            }
        }
    }
}

/// Stores the payload after the 40 bytes that are reserved for a GRH, and returns the length of
/// both together.
fn store(
    cx: &mut QpContext<impl Host>,
    receive: &TakenReceive,
    arrival: ArrivalHeaders,
    packet: &Packet,
) -> Result<u32, TransferError> {
    let length = GRH_LENGTH + payload_length(packet);
    let (memory, sges) = (cx.memory.in_pd(receive.pd), receive.sges()?);
    if memory.check(sges, Access::LOCAL_WRITE)? < length.into() {
        return Err(Status::LocalLength.into());
    }
    if let Some(grh) = arrival.grh() {
        memory.scatter(cx.host, sges, 0, &grh)?;
    }
    memory.scatter(cx.host, sges, GRH_LENGTH, packet.payload)?;
    cx.count_received(payload_length(packet));
    Ok(length)
}

fn own_qkey(cx: &QpContext<impl Host>) -> Qkey {
    match cx.config.kind {
        QpKind::Gsi => Qkey::GSI,
        _ => cx.attributes.qkey,
    }
}
