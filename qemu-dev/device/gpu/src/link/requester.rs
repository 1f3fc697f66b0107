// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The copies that this GPU makes to and from one other GPU.
//!
//! They run one after another. Each goes back to the first packet that is missing when the peer
//! reports a gap, or is silent for too long.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_wire::cnuaslink::{Opcode, Segment, MAX_PAYLOAD};
use cnuasgpu_uapi::abi::cnuasgpu_link_copy;

/// A copy fails when it has made no progress for this long.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// The most bytes that are on their way at once.
const WINDOW: u64 = 64 * PACKET;
const PACKET: u64 = MAX_PAYLOAD as u64;
const SHORTEST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// Which way a copy's data goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Write,
    /// From the peer.
    Read,
}

/// A stream's present entry.
#[derive(Clone, Copy)]
pub struct LinkCopy {
    pub stream: u32,
    pub context: u32,
    pub direction: Direction,
    pub request: cnuasgpu_link_copy,
}

/// How far the first copy in the queue has come.
#[derive(Default)]
struct Progress {
    number: u64,
    /// All before this position is in its destination.
    done: u64,
    /// The position of the next request.
    next: u64,
    /// It closes to one packet at a timeout, so that retries cannot swamp a slow link.
    window: u64,
    /// Whether the copy has gone back for the gap at `done`.
    has_gone_back: bool,
    advanced_at: Duration,
    retry_after: Duration,
    retry_at: Duration,
}

#[derive(Default)]
pub struct Requester {
    queue: VecDeque<LinkCopy>,
    progress: Progress,
}

impl Requester {
    pub fn current(&self) -> Option<LinkCopy> {
        self.queue.front().copied()
    }

    pub fn push(&mut self, copy: LinkCopy, now: Duration) {
        self.queue.push_back(copy);
        if self.queue.len() == 1 {
            self.start_next(now);
        }
    }

    /// Ends the current copy, and returns its stream.
    pub fn pop(&mut self, now: Duration) -> Option<u32> {
        self.start_next(now);
        self.queue.pop_front().map(|copy| copy.stream)
    }

    pub fn abandon(&mut self, stream: u32, now: Duration) {
        if self.current().is_some_and(|copy| copy.stream == stream) {
            self.start_next(now);
        }
        self.queue.retain(|copy| copy.stream != stream);
    }

    /// The time serves as the number, so numbers keep rising even when the GPU has been replaced.
    fn start_next(&mut self, now: Duration) {
        let time = now.as_nanos().try_into().unwrap_or(0);
        self.progress = Progress {
            number: (self.progress.number + 1).max(time),
            window: WINDOW,
            advanced_at: now,
            retry_after: SHORTEST_RETRY,
            retry_at: now + SHORTEST_RETRY,
            ..Progress::default()
        };
    }

    /// The current copy, at `position`.
    fn segment(&self, position: u64) -> Option<Segment> {
        let request = self.current()?.request;
        Some(Segment {
            copy: self.progress.number,
            key: request.key,
            offset: request.offset,
            length: request.length,
            position,
        })
    }

    /// The current copy, if `response` belongs to it.
    pub fn copy_of(&self, response: &Segment) -> Option<LinkCopy> {
        (self.current()).filter(|_| self.segment(response.position) == Some(*response))
    }

    pub fn has_request(&self) -> bool {
        let Progress {
            done, next, window, ..
        } = self.progress;
        (self.current()).is_some_and(|it| next < it.request.length && next - done < window)
    }

    pub fn next_request(&mut self) -> Option<(LinkCopy, Opcode, Segment)> {
        let copy = self.current().filter(|_| self.has_request())?;
        let segment = self.segment(self.progress.next)?;
        self.progress.next += segment.payload_len() as u64;
        let opcode = match copy.direction {
            Direction::Write => Opcode::Write,
            Direction::Read => Opcode::Read,
        };
        Some((copy, opcode, segment))
    }

    /// The first position that is not in its destination.
    pub fn done(&self) -> u64 {
        self.progress.done
    }

    /// Notes that all before `position` is in its destination.
    pub fn advance(&mut self, position: u64, now: Duration) {
        let it = &mut self.progress;
        if position > it.done {
            it.window = WINDOW.min(it.window.saturating_add(position - it.done));
            (it.done, it.next, it.has_gone_back) = (position, it.next.max(position), false);
            // A slow or long link gets more time.
            let interval = now.saturating_sub(it.advanced_at);
            it.retry_after = (2 * interval).max(it.retry_after * 7 / 8);
            it.retry_after = it.retry_after.clamp(SHORTEST_RETRY, LONGEST_RETRY);
            (it.advanced_at, it.retry_at) = (now, now + it.retry_after);
        }
    }

    /// Goes back to the first missing packet, once for each gap. Returns whether it has.
    pub fn go_back(&mut self) -> bool {
        let is_new_gap = !std::mem::replace(&mut self.progress.has_gone_back, true);
        if is_new_gap {
            self.progress.next = self.progress.done;
        }
        is_new_gap
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.current().map(|_| self.progress.retry_at)
    }

    /// Answers the deadline. Returns `false` if the peer has been silent for too long.
    pub fn retry(&mut self, now: Duration) -> bool {
        let it = &mut self.progress;
        (it.next, it.window) = (it.done, PACKET);
        it.retry_after = LONGEST_RETRY.min(2 * it.retry_after);
        it.retry_at = now + it.retry_after;
        now < it.advanced_at + ANSWER_TIMEOUT
    }
}
