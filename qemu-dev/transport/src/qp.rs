// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A queue pair: what its state lets it do, whatever its service.

use cnuas_wire::packet::Packet;
use cnuas_wire::roce::Envelope;
use cnuas_wire::{Pkey, Qpn, Service, Time};

use crate::attributes::{QpAttributes, QpConfig, QpKind, QpState};
use crate::context::{Context, Failed, WorkQueues};
use crate::host::Host;
use crate::rc::{Requester, Responder};
use crate::scheduler::Lane;
use crate::ud::{self, Sender};
use crate::work::{Completion, CompletionOpcode, Status};

pub(crate) struct Qp<Q> {
    pub config: QpConfig,
    pub attributes: QpAttributes,
    pub queues: WorkQueues<Q>,
    pub protocol: Protocol,
    /// This queue pair's entry in the transport's alarms.
    pub alarm: Option<Time>,
}

impl<Q> Qp<Q> {
    pub fn new(config: QpConfig, rings: Q) -> Self {
        Self {
            config,
            attributes: QpAttributes::default(),
            queues: WorkQueues {
                rings,
                may_hold_sends: false,
                may_hold_receives: false,
            },
            protocol: Protocol::new(config.kind),
            alarm: None,
        }
    }

    /// Takes on attributes that the state machine has allowed.
    pub fn modify(&mut self, host: &mut impl Host<Queues = Q>, new: QpAttributes) {
        let old = std::mem::replace(&mut self.attributes, new);
        match (new.state, &mut self.protocol) {
            (QpState::Reset, protocol) => {
                *protocol = Protocol::new(self.config.kind);
                host.reset(&mut self.queues.rings);
            }
            (QpState::ReadyToReceive, Protocol::Rc(_, responder)) => responder.start(new.rq_psn),
            (QpState::ReadyToSend, protocol) if old.state != new.state => {
                match protocol {
                    Protocol::Rc(requester, _) => requester.start(new.sq_psn),
                    Protocol::Ud(sender) => sender.next_psn = new.sq_psn,
                }
                self.queues.may_hold_sends = true;
            }
            (QpState::Error, _) => self.fail(),
            _ => {}
        }
    }

    pub fn query(&self) -> QpAttributes {
        let (sq_psn, rq_psn) = match &self.protocol {
            Protocol::Rc(requester, responder) => (requester.next_psn(), responder.expected_psn()),
            Protocol::Ud(sender) => (sender.next_psn, self.attributes.rq_psn),
        };
        QpAttributes {
            sq_psn,
            rq_psn,
            ..self.attributes
        }
    }

    /// Enters the error state.
    pub fn fail(&mut self) {
        self.attributes.state = QpState::Error;
        self.queues.may_hold_sends = true;
        self.queues.may_hold_receives = true;
    }

    /// Whether the queue pair has a step to take in `lane`.
    pub fn wants(&self, lane: Lane) -> bool {
        use QpState::{Error, ReadyToReceive, ReadyToSend};
        let sends = self.queues.may_hold_sends;
        match (lane, self.attributes.state, &self.protocol) {
            (Lane::Flush, Error, _) => sends || self.queues.may_hold_receives,
            (Lane::Request, ReadyToSend, Protocol::Ud(_)) => sends,
            (Lane::Request, ReadyToSend, Protocol::Rc(requester, _)) => {
                requester.is_ready(&self.attributes, sends)
            }
            (_, ReadyToReceive | ReadyToSend, Protocol::Rc(_, responder)) => {
                responder.lane() == Some(lane)
            }
            _ => false,
        }
    }

    /// When its timer runs out, if one is running.
    pub fn deadline(&self) -> Option<Time> {
        match (self.attributes.state, &self.protocol) {
            (QpState::ReadyToSend, Protocol::Rc(requester, _)) => requester.deadline(),
            _ => None,
        }
    }

    /// In the error state, completes the oldest request of one queue, or finds the queue empty.
    pub fn flush_one(&mut self, host: &mut impl Host<Queues = Q>, qpn: Qpn) {
        if !self.wants(Lane::Flush) {
            return;
        }
        let queues = &mut self.queues;
        let (tag, opcode) = if queues.may_hold_sends {
            let tag = self.protocol.abandon_send().or_else(|| {
                let request = host.next_send(&mut queues.rings)?;
                Some(request.map_or_else(|bad| bad.tag, |request| request.tag))
            });
            queues.may_hold_sends = tag.is_some();
            (tag, CompletionOpcode::Send)
        } else {
            let begun = self.protocol.abandon_receive();
            let tag = begun.or_else(|| host.next_receive_to_flush(&mut queues.rings));
            queues.may_hold_receives = tag.is_some();
            (tag, CompletionOpcode::Receive)
        };
        if let Some(tag) = tag {
            // An overrun can do no more harm: the queue pair has failed already.
            let completion = Completion::bare(qpn, tag, opcode, Status::Flushed);
            let _ = host.complete(&mut queues.rings, completion);
        }
    }
}

/// The state of a queue pair's service.
#[expect(clippy::large_enum_variant, reason = "most queue pairs are RC")]
pub(crate) enum Protocol {
    Rc(Requester, Responder),
    Ud(Sender),
}

impl Protocol {
    fn new(kind: QpKind) -> Self {
        match kind {
            QpKind::Rc => Self::Rc(Requester::default(), Responder::default()),
            QpKind::Ud | QpKind::Gsi => Self::Ud(Sender::default()),
        }
    }

    /// Takes a step in a lane that the queue pair wants.
    pub fn transmit(&mut self, cx: &mut Context<impl Host>, lane: Lane) -> Result<(), Failed> {
        match (self, lane) {
            (Self::Rc(requester, _), Lane::Request) => requester.transmit(cx),
            (Self::Rc(_, responder), _) => responder.transmit(cx),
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
        let is_ready = match cx.attributes.state {
            QpState::ReadyToSend => true,
            QpState::ReadyToReceive => !bth.opcode.is_response(),
            _ => false,
        };
        let drops = &mut cx.counters.drops;
        match (self, bth.opcode.service()) {
            _ if !is_ready => drops.wrong_state += 1,
            _ if !bth.pkey.matches(Pkey::DEFAULT) => drops.wrong_pkey += 1,
            (Self::Ud(_), Service::Ud) => ud::receive(cx, envelope, packet)?,
            (Self::Rc(requester, responder), Service::Rc) => {
                if !cx
                    .port
                    .is_from_peer(&envelope.route, &cx.attributes.address)
                {
                    drops.wrong_address += 1;
                } else if bth.opcode.is_response() {
                    requester.receive(cx, packet)?;
                } else {
                    responder.receive(cx, packet);
                }
            }
            _ => drops.wrong_service += 1,
        }
        Ok(())
    }

    /// Acts on a timer that has run out.
    pub fn expire<H: Host>(&mut self, cx: &mut Context<H>) -> Result<(), Failed> {
        match self {
            Self::Rc(requester, _) => requester.expire(cx),
            Self::Ud(_) => Ok(()),
        }
    }

    /// Gives up the oldest send request that has left its queue, and returns its tag.
    fn abandon_send(&mut self) -> Option<u32> {
        match self {
            Self::Rc(requester, _) => requester.abandon(),
            Self::Ud(_) => None,
        }
    }

    /// The same for a receive request.
    fn abandon_receive(&mut self) -> Option<u32> {
        match self {
            Self::Rc(_, responder) => responder.abandon(),
            Self::Ud(_) => None,
        }
    }
}
