// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Passes each step of a queue pair to the code for its service: RC and XRC, UC, or UD.

use cnuas_diagnostics::{Activity, Cause, PacketSummary};
use cnuas_wire::packet::Packet;
use cnuas_wire::{Opcode, Operation, Psn, Service, Time};

use crate::attributes::{QpKind, QpState};
use crate::context::{payload_length, sender_of, FailedPart, QpContext, TakenReceive};
use crate::host::Host;
use crate::port::ArrivalHeaders;
use crate::rc::{Requester, Responder};
use crate::scheduler::WorkKind;
use crate::{dcqcn, diagnosis, uc, ud};

pub(crate) enum ServiceState {
    /// RC, and both ends of XRC.
    Rc(Requester, Responder),
    Uc(uc::Sender, uc::Receiver),
    Ud(ud::Sender, ud::Receiver),
}

impl ServiceState {
    pub fn new(kind: QpKind) -> Self {
        match kind.service() {
            Service::Ud => Self::Ud(ud::Sender::default(), ud::Receiver::default()),
            Service::Uc => Self::Uc(uc::Sender::default(), uc::Receiver::default()),
            _ => Self::Rc(Requester::default(), Responder::default()),
        }
    }

    pub fn start_receiving(&mut self, first: Psn) {
        match self {
            Self::Rc(_, responder) => responder.start(first),
            Self::Uc(_, receiver) => receiver.expected = first,
            Self::Ud(..) => {}
        }
    }

    pub fn start_sending(&mut self, first: Psn) {
        match self {
            Self::Rc(requester, _) => requester.start(first),
            Self::Uc(sender, _) => sender.start(first),
            Self::Ud(sender, _) => sender.next_psn = first,
        }
    }

    /// The PSNs of the next new request to send, and of the next to receive.
    pub fn psns(&self) -> (Psn, Psn) {
        match self {
            Self::Rc(requester, responder) => (requester.next_psn(), responder.expected_psn()),
            Self::Uc(sender, receiver) => (sender.next_psn(), receiver.expected),
            Self::Ud(sender, _) => (sender.next_psn, Psn::default()),
        }
    }

    /// Whether every request that has left the send queue has completed.
    pub fn is_drained(&self) -> bool {
        match self {
            Self::Rc(requester, _) => requester.is_idle(),
            Self::Uc(sender, _) => sender.is_idle(),
            Self::Ud(sender, _) => sender.is_idle(),
        }
    }

    /// Takes one step of `work`, which the queue pair must have pending.
    pub fn transmit(
        &mut self,
        cx: &mut QpContext<impl Host>,
        work: WorkKind,
    ) -> Result<(), FailedPart> {
        if work == WorkKind::Acknowledge && cx.dcqcn.owes_cnp() {
            dcqcn::send_cnp(cx);
            return Ok(());
        }
        let outcome = match (self, work) {
            (Self::Rc(requester, _), WorkKind::Request) => requester.transmit(cx),
            (Self::Rc(_, responder), _) => responder.transmit(cx),
            (Self::Uc(sender, _), _) => sender.transmit(cx),
            (Self::Ud(sender, _), _) => sender.transmit(cx),
        };
        if let (Some(frame), WorkKind::Request | WorkKind::ReadResponse) = (&cx.outgoing, work) {
            cx.dcqcn.sent(frame.len(), cx.now);
        }
        outcome
    }

    /// Hands a packet to the service, unless [`admit`] drops it.
    pub fn receive(
        &mut self,
        cx: &mut QpContext<impl Host>,
        arrival: ArrivalHeaders,
        packet: &Packet,
    ) -> Result<(), FailedPart> {
        let bth = &packet.headers.bth;
        cx.memory.packet.psn = bth.psn;
        cx.watch(|cx| Activity::Received {
            qpn: cx.qpn.get(),
            packet: PacketSummary::new(
                &packet.headers,
                payload_length(packet),
                sender_of(arrival, packet),
            ),
        });
        let Some(pkey_index) = admit(cx, arrival, packet) else {
            return Ok(());
        };
        if let Self::Ud(_, receiver) = self {
            return receiver.receive(cx, arrival, packet, pkey_index);
        }
        if bth.opcode == Opcode::CNP {
            cx.counters.cnps_received += 1;
            cx.dcqcn.notified(cx.now, cx.port);
            return Ok(());
        }
        // Acknowledgements are not paced, so a CNP would not make them fewer.
        if arrival.is_marked() && bth.opcode.operation() != Operation::Acknowledge {
            cx.dcqcn.marked(cx.now, cx.port);
        }
        match self {
            Self::Rc(requester, _) if bth.opcode.is_response() => requester.receive(cx, packet)?,
            Self::Rc(_, responder) => responder.receive(cx, packet),
            Self::Uc(_, receiver) => receiver.receive(cx, packet)?,
            Self::Ud(..) => {}
        }
        Ok(())
    }

    /// When the requester's timer runs out, if it is running and counts in this state.
    #[inline]
    pub fn deadline(&self, state: QpState) -> Option<Time> {
        match (state, self) {
            (QpState::ReadyToSend | QpState::SendQueueDrain, Self::Rc(requester, _)) => {
                requester.deadline()
            }
            _ => None,
        }
    }

    /// Acts on a timer that has run out.
    pub fn expire<H: Host>(&mut self, cx: &mut QpContext<H>) -> Result<(), FailedPart> {
        match self {
            Self::Rc(requester, _) => requester.expire(cx),
            Self::Uc(..) | Self::Ud(..) => Ok(()),
        }
    }

    /// For flushing: removes the oldest send request that is in flight, and returns its tag.
    pub fn abandon_send(&mut self) -> Option<u32> {
        match self {
            Self::Rc(requester, _) => requester.abandon(),
            Self::Uc(sender, _) => sender.abandon(),
            Self::Ud(sender, _) => sender.abandon(),
        }
    }

    /// The receive request that has left its queue and has not completed, if there is one.
    pub fn held_receive(&mut self) -> &mut Option<TakenReceive> {
        match self {
            Self::Rc(_, responder) => &mut responder.inbound.receive,
            Self::Uc(_, receiver) => &mut receiver.inbound.receive,
            Self::Ud(_, receiver) => &mut receiver.held,
        }
    }

    /// Ends every wait for a page that was not present.
    pub fn resume(&mut self) {
        match self {
            Self::Rc(requester, responder) => {
                requester.resume();
                responder.resume();
            }
            Self::Uc(sender, _) => sender.is_parked = false,
            Self::Ud(sender, _) => sender.is_parked = false,
        }
    }
}

/// Checks a packet against the queue pair's state, partition, service and peer. Counts a packet
/// that fails as dropped.
///
/// Returns the index of the P_Key that matched, or `None` to drop the packet.
#[inline]
fn admit(cx: &mut QpContext<impl Host>, arrival: ArrivalHeaders, packet: &Packet) -> Option<u16> {
    let (bth, from) = (&packet.headers.bth, (arrival, packet));
    let (kind, state, opcode) = (cx.config.kind, cx.attributes.state, bth.opcode);
    let is_connected = kind.service() != Service::Ud;
    let is_ready = match state {
        QpState::Reset | QpState::Init | QpState::Error => false,
        QpState::ReadyToReceive => !opcode.is_response(),
        _ => true,
    };
    let own = cx.attributes.pkey_index;
    let pkey_index = match kind {
        QpKind::Smi => Some(own),
        QpKind::Gsi => cx.port.index_for(bth.pkey),
        _ => cx
            .port
            .pkey(own)
            .filter(|it| it.matches(bth.pkey))
            .map(|_| own),
    };
    let is_served = match kind {
        _ if kind.is_raw() => false,
        _ if opcode.service() != kind.service() => {
            opcode == Opcode::CNP && is_connected && cx.port.subnet.is_none()
        }
        QpKind::XrcInitiator => opcode.is_response(),
        QpKind::XrcTarget => !opcode.is_response(),
        _ => true,
    };
    if !is_ready {
        cx.counters.drops.wrong_state += 1;
        diagnosis::note_wrong_state(cx, arrival, packet);
    } else if pkey_index.is_none() {
        cx.counters.drops.wrong_pkey += 1;
        let (theirs, ours) = (bth.pkey.0, cx.port.pkey(own).unwrap_or_default().0);
        cx.note_drop(
            Cause::WrongPkey,
            from,
            format_args!("dropped {opcode}: its P_Key {theirs:#06x} does not match {ours:#06x}"),
        );
    } else if !is_served {
        cx.counters.drops.wrong_service += 1;
        cx.note_drop(
            Cause::WrongService,
            from,
            format_args!("dropped {opcode}: the service is {kind}"),
        );
    } else if is_connected && !cx.port.is_from_peer(arrival, &cx.attributes.address) {
        cx.counters.drops.wrong_address += 1;
        diagnosis::note_wrong_addresses(cx, arrival, packet);
    } else {
        return pkey_index;
    }
    None
}
