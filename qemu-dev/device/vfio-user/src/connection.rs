// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One client's connection: reads its messages and writes the replies, and never blocks.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::Function;
use rustix::io::Errno;
use rustix::net::{
    recv, sendmsg, shutdown, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    Shutdown,
};
use zerocopy::IntoBytes;

use crate::inbox::{Inbox, Message};
use crate::protocol::{self, Header};
use crate::{commands, GuestBus};

/// Why a connection ended. A bad message that is not listed here only gets an error reply.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    /// The client went away.
    #[error("the client closed the connection")]
    Closed,
    /// A message has an impossible size, so the start of the next message cannot be found.
    #[error("a message claims to be {0} bytes long, which is less than its header")]
    BadSize(u32),
    /// The client would use up our file descriptors.
    #[error("an unfinished message brought too many file descriptors")]
    TooManyFiles,
    /// The socket failed.
    #[error(transparent)]
    Io(io::Error),
}

impl From<Errno> for Disconnect {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::CONNRESET | Errno::PIPE => Self::Closed,
            _ => Self::Io(errno.into()),
        }
    }
}

/// The server's end of a connection.
pub struct Connection {
    socket: UnixStream,
    inbox: Inbox,
    /// The part of an outgoing message that the socket has not accepted yet. No incoming message is
    /// handled until this is empty.
    outbox: Vec<u8>,
    /// The memory whose file goes with the first byte of the outbox.
    enclosure: Option<BarMemory>,
    negotiated: bool,
}

impl Connection {
    /// Serves an accepted socket. The socket need not be in non-blocking mode.
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            inbox: Inbox::new(),
            outbox: Vec::new(),
            enclosure: None,
            negotiated: false,
        }
    }

    /// Whether the socket was full. If so, wait until it is writable, rather than readable, before
    /// calling [`Self::serve`].
    pub fn is_blocked(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Reads from the socket at most once, and handles the messages that came. More may be waiting,
    /// so the socket must be polled level-triggered.
    pub fn serve(&mut self, device: &mut impl Function<Bus = GuestBus>) -> Result<(), Disconnect> {
        if self.is_blocked() {
            self.flush()?;
        } else {
            self.inbox.fill(&self.socket)?;
        }
        while !self.is_blocked() {
            let Some(message) = self.inbox.take()? else {
                break;
            };
            self.enclosure = handle(message, device, &mut self.negotiated, &mut self.outbox);
            self.flush()?;
        }
        self.send_writes(device.bus_mut())
    }

    /// Sends QEMU the payload writes that the function has left to it. If the socket fills up,
    /// [`Self::serve`] sends the rest later.
    #[inline]
    pub fn send_writes(&mut self, guest: &mut GuestBus) -> Result<(), Disconnect> {
        while !self.is_blocked() && guest.payloads.next_request(&mut self.outbox) {
            self.flush()?;
        }
        Ok(())
    }

    /// Sends the outbox. QEMU fails if a header arrives in parts, so each message has its own
    /// `sendmsg`. At these sizes Linux accepts a message whole or not at all.
    fn flush(&mut self) -> Result<(), Disconnect> {
        if self.is_blocked() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let file = self.enclosure.as_ref().map(|it| [it.file().as_fd()]);
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if let Some(file) = &file {
                control.push(SendAncillaryMessage::ScmRights(file));
            }
            match sendmsg(
                &self.socket,
                &[IoSlice::new(&self.outbox)],
                &mut control,
                flags,
            ) {
                Ok(sent) => {
                    self.outbox.drain(..sent);
                    self.enclosure = None;
                }
                Err(Errno::AGAIN) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        hang_up(&self.socket);
    }
}

/// Ends a connection so that the client reads an end of file. If the socket were closed with bytes
/// unread, the client would get `ECONNRESET`, on which QEMU 11.1 aborts.
pub fn hang_up(socket: impl AsFd) {
    // From here on nothing more can arrive, so the loop ends.
    if shutdown(&socket, Shutdown::Both).is_ok() {
        while let Ok((1.., _)) = recv(&socket, &mut [0; 4096], RecvFlags::DONTWAIT) {}
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Carries out `message`. `reply` must be empty, and is left holding the reply if the message wants
/// one. Returns the memory whose file goes with the reply.
fn handle(
    message: Message,
    device: &mut impl Function<Bus = GuestBus>,
    negotiated: &mut bool,
    reply: &mut Vec<u8>,
) -> Option<BarMemory> {
    let Message { header, body, fds } = message;
    match header.flags & Header::TYPE {
        Header::TYPE_COMMAND => {}
        Header::TYPE_REPLY => {
            let guest = device.bus_mut();
            guest.payloads.hear_reply(&guest.memory, &header);
            return None;
        }
        _ => return None,
    }

    let outcome = body.and_then(|body| match (header.command, *negotiated) {
        (protocol::VERSION, false) => {
            commands::version(body, reply)?;
            *negotiated = true;
            Ok(None)
        }
        (protocol::VERSION, true) | (_, false) => Err(Errno::PROTO),
        (command, true) => commands::execute(device, command, body, fds, reply),
    });
    if let Err(errno) = outcome {
        log::warn!("refused vfio-user command {}: {errno}", header.command);
        reply.clear();
    }
    if header.flags & Header::NO_REPLY != 0 {
        reply.clear();
        return None;
    }

    let failure = outcome.as_ref().err();
    let header = Header {
        size: u32::try_from(size_of::<Header>() + reply.len()).unwrap_or(u32::MAX),
        flags: Header::TYPE_REPLY | failure.map_or(0, |_| Header::ERROR),
        errno: failure.map_or(0, |errno| errno.raw_os_error().unsigned_abs()),
        ..header
    };
    reply.splice(..0, header.as_bytes().iter().copied());
    outcome.ok().flatten()
}
