// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Cuts a call into the steps that one rank takes, one after another.
//!
//! The collectives go round a ring, a chunk at a time. An all-reduce among N ranks first passes
//! partial sums on N - 1 times, until each rank has one chunk's total. The totals then go round as
//! they are, so all ranks get the same bits.

#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::call::{Call, Operation, Reduction};

/// Whom a chunk goes to, or comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// The next rank in the ring, or the one before.
    Ring,
    Peer(usize),
}

/// One step. Addresses are device pointers.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Copy {
        to: usize,
        from: usize,
    },
    /// It may have to wait until the receiver has room.
    Send {
        route: Route,
        from: usize,
    },
    Receive {
        route: Route,
        to: usize,
    },
    /// Receives from the ring, and combines that chunk with `own`. `is_last` says that the result
    /// then holds every rank's part.
    Combine {
        reduction: Reduction,
        own: usize,
        to: usize,
        is_last: bool,
    },
}

/// A rank's place among the others, and the room that it has.
pub struct Place {
    pub rank: usize,
    /// All ranks in the order of the ring, from this one on.
    pub ring: Vec<usize>,
    /// The largest chunks for the ring and for a peer. Both are multiples of any element's size.
    pub ring_chunk: usize,
    pub peer_chunk: usize,
    /// Room for a partial result of one chunk.
    pub scratch: usize,
}

/// The steps of `call`, each with its size in bytes, which is not zero.
pub fn steps(call: &Call, place: &Place) -> Vec<(Step, usize)> {
    let mut plan = Schedule {
        call,
        place,
        ranks: place.ring.len(),
        steps: Vec::new(),
    };
    match call.operation {
        Operation::Send { peer } => plan.exchange(Some((peer, call.send)), None),
        Operation::Receive { peer } => plan.exchange(None, Some((peer, call.receive))),
        _ if plan.ranks == 1 => plan.copy(call.receive, call.send),
        Operation::Broadcast { root } => plan.broadcast(root),
        Operation::Reduce { root, reduction } => plan.reduce(root, reduction),
        Operation::AllReduce(reduction) => plan.all_reduce(reduction),
        Operation::AllGather => plan.all_gather(),
        Operation::ReduceScatter(reduction) => plan.reduce_scatter(reduction),
        Operation::AllToAll => plan.all_to_all(),
    }
    plan.steps.retain(|&(_, size)| size != 0);
    plan.steps
}

fn chunks(size: usize, chunk: usize) -> impl Iterator<Item = Range<usize>> {
    (0..size)
        .step_by(chunk)
        .map(move |start| start..size.min(start + chunk))
}

struct Schedule<'a> {
    call: &'a Call,
    place: &'a Place,
    ranks: usize,
    steps: Vec<(Step, usize)>,
}

impl Schedule<'_> {
    /// The rank that lies `distance` before this one in the ring.
    fn behind(&self, distance: usize) -> usize {
        let index = (self.ranks - distance % self.ranks) % self.ranks;
        self.place.ring.get(index).copied().unwrap_or(0)
    }

    /// How far along the ring this rank lies after `root`.
    fn distance_from(&self, root: usize) -> usize {
        (0..self.ranks)
            .find(|&it| self.behind(it) == root)
            .unwrap_or(0)
    }

    fn copy(&mut self, to: usize, from: usize) {
        if to != from {
            self.steps.push((Step::Copy { to, from }, self.call.size()));
        }
    }

    fn send(&mut self, route: Route, buffer: usize, part: &Range<usize>) {
        let from = buffer + part.start;
        self.steps.push((Step::Send { route, from }, part.len()));
    }

    fn receive(&mut self, route: Route, buffer: usize, part: &Range<usize>) {
        let to = buffer + part.start;
        self.steps.push((Step::Receive { route, to }, part.len()));
    }

    /// Combines a chunk from the ring with that `part` of the input.
    fn combine(&mut self, reduction: Reduction, part: &Range<usize>, to: usize, is_last: bool) {
        let own = self.call.send + part.start;
        (self.steps).push((
            Step::Combine {
                reduction,
                own,
                to,
                is_last,
            },
            part.len(),
        ));
    }

    /// Sends to one peer and receives from one, each with its buffer, by turns.
    fn exchange(&mut self, to: Option<(usize, usize)>, from: Option<(usize, usize)>) {
        for chunk in chunks(self.call.size(), self.place.peer_chunk) {
            if let Some((peer, buffer)) = to {
                self.send(Route::Peer(peer), buffer, &chunk);
            }
            if let Some((peer, buffer)) = from {
                self.receive(Route::Peer(peer), buffer, &chunk);
            }
        }
    }

    fn all_to_all(&mut self) {
        let (Call { send, receive, .. }, rank, size) =
            (*self.call, self.place.rank, self.call.size());
        self.copy(receive + rank * size, send + rank * size);
        for distance in 1..self.ranks {
            let to = (rank + distance) % self.ranks;
            let from = (rank + self.ranks - distance) % self.ranks;
            self.exchange(
                Some((to, send + to * size)),
                Some((from, receive + from * size)),
            );
        }
    }

    fn broadcast(&mut self, root: usize) {
        let (Call { send, receive, .. }, distance) = (*self.call, self.distance_from(root));
        if distance == 0 {
            self.copy(receive, send);
        }
        for chunk in chunks(self.call.size(), self.place.ring_chunk) {
            if distance != 0 {
                self.receive(Route::Ring, receive, &chunk);
            }
            if distance != self.ranks - 1 {
                self.send(Route::Ring, receive, &chunk);
            }
        }
    }

    fn reduce(&mut self, root: usize, reduction: Reduction) {
        let (Call { send, receive, .. }, scratch) = (*self.call, self.place.scratch);
        for chunk in chunks(self.call.size(), self.place.ring_chunk) {
            match self.distance_from(root) {
                0 => self.combine(reduction, &chunk, receive + chunk.start, true),
                1 => self.send(Route::Ring, send, &chunk),
                _ => {
                    self.combine(reduction, &chunk, scratch, false);
                    self.send(Route::Ring, scratch, &(0..chunk.len()));
                }
            }
        }
    }

    /// Passes partial results round until this rank has the total of `part_of(rank)` at `total`.
    fn scatter_totals(
        &mut self,
        reduction: Reduction,
        part_of: &impl Fn(usize) -> Range<usize>,
        total: usize,
    ) {
        self.send(Route::Ring, self.call.send, &part_of(self.behind(1)));
        for distance in 2..self.ranks {
            let part = part_of(self.behind(distance));
            self.combine(reduction, &part, self.place.scratch, false);
            self.send(Route::Ring, self.place.scratch, &(0..part.len()));
        }
        self.combine(reduction, &part_of(self.place.rank), total, true);
    }

    /// Passes each rank's part of the output round to all others.
    fn gather_parts(&mut self, part_of: &impl Fn(usize) -> Range<usize>) {
        for distance in 1..self.ranks {
            self.send(
                Route::Ring,
                self.call.receive,
                &part_of(self.behind(distance - 1)),
            );
            self.receive(
                Route::Ring,
                self.call.receive,
                &part_of(self.behind(distance)),
            );
        }
    }

    fn all_reduce(&mut self, reduction: Reduction) {
        let (element, ranks) = (self.call.element.size(), self.ranks);
        for round in chunks(self.call.size(), ranks * self.place.ring_chunk) {
            let start_of = |rank| round.start + round.len() / element * rank / ranks * element;
            let part_of = |rank| start_of(rank)..start_of(rank + 1);
            self.scatter_totals(
                reduction,
                &part_of,
                self.call.receive + start_of(self.place.rank),
            );
            self.gather_parts(&part_of);
        }
    }

    fn reduce_scatter(&mut self, reduction: Reduction) {
        let size = self.call.size();
        for chunk in chunks(size, self.place.ring_chunk) {
            let part_of = |rank| rank * size + chunk.start..rank * size + chunk.end;
            self.scatter_totals(reduction, &part_of, self.call.receive + chunk.start);
        }
    }

    fn all_gather(&mut self) {
        let size = self.call.size();
        self.copy(self.call.receive + self.place.rank * size, self.call.send);
        for chunk in chunks(size, self.place.ring_chunk) {
            self.gather_parts(&|rank| rank * size + chunk.start..rank * size + chunk.end);
        }
    }
}
