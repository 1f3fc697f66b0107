// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One direction of a cable: the frames that are under way, each with the time at which it arrives.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_switch_settings::Shaping;
use cnuas_wire::{Frame, Time};

use crate::pacer::{Pacer, TransmitSlot};

/// The most frames that are under way in one direction. That limits a link with a delay to this
/// many in each such time.
pub const LINE_FRAMES: usize = 4096;

/// A stream of frames wakes the process at most this often, and is moved in batches.
pub const TICK: Duration = Duration::from_micros(100);

/// Fewer frames than this are no stream, and arrive on time.
const STREAM: usize = 4;

/// How long a frame waits to be overtaken.
pub const REORDER_TIMEOUT: Duration = Duration::from_millis(1);

/// A frame that is under way.
pub struct FrameInFlight {
    pub frame: Frame,
    arrival: Time,
    /// That of its [`TransmitSlot`].
    pub lag: Duration,
}

#[derive(Default)]
pub struct DelayLine {
    pub pacer: Pacer,
    delay: Duration,
    frames: VecDeque<FrameInFlight>,
    /// Whether the last of `frames` lets the next one pass.
    is_yielding: bool,
}

impl DelayLine {
    pub fn shape(&mut self, shaping: &Shaping) {
        self.pacer.set_rate(shaping.rate);
        self.delay = shaping.delay.map_or(Duration::ZERO, |delay| delay.get());
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.frames.len() >= LINE_FRAMES
    }

    /// Whether another frame may start at `time`.
    pub fn is_free(&self, time: Time) -> bool {
        self.pacer.is_free(time) && !self.is_full()
    }

    /// Takes a frame that is sent in `slot`.
    pub fn put(&mut self, frame: Frame, slot: TransmitSlot) {
        let (arrival, lag) = (slot.end + self.delay, slot.lag);
        let overtaken = self.is_yielding.then(|| self.frames.pop_back()).flatten();
        self.is_yielding = false;
        self.frames.push_back(FrameInFlight {
            frame,
            arrival,
            lag,
        });
        self.frames
            .extend(overtaken.map(|it| FrameInFlight { arrival, ..it }));
    }

    /// Takes a frame that the next one is to overtake. Returns `false` if it overtakes one itself.
    pub fn put_yielding(&mut self, frame: Frame, mut slot: TransmitSlot) -> bool {
        let yields = !self.is_yielding;
        if yields {
            slot.end += REORDER_TIMEOUT;
        }
        self.put(frame, slot);
        self.is_yielding = yields;
        yields
    }

    /// Takes a frame that keeps its place: credits count the packets before them.
    pub fn put_in_order(&mut self, frame: Frame, slot: TransmitSlot) {
        self.is_yielding = false;
        self.put(frame, slot);
    }

    /// When the first frame arrives.
    pub fn arrival(&self) -> Option<Time> {
        self.frames.front().map(|flight| flight.arrival)
    }

    pub fn has_arrival(&self, now: Time) -> bool {
        self.arrival().is_some_and(|time| time <= now)
    }

    /// The first frame, if it has arrived.
    pub fn take(&mut self, now: Time) -> Option<FrameInFlight> {
        self.has_arrival(now).then_some(())?;
        self.is_yielding &= self.frames.len() > 1;
        self.frames.pop_front()
    }

    /// Drops the frames that `keep` does not want.
    pub fn retain(&mut self, mut keep: impl FnMut(&Frame) -> bool) {
        self.is_yielding = false;
        self.frames.retain(|flight| keep(&flight.frame));
    }

    /// When to wake next. A frame that has arrived by `now` waits for its receiver, not for a time.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let arrival = self.arrival().filter(|&time| time > now);
        let next = arrival.into_iter().chain(self.pacer.deadline()).min()?;
        let is_stream = self.frames.len().max(self.pacer.run()) >= STREAM;
        Some(if is_stream {
            next.max(now + TICK)
        } else {
            next
        })
    }
}
