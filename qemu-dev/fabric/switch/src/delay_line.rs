// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One direction of a cable: the frames that are under way, each with the time at which it arrives.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_switch_settings::Shaping;
use cnuas_wire::{Frame, Time};

use crate::pacer::{Pacer, TransmitSlot};

/// The most frames that are under way in one direction. A link with a delay of 1 ms thus carries at
/// most this many frames in each millisecond.
pub const LINE_FRAMES: usize = 4096;

/// A stream of frames asks for a wake-up at most this often, so its frames are moved in batches.
pub const TICK: Duration = Duration::from_micros(100);

/// This many frames in a row count as a stream. Fewer arrive exactly on time.
const STREAM: usize = 4;

/// How long a reordered frame waits for another to overtake it, before it arrives anyway.
pub const REORDER_TIMEOUT: Duration = Duration::from_millis(1);

/// A frame that is under way.
pub struct FrameInFlight {
    pub frame: Frame,
    arrival: Time,
    /// The [`TransmitSlot::lag`] with which the frame was sent.
    pub lag: Duration,
}

#[derive(Default)]
pub struct DelayLine {
    pub pacer: Pacer,
    delay: Duration,
    frames: VecDeque<FrameInFlight>,
    /// Whether the last of `frames` waits to be overtaken by the next frame.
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

    /// Takes a frame that the next one is to overtake. Returns `false` if the frame before it is
    /// already waiting to be overtaken: this frame then overtakes that one instead.
    pub fn put_yielding(&mut self, frame: Frame, mut slot: TransmitSlot) -> bool {
        let yields = !self.is_yielding;
        if yields {
            slot.end += REORDER_TIMEOUT;
        }
        self.put(frame, slot);
        self.is_yielding = yields;
        yields
    }

    /// Takes a frame that must not overtake any other. A flow control packet counts the packets
    /// that were sent before it, so it must arrive after them.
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

    /// When to wake next. A frame that has already arrived by `now` sets no deadline, since it
    /// waits only for its receiver to have room.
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
