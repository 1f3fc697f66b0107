// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reaching a guest's agent, through the guest's relay.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cnuas_guest_init::protocol::{Decoder, Message, Reply, Request, PING_CHANNEL};

use crate::error::WithKind;
use crate::files::listen;
use crate::guest::BOOT_TIMEOUT;
use crate::shortage::{self, Shortage};
use crate::{helpers, CancelToken, ErrorKind, Guest, Result};

/// The relay's socket, in the guest's folder.
const SOCKET: &str = "exec.sock";
/// How long one read waits for the agent. Callers check for cancellation between reads.
const STEP: Duration = Duration::from_millis(250);
/// How many relays to start before giving up. A relay ends at once if the guest is just being
/// reset.
const MAX_RELAYS: u8 = 20;

/// A connection to the relay, which carries it to the agent as one channel.
pub struct AgentConnection {
    pub socket: UnixStream,
    decoder: Decoder,
}

impl AgentConnection {
    /// Waits up to one [`STEP`] for more bytes. Fails if the connection has ended.
    pub fn read(&mut self) -> io::Result<()> {
        match self.decoder.read_from(&self.socket) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                Ok(())
            }
            result => result,
        }
    }

    /// The next reply, if all of it has been read.
    pub fn take_reply(&mut self) -> Result<Option<Reply>> {
        let message = self.decoder.take().with_kind(ErrorKind::JobLost)?;
        Ok(message.map(|(_, reply)| reply))
    }
}

/// Connects to a guest's agent in short steps, so that one thread can wait for many guests.
///
/// The connection is handed out only once the agent has answered a ping. Until then no job has been
/// sent, so connecting again cannot make a job run twice.
pub struct AgentConnector<'a> {
    pub guest: &'a Guest,
    /// A connection whose ping has had no answer yet.
    pending: Option<AgentConnection>,
    relays_started: u8,
}

impl<'a> AgentConnector<'a> {
    pub fn new(guest: &'a Guest) -> Self {
        Self {
            guest,
            pending: None,
            relays_started: 0,
        }
    }

    /// Waits until the guest has booted and its agent answers.
    pub fn wait(mut self, cancel: &CancelToken) -> Result<AgentConnection> {
        let guest = self.guest;
        cancel
            .poll_for(BOOT_TIMEOUT, || self.advance())
            .map_err(|cause| {
                if cause.kind() == ErrorKind::JobLost {
                    return cause;
                }
                shortage::explain(
                    guest.failure("cannot be reached", cause),
                    Shortage::of(guest.lab()),
                )
            })
    }

    /// Takes one step. Returns the connection if the agent has answered.
    pub fn advance(&mut self) -> Result<Option<AgentConnection>> {
        let pending = self.pending.take();
        if !self.guest.has_booted()? {
            return Ok(None);
        }
        let Some(mut connection) = pending.map_or_else(|| self.ping(), |it| Ok(Some(it)))? else {
            return Ok(None);
        };
        if connection.read().is_err() {
            return Ok(None);
        }
        match connection.take_reply()? {
            Some(Reply::Failed(reason)) => bail!(JobLost, "{reason}"),
            Some(_) => Ok(Some(connection)),
            None => {
                self.pending = Some(connection);
                Ok(None)
            }
        }
    }

    /// Connects and sends a ping, unless the relay is just ending.
    fn ping(&mut self) -> Result<Option<AgentConnection>> {
        self.start_relay()?;
        let Ok(mut socket) = UnixStream::connect(self.guest.folder().join(SOCKET)) else {
            return Ok(None);
        };
        socket.set_read_timeout(Some(STEP))?;
        // If the relay has closed the connection, the next read tells why.
        let _ = socket.write_all(&Request::Ping.frame(PING_CHANNEL));
        Ok(Some(AgentConnection {
            socket,
            decoder: Decoder::default(),
        }))
    }

    /// Starts the guest's relay, unless it runs.
    fn start_relay(&mut self) -> Result<()> {
        let guest = self.guest;
        let _lock = guest.lock()?;
        // Check the guest again: it may have been taken down before we got the lock.
        if guest.relay().running().is_some() || !guest.has_booted()? {
            return Ok(());
        }
        ensure!(
            self.relays_started < MAX_RELAYS,
            Unavailable,
            "its agent does not answer"
        );
        self.relays_started += 1;
        let listener = OwnedFd::from(listen(&guest.folder().join(SOCKET))?);
        let command = helpers::command_for(guest.lab(), "relay", listener);
        guest.relay().start(command, &guest.lab().id()?)
    }
}
