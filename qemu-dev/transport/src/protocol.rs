// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The state of a queue pair's service, and which of its parts takes a step.

use cnuas_wire::packet::Packet;
use cnuas_wire::roce::Envelope;
use cnuas_wire::{Pkey, Psn, Service};

use crate::attributes::{QpKind, QpState};
use crate::context::{Context, Failed};
use crate::host::Host;
use crate::inbound::Inbound;
use crate::rc::{Requester, Responder};
use crate::scheduler::Lane;
use crate::{uc, ud};

pub(crate) enum Protocol {
    /// RC, and both ends of XRC.
    Rc(Requester, Responder),
    Uc(uc::Sender, uc::Receiver),
    Ud(ud::Sender),
}

impl Protocol {
    pub fn new(kind: QpKind) -> Self {
        match kind.service() {
            Service::Ud => Self::Ud(ud::Sender::default()),
            Service::Uc => Self::Uc(uc::Sender::default(), uc::Receiver::default()),
            _ => Self::Rc(Requester::default(), Responder::default()),
        }
    }

    pub fn start_receiving(&mut self, first: Psn) {
        match self {
            Self::Rc(_, responder) => responder.start(first),
            Self::Uc(_, receiver) => receiver.expected = first,
            Self::Ud(_) => {}
        }
    }

    pub fn start_sending(&mut self, first: Psn) {
        match self {
            Self::Rc(requester, _) => requester.start(first),
            Self::Uc(sender, _) => sender.start(first),
            Self::Ud(sender) => sender.next_psn = first,
        }
    }

    /// The PSNs of the next new request to send, and of the next to receive.
    pub fn psns(&self) -> (Psn, Psn) {
        match self {
            Self::Rc(requester, responder) => (requester.next_psn(), responder.expected_psn()),
            Self::Uc(sender, receiver) => (sender.next_psn(), receiver.expected),
            Self::Ud(sender) => (sender.next_psn, Psn::default()),
        }
    }

    /// Whether every request that has left the send queue has completed.
    pub fn is_drained(&self) -> bool {
        match self {
            Self::Rc(requester, _) => requester.is_idle(),
            Self::Uc(sender, _) => sender.is_idle(),
            Self::Ud(_) => true,
        }
    }

    /// Takes a step in a lane that the queue pair wants.
    pub fn transmit(&mut self, cx: &mut Context<impl Host>, lane: Lane) -> Result<(), Failed> {
        match (self, lane) {
            (Self::Rc(requester, _), Lane::Request) => requester.transmit(cx),
            (Self::Rc(_, responder), _) => responder.transmit(cx),
            (Self::Uc(sender, _), _) => sender.transmit(cx),
            (Self::Ud(sender), _) => sender.transmit(cx),
        }
    }

    /// Hands a packet to the service, unless it is one to drop silently.
    pub fn receive(
        &mut self,
        cx: &mut Context<impl Host>,
        envelope: &Envelope,
        packet: &Packet,
    ) -> Result<(), Failed> {
        let bth = &packet.headers.bth;
        let is_response = bth.opcode.is_response();
        let is_ready = match cx.attributes.state {
            QpState::Reset | QpState::Init | QpState::Error => false,
            QpState::ReadyToReceive => !is_response,
            _ => true,
        };
        let is_served = bth.opcode.service() == cx.config.kind.service()
            && match cx.config.kind {
                QpKind::XrcInitiator => is_response,
                QpKind::XrcTarget => !is_response,
                _ => true,
            };
        let (route, address) = (&envelope.route, &cx.attributes.address);
        let drops = &mut cx.counters.drops;
        match self {
            _ if !is_ready => drops.wrong_state += 1,
            _ if !bth.pkey.matches(Pkey::DEFAULT) => drops.wrong_pkey += 1,
            _ if !is_served => drops.wrong_service += 1,
            Self::Ud(_) => ud::receive(cx, envelope, packet)?,
            _ if !cx.port.is_from_peer(route, address) => drops.wrong_address += 1,
            Self::Rc(requester, _) if is_response => requester.receive(cx, packet)?,
            Self::Rc(_, responder) => responder.receive(cx, packet),
            Self::Uc(_, receiver) => receiver.receive(cx, packet)?,
        }
        Ok(())
    }

    /// Acts on a timer that has run out.
    pub fn expire<H: Host>(&mut self, cx: &mut Context<H>) -> Result<(), Failed> {
        match self {
            Self::Rc(requester, _) => requester.expire(cx),
            Self::Uc(..) | Self::Ud(_) => Ok(()),
        }
    }

    /// Gives up the oldest send request that has left its queue, and returns its tag.
    pub fn abandon_send(&mut self) -> Option<u32> {
        match self {
            Self::Rc(requester, _) => requester.abandon(),
            Self::Uc(sender, _) => sender.abandon(),
            Self::Ud(_) => None,
        }
    }

    /// The message that is arriving on a connection.
    pub fn inbound(&mut self) -> Option<&mut Inbound> {
        match self {
            Self::Rc(_, responder) => Some(&mut responder.inbound),
            Self::Uc(_, receiver) => Some(&mut receiver.inbound),
            Self::Ud(_) => None,
        }
    }
}
