// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What this GPU owes to one other GPU's copies.

use std::collections::VecDeque;

use cnuas_wire::cnuaslink::{Opcode, Segment};
use vm_memory::VolatileSlice;

/// The most reads that wait for their responses: two full windows. The requester repeats any more.
const READS: usize = 128;

#[derive(Default)]
pub struct Responder {
    /// The number of the peer's latest write, and how much of that has been stored. Each byte is
    /// stored once, so a late duplicate cannot overwrite newer data.
    copy: u64,
    stored: u64,
    has_reported_gap: bool,
    /// The answer to the latest write. It stands for those before it too.
    answer: Option<(Opcode, Segment)>,
    reads: VecDeque<Segment>,
}

impl Responder {
    /// Takes a packet of a write, and returns whether it has been stored. `memory` is where an
    /// export allows it to go.
    pub fn write(&mut self, segment: Segment, data: &[u8], memory: Option<VolatileSlice>) -> bool {
        if segment.copy < self.copy {
            return false;
        }
        if segment.copy > self.copy {
            (self.copy, self.stored) = (segment.copy, 0);
            (self.has_reported_gap, self.answer) = (false, None);
        }
        let is_next = segment.position == self.stored;
        let opcode = match memory {
            _ if segment.position < self.stored => Opcode::Ack,
            None => Opcode::Refusal,
            Some(memory) if is_next => {
                memory.copy_from(data);
                self.stored += data.len() as u64;
                self.has_reported_gap = false;
                Opcode::Ack
            }
            Some(_) if std::mem::replace(&mut self.has_reported_gap, true) => return false,
            Some(_) => Opcode::Nak,
        };
        let position = self.stored.min(segment.length);
        self.answer = Some((
            opcode,
            Segment {
                position,
                ..segment
            },
        ));
        is_next && opcode == Opcode::Ack
    }

    pub fn read(&mut self, segment: Segment) {
        if self.reads.len() < READS {
            self.reads.push_back(segment);
        }
    }

    pub fn has_response(&self) -> bool {
        self.answer.is_some() || !self.reads.is_empty()
    }

    /// The caller must still check that an export allows a read's response.
    pub fn next_response(&mut self) -> Option<(Opcode, Segment)> {
        (self.answer.take()).or_else(|| Some((Opcode::ReadResponse, self.reads.pop_front()?)))
    }
}
