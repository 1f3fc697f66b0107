// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The reads, atomics and flushes that a responder has accepted and not yet answered in full.
//!
//! Memory is read when each response packet is sent, so the data may show the effect of a later
//! write or atomic. The specification allows that, unless the requester fences the later request.

use std::collections::VecDeque;

use cnuas_wire::packet::{Aeth, Packet, Syndrome};
use cnuas_wire::{Extra, Key, Msn, Operation, Position, Psn};

use super::atomics::AtomicResults;
use super::placement;
use crate::context::QpContext;
use crate::host::Host;
use crate::inbound::{RequestRefusal, RequestScope, ResponderFault};
use crate::keys::{Access, Pd};
use crate::work::{Sge, MAX_MESSAGE};

enum ResponseContent {
    /// What is left of a read's range.
    Data {
        rest: Sge,
        pd: Pd,
        has_started: bool,
    },
    /// The value that an atomic found in its word.
    Original(u64),
    /// No data. The response only says that an atomic write or a flush is done.
    Nothing,
}

struct Response {
    /// The packets still to send are `next..end`.
    next: Psn,
    end: Psn,
    content: ResponseContent,
    msn: Msn,
    /// The request has been answered in full before. The requester may have completed it, so it
    /// does not count against `max_dest_rd_atomic`.
    is_repeat: bool,
}

impl Response {
    fn new(request: &Packet, packets: u32, content: ResponseContent, msn: Msn) -> Self {
        let psn = request.headers.bth.psn;
        Self {
            next: psn,
            end: psn + packets,
            content,
            msn,
            is_repeat: false,
        }
    }

    fn to_read(
        cx: &QpContext<impl Host>,
        pd: Pd,
        request: &Packet,
        msn: Msn,
    ) -> Result<Self, ResponderFault> {
        let reth = request.headers.reth;
        if !request.payload.is_empty() || reth.length > MAX_MESSAGE {
            return Err(ResponderFault::Length);
        }
        let content = ResponseContent::Data {
            rest: reth.into(),
            pd,
            has_started: false,
        };
        let packets = cx.attributes.path_mtu.packets(reth.length);
        Ok(Self::new(request, packets, content, msn))
    }

    fn send_next(&mut self, cx: &mut QpContext<impl Host>) -> Result<(), RequestRefusal> {
        let (operation, starts) = match self.content {
            ResponseContent::Data { has_started, .. } => (Operation::ReadResponse, !has_started),
            ResponseContent::Original(_) => (Operation::AtomicAcknowledge, true),
            ResponseContent::Nothing => (Operation::ReadResponse, true),
        };
        let position = Position::new(starts, self.next + 1 == self.end);
        let mut headers = cx.headers(operation, position, Extra::None, self.next);
        headers.aeth = Aeth {
            syndrome: Syndrome::Ack,
            msn: self.msn,
        };
        match &mut self.content {
            ResponseContent::Nothing => cx.send_headers(&headers),
            ResponseContent::Original(value) => {
                headers.original_value = *value;
                cx.send_headers(&headers);
            }
            ResponseContent::Data {
                rest,
                pd,
                has_started,
            } => {
                let length = rest.length.min(cx.attributes.path_mtu.bytes());
                let address = &cx.attributes.address;
                cx.send(address, &headers, length, |host, memory, payload| {
                    let memory = memory.in_pd(*pd);
                    let place = memory.remote(*rest, Access::REMOTE_READ);
                    let read = place.ok_or(ResponderFault::Key)?.read(host, payload);
                    read.map_err(RequestRefusal::from)
                })?;
                (*rest, *has_started) = (rest.after(length), true);
            }
        }
        self.next = self.next + 1;
        Ok(())
    }

    /// Sends a NAK in place of the remaining packets.
    fn refuse(&mut self, cx: &mut QpContext<impl Host>, syndrome: Syndrome) {
        cx.send_acknowledge(self.next, syndrome, self.msn);
        self.next = self.end;
    }
}

#[derive(Default)]
pub(super) struct ResponseQueue {
    /// The responses to send, in the order of their PSNs. There are up to `max_dest_rd_atomic` new
    /// ones, and as many repeats.
    due: VecDeque<Response>,
    atomics: AtomicResults,
    /// The R_Keys of the latest reads. A requester cannot be waiting for an older one.
    read_keys: VecDeque<Key>,
    /// The first response waits for a page, and so do all the answers behind it.
    pub is_parked: bool,
}

impl ResponseQueue {
    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// Queues the response to a new request. An atomic, an atomic write or a flush is executed now.
    /// Returns the PSN that follows the response.
    pub fn begin(
        &mut self,
        cx: &mut QpContext<impl Host>,
        pd: Pd,
        request: &Packet,
        msn: Msn,
    ) -> Result<Psn, RequestRefusal> {
        if self.due.len() - self.repeats() >= cx.attributes.max_dest_rd_atomic.into() {
            return Err(ResponderFault::TooManyReads.into());
        }
        let single = |content| Response::new(request, 1, content, msn);
        let response = match request.headers.bth.opcode.operation() {
            Operation::Read => {
                let response = Response::to_read(cx, pd, request, msn)?;
                let (memory, range) = (cx.memory.in_pd(pd), request.headers.reth.into());
                memory
                    .remote(range, Access::REMOTE_READ)
                    .ok_or(ResponderFault::Key)?;
                self.read_keys
                    .truncate(cx.attributes.remembered_requests() - 1);
                self.read_keys.push_front(request.headers.reth.key);
                response
            }
            Operation::AtomicWrite => {
                placement::write_word(cx, pd, request).map(|()| single(ResponseContent::Nothing))?
            }
            Operation::Flush => {
                placement::flush(cx, pd, request).map(|()| single(ResponseContent::Nothing))?
            }
            _ => single(ResponseContent::Original(
                self.atomics.execute(cx, pd, request)?,
            )),
        };
        let end = response.end;
        self.due.push_back(response);
        Ok(end)
    }

    /// Accepts a duplicate, which asks for an earlier response again, or for the rest of one.
    ///
    /// A duplicate read carries its own range, which is checked as usual. Its key must also be that
    /// of a recent read. A refused duplicate does not fail the queue pair, so without that rule a
    /// peer could use duplicates to guess keys.
    pub fn repeat(
        &mut self,
        cx: &mut QpContext<impl Host>,
        request: &Packet,
        expected: Psn,
        msn: Msn,
    ) {
        let bth = &request.headers.bth;
        if bth.opcode.operation() != Operation::Read {
            let content = match bth.opcode.operation() {
                Operation::AtomicWrite | Operation::Flush => Some(ResponseContent::Nothing),
                // If the result is no longer kept, the requester has already received it, and this
                // duplicate was only delayed in the network.
                _ => self.atomics.saved(bth.psn).map(ResponseContent::Original),
            };
            if let Some(content) = content {
                self.insert_repeat(cx, Response::new(request, 1, content, msn), expected);
            }
            return;
        }
        let read =
            RequestScope::of(cx, request).and_then(|it| Response::to_read(cx, it.pd, request, msn));
        let is_recent = self.read_keys.contains(&request.headers.reth.key);
        match read {
            Ok(read)
                if read.end.since(read.next) <= expected.since(read.next)
                    && cx.attributes.access.contains(Access::REMOTE_READ) =>
            {
                if is_recent {
                    self.insert_repeat(cx, read, expected);
                }
            }
            _ => cx.counters.drops.malformed += 1,
        }
    }

    fn insert_repeat(&mut self, cx: &QpContext<impl Host>, mut new: Response, expected: Psn) {
        let age = |response: &Response| expected.since(response.end);
        let index = self.due.partition_point(|other| age(other) > age(&new));
        if let Some(same) = self.due.get_mut(index).filter(|other| other.end == new.end) {
            (new.msn, new.is_repeat) = (same.msn, same.is_repeat);
            *same = new;
            return;
        }
        new.is_repeat = true;
        self.due.insert(index, new);
        if self.repeats() > cx.attributes.max_dest_rd_atomic.into() {
            // The requester never waits for more responses than that, so it has already received
            // the oldest.
            let oldest = self.due.iter().position(|response| response.is_repeat);
            oldest.and_then(|index| self.due.remove(index));
        }
    }

    /// Sends the next response packet, if one is due. Returns its PSN, and the error if the queue
    /// pair must fail.
    pub fn respond(
        &mut self,
        cx: &mut QpContext<impl Host>,
    ) -> Option<(Psn, Result<(), ResponderFault>)> {
        let response = self.due.front_mut()?;
        let psn = response.next;
        let outcome = match response.send_next(cx) {
            // The read may have completed long ago, and its key or its pages may have gone
            // legitimately since. So send a NAK without failing the queue pair. A requester that
            // has completed the read ignores the NAK.
            Err(RequestRefusal::Fatal(
                fault @ (ResponderFault::Key | ResponderFault::Unmapped),
            )) if response.is_repeat => {
                response.refuse(cx, fault.syndrome());
                Ok(())
            }
            Err(RequestRefusal::Fatal(fault)) => Err(fault),
            Err(RequestRefusal::NotPresent | RequestRefusal::NoReceive) => {
                // The RNR NAK keeps the requester from timing out, however long the page takes.
                let syndrome = Syndrome::RnrNak(cx.attributes.min_rnr_timer);
                cx.counters.rnr_naks_sent += 1;
                if response.is_repeat {
                    // The requester may not need this repeat, which must then delay nothing else.
                    // A requester that does need it asks again after its RNR wait.
                    response.refuse(cx, syndrome);
                } else {
                    cx.send_acknowledge(psn, syndrome, response.msn);
                    self.is_parked = true;
                    cx.park();
                }
                Ok(())
            }
            Ok(()) => Ok(()),
        };
        if response.next == response.end {
            self.due.pop_front();
        }
        Some((psn, outcome))
    }

    fn repeats(&self) -> usize {
        self.due
            .iter()
            .filter(|response| response.is_repeat)
            .count()
    }
}
