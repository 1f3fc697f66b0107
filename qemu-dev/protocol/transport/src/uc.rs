// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The unreliable connection service: sends and writes of any length, which are never acknowledged.
//!
//! If a message loses a packet or breaks a rule, the rest of it is dropped. Neither program is
//! told.

use cnuas_diagnostics::Cause;
use cnuas_wire::packet::Packet;
use cnuas_wire::Psn;

use crate::context::{FailedPart, QpContext};
use crate::diagnosis;
use crate::host::Host;
use crate::inbound::{InboundMessage, RequestRefusal, RequestScope, ResponderFault};
use crate::memory::TransferError;
use crate::request::{psn, ActiveRequest, Sequence};

#[derive(Default)]
pub(crate) struct Sender {
    /// The request that has left the send queue, and still has packets to send.
    current: Option<ActiveRequest>,
    next: Sequence,
    /// The packet `next` waits for a page that is not present.
    pub is_parked: bool,
}

impl Sender {
    pub fn start(&mut self, first: Psn) {
        self.next = first.get().into();
    }

    pub fn next_psn(&self) -> Psn {
        psn(self.next)
    }

    pub fn is_idle(&self) -> bool {
        self.current.is_none()
    }

    /// Whether there is a packet to send, or a request to fetch.
    #[inline]
    pub fn is_ready(&self, may_fetch: bool) -> bool {
        (may_fetch || !self.is_idle()) && !self.is_parked
    }

    /// Sends the next packet. A request completes when its last packet has been sent.
    pub fn transmit(&mut self, cx: &mut QpContext<impl Host>) -> Result<(), FailedPart> {
        if self.current.is_none() {
            let work = cx.next_send();
            self.current = work.map(|work| ActiveRequest::new(cx, work, self.next, 0));
        }
        let Some(request) = &mut self.current else {
            return Ok(());
        };
        if request.is_local() {
            request.execute(cx);
        } else if request.error.is_none() {
            match request.send(cx, self.next, false) {
                Ok(()) => self.next += 1,
                Err(TransferError::Failed(status)) => request.error = Some(status),
                Err(TransferError::NotPresent) => {
                    self.is_parked = true;
                    cx.park();
                }
            }
        }
        let outcome = match request.error {
            Some(status) => Err(request.fail(cx, status, self.next, None)),
            None if self.next == request.end => cx.complete_send(&request.work, request.length),
            None => return Ok(()),
        };
        self.current = None;
        outcome
    }

    /// For flushing: removes the request in flight, and returns its tag.
    pub fn abandon(&mut self) -> Option<u32> {
        self.current.take().map(|request| request.work.tag)
    }
}

#[derive(Default)]
pub(crate) struct Receiver {
    /// The expected PSN. It is checked only within a message; a message's first packet may have any
    /// PSN.
    pub expected: Psn,
    pub inbound: InboundMessage,
}

impl Receiver {
    pub fn receive(
        &mut self,
        cx: &mut QpContext<impl Host>,
        packet: &Packet,
    ) -> Result<(), FailedPart> {
        self.inbound.notice_peer(cx);
        let bth = &packet.headers.bth;
        if bth.opcode.position().starts() {
            self.inbound.drop_message();
        } else if bth.psn != self.expected || self.inbound.is_between_messages() {
            if bth.psn != self.expected && !self.inbound.is_between_messages() {
                let psn = self.expected.get();
                cx.note(
                    Cause::PacketLost,
                    format_args!("dropped a message: its packet with PSN {psn} did not come"),
                );
            }
            self.inbound.drop_message();
            cx.counters.drops.out_of_sequence += 1;
            return Ok(());
        }
        self.expected = bth.psn + 1;

        match self.execute(cx, packet) {
            Ok(()) => return Ok(()),
            Err(RequestRefusal::NoReceive) => {
                cx.counters.drops.no_receive += 1;
                diagnosis::note_no_receive(cx, Cause::NoReceive, packet);
            }
            Err(RequestRefusal::NotPresent) => {
                self.expected = bth.psn;
                cx.block();
                return Ok(());
            }
            Err(RequestRefusal::Fatal(fault)) => {
                diagnosis::note_refusal(cx, &self.inbound, packet, fault);
                if let ResponderFault::Local(_) | ResponderFault::CqOverrun = fault {
                    return Err(self.inbound.fail(cx, fault));
                }
                cx.counters.drops.refused += 1;
            }
        }
        self.inbound.drop_message();
        Ok(())
    }

    fn execute(
        &mut self,
        cx: &mut QpContext<impl Host>,
        packet: &Packet,
    ) -> Result<(), RequestRefusal> {
        self.inbound.check_opcode(cx, packet.headers.bth.opcode)?;
        let scope = RequestScope::of(cx, packet)?;
        self.inbound.store(cx, scope, packet)
    }
}
