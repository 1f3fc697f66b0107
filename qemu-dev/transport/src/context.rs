// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All that a queue pair's protocol code can see and touch during one step.

use std::convert::Infallible;

use cnuas_wire::packet::{Bth, Headers, Packet};
use cnuas_wire::roce::Draft;
use cnuas_wire::{Extra, Frame, Opcode, Pkey, Psn, Qpn, Time};

use crate::attributes::{QpAttributes, QpConfig};
use crate::counters::Counters;
use crate::host::{AsyncEvent, EventKind, Host, Overrun};
use crate::memory::Memory;
use crate::port::Port;
use crate::work::{
    AddressVector, BadRequest, Completion, CompletionOpcode, SendFlags, SendRequest, Status,
};

/// The queue pair must enter the error state. A completion or an event has already said why.
pub(crate) struct Failed;

/// A queue pair's two work queues.
pub(crate) struct WorkQueues<Q> {
    pub rings: Q,
    /// The send queue has not been found empty since its last doorbell.
    pub may_hold_sends: bool,
    /// The same for the receive queue, which matters only for flushing.
    pub may_hold_receives: bool,
}

pub(crate) struct Context<'a, H: Host> {
    pub host: &'a mut H,
    pub memory: Memory<'a, H::Pages>,
    pub port: &'a Port,
    pub counters: &'a mut Counters,
    pub now: Time,
    pub qpn: Qpn,
    pub config: &'a QpConfig,
    pub attributes: &'a QpAttributes,
    pub queues: &'a mut WorkQueues<H::Queues>,
    /// The step's packet. A step sends at most one.
    pub outgoing: Option<Frame>,
}

impl<H: Host> Context<'_, H> {
    pub fn next_send(&mut self) -> Option<Result<SendRequest, BadRequest>> {
        let request = self.host.next_send(&mut self.queues.rings);
        self.queues.may_hold_sends = request.is_some();
        request
    }

    pub fn raise(&mut self, kind: EventKind) {
        let qpn = self.qpn;
        self.host
            .event(&self.queues.rings, AsyncEvent { qpn, kind });
    }

    /// Fails the queue pair with an event, for want of a request to blame.
    pub fn fail(&mut self, kind: EventKind) -> Failed {
        self.raise(kind);
        Failed
    }

    /// Fails the queue pair with a request's completion.
    pub fn fail_request(&mut self, tag: u32, opcode: CompletionOpcode, status: Status) -> Failed {
        let completion = Completion::bare(self.qpn, tag, opcode, status);
        match self.complete(completion) {
            Ok(()) => Failed,
            Err(Overrun) => self.fail(EventKind::Fatal),
        }
    }

    pub fn complete(&mut self, completion: Completion) -> Result<(), Overrun> {
        self.host.complete(&mut self.queues.rings, completion)
    }

    /// Ends a send request that has succeeded, with a completion if one is wanted.
    pub fn complete_send(&mut self, request: &SendRequest, length: u32) -> Result<(), Failed> {
        if !self.config.signal_all && !request.flags.contains(SendFlags::SIGNALED) {
            return Ok(());
        }
        let opcode = request.opcode.completes_as();
        let completion = Completion {
            length,
            ..Completion::bare(self.qpn, request.tag, opcode, Status::Success)
        };
        self.complete(completion)
            .map_err(|Overrun| self.fail(EventKind::Fatal))
    }

    /// Returns the completion of a receive whose message has ended with `last`.
    pub fn received(
        &self,
        tag: u32,
        opcode: CompletionOpcode,
        length: u32,
        last: &Packet,
    ) -> Completion {
        let Headers { bth, immediate, .. } = last.headers;
        Completion {
            length,
            immediate: (bth.opcode.extra() == Extra::Immediate).then_some(immediate),
            solicited: bth.solicited,
            ..Completion::bare(self.qpn, tag, opcode, Status::Success)
        }
    }

    /// Returns the headers of a packet for the connected peer, with no option set.
    pub fn headers(&self, opcode: Opcode, psn: Psn) -> Headers {
        Headers {
            bth: Bth {
                opcode,
                pkey: Pkey::DEFAULT,
                destination: self.attributes.dest_qpn,
                psn,
                ..Bth::default()
            },
            ..Headers::default()
        }
    }

    /// Sends a packet whose `length` bytes of payload `fill` writes, unless that fails.
    ///
    /// A packet without a route is lost, as it might be further on its way.
    pub fn send<E>(
        &mut self,
        address: &AddressVector,
        headers: &Headers,
        length: u32,
        fill: impl FnOnce(&mut H, &Memory<H::Pages>, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let route = self.port.route(address, self.qpn, headers.bth.destination);
        let draft = route.and_then(|route| Draft::new(&route, headers, length.try_into().ok()?));
        let Some(mut draft) = draft else {
            self.counters.drops.no_route += 1;
            return Ok(());
        };
        fill(self.host, &self.memory, draft.payload())?;
        let frame = draft.seal();
        self.counters.packets_sent += 1;
        self.counters.bytes_sent += frame.len() as u64;
        self.outgoing = Some(frame);
        Ok(())
    }

    /// Sends a packet without payload to the connected peer.
    pub fn send_headers(&mut self, headers: &Headers) {
        let nothing = |_: &mut H, _: &Memory<_>, _: &mut [u8]| Ok::<(), Infallible>(());
        let Ok(()) = self.send(&self.attributes.address, headers, 0, nothing);
    }
}

/// The length of a packet's payload. It came in a UDP datagram, so it is below 64 KiB.
pub(crate) fn payload_length(packet: &Packet) -> u32 {
    packet.payload.len().try_into().unwrap_or(u32::MAX)
}
