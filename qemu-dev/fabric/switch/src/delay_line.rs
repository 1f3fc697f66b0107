// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One direction of a cable: the frames that are under way, each with the time at which it arrives.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_switch_settings::Rate;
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
    /// The frame.
    pub frame: Frame,
    /// When its last bit arrives.
    pub arrival: Time,
    /// How much earlier it would arrive if the caller had always woken on time.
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
    pub fn shape(&mut self, rate: Option<Rate>, delay: Duration) {
        self.pacer.set_rate(rate);
        self.delay = delay;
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
        let arrival = slot.end + self.delay;
        let overtaken = self.is_yielding.then(|| self.frames.pop_back()).flatten();
        self.put_in_order(frame, slot);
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
    #[inline]
    pub fn put_in_order(&mut self, frame: Frame, slot: TransmitSlot) {
        self.is_yielding = false;
        self.frames.push_back(FrameInFlight {
            frame,
            arrival: slot.end + self.delay,
            lag: slot.lag,
        });
    }

    #[inline]
    pub fn frames(&self) -> &VecDeque<FrameInFlight> {
        &self.frames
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

    /// How many frames can be handed over to a timed peer. A frame that waits to be overtaken
    /// stays until it is due.
    #[inline]
    pub fn ready_to_hand_over(&self, now: Time) -> usize {
        self.frames.len() - usize::from(self.yields_until().is_some_and(|time| time > now))
    }

    #[inline]
    pub fn hand_over(&mut self, to: &mut Vec<FrameInFlight>, now: Time) {
        for _ in 0..self.ready_to_hand_over(now) {
            to.extend(self.frames.pop_front());
        }
        if self.frames.is_empty() {
            self.is_yielding = false;
            // This moves the deque's head back to the start of its buffer, which stays in the cache.
            self.frames.clear();
        }
    }

    /// When the frame that waits to be overtaken arrives anyway.
    #[inline]
    pub fn yields_until(&self) -> Option<Time> {
        self.is_yielding
            .then(|| Some(self.frames.back()?.arrival))?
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
