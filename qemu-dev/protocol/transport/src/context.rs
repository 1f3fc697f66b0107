// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Everything that a queue pair's protocol code can use during one step.
//!
//! A step handles one received packet, one chance to send, or one timeout.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;

use cnuas_diagnostics::{Activity, Cause, Endpoint, PacketSummary, Queue, RequestId};
use cnuas_wire::packet::{Aeth, Bth, Headers, Packet, Syndrome};
use cnuas_wire::{Extra, Frame, Msn, Opcode, Operation, Position, Psn, Qpn, Service, Srqn, Time};

use crate::attributes::{QpAttributes, QpConfig, QpKind};
use crate::backlog::Offer;
use crate::completion::{Completion, CompletionOpcode, Status};
use crate::counters::Counters;
use crate::dcqcn::DcqcnState;
use crate::diagnosis::{LastError, Note};
use crate::host::{AsyncEvent, CqOverrun, EventKind, Host};
use crate::keys::Pd;
use crate::memory::QpMemory;
use crate::port::{ArrivalHeaders, LocalPort};
use crate::rc::WindowPool;
use crate::report::Peer;
use crate::scheduler::Lane;
use crate::work::{
    AddressVector, BadRequest, ReceiveRequest, SendFlags, SendOpcode, SendRequest, Sge,
};

/// The part of a queue pair that must enter its error state. A completion or an event has already
/// reported the cause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailedPart {
    QueuePair,
    SendQueue,
}

/// A receive request that has been taken from a receive queue or from a shared receive queue.
pub(crate) struct TakenReceive {
    request: Result<ReceiveRequest, BadRequest>,
    pub srq: Option<Srqn>,
    /// The protection domain of the queue that the request came from.
    pub pd: Pd,
}

impl TakenReceive {
    /// The buffers for the message, or the status to complete with if the request is malformed.
    pub fn sges(&self) -> Result<&[Sge], Status> {
        match &self.request {
            Ok(request) => Ok(&request.sges),
            Err(bad) => Err(bad.status),
        }
    }

    /// What is wrong with the request, if the host has found it bad.
    pub fn defect(&self) -> Option<Cause> {
        self.request.as_ref().err().map(|bad| bad.cause)
    }

    /// The request, which the queue pair `qpn` has taken.
    pub fn id(&self, qpn: Qpn) -> RequestId {
        let (Ok(ReceiveRequest { tag, .. }) | Err(BadRequest { tag, .. })) = self.request;
        let queue = self
            .srq
            .map_or(Queue::Receive(qpn.get()), |srqn| Queue::Shared(srqn.get()));
        RequestId { queue, tag }
    }

    /// The request and its queue's number, if the request is valid and came from a shared receive
    /// queue.
    pub fn shared(&self) -> Option<(Srqn, ReceiveRequest)> {
        Some((self.srq?, self.request.clone().ok()?))
    }

    /// Returns a completion for this request, with `status` and no message.
    pub fn ended(&self, qpn: Qpn, status: Status) -> Completion {
        let (Ok(ReceiveRequest { tag, .. }) | Err(BadRequest { tag, .. })) = self.request;
        Completion {
            srq: self.srq,
            ..Completion::bare(qpn, tag, CompletionOpcode::Receive, status)
        }
    }

    /// Returns the successful completion for a message of `length` bytes whose last packet was
    /// `last`.
    pub fn filled(&self, qpn: Qpn, length: u32, last: &Packet) -> Completion {
        let headers = &last.headers;
        let opcode = headers.bth.opcode;
        Completion {
            opcode: match opcode.operation() {
                Operation::Write => CompletionOpcode::ReceiveWrite,
                _ => CompletionOpcode::Receive,
            },
            length,
            immediate: (opcode.extra() == Extra::Immediate).then_some(headers.immediate),
            invalidated: (opcode.extra() == Extra::Invalidate).then_some(headers.invalidate),
            solicited: headers.bth.solicited,
            ..self.ended(qpn, Status::Success)
        }
    }
}

/// A queue pair's two work queues.
pub(crate) struct WorkQueues<Q> {
    pub rings: Q,
    /// The send queue may hold requests: it has not been found empty since its last doorbell.
    pub may_hold_sends: bool,
    /// The receive queue may hold requests. Only flushing looks at this.
    pub may_hold_receives: bool,
}

pub(crate) struct QpContext<'a, H: Host> {
    pub host: &'a mut H,
    pub memory: QpMemory<'a, H::Pages>,
    pub port: &'a LocalPort,
    pub counters: &'a mut Counters,
    pub windows: &'a mut WindowPool,
    pub parked: &'a mut BTreeSet<Qpn>,
    pub now: Time,
    pub qpn: Qpn,
    pub config: &'a QpConfig,
    pub attributes: &'a QpAttributes,
    pub queues: &'a mut WorkQueues<H::Queues>,
    pub lane: &'a mut Lane,
    pub dcqcn: &'a mut DcqcnState,
    pub last_error: &'a mut LastError,
    /// The packet that this step has built. A step sends at most one.
    pub outgoing: Option<Frame>,
    /// What has become of the packet that this step has received.
    pub offer: Offer,
}

impl<H: Host> QpContext<'_, H> {
    pub fn next_send(&mut self) -> Option<Result<SendRequest, BadRequest>> {
        let request = self.host.next_send(&mut self.queues.rings);
        self.queues.may_hold_sends = request.is_some();
        request
    }

    /// Takes the next request from `srq`, or from the queue pair's own receive queue if that is
    /// `None`.
    #[inline]
    pub fn next_receive(&mut self, srq: Option<Srqn>) -> Option<TakenReceive> {
        let pd = match srq {
            None => self.config.pd,
            Some(srqn) => self.host.shared_queue(srqn)?.pd,
        };
        let request = match srq {
            None => self.host.next_receive(&mut self.queues.rings),
            Some(srqn) => self.host.next_shared_receive(&self.queues.rings, srqn),
        };
        request.map(|request| TakenReceive { request, srq, pd })
    }

    /// Lists the queue pair as waiting for pages, so that the transport will resume it.
    #[cold]
    pub fn park(&mut self) {
        self.parked.insert(self.qpn);
    }

    /// Asks the transport to keep the packet that has just come, which its sender will not repeat,
    /// until the pages for it are present.
    #[cold]
    pub fn block(&mut self) {
        self.offer = Offer::Blocked;
        self.park();
    }

    /// Starts a note about this queue pair and its connected peer.
    pub fn new_note<'t>(&self, cause: Cause, text: &'t dyn fmt::Display) -> Note<'t> {
        Note {
            peer: Peer::of(self.attributes, self.port).map(Endpoint::from),
            ..Note::new(self.qpn, cause, text)
        }
    }

    /// Hands a note to the host, and keeps it as the queue pair's last error.
    #[cold]
    pub fn record(&mut self, note: Note) {
        self.last_error.set(&note);
        self.host.record(Some(&self.queues.rings), &note);
    }

    /// Records why something has failed, or why a packet from the connected peer was dropped.
    #[cold]
    pub fn note(&mut self, cause: Cause, text: fmt::Arguments) {
        self.record(self.new_note(cause, &text));
    }

    /// Records why a packet was dropped that may have come from anywhere.
    #[cold]
    pub fn note_drop(
        &mut self,
        cause: Cause,
        (arrival, packet): (ArrivalHeaders, &Packet),
        text: fmt::Arguments,
    ) {
        self.record(Note {
            peer: Some(sender_of(arrival, packet)),
            ..Note::new(self.qpn, cause, &text)
        });
    }

    /// The request with this tag in the send queue.
    pub fn send_request(&self, tag: u32) -> RequestId {
        let queue = Queue::Send(self.qpn.get());
        RequestId { queue, tag }
    }

    /// Shows the host a step, if it watches. Otherwise the step is not even described.
    #[inline(always)]
    pub fn watch(&mut self, describe: impl FnOnce(&Self) -> Activity) {
        if self.host.is_watching() {
            self.show(describe);
        }
    }

    #[cold]
    #[inline(never)]
    fn show(&mut self, describe: impl FnOnce(&Self) -> Activity) {
        let activity = describe(self);
        self.host.watch(&self.queues.rings, activity);
    }

    /// Shows the host that a request of `length` bytes has left the send queue, and takes `packets`
    /// PSNs. A reference to the request itself would cost each request a copy.
    #[inline(always)]
    pub fn watch_begin(
        &mut self,
        (tag, opcode): (u32, SendOpcode),
        length: u32,
        psn: Psn,
        packets: u32,
    ) {
        if self.host.is_watching() {
            let operation = opcode.name();
            self.show(move |cx| Activity::Began {
                request: cx.send_request(tag),
                operation: operation.into(),
                length,
                psn: psn.get(),
                packets,
            });
        }
    }

    pub fn raise(&mut self, kind: EventKind) {
        let qpn = self.qpn;
        self.host
            .event(&self.queues.rings, AsyncEvent { qpn, kind });
    }

    /// Fails the queue pair with an asynchronous event, for an error that belongs to no work
    /// request.
    pub fn fail(&mut self, kind: EventKind) -> FailedPart {
        self.raise(kind);
        FailedPart::QueuePair
    }

    /// Completes a send request with an error. That fails an RC or XRC queue pair as a whole, but
    /// only the send queue of a UD or UC one.
    pub fn fail_send(&mut self, tag: u32, opcode: CompletionOpcode, status: Status) -> FailedPart {
        let what = match self.config.kind.service() {
            Service::Uc | Service::Ud => FailedPart::SendQueue,
            _ => FailedPart::QueuePair,
        };
        let completion = self.explained(Completion::bare(self.qpn, tag, opcode, status));
        self.complete_or_fail(completion).err().unwrap_or(what)
    }

    /// Completes a receive request with an error, which fails the queue pair.
    pub fn fail_receive(&mut self, receive: &TakenReceive, status: Status) -> FailedPart {
        let outcome = self.complete_or_fail(self.explained(receive.ended(self.qpn, status)));
        outcome.err().unwrap_or(FailedPart::QueuePair)
    }

    /// Completes the receive request for a datagram or a frame with an error. If the message was
    /// only too long, which is its sender's choice, the queue pair goes on.
    pub fn reject_message(
        &mut self,
        receive: &TakenReceive,
        status: Status,
    ) -> Result<(), FailedPart> {
        match status {
            Status::LocalLength if receive.sges().is_ok() => {
                self.complete_or_fail(self.explained(receive.ended(self.qpn, status)))
            }
            _ => Err(self.fail_receive(receive, status)),
        }
    }

    /// Gives a failed completion the cause that was noted last.
    pub fn explained(&self, completion: Completion) -> Completion {
        let cause = self.last_error.cause();
        Completion {
            cause,
            ..completion
        }
    }

    pub fn complete_or_fail(&mut self, completion: Completion) -> Result<(), FailedPart> {
        self.complete(completion).map_err(|CqOverrun| {
            self.note(
                Cause::CqOverrun,
                format_args!("the completion queue has overrun"),
            );
            self.fail(EventKind::Fatal)
        })
    }

    pub fn complete(&mut self, completion: Completion) -> Result<(), CqOverrun> {
        self.host.complete(&mut self.queues.rings, completion)
    }

    /// Ends a send request that has succeeded. Only a signalled request gets a completion.
    pub fn complete_send(&mut self, request: &SendRequest, length: u32) -> Result<(), FailedPart> {
        if !self.config.signal_all && !request.flags.contains(SendFlags::SIGNALED) {
            self.watch(|cx| Activity::Finished {
                qpn: cx.qpn.get(),
                request: cx.send_request(request.tag),
                status: 0,
                length,
                has_completion: false,
            });
            return Ok(());
        }
        let opcode = request.opcode.completes_as();
        let completion = Completion {
            length,
            ..Completion::bare(self.qpn, request.tag, opcode, Status::Success)
        };
        self.complete_or_fail(completion)
    }

    /// Returns the headers of a packet for the connected peer, with no option set.
    pub fn headers(
        &self,
        operation: Operation,
        position: Position,
        extra: Extra,
        psn: Psn,
    ) -> Headers {
        Headers {
            bth: Bth {
                opcode: Opcode::new(self.config.kind.service(), operation, position, extra),
                pkey: self
                    .port
                    .pkey(self.attributes.pkey_index)
                    .unwrap_or_default(),
                destination: self.attributes.dest_qpn,
                psn,
                ..Bth::default()
            },
            ..Headers::default()
        }
    }

    /// Sends a packet, calling `fill` to write its `length` bytes of payload. If `fill` fails,
    /// nothing is sent.
    ///
    /// A packet without a route is counted and dropped. To the caller it looks like a packet lost
    /// in the network.
    pub fn send<E>(
        &mut self,
        address: &AddressVector,
        headers: &Headers,
        length: u32,
        fill: impl FnOnce(&mut H, &mut QpMemory<H::Pages>, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let short = u16::try_from(length).ok();
        let draft = short.and_then(|length| self.port.draft(address, self.qpn, headers, length));
        let Some(mut draft) = draft else {
            self.counters.drops.no_route += 1;
            self.note(Cause::NoRoute, format_args!("a packet was not sent: its source GID is gone or of the other IP version, or its service level has no lane"));
            return Ok(());
        };
        self.memory.packet.psn = headers.bth.psn;
        fill(self.host, &mut self.memory, draft.payload())?;
        let frame = draft.seal();
        self.counters.packets_sent += 1;
        self.counters.bytes_sent += frame.len() as u64;
        self.counters.payload.sent += self.countable(length);
        self.outgoing = Some(frame);
        self.watch(|cx| {
            let peer = Endpoint {
                address: cx.port.destination_of(address),
                qpn: Some(headers.bth.destination.get()),
            };
            Activity::Sent {
                qpn: cx.qpn.get(),
                packet: PacketSummary::new(headers, length, peer),
            }
        });
        Ok(())
    }

    /// Counts `length` bytes of data that have arrived and been stored.
    #[inline]
    pub fn count_received(&mut self, length: u32) {
        self.counters.payload.received += self.countable(length);
    }

    /// How many of `length` bytes on this queue pair are [`PayloadBytes`](crate::PayloadBytes).
    #[inline]
    fn countable(&self, length: u32) -> u64 {
        match self.config.kind {
            QpKind::Smi | QpKind::Gsi => 0,
            QpKind::Ud if self.config.privileged => 0,
            _ => length.into(),
        }
    }

    /// Sends an ACK or a NAK to the connected peer.
    pub fn send_acknowledge(&mut self, psn: Psn, syndrome: Syndrome, msn: Msn) {
        let mut headers = self.headers(Operation::Acknowledge, Position::Only, Extra::None, psn);
        headers.aeth = Aeth { syndrome, msn };
        self.send_headers(&headers);
    }

    /// Sends a packet without payload to the connected peer.
    pub fn send_headers(&mut self, headers: &Headers) {
        let nothing = |_: &mut H, _: &mut QpMemory<_>, _: &mut [u8]| Ok::<(), Infallible>(());
        let Ok(()) = self.send(&self.attributes.address, headers, 0, nothing);
    }
}

/// The length of a packet's payload. The packet came in one frame, so this is below 64 KiB.
pub(crate) fn payload_length(packet: &Packet) -> u32 {
    packet.payload.len().try_into().unwrap_or(u32::MAX)
}

/// Where a packet has come from. Only a datagram names its sender's queue pair.
pub(crate) fn sender_of(arrival: ArrivalHeaders, packet: &Packet) -> Endpoint {
    let is_datagram = packet.headers.bth.opcode.service() == Service::Ud;
    Endpoint {
        address: arrival.source(),
        qpn: is_datagram.then_some(packet.headers.deth.source.get()),
    }
}
