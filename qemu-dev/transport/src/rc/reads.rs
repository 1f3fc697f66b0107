// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The reads that a responder has accepted and not yet answered in full.
//!
//! Memory is read as each response leaves. A later write may therefore show in the data, which the
//! specification allows unless the requester fences that write.

use std::collections::VecDeque;

use cnuas_wire::packet::{Aeth, Packet, Syndrome};
use cnuas_wire::{Extra, Msn, Opcode, Operation, Position, Psn};

use super::inbound::Fault;
use crate::context::Context;
use crate::host::{Host, MemoryFault};
use crate::memory::Access;
use crate::work::{Sge, MAX_MESSAGE};

struct Read {
    /// The responses still to send are `next..end`, and carry `rest`.
    next: Psn,
    end: Psn,
    rest: Sge,
    has_started: bool,
    msn: Msn,
    /// It has been answered in full before, so the requester may no longer count it.
    is_repeat: bool,
}

impl Read {
    fn new(cx: &Context<impl Host>, request: &Packet, msn: Msn) -> Result<Self, Fault> {
        let (psn, reth) = (request.headers.bth.psn, request.headers.reth);
        if !request.payload.is_empty() || reth.length > MAX_MESSAGE {
            return Err(Fault::Length);
        }
        Ok(Self {
            next: psn,
            end: psn + cx.attributes.path_mtu.packets(reth.length),
            rest: reth.into(),
            has_started: false,
            msn,
            is_repeat: false,
        })
    }

    fn respond(&mut self, cx: &mut Context<impl Host>) -> Result<(), Fault> {
        let place = cx.memory.remote(self.rest, Access::REMOTE_READ);
        let place = place.ok_or(Fault::Key)?;
        let position = Position::new(!self.has_started, self.next + 1 == self.end);
        let opcode = Opcode::rc(Operation::ReadResponse, position, Extra::None);
        let mut headers = cx.headers(opcode, self.next);
        headers.aeth = Aeth {
            syndrome: Syndrome::Ack,
            msn: self.msn,
        };
        let length = self.rest.length.min(cx.attributes.path_mtu.bytes());
        let address = &cx.attributes.address;
        cx.send(address, &headers, length, |host, _, payload| {
            place.read(host, payload)
        })
        .map_err(|MemoryFault| Fault::DEVICE)?;
        (self.next, self.rest) = (self.next + 1, self.rest.after(length));
        self.has_started = true;
        Ok(())
    }
}

/// In the order of their PSNs: up to `max_dest_rd_atomic` new reads, and as many repeats.
#[derive(Default)]
pub(super) struct Reads(VecDeque<Read>);

impl Reads {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Accepts a new read, and returns the PSN after its responses.
    pub fn begin(
        &mut self,
        cx: &Context<impl Host>,
        request: &Packet,
        msn: Msn,
    ) -> Result<Psn, Fault> {
        if self.0.len() - self.repeats() >= cx.attributes.max_dest_rd_atomic.into() {
            return Err(Fault::TooManyReads);
        }
        let read = Read::new(cx, request, msn)?;
        let place = cx.memory.remote(read.rest, Access::REMOTE_READ);
        place.ok_or(Fault::Key)?;
        let end = read.end;
        self.0.push_back(read);
        Ok(end)
    }

    /// Accepts a duplicate, which asks for an earlier read again, or for the rest of one.
    ///
    /// It carries its own range, which is checked like any other, so no history is kept.
    pub fn repeat(
        &mut self,
        cx: &mut Context<impl Host>,
        request: &Packet,
        expected: Psn,
        msn: Msn,
    ) {
        let read = Read::new(cx, request, msn).ok().filter(|read| {
            read.end.since(read.next) <= expected.since(read.next)
                && cx.attributes.access.contains(Access::REMOTE_READ)
        });
        let Some(mut read) = read else {
            cx.counters.drops.malformed += 1;
            return;
        };

        let age = |read: &Read| expected.since(read.end);
        let index = self.0.partition_point(|other| age(other) > age(&read));
        if let Some(same) = self.0.get_mut(index).filter(|other| other.end == read.end) {
            (read.msn, read.is_repeat) = (same.msn, same.is_repeat);
            *same = read;
            return;
        }
        read.is_repeat = true;
        self.0.insert(index, read);
        if self.repeats() > cx.attributes.max_dest_rd_atomic.into() {
            // The requester awaits no more reads than that, so it has had the oldest.
            let oldest = self.0.iter().position(|read| read.is_repeat);
            oldest.and_then(|index| self.0.remove(index));
        }
    }

    /// Sends the next response, if there is one, and returns its PSN and whether it could be made.
    pub fn respond(&mut self, cx: &mut Context<impl Host>) -> Option<(Psn, Result<(), Fault>)> {
        let read = self.0.front_mut()?;
        let response = (read.next, read.respond(cx));
        if read.next == read.end {
            self.0.pop_front();
        }
        Some(response)
    }

    fn repeats(&self) -> usize {
        self.0.iter().filter(|read| read.is_repeat).count()
    }
}
