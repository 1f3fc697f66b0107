// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A link between the engines of two threads.
//!
//! Each end is a node in its own engine. Frames and announcements travel in order through one ring
//! for each direction. A socket serves as the bell that wakes the other thread, at most once a turn.

use std::io;
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use cnuas_engine::{Announcement, Node};
use cnuas_switch::{PeerKind, PortId};
use cnuas_wire::{Frame, Time};
use rtrb::{Consumer, Producer, RingBuffer};
use rustix::io::Errno;
use rustix::net::{recv, send, RecvFlags, SendFlags};

/// How many messages each ring holds.
const CAPACITY: usize = 96;

/// The reader rings the bell after it has taken this many messages. A writer that sleeps has seen
/// its ring full, so the reader is bound to take that many, and no wake-up is lost.
const ROOM_WORTH_A_BELL: usize = CAPACITY / 2;

enum ThreadMessage {
    Frame(Frame),
    Announcement(Option<Announcement>),
}

/// One thread's end of the link. It is readable when the other thread has rung, or has gone.
pub struct ThreadLinkEnd {
    outgoing: Producer<ThreadMessage>,
    incoming: Consumer<ThreadMessage>,
    bell: UnixStream,
    /// The latest announcement from the other thread.
    theirs: Option<Announcement>,
    /// An announcement that found the ring full. No frame may overtake it.
    unsent: Option<ThreadMessage>,
    /// Whether a message has been written since the bell last rang.
    has_written: bool,
    /// How many messages have been read since then.
    read: usize,
}

impl ThreadLinkEnd {
    pub fn pair() -> io::Result<[Self; 2]> {
        let (one, other) = UnixStream::pair()?;
        let (there, back) = (RingBuffer::new(CAPACITY), RingBuffer::new(CAPACITY));
        let ends = [(there.0, back.1, one), (back.0, there.1, other)];
        Ok(ends.map(|(outgoing, incoming, bell)| Self {
            outgoing,
            incoming,
            bell,
            theirs: None,
            unsent: None,
            has_written: false,
            read: 0,
        }))
    }

    /// Wakes the other thread. That fails only if the bell is full of rings, or the thread has gone.
    pub fn ring(&self) {
        let _ = send(&self.bell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Silences the bell. Returns whether the other end is still there.
    pub fn answer_bell(&mut self) -> bool {
        let heard = recv(&self.bell, &mut [0; 64], RecvFlags::DONTWAIT);
        let is_there = heard.map_or_else(|errno| errno == Errno::AGAIN, |it| it.0 != 0);
        if !is_there {
            while self.incoming.pop().is_ok() {}
            self.theirs = None;
        }
        is_there
    }

    fn write(&mut self, message: ThreadMessage) {
        let outcome = self.outgoing.push(message);
        self.has_written |= outcome.is_ok();
        self.unsent = outcome.err().map(|rtrb::PushError::Full(message)| message);
    }
}

impl Node for ThreadLinkEnd {
    fn has_frames(&self, _: PortId) -> bool {
        !self.incoming.is_empty()
    }

    fn transmit(&mut self, _: PortId, _: Time) -> Option<Frame> {
        let message = self.incoming.pop().ok()?;
        self.read += 1;
        match message {
            ThreadMessage::Frame(frame) => Some(frame),
            ThreadMessage::Announcement(theirs) => {
                self.theirs = theirs;
                None
            }
        }
    }

    fn can_receive(&self, _: PortId) -> bool {
        self.unsent.is_none() && !self.outgoing.is_full()
    }

    fn receive(&mut self, _: PortId, frame: Frame, _: Time) {
        self.write(ThreadMessage::Frame(frame));
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        self.theirs.map(|theirs| Announcement {
            kind: match theirs.kind {
                PeerKind::BuiltIn => PeerKind::Adapter,
                kind => kind,
            },
            buffered_frames: theirs.buffered_frames + 2 * CAPACITY,
            ..theirs
        })
    }

    fn hear(&mut self, _: PortId, local: Option<Announcement>, _: Time) {
        self.write(ThreadMessage::Announcement(local));
    }

    fn service(&mut self, _: Time) {
        if let Some(message) = self.unsent.take() {
            self.write(message);
        }
        if mem::take(&mut self.has_written) || self.read >= ROOM_WORTH_A_BELL {
            self.read = 0;
            self.ring();
        }
    }
}

impl AsFd for ThreadLinkEnd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use rustix::event::{poll, PollFd, PollFlags, Timespec};

    use super::*;

    const PORT: PortId = PortId(0);
    const NOW: Time = Time::ZERO;

    /// Sends `to_send` numbered frames and takes `to_receive`. Sleeps whenever it has nothing to do.
    fn trade(mut end: ThreadLinkEnd, to_send: u32, to_receive: u32) -> ThreadLinkEnd {
        let (mut sent, mut received) = (0, 0u32);
        loop {
            if let Some(frame) = end.transmit(PORT, NOW) {
                assert_eq!(*frame, received.to_be_bytes());
                received += 1;
            }
            while end.can_receive(PORT) && sent < to_send {
                end.receive(PORT, Frame::from_slice(&sent.to_be_bytes()).unwrap(), NOW);
                sent += 1;
            }
            end.service(NOW);
            if (sent, received) == (to_send, to_receive) {
                return end;
            }
            if !(end.has_frames(PORT) || (end.can_receive(PORT) && sent < to_send)) {
                let patience = Timespec {
                    tv_sec: 60,
                    tv_nsec: 0,
                };
                let mut bell = [PollFd::new(&end, PollFlags::IN)];
                assert_eq!(poll(&mut bell, Some(&patience)), Ok(1));
                assert!(end.answer_bell());
            }
        }
    }

    #[test]
    fn all_frames_arrive_in_order_and_nobody_oversleeps() {
        for (there, back) in [(10_000, 10_000), (10_000, 0)] {
            let [one, other] = ThreadLinkEnd::pair().unwrap();
            let other = thread::spawn(move || trade(other, back, there));
            let mut one = trade(one, there, back);
            drop(other.join().unwrap());
            while one.answer_bell() {}
        }
    }

    #[test]
    fn an_announcement_that_finds_the_ring_full_keeps_its_place() {
        let [mut one, mut other] = ThreadLinkEnd::pair().unwrap();
        while one.can_receive(PORT) {
            one.receive(PORT, Frame::from_slice(&[0]).unwrap(), NOW);
        }
        one.hear(PORT, Some(Announcement::new(PeerKind::Switch)), NOW);
        for _ in 0..CAPACITY {
            assert!(other.transmit(PORT, NOW).is_some());
        }
        assert!(!one.can_receive(PORT) && other.announcement(PORT).is_none());
        one.service(NOW);
        assert_eq!(other.transmit(PORT, NOW), None);
        assert_eq!(other.announcement(PORT).unwrap().kind, PeerKind::Switch);
        assert!(one.can_receive(PORT));
    }
}
