// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One client's socket: messages in, replies out, and never a wait.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use cnuas_pci::Function;
use rustix::io::Errno;
use rustix::net::{recv, send, shutdown, RecvFlags, SendFlags, Shutdown};
use zerocopy::IntoBytes;

use crate::inbox::{Inbox, Message};
use crate::protocol::{self, Header};
use crate::{commands, GuestBus};

/// Why a connection ended. Any other bad message only earns an error reply.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    /// The client went away.
    #[error("the client closed the connection")]
    Closed,
    /// There is no telling where the next message starts.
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
    /// A message that the socket has not taken yet. No other message is handled before it has.
    outbox: Vec<u8>,
    negotiated: bool,
}

impl Connection {
    /// Serves an accepted socket, be it in blocking mode or not.
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            inbox: Inbox::new(),
            outbox: Vec::new(),
            negotiated: false,
        }
    }

    /// Whether to wait until the socket is writable, rather than readable, before [`Self::serve`].
    pub fn is_blocked(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Reads at most once and handles what came. More may be waiting, so poll level-triggered.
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
            handle(message, device, &mut self.negotiated, &mut self.outbox);
            self.flush()?;
        }
        self.send_writes(device.bus_mut())
    }

    /// Sends the writes that the device has left for the client to make. The others follow from
    /// [`Self::serve`] if the socket fills up.
    #[inline]
    pub fn send_writes(&mut self, guest: &mut GuestBus) -> Result<(), Disconnect> {
        while !self.is_blocked() && guest.payloads.next_request(&mut self.outbox) {
            self.flush()?;
        }
        Ok(())
    }

    /// QEMU gives up on a header that arrives in parts, so each message has a call of its own, which
    /// Linux takes whole or not at all at these sizes.
    fn flush(&mut self) -> Result<(), Disconnect> {
        if self.is_blocked() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            match send(&self.socket, &self.outbox, flags) {
                Ok(sent) => drop(self.outbox.drain(..sent)),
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

/// Carries out `message`, and leaves its reply, if it wants one, in the empty `reply`.
fn handle(
    message: Message,
    device: &mut impl Function<Bus = GuestBus>,
    negotiated: &mut bool,
    reply: &mut Vec<u8>,
) {
    let Message { header, body, fds } = message;
    match header.flags & Header::TYPE {
        Header::TYPE_COMMAND => {}
        Header::TYPE_REPLY => {
            let guest = device.bus_mut();
            return guest.payloads.hear_reply(&guest.memory, &header);
        }
        _ => return,
    }

    let outcome = body.and_then(|body| match (header.command, *negotiated) {
        (protocol::VERSION, false) => commands::version(body, reply).map(|()| *negotiated = true),
        (protocol::VERSION, true) | (_, false) => Err(Errno::PROTO),
        (command, true) => commands::execute(device, command, body, fds, reply),
    });
    if let Err(errno) = outcome {
        log::warn!("refused vfio-user command {}: {errno}", header.command);
        reply.clear();
    }
    if header.flags & Header::NO_REPLY != 0 {
        return reply.clear();
    }

    let header = Header {
        size: u32::try_from(size_of::<Header>() + reply.len()).unwrap_or(u32::MAX),
        flags: Header::TYPE_REPLY | outcome.map_or(Header::ERROR, |()| 0),
        errno: outcome.map_or_else(|errno| errno.raw_os_error().unsigned_abs(), |()| 0),
        ..header
    };
    reply.splice(..0, header.as_bytes().iter().copied());
}
