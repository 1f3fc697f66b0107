// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One connection of a link: reading and writing its messages without ever blocking.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cnuas_engine::Announcement;
use cnuas_wire::{Frame, Kind, MAX_FRAME};
use rustix::event::epoll::EventFlags;
use rustix::io::{readv, writev, Errno};

use super::message::{self, Header, LinkMessage, ANNOUNCEMENT};
use crate::poller::{has_hung_up, Poller, Source};

/// The socket is edge-triggered, so that unread frames wake nobody while the switch holds the port back.
const EVENTS: EventFlags = EventFlags::IN.union(EventFlags::ET);

/// What comes before each frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Header,
    /// No header. Frames are read as Ethernet, and the caller may relabel them.
    Bare,
}

pub struct LinkSocket {
    poller: Poller,
    source: Source,
    file: OwnedFd,
    header_len: usize,
    /// Whether a message may be waiting.
    readable: bool,
    /// Whether the last write found no room. Only then is the socket watched for room.
    full: bool,
    /// The frame that found no room.
    unsent: Option<Frame>,
    /// The latest announcement for the peer, and whether it has been sent.
    announcement: Option<(Announcement, bool)>,
    /// Frames that the other end did not take.
    lost: u64,
}

impl LinkSocket {
    /// `file` must not block.
    pub fn new(
        poller: &Poller,
        source: Source,
        file: OwnedFd,
        framing: Framing,
    ) -> io::Result<Self> {
        poller.watch(&file, source, EVENTS)?;
        Ok(Self {
            poller: poller.clone(),
            source,
            file,
            header_len: match framing {
                Framing::Header => size_of::<Header>(),
                Framing::Bare => 0,
            },
            readable: false,
            full: false,
            unsent: None,
            announcement: None,
            lost: 0,
        })
    }

    /// Notes that there is something to read, or room again.
    pub fn serve(&mut self) {
        self.readable = true;
        self.flush();
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Whether [`Self::send`] can take a frame without losing the one before it.
    pub fn has_room(&self) -> bool {
        !self.full
    }

    /// Returns a message, if one is waiting. An error ends the link.
    pub fn receive(&mut self) -> io::Result<Option<LinkMessage>> {
        let mut header = message::header(Kind::Ethernet);
        let mut frame = Frame::unfilled(MAX_FRAME).ok_or(Errno::NOBUFS)?;
        let mut excess = [0];
        let start = header.get_mut(..self.header_len).unwrap_or_default();
        let parts = &mut [start, &mut frame, &mut excess].map(IoSliceMut::new);
        let len = match readv(&self.file, parts) {
            Ok(0) if has_hung_up(&self.file) => {
                return Err(io::Error::other("the peer closed the connection"))
            }
            Ok(len) => len,
            Err(Errno::AGAIN) => {
                self.readable = false;
                return Ok(None);
            }
            // The peer left with some of our frames unread. The frames that it sent can still be
            // read.
            Err(Errno::CONNRESET) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        Ok(Some(match len.checked_sub(self.header_len) {
            None => LinkMessage::Malformed,
            Some(len) if len > MAX_FRAME => LinkMessage::TooLong,
            Some(len) => {
                frame.truncate(len);
                LinkMessage::parse(header, frame)
            }
        }))
    }

    pub fn send(&mut self, frame: Frame) {
        self.lost += u64::from(self.unsent.replace(frame).is_some());
        self.flush();
    }

    /// Sends an announcement, unless it repeats the last one. It stays in order with the frames.
    pub fn announce(&mut self, announcement: Announcement) {
        if self.announcement.map(|(last, _)| last) != Some(announcement) {
            self.announcement = Some((announcement, false));
            self.flush();
        }
    }

    /// How many frames the other end has refused since the last call.
    pub fn take_lost(&mut self) -> u64 {
        mem::take(&mut self.lost)
    }

    /// Ends the link. Returns how many lost frames [`Self::take_lost`] has not yet reported.
    pub fn close(self) -> u64 {
        self.lost + u64::from(self.unsent.is_some())
    }

    /// Sends what waits, if there is room.
    pub fn flush(&mut self) {
        let full = self.write_pending().is_none();
        if mem::replace(&mut self.full, full) != full {
            let room = if full { EventFlags::OUT } else { EVENTS };
            if let Err(error) = self.poller.rewatch(&self.file, self.source, EVENTS | room) {
                log::error!("cannot watch a link: {error}");
            }
        }
    }

    /// Returns `None` if something must wait for room.
    fn write_pending(&mut self) -> Option<()> {
        if let Some(frame) = &self.unsent {
            let was_taken = self.write(message::header(frame.kind()), frame)?;
            self.lost += u64::from(!was_taken);
            self.unsent = None;
        }
        if let Some((announcement, false)) = self.announcement {
            self.write(ANNOUNCEMENT, &message::encode(announcement))?;
            self.announcement = Some((announcement, true));
        }
        Some(())
    }

    /// Writes one message. Returns `None` if there is no room, and `Some(false)` if the message is
    /// lost.
    ///
    /// A TAP device that is down takes nothing, and neither does a peer that has gone. In the
    /// second case the link ends once the peer's last frames have been read.
    fn write(&self, header: Header, body: &[u8]) -> Option<bool> {
        let header = header.get(..self.header_len).unwrap_or_default();
        match writev(&self.file, &[header, body].map(IoSlice::new)) {
            Err(Errno::AGAIN) => None,
            outcome => Some(outcome.is_ok()),
        }
    }
}

impl AsFd for LinkSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
