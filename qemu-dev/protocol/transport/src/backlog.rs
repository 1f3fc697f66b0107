// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Unreliable packets that wait for a page.
//!
//! A reliable responder has its peer send such a packet again. Nobody would repeat an unreliable
//! one, so the port keeps its frame, and all later frames for the same queue pair, until the page
//! is present.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cnuas_diagnostics::Cause;
use cnuas_wire::{infiniband, roce, Qpn, Time};

use crate::diagnosis::Note;
use crate::host::Host;
use crate::port::ArrivalHeaders;
use crate::transport::{Transport, STEPS_PER_CALL};

/// The most bytes that wait for one queue pair, and for all of them together.
const QP_LIMIT: usize = 8 << 20;
const PORT_LIMIT: usize = 32 << 20;
/// What a frame is charged besides its length, for its allocation and its place in a queue.
const OVERHEAD: usize = 128;

#[derive(Default)]
struct WaitingFrames {
    frames: VecDeque<Box<[u8]>>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// No queue in the map is empty.
    queues: BTreeMap<Qpn, WaitingFrames>,
    bytes: usize,
    /// The queue pairs whose oldest frame is to be tried again.
    ready: BTreeSet<Qpn>,
}

impl Backlog {
    #[inline]
    pub fn has_frames_for(&self, qpn: Qpn) -> bool {
        self.bytes != 0 && self.queues.contains_key(&qpn)
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn resume(&mut self, qpn: Qpn) {
        if self.has_frames_for(qpn) {
            self.ready.insert(qpn);
        }
    }

    pub fn discard(&mut self, qpn: Qpn) {
        self.bytes -= self.queues.remove(&qpn).map_or(0, |queue| queue.bytes);
        self.ready.remove(&qpn);
    }

    /// Returns false if there is no room.
    fn push(&mut self, qpn: Qpn, frame: &[u8]) -> bool {
        let charge = frame.len() + OVERHEAD;
        let own = self.queues.get(&qpn).map_or(0, |queue| queue.bytes);
        if own + charge > QP_LIMIT || self.bytes + charge > PORT_LIMIT {
            return false;
        }
        let queue = self.queues.entry(qpn).or_default();
        queue.frames.push_back(frame.into());
        queue.bytes += charge;
        self.bytes += charge;
        true
    }

    /// A copy of the oldest frame of a queue pair that is ready.
    fn next(&self) -> Option<(Qpn, Box<[u8]>)> {
        let qpn = *self.ready.first()?;
        Some((qpn, self.queues.get(&qpn)?.frames.front()?.clone()))
    }

    fn pop(&mut self, qpn: Qpn) {
        match self.queues.get_mut(&qpn) {
            Some(queue) if queue.frames.len() > 1 => {
                let charge = queue.frames.pop_front().map_or(0, |it| it.len() + OVERHEAD);
                queue.bytes -= charge;
                self.bytes -= charge;
                // The limits count frames, so the queue must not keep the room of those that have
                // left.
                queue
                    .frames
                    .shrink_to(2 * queue.frames.len().next_power_of_two());
            }
            _ => self.discard(qpn),
        }
    }
}

impl<H: Host> Transport<H> {
    /// Adds a frame to a queue pair's backlog, or drops it.
    #[cold]
    pub(crate) fn postpone(&mut self, host: &mut H, qpn: Qpn, frame: &[u8]) {
        if !self.backlog.push(qpn, frame) {
            self.counters.drops.not_present += 1;
            let text = "dropped a packet: too many were waiting for pages";
            host.record(
                self.queues(qpn),
                &Note::new(qpn, Cause::PageNotPresent, &text),
            );
        }
    }

    /// Receives a bounded number of the frames whose wait has ended.
    #[cold]
    pub(crate) fn replay(&mut self, host: &mut H, now: Time) {
        for _ in 0..STEPS_PER_CALL {
            let Some((qpn, frame)) = self.backlog.next().filter(|_| host.can_store()) else {
                return;
            };
            match self.offer_again(host, qpn, &frame, now) {
                Some(Offer::Blocked) => _ = self.backlog.ready.remove(&qpn),
                Some(Offer::Taken) | None => self.backlog.pop(qpn),
            }
        }
    }

    fn offer_again(&mut self, host: &mut H, qpn: Qpn, frame: &[u8], now: Time) -> Option<Offer> {
        Some(if self.config(qpn)?.kind.is_raw() {
            self.offer_raw(host, qpn, frame, now)
        } else if self.port.subnet.is_some() {
            let envelope = infiniband::Envelope::parse(frame)?;
            let arrival = ArrivalHeaders::InfiniBand(&envelope);
            self.offer(host, qpn, arrival, &envelope.open().ok()?, now)
        } else {
            let envelope = roce::Envelope::parse(frame)?;
            self.offer(
                host,
                qpn,
                ArrivalHeaders::Roce(&envelope),
                &envelope.open().ok()?,
                now,
            )
        })
    }
}

/// What a queue pair has done with a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    /// The packet has been stored, answered or dropped.
    Taken,
    /// The packet needs a page that is not present, and has changed nothing that matters.
    Blocked,
}
