// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Splits the socket's stream of bytes and file descriptors into messages. One system call can
//! bring many messages.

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
    /// The bytes after the header, or an error if the message was too long or some of its file
    /// descriptors were lost.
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
    /// The received file descriptors, each with the stream position at which its read ended. `None`
    /// records that some were lost. Linux ends a read at the message that carried descriptors, so
    /// the position tells which message they belong to.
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

    /// Reads from the socket once. The caller must have taken all complete messages, so that the
    /// buffer has room.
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

    /// Consumes `len` bytes. Returns the file descriptors that came with them, or `None` if some
    /// were lost.
    fn advance(&mut self, len: usize) -> Option<Vec<OwnedFd>> {
        self.start += len;
        self.position += len as u64;
        let count = self.fds.partition_point(|(end, _)| *end <= self.position);
        self.fds.drain(..count).map(|(_, fd)| fd).collect()
    }
}
