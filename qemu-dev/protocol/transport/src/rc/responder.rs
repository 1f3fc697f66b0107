// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The responder: it executes requests in the order of their PSNs, and answers in that order.
//!
//! Receiving a request only records that an answer is due. The answer's packet is built when the
//! link has room. So receiving never waits, and one ACK covers everything that has arrived by then.

use cnuas_diagnostics::Cause;
use cnuas_wire::packet::{Packet, Syndrome};
use cnuas_wire::{Msn, Operation, Psn};

use super::responses::ResponseQueue;
use crate::context::{FailedPart, QpContext};
use crate::diagnosis;
use crate::host::Host;
use crate::inbound::{InboundMessage, RequestRefusal, RequestScope, ResponderFault};
use crate::scheduler::WorkKind;

/// Whether the requester has been told to go back to the expected PSN.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum NakState {
    #[default]
    None,
    Due(Syndrome),
    /// The NAK has been sent. Packets that were already on their way are dropped with no further
    /// NAK.
    Sent,
}

#[derive(Default)]
pub(crate) struct Responder {
    /// The PSN of the next new request (the ePSN).
    expected: Psn,
    msn: Msn,
    /// The PSN of the latest send or write packet that was executed. An ACK carries this PSN.
    executed: Psn,
    /// Some request has come with the expected PSN, so both ends have started from the same one.
    is_in_step: bool,
    is_ack_due: bool,
    nak: NakState,
    /// The error that the expected packet has caused. The queue pair fails once all earlier
    /// requests have been answered.
    fault: Option<ResponderFault>,
    pub inbound: InboundMessage,
    responses: ResponseQueue,
}

impl Responder {
    pub fn start(&mut self, first: Psn) {
        (self.expected, self.executed) = (first, first.previous());
    }

    pub fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// The kind of the next answer, if one can be sent.
    pub fn pending_answer(&self) -> Option<WorkKind> {
        if !self.responses.is_empty() {
            return (!self.responses.is_parked).then_some(WorkKind::ReadResponse);
        }
        let is_due =
            self.is_ack_due || matches!(self.nak, NakState::Due(_)) || self.fault.is_some();
        is_due.then_some(WorkKind::Acknowledge)
    }

    /// Tries again to send a read response that has waited for a page.
    pub fn resume(&mut self) {
        self.responses.is_parked = false;
    }

    pub fn receive(&mut self, cx: &mut QpContext<impl Host>, packet: &Packet) {
        self.inbound.notice_peer(cx);
        let psn = packet.headers.bth.psn;
        if self.fault.is_some() {
            cx.counters.drops.wrong_state += 1;
        } else if psn == self.expected {
            (self.nak, self.is_in_step) = (NakState::None, true);
            match self.execute(cx, packet) {
                Ok(()) => {}
                Err(refusal @ (RequestRefusal::NoReceive | RequestRefusal::NotPresent)) => {
                    if matches!(refusal, RequestRefusal::NoReceive) {
                        diagnosis::note_no_receive(cx, Cause::ReceiverNotReady, packet);
                    }
                    self.nak = NakState::Due(Syndrome::RnrNak(cx.attributes.min_rnr_timer));
                }
                Err(RequestRefusal::Fatal(fault)) => {
                    diagnosis::note_refusal(cx, &self.inbound, packet, fault);
                    self.fault = Some(fault);
                }
            }
        } else if psn.precedes(self.expected) {
            cx.counters.duplicates += 1;
            if !self.is_in_step {
                diagnosis::note_false_duplicate(cx, packet, self.expected);
            }
            // The requester is retrying, so it needs the data or another RNR NAK.
            self.resume();
            self.answer_again(cx, packet);
        } else {
            cx.counters.drops.out_of_sequence += 1;
            if self.nak == NakState::None {
                self.nak = NakState::Due(Syndrome::SequenceError);
            }
        }
    }

    fn execute(
        &mut self,
        cx: &mut QpContext<impl Host>,
        packet: &Packet,
    ) -> Result<(), RequestRefusal> {
        let bth = &packet.headers.bth;
        self.inbound.check_opcode(cx, bth.opcode)?;
        let scope = RequestScope::of(cx, packet)?;
        if let Operation::Send | Operation::Write = bth.opcode.operation() {
            self.inbound.store(cx, scope, packet)?;
            (self.executed, self.expected) = (bth.psn, bth.psn + 1);
            self.is_ack_due |= bth.ack_request || bth.opcode.position().ends();
        } else {
            self.expected = self
                .responses
                .begin(cx, scope.pd, packet, self.msn.next())?;
        }
        if bth.opcode.position().ends() {
            self.msn = self.msn.next();
        }
        Ok(())
    }

    /// Answers a duplicate, whose first answer may have been lost. Only a read is executed again.
    fn answer_again(&mut self, cx: &mut QpContext<impl Host>, packet: &Packet) {
        match packet.headers.bth.opcode.operation() {
            Operation::Send | Operation::Write => self.is_ack_due = true,
            Operation::Read
            | Operation::CompareSwap
            | Operation::FetchAdd
            | Operation::AtomicWrite
            | Operation::Flush => {
                self.responses.repeat(cx, packet, self.expected, self.msn);
            }
            _ => cx.counters.drops.malformed += 1,
        }
    }

    /// Sends the due answer with the earliest PSN.
    pub fn transmit(&mut self, cx: &mut QpContext<impl Host>) -> Result<(), FailedPart> {
        if let Some((psn, outcome)) = self.responses.respond(cx) {
            // A response acknowledges all earlier packets, so they need no ACK of their own.
            self.is_ack_due &= !self.executed.precedes(psn);
            return outcome.map_err(|fault| {
                let psn_number = psn.get();
                cx.note(
                    Cause::MemoryGone,
                    format_args!("the memory that the read with PSN {psn_number} names is gone"),
                );
                self.acknowledge(cx, psn, fault.syndrome());
                cx.fail(fault.event())
            });
        }
        if let Some(fault) = self.fault {
            self.acknowledge(cx, self.expected, fault.syndrome());
            return Err(self.inbound.fail(cx, fault));
        }
        if let NakState::Due(syndrome) = self.nak {
            self.nak = NakState::Sent;
            match syndrome {
                Syndrome::RnrNak(_) => cx.counters.rnr_naks_sent += 1,
                _ => cx.counters.sequence_naks_sent += 1,
            }
            self.acknowledge(cx, self.expected, syndrome);
        } else {
            self.acknowledge(cx, self.executed, Syndrome::Ack);
        }
        Ok(())
    }

    /// Sends an ACK or a NAK. Either one acknowledges every packet that has been executed.
    fn acknowledge(&mut self, cx: &mut QpContext<impl Host>, psn: Psn, syndrome: Syndrome) {
        cx.send_acknowledge(psn, syndrome, self.msn);
        self.is_ack_due = false;
    }
}
