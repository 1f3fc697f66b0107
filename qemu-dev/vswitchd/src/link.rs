// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A link over a `SOCK_SEQPACKET` socket: each message is a header and one frame.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cnuas_switch::{DropReason, PortId, Switch};
use cnuas_wire::{Frame, Time, MAX_FRAME};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{
    recvmsg, sendmsg, RecvAncillaryBuffer, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendFlags,
};

use crate::poller::{has_hung_up, Poller, Source};

const VERSION: u8 = 1;
const KIND_ETHERNET: u8 = 1;
/// The last two bytes are reserved.
const HEADER: [u8; 4] = [VERSION, KIND_ETHERNET, 0, 0];

/// Edge-triggered, so that unread frames keep nobody awake while the switch holds the port back.
const EVENTS: EventFlags = EventFlags::IN.union(EventFlags::ET);

pub struct SocketLink {
    port: PortId,
    socket: OwnedFd,
    /// Whether a message may be waiting.
    readable: bool,
    /// A frame for which the socket had no room.
    unsent: Option<Frame>,
}

impl SocketLink {
    pub fn new(poller: &Poller, port: PortId, socket: OwnedFd) -> io::Result<Self> {
        poller.watch(&socket, Source::Peer(port), EVENTS)?;
        Ok(Self {
            port,
            socket,
            readable: false,
            unsent: None,
        })
    }

    /// Notes that the socket has something to read, or room again.
    pub fn serve(&mut self, poller: &Poller, switch: &mut Switch) -> io::Result<()> {
        self.readable = true;
        if let Some(frame) = self.unsent.take() {
            self.send(frame, switch);
            if self.unsent.is_none() {
                poller.rewatch(&self.socket, Source::Peer(self.port), EVENTS)?;
            }
        }
        Ok(())
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Moves a message to the switch, if one is waiting. An error ends the link.
    pub fn receive(&mut self, switch: &mut Switch, now: Time) -> io::Result<()> {
        let mut header = [0; HEADER.len()];
        let mut frame = Frame::unfilled(MAX_FRAME).ok_or(Errno::NOBUFS)?;
        let parts = &mut [IoSliceMut::new(&mut header), IoSliceMut::new(&mut frame)];
        let control = &mut RecvAncillaryBuffer::default();
        let message = match recvmsg(&self.socket, parts, control, RecvFlags::empty()) {
            Ok(message) => message,
            Err(Errno::AGAIN) => {
                self.readable = false;
                return Ok(());
            }
            // The peer left with frames unread. Those that it sent before still follow.
            Err(Errno::CONNRESET) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        if message.bytes == 0 && has_hung_up(&self.socket) {
            return Err(io::Error::other("the peer closed the connection"));
        }
        match message.bytes.checked_sub(HEADER.len()) {
            Some(_) if message.flags.contains(ReturnFlags::TRUNC) => {
                switch.count_drop(self.port, DropReason::TooLong);
            }
            Some(len) if header == HEADER => {
                frame.truncate(len);
                switch.receive(self.port, frame, now);
            }
            _ => switch.count_drop(self.port, DropReason::BadLinkHeader),
        }
        Ok(())
    }

    /// Sends the port's frames while the socket has room. An error ends the link.
    pub fn transmit(&mut self, poller: &Poller, switch: &mut Switch, now: Time) -> io::Result<()> {
        if self.unsent.is_some() {
            return Ok(());
        }
        while let Some(frame) = switch.transmit(self.port, now) {
            self.send(frame, switch);
            if self.unsent.is_some() {
                let events = EVENTS | EventFlags::OUT;
                return poller.rewatch(&self.socket, Source::Peer(self.port), events);
            }
        }
        Ok(())
    }

    /// Ends the link.
    pub fn close(self, switch: &mut Switch) {
        if self.unsent.is_some() {
            switch.count_drop(self.port, DropReason::LinkDown);
        }
    }

    fn send(&mut self, frame: Frame, switch: &mut Switch) {
        let parts = [IoSlice::new(&HEADER), IoSlice::new(&frame)];
        let control = &mut SendAncillaryBuffer::default();
        match sendmsg(&self.socket, &parts, control, SendFlags::NOSIGNAL) {
            Ok(_) => {}
            Err(Errno::AGAIN) => self.unsent = Some(frame),
            // The peer has gone. The link ends once its last frames are read.
            Err(_) => switch.count_drop(self.port, DropReason::LinkDown),
        }
    }
}

impl AsFd for SocketLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
