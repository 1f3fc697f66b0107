// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Priority-based flow control (PFC) at an ingress port: when to pause the port's peer.

use std::time::Duration;

use cnuas_flow_control::LONGEST_PAUSE;
use cnuas_switch_settings::Shaping;
use cnuas_wire::dcb::Pause;
use cnuas_wire::{PerPriority, Priorities, Priority, Time, MAX_FRAME};

use crate::delay_line::LINE_FRAMES;
use crate::pacer::CATCH_UP;
use crate::{LinkPeer, PeerKind};

/// A priority is paused when this many of the port's bytes wait in the switch, or earlier if they
/// wait in a finite buffer that is half full.
pub const PAUSE_THRESHOLD: usize = 128 << 10;

/// A priority is also paused when this many of the port's frames wait in the switch.
const PAUSE_FRAMES: usize = 256;

/// A pause is sent this many times within its own duration, so that a late renewal leaves no gap.
const RENEWALS: u32 = 4;

/// An amount of queued traffic. Frames are limited as well as bytes, because a short frame takes a
/// whole buffer.
#[derive(Clone, Copy, Debug, Default)]
struct Backlog {
    bytes: usize,
    frames: usize,
}

#[derive(Default)]
pub struct Pfc {
    pub enabled: Priorities,
    backlog: PerPriority<Backlog>,
    /// The backlog up to which no frame is dropped.
    limit: Backlog,
    /// A pause ends when the backlog has fallen to this many bytes: half of the backlog at which it
    /// began.
    resume_at: PerPriority<usize>,
    pausing: Priorities,
    /// The priorities that the last pause frame paused. That frame is repeated at `renew_at`.
    told: Priorities,
    renew_at: Time,
}

impl Pfc {
    /// Sets the headroom: room for the frames that are already under way when a pause is sent, and
    /// for those that the peer starts before the pause arrives.
    pub fn set_headroom(&mut self, peer: Option<LinkPeer>, shaping: &Shaping) {
        let delay = shaping.delay.map_or(Duration::ZERO, |delay| delay.get());
        let both_ways = 2 * LINE_FRAMES;
        let on_the_link = match shaping.rate {
            // The other switch may have given its end of the link a delay, which we cannot know.
            _ if peer.is_some_and(|it| it.kind == PeerKind::Switch) => both_ways * MAX_FRAME,
            Some(rate) => {
                let nanos = (2 * delay + CATCH_UP).as_nanos();
                let bytes = nanos * u128::from(rate.bits_per_second()) / 8_000_000_000;
                usize::try_from(bytes)
                    .unwrap_or(usize::MAX)
                    .min(both_ways * MAX_FRAME)
            }
            None if delay.is_zero() => 0,
            None => both_ways * MAX_FRAME,
        };
        let at_the_peer = peer.map_or(0, |peer| peer.frames_in_flight);
        self.limit = Backlog {
            bytes: PAUSE_THRESHOLD + on_the_link + at_the_peer * MAX_FRAME,
            frames: PAUSE_FRAMES + both_ways + at_the_peer,
        };
    }

    /// Whether a frame of `priority` must be queued even if its buffer is full. Once the backlog
    /// exceeds the headroom, the peer is evidently ignoring pauses, and its frames are treated as
    /// without PFC.
    #[inline]
    pub fn protects(&self, priority: Priority) -> bool {
        let Backlog { bytes, frames } = self.backlog[priority];
        self.enabled.contains(priority) && bytes < self.limit.bytes && frames < self.limit.frames
    }

    /// Counts a frame from this port that has been queued. `is_filling` says that the frame's
    /// buffer is more than half full.
    pub fn charge(&mut self, priority: Priority, len: usize, is_filling: bool) {
        let backlog = &mut self.backlog[priority];
        backlog.bytes += len;
        backlog.frames += 1;
        let is_much = backlog.bytes >= PAUSE_THRESHOLD || backlog.frames >= PAUSE_FRAMES;
        if (is_much || is_filling) && !self.pausing.contains(priority) {
            self.resume_at[priority] = backlog.bytes / 2;
            self.pausing.set(priority, true);
        }
    }

    /// Undoes [`Self::charge`] for a frame that has left its queue.
    pub fn release(&mut self, priority: Priority, len: usize) {
        let backlog = &mut self.backlog[priority];
        backlog.bytes -= len;
        backlog.frames -= 1;
        if backlog.bytes <= self.resume_at[priority] {
            self.pausing.set(priority, false);
        }
    }

    pub fn enable(&mut self, priorities: Priorities) {
        self.enabled = priorities;
        self.pausing = self.pausing & priorities;
    }

    /// Ends all pauses, since the peer forgets them when the link goes down. The peer's frames that
    /// are still queued go on counting in the backlog.
    pub fn link_down(&mut self) {
        (self.pausing, self.told) = (Priorities::NONE, Priorities::NONE);
    }

    pub fn pausing(&self) -> Priorities {
        self.pausing
    }

    /// Whether [`Self::next_pause`] has a frame.
    #[inline]
    pub fn has_pause(&self, now: Time) -> bool {
        self.pausing != self.told || self.deadline().is_some_and(|time| time <= now)
    }

    /// The frame to send now, which begins, renews or ends pauses.
    pub fn next_pause(&mut self, now: Time) -> Option<Pause> {
        self.has_pause(now).then_some(())?;
        let mut pause = Pause {
            priorities: self.pausing | self.told,
            ..Pause::default()
        };
        for priority in self.pausing.iter() {
            pause.quanta[priority] = u16::MAX;
        }
        self.told = self.pausing;
        self.renew_at = now + LONGEST_PAUSE / RENEWALS;
        Some(pause)
    }

    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        (!self.told.is_empty()).then_some(self.renew_at)
    }
}
