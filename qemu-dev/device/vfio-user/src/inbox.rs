// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Cuts the socket's bytes and file descriptors into messages, many to a system call.

use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{recvmsg, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use zerocopy::FromBytes;

use crate::protocol::{Header, MAX_FDS, MAX_MESSAGE};
use crate::Disconnect;

/// Room for some 400 doorbells, which bounds the work of one call to `serve`.
const CAPACITY: usize = 16 * 1024;
const _: () = assert!(CAPACITY > MAX_MESSAGE);

pub struct Message<'a> {
    pub header: Header,
    /// What follows the header, unless that was too long or some of its files were lost.
    pub body: Result<&'a [u8], Errno>,
    pub fds: Vec<OwnedFd>,
}

pub struct Inbox {
    buffer: Box<[u8]>,
    /// `buffer[start..end]` is received and not yet taken.
    start: usize,
    end: usize,
    /// The position in the stream of `buffer[start]`.
    position: u64,
    /// What is still to be skipped of a message that was too long.
    skip: usize,
    /// Descriptors, or `None` for a loss of some, each with the position at which its read ended.
    /// Linux ends a read with the message that brought them, so that tells whose they are.
    fds: VecDeque<(u64, Option<OwnedFd>)>,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; CAPACITY].into(),
            start: 0,
            end: 0,
            position: 0,
            skip: 0,
            fds: VecDeque::new(),
        }
    }

    /// Reads once. All whole messages must have been taken, so that there is room.
    pub fn fill(&mut self, socket: &UnixStream) -> Result<(), Disconnect> {
        if self.fds.len() > 2 * MAX_FDS {
            return Err(Disconnect::TooManyFiles);
        }
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);

        let room = self.buffer.get_mut(self.end..).unwrap_or_default();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let read = match recvmsg(socket, &mut [IoSliceMut::new(room)], &mut control, flags) {
            Ok(read) if read.bytes == 0 => return Err(Disconnect::Closed),
            Ok(read) => read,
            Err(Errno::AGAIN) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        };
        self.end += read.bytes;

        let position = self.position + self.end as u64;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds.map(|fd| (position, Some(fd))));
            }
        }
        if read.flags.contains(ReturnFlags::CTRUNC) {
            self.fds.push_back((position, None));
        }
        Ok(())
    }

    /// Takes the next message, if it is all here.
    pub fn take(&mut self) -> Result<Option<Message<'_>>, Disconnect> {
        let skipped = self.skip.min(self.end - self.start);
        self.skip -= skipped;
        self.advance(skipped);

        let unread = self.buffer.get(self.start..self.end).unwrap_or_default();
        let Ok((header, _)) = Header::read_from_prefix(unread) else {
            return Ok(None);
        };
        let size = header.size as usize;
        if size < size_of::<Header>() {
            return Err(Disconnect::BadSize(header.size));
        }
        if size > MAX_MESSAGE {
            self.skip = size;
            let (body, fds) = (Err(Errno::MSGSIZE), Vec::new());
            return Ok(Some(Message { header, body, fds }));
        }
        if size > unread.len() {
            return Ok(None);
        }

        let body = self.start + size_of::<Header>()..self.start + size;
        let (body, fds) = match self.advance(size) {
            Some(fds) => (self.buffer.get(body).ok_or(Errno::INVAL), fds),
            None => (Err(Errno::MFILE), Vec::new()),
        };
        Ok(Some(Message { header, body, fds }))
    }

    /// Passes `len` bytes. Returns the descriptors that came with them, unless some were lost.
    fn advance(&mut self, len: usize) -> Option<Vec<OwnedFd>> {
        self.start += len;
        self.position += len as u64;
        let count = self.fds.partition_point(|(end, _)| *end <= self.position);
        self.fds.drain(..count).map(|(_, fd)| fd).collect()
    }
}
