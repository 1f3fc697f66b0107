// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU's CnuasLink port: discovery, and copies from and to the memory that GPUs have exported.
//!
//! `docs/cnuaslink.md` describes the protocol. Each packet is translated anew, so a copy fails as
//! soon as the memory on either side is unmapped.

mod exports;
mod port;
mod requester;
mod responder;

pub use requester::Direction;

use std::collections::BTreeMap;
use std::time::Duration;

use cnuas_pci::status::require;
use cnuas_wire::cnuaslink::{Header, Opcode, ParseError, Segment};
use cnuas_wire::Frame;
use cnuasgpu_uapi::abi::{self, cnuasgpu_link, cnuasgpu_link_copy};

use crate::context::{Context, Contexts};
use crate::failure::{Outcome, WorkError};
use exports::Exports;
use requester::{LinkCopy, Requester};
use responder::Responder;

const HELLO_INTERVAL: Duration = Duration::from_secs(1);
/// A GPU that has been silent for this long is no longer listed.
const PEER_LIFETIME: Duration = Duration::from_secs(5);
/// How many GPUs are remembered, of each kind. A switch has far fewer ports.
const REMEMBERED: usize = 256;

/// A GPU that has been heard.
#[derive(Default)]
struct Peer {
    heard_at: Duration,
    responder: Responder,
}

#[derive(Default)]
pub struct Link {
    gpu_id: u32,
    now: Duration,
    /// The state and the counts. The list of peers is left empty.
    report: cnuasgpu_link,
    pub exports: Exports,
    /// By their `gpu_id`, like `requesters`.
    peers: BTreeMap<u32, Peer>,
    requesters: BTreeMap<u32, Requester>,
    /// The GPUs take turns to get a request, from this one on.
    next_served: u32,
    /// The packet of discovery that is due.
    greeting: Option<Opcode>,
    next_hello: Duration,
    /// The streams whose copies have ended.
    ended: Vec<(u32, Outcome)>,
}

impl Link {
    pub fn new(gpu_id: u32) -> Self {
        Self {
            gpu_id,
            ..Self::default()
        }
    }

    fn is_up(&self) -> bool {
        self.report.is_up != 0
    }

    pub fn report(&self, now: Duration) -> cnuasgpu_link {
        let mut report = self.report;
        let heard = (self.peers.iter()).filter(|it| now < it.1.heard_at + PEER_LIFETIME);
        for (place, (&gpu_id, _)) in report.peers.iter_mut().zip(heard) {
            (*place, report.peer_count) = (gpu_id, report.peer_count + 1);
        }
        report
    }

    fn set_state(&mut self, is_up: bool, rate: Option<u64>, now: Duration) {
        if is_up != self.is_up() {
            self.greeting = is_up.then_some(Opcode::Discover);
            self.next_hello = now + HELLO_INTERVAL;
            self.peers.clear();
            for requester in self.requesters.values_mut() {
                while let Some(stream) = requester.pop(now) {
                    self.ended.push((stream, Err(WorkError::LinkDown)));
                }
            }
        }
        (self.report.is_up, self.report.rate) = (is_up.into(), rate.unwrap_or(0));
    }

    /// Forgets all that the driver has made. The link stays up.
    pub fn reset(&mut self) {
        self.exports = Exports::default();
        self.requesters.clear();
        self.ended.clear();
    }

    /// Starts a `LINK_WRITE` or a `LINK_READ`.
    pub fn start_copy(
        &mut self,
        stream: u32,
        context: &Context,
        direction: Direction,
        request: cnuasgpu_link_copy,
        now: Duration,
    ) -> Result<(), WorkError> {
        require(request.reserved == 0 && request.length != 0 && request.peer != self.gpu_id)?;
        context.translate_on_device(request.address, request.length)?;
        if !self.is_up() {
            return Err(WorkError::LinkDown);
        }
        if self.requesters.len() >= REMEMBERED {
            self.requesters.retain(|_, it| it.current().is_some());
        }
        let copy = LinkCopy {
            stream,
            context: context.number(),
            direction,
            request,
        };
        let requester = self.requesters.entry(request.peer).or_default();
        requester.push(copy, now);
        Ok(())
    }

    /// Gives up the copy of `stream`, if it has one.
    pub fn abandon(&mut self, stream: u32) {
        for requester in self.requesters.values_mut() {
            requester.abandon(stream, self.now);
        }
        self.ended.retain(|it| it.0 != stream);
    }

    pub fn has_ended_copies(&self) -> bool {
        !self.ended.is_empty()
    }

    pub fn take_ended_copies(&mut self) -> impl Iterator<Item = (u32, Outcome)> {
        self.ended.drain(..)
    }

    fn deadline(&self) -> Option<Duration> {
        let retries = self.requesters.values().filter_map(Requester::deadline);
        retries.chain(self.is_up().then_some(self.next_hello)).min()
    }

    pub fn run_timers(&mut self, now: Duration) {
        self.now = now;
        if self.is_up() && now >= self.next_hello {
            self.greeting.get_or_insert(Opcode::Hello);
            self.next_hello = now + HELLO_INTERVAL;
        }
        for requester in self.requesters.values_mut() {
            if requester.deadline().is_none_or(|deadline| now < deadline) {
                continue;
            }
            self.report.retransmissions += 1;
            if !requester.retry(now) {
                let stream = requester.pop(now);
                (self.ended).extend(stream.map(|it| (it, Err(WorkError::NoAnswer))));
            }
        }
    }

    fn has_frames(&self) -> bool {
        self.greeting.is_some()
            || self.peers.values().any(|it| it.responder.has_response())
            || self.requesters.values().any(Requester::has_request)
    }

    fn transmit(&mut self, contexts: &Contexts) -> Option<Frame> {
        match self.greeting.take() {
            Some(opcode) => self.header(None, opcode, Segment::default()).build(|_| ()),
            None => (self.next_response(contexts)).or_else(|| self.next_request(contexts)),
        }
    }

    fn header(&self, destination: Option<u32>, opcode: Opcode, segment: Segment) -> Header {
        Header {
            source: self.gpu_id,
            destination,
            opcode,
            segment,
        }
    }

    fn next_response(&mut self, contexts: &Contexts) -> Option<Frame> {
        let mut peers = self.peers.iter_mut();
        let (&peer, (opcode, segment)) =
            peers.find_map(|(id, it)| Some((id, it.responder.next_response()?)))?;
        let header = |opcode| self.header(Some(peer), opcode, segment);
        if opcode != Opcode::ReadResponse {
            return header(opcode).build(|_| ());
        }
        let Some(memory) = (self.exports).resolve(contexts, &segment, abi::CNUASGPU_LINK_READABLE)
        else {
            return header(Opcode::Refusal).build(|_| ());
        };
        header(opcode).build(|payload| self.report.bytes_sent += memory.copy_to(payload) as u64)
    }

    fn next_request(&mut self, contexts: &Contexts) -> Option<Frame> {
        let mut circle = (self.requesters.range(self.next_served..)).chain(&self.requesters);
        let (&peer, _) = circle.find(|it| it.1.has_request())?;
        self.next_served = peer.wrapping_add(1);
        let (copy, opcode, segment) = self.requesters.get_mut(&peer)?.next_request()?;
        match local_memory(contexts, &copy, &segment) {
            Ok(memory) => (self.header(Some(peer), opcode, segment))
                .build(|payload| self.report.bytes_sent += memory.copy_to(payload) as u64),
            Err(error) => {
                self.end_copy(peer, Err(error));
                None
            }
        }
    }

    fn end_copy(&mut self, peer: u32, outcome: Outcome) {
        let stream = (self.requesters.get_mut(&peer)).and_then(|it| it.pop(self.now));
        self.ended.extend(stream.map(|it| (it, outcome)));
    }

    /// Takes a frame, and returns whether a peer's write has changed memory.
    fn receive(&mut self, contexts: &Contexts, frame: &[u8]) -> Result<bool, ParseError> {
        let (header, payload) = Header::parse(frame)?;
        let is_for_us = match header.opcode {
            Opcode::Discover | Opcode::Hello => header.source != self.gpu_id,
            _ => header.destination == Some(self.gpu_id),
        };
        if !is_for_us || !self.is_up() {
            return Ok(false);
        }
        if self.peers.len() > REMEMBERED
            && let Some((&oldest, _)) = self.peers.iter().min_by_key(|it| it.1.heard_at)
        {
            self.peers.remove(&oldest);
        }
        let (peer, segment) = (self.peers.entry(header.source).or_default(), header.segment);
        peer.heard_at = self.now;
        match header.opcode {
            Opcode::Hello => {}
            Opcode::Discover => drop(self.greeting.get_or_insert(Opcode::Hello)),
            Opcode::Read => peer.responder.read(segment),
            Opcode::Write => {
                let right = abi::CNUASGPU_LINK_WRITABLE;
                let memory = self.exports.resolve(contexts, &segment, right);
                let is_stored = peer.responder.write(segment, payload, memory);
                self.report.bytes_received += u64::from(is_stored) * payload.len() as u64;
                return Ok(is_stored);
            }
            Opcode::Ack | Opcode::Nak | Opcode::ReadResponse | Opcode::Refusal => {
                if let Some(outcome) = self.take_response(contexts, &header, payload) {
                    self.end_copy(header.source, outcome);
                }
            }
        }
        Ok(false)
    }

    /// Returns the outcome of the response's copy, if that has now ended.
    fn take_response(
        &mut self,
        contexts: &Contexts,
        header: &Header,
        payload: &[u8],
    ) -> Option<Outcome> {
        let (requester, segment) = (self.requesters.get_mut(&header.source)?, &header.segment);
        let copy = requester.copy_of(segment)?;
        let has_gap = match (copy.direction, header.opcode) {
            (_, Opcode::Refusal) => return Some(Err(WorkError::Refused)),
            (Direction::Write, Opcode::Ack | Opcode::Nak) => {
                requester.advance(segment.position, self.now);
                header.opcode == Opcode::Nak && segment.position == requester.done()
            }
            (Direction::Read, Opcode::ReadResponse) if segment.position == requester.done() => {
                match local_memory(contexts, &copy, segment) {
                    Ok(memory) => memory.copy_from(payload),
                    Err(error) => return Some(Err(error)),
                }
                self.report.bytes_received += payload.len() as u64;
                requester.advance(segment.position + payload.len() as u64, self.now);
                false
            }
            (Direction::Read, Opcode::ReadResponse) => segment.position > requester.done(),
            _ => false,
        };
        self.report.retransmissions += u64::from(has_gap && requester.go_back());
        (requester.done() == segment.length).then_some(Ok(0))
    }
}

/// This GPU's side of one packet of `copy`.
fn local_memory<'a>(
    contexts: &'a Contexts,
    copy: &LinkCopy,
    segment: &Segment,
) -> Result<vm_memory::VolatileSlice<'a>, WorkError> {
    let address = copy.request.address + segment.position;
    (contexts.get(copy.context)?).device_slice(address, segment.payload_len() as u64)
}
