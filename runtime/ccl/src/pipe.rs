// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The way from one rank to another, in one direction.
//!
//! The sender writes a chunk into a slot of the receiver's inbox, and says so. The receiver takes
//! the chunk out, and says that. On CnuasLink the GPUs say it by writing counts into each other's
//! memory, and their streams wait for those, so the CPU only queues work. With RDMA it is said by
//! writes with immediate data, for which a thread sleeps.

use std::os::fd::BorrowedFd;

use cnuasdev_client::sys::cnuasdev_remote_t;

use crate::error::Result;
use crate::gpu::{wrapped, OwnStream};
use crate::layout::{Layout, Word, SLOTS};
use crate::schedule::Route;
use crate::verbs::QueuePair;

/// A chunk is spread over as many rails as can each get this much of it.
const SMALLEST_STRIPE: usize = 16 << 10;

pub enum Transport {
    /// With the export of the other rank's memory.
    Link(cnuasdev_remote_t),
    /// With the address of the other rank's memory, and a queue pair on each rail.
    Rdma(usize, Vec<QueuePair>),
}

/// What a step needs of the thread that takes it.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub stream: &'a OwnStream,
    /// Becomes readable when the communicator fails.
    pub alarm: BorrowedFd<'a>,
}

/// Either end of a pipe.
pub struct PipeEnd {
    pub peer: usize,
    pub transport: Transport,
    pub layout: Layout,
    /// The address of this rank's memory.
    pub memory: usize,
    /// The routes on which this rank and the peer have the pipe.
    pub route: Route,
    pub peers_route: Route,
    /// How many chunks have passed, wrapping.
    pub chunks: u32,
    /// At the sending end, how many slots have never been used.
    pub fresh_slots: u32,
}

impl PipeEnd {
    pub fn send(&mut self, lane: Lane, from: usize, size: usize) -> Result {
        let (number, needs_room) = (self.chunks, self.fresh_slots == 0);
        (self.chunks, self.fresh_slots) =
            (number.wrapping_add(1), self.fresh_slots.saturating_sub(1));
        let slot = self.layout.inbox(self.peers_route, number);
        match &mut self.transport {
            &mut Transport::Link(remote) => {
                if needs_room {
                    self.await_count(lane, Word::Taken, self.chunks.wrapping_sub(SLOTS))?;
                }
                lane.stream
                    .write_to_peer((&remote, slot as u64), from, size)?;
                self.tell_count(lane, &remote, Word::NextArrived, Word::Arrived)
            }
            Transport::Rdma(remote, rails) => {
                let outbox = self.memory + self.layout.outbox(self.route);
                lane.stream.copy(outbox, from, size)?;
                lane.stream.synchronize()?;
                if let Some(first) = rails.first_mut().filter(|_| needs_room) {
                    first.await_arrival(lane.alarm)?;
                }
                let stripes = stripes(size, rails.len());
                for (rail, stripe) in rails.iter_mut().take(stripes).zip(0..) {
                    let (start, end) = (size * stripe / stripes, size * (stripe + 1) / stripes);
                    rail.write(*remote + slot + start, outbox + start, end - start)?;
                }
                (rails.iter_mut().take(stripes)).try_for_each(|it| it.await_writes(lane.alarm))
            }
        }
    }

    /// Receives a chunk. `take` must queue the work that moves it out of the slot at that address.
    pub fn receive(
        &mut self,
        lane: Lane,
        size: usize,
        take: impl FnOnce(usize) -> Result,
    ) -> Result {
        let slot = self.memory + self.layout.inbox(self.route, self.chunks);
        self.chunks = self.chunks.wrapping_add(1);
        match &mut self.transport {
            &mut Transport::Link(remote) => {
                self.await_count(lane, Word::Arrived, self.chunks)?;
                take(slot)?;
                self.tell_count(lane, &remote, Word::NextTaken, Word::Taken)
            }
            Transport::Rdma(remote, rails) => {
                // If an earlier step has failed, the chunk may never come.
                lane.stream.synchronize()?;
                let stripes = stripes(size, rails.len());
                (rails.iter_mut().take(stripes)).try_for_each(|it| it.await_arrival(lane.alarm))?;
                take(slot)?;
                lane.stream.synchronize()?;
                rails.iter_mut().take(1).try_for_each(|first| {
                    first.write(*remote, self.memory, 0)?;
                    first.await_writes(lane.alarm)
                })
            }
        }
    }

    fn await_count(&self, lane: Lane, word: Word, count: u32) -> Result {
        let word = self.memory + self.layout.word(self.route, word);
        Ok(lane.stream.wait_for_value(word, wrapped(count))?)
    }

    /// Writes the count of chunks to the peer's `word`, by way of this rank's `source`.
    fn tell_count(
        &self,
        lane: Lane,
        remote: &cnuasdev_remote_t,
        source: Word,
        word: Word,
    ) -> Result {
        let source = self.memory + self.layout.word(self.route, source);
        let word = self.layout.word(self.peers_route, word) as u64;
        lane.stream.store(source, wrapped(self.chunks))?;
        Ok(lane
            .stream
            .write_to_peer((remote, word), source, size_of::<u32>())?)
    }
}

fn stripes(size: usize, rails: usize) -> usize {
    (size / SMALLEST_STRIPE).min(rails).max(1)
}
