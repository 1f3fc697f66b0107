// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reaching a guest's agent, through the guest's relay.

use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{ensure, Result};
use cnuas_guest_init::protocol::{Decoder, Message, Reply, Request};

use super::Broken;
use crate::files::listen;
use crate::guest::{Guest, BOOT_TIMEOUT};
use crate::interrupt;
use crate::process::this_program;
use crate::shortage::{self, Shortage};

/// The relay's socket, in the guest's folder.
const SOCKET: &str = "exec.sock";
/// How long one step waits for the agent's answer.
const STEP: Duration = Duration::from_millis(250);
/// A relay can meet a guest that is just being reset.
const MAX_RELAYS: u8 = 20;

/// A connection to the relay, which makes it one channel to the agent.
pub struct Connection {
    pub socket: UnixStream,
    pub decoder: Decoder,
}

/// The making of a connection, in steps that hardly block.
///
/// A job is sent only once the agent has answered a ping. Until then it is safe to start again, and
/// no job can run twice.
pub struct Dialer<'a> {
    pub guest: &'a Guest<'a>,
    /// A connection whose ping has had no answer yet.
    pending: Option<Connection>,
    relays_started: u8,
}

impl<'a> Dialer<'a> {
    pub fn new(guest: &'a Guest) -> Self {
        Self {
            guest,
            pending: None,
            relays_started: 0,
        }
    }

    /// Waits until the guest has booted and its agent answers.
    pub fn wait(mut self) -> Result<Connection> {
        let guest = self.guest;
        interrupt::poll_for(BOOT_TIMEOUT, || self.advance()).map_err(|cause| {
            if cause.is::<Broken>() {
                return cause;
            }
            shortage::explain(
                guest.failure("cannot be reached", &cause),
                Shortage::of(guest.lab),
            )
        })
    }

    /// The connection, if the agent has answered by now.
    pub fn advance(&mut self) -> Result<Option<Connection>> {
        let pending = self.pending.take();
        if !self.guest.has_booted()? {
            return Ok(None);
        }
        let Some(mut connection) = pending.map_or_else(|| self.ping(), |it| Ok(Some(it)))? else {
            return Ok(None);
        };
        connection.socket.set_read_timeout(Some(STEP))?;
        let read = connection.decoder.read_from(&connection.socket);
        if read
            .is_err_and(|it| !matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted))
        {
            return Ok(None);
        }
        match connection.decoder.take()? {
            Some((_, Reply::Failed(reason))) => Err(Broken(reason).into()),
            Some(_) => {
                connection.socket.set_read_timeout(None)?;
                Ok(Some(connection))
            }
            None => {
                self.pending = Some(connection);
                Ok(None)
            }
        }
    }

    /// Connects and sends a ping, unless the relay is just ending.
    fn ping(&mut self) -> Result<Option<Connection>> {
        self.start_relay()?;
        let Ok(mut socket) = UnixStream::connect(self.guest.folder().join(SOCKET)) else {
            return Ok(None);
        };
        // If the relay has closed the connection, the next read tells why.
        let _ = socket.write_all(&Request::Ping.frame(0));
        Ok(Some(Connection {
            socket,
            decoder: Decoder::default(),
        }))
    }

    /// Starts the guest's relay, unless it runs.
    fn start_relay(&mut self) -> Result<()> {
        let guest = self.guest;
        let _lock = guest.lock()?;
        // `vm down` may have come before the lock.
        if guest.relay().running().is_some() || !guest.has_booted()? {
            return Ok(());
        }
        ensure!(
            self.relays_started < MAX_RELAYS,
            "its agent does not answer"
        );
        self.relays_started += 1;
        let listener = OwnedFd::from(listen(&guest.folder().join(SOCKET))?);
        let mut command = this_program("relay");
        command
            .stdin(listener)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        guest.relay().start(command, &guest.lab.mark()?)
    }
}
