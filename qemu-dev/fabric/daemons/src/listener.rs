// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A listening UNIX socket that removes its file when it is dropped.

use std::fmt::Display;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::{Context, Result};
use cnuas_code_map::Mailbox;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::poller::{has_hung_up, Poller, Source};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
const BACKLOG: i32 = 128;

pub struct Listener {
    socket: OwnedFd,
    path: PathBuf,
    /// Where QEMU's plugin sends its code maps. Only a PCI function's socket has a mailbox.
    mailbox: Option<Mailbox>,
    /// Whether the log has told of a refusal since the present virtual machine came.
    has_logged_refusal: bool,
}

impl Listener {
    /// Listens at `path`. The socket is edge-triggered, so a connection that cannot be accepted yet
    /// does not keep the thread awake.
    pub fn new(poller: &Poller, source: Source, path: &Path, kind: SocketType) -> Result<Self> {
        let listen = || -> Result<Self> {
            let address = SocketAddrUnix::new(path)
                .context("the path is too long for a socket; choose a shorter run folder")?;
            let socket = net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)?;
            net::bind(&socket, &address)?;
            let path = path.to_owned();
            let listener = Self {
                socket,
                path,
                mailbox: None,
                has_logged_refusal: false,
            };
            net::listen(&listener.socket, BACKLOG)?;
            poller.watch(&listener.socket, source, EventFlags::IN | EventFlags::ET)?;
            Ok(listener)
        };
        listen().with_context(|| format!("cannot listen at {}", path.display()))
    }

    /// Listens at `path` for a PCI function's virtual machine, and makes the mailbox for code maps
    /// beside it.
    pub fn for_vm(poller: &Poller, source: Source, path: &Path) -> Result<Self> {
        let mut listener = Self::new(poller, source, path, SocketType::STREAM)?;
        let failure = || format!("cannot listen at {}", Mailbox::path(path).display());
        listener.mailbox = Some(Mailbox::bind(path).with_context(failure)?);
        Ok(listener)
    }

    pub fn mailbox(&self) -> Option<&Mailbox> {
        self.mailbox.as_ref()
    }

    /// Returns a waiting virtual machine if there is no `present` one, and else turns it away. The
    /// log calls the function `name`.
    pub fn accept_vm(
        &mut self,
        present: Option<&impl AsFd>,
        name: &impl Display,
    ) -> Option<OwnedFd> {
        // If the machine has left, its successor waits until the last messages have been read.
        while !present.is_some_and(has_hung_up) {
            let socket = self.accept()?;
            if present.is_none() {
                self.has_logged_refusal = false;
                return Some(socket);
            } else if !mem::replace(&mut self.has_logged_refusal, true) {
                log::warn!("{name}: refused a second connection");
            }
        }
        None
    }

    /// Returns a waiting connection, in non-blocking mode.
    pub fn accept(&self) -> Option<OwnedFd> {
        let connection = net::accept_with(&self.socket, FLAGS);
        if let Some(errno) = connection
            .as_ref()
            .err()
            .filter(|&&errno| errno != Errno::AGAIN)
        {
            log::error!("cannot accept at {}: {errno}", self.path.display());
        }
        connection.ok()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // The folder may have been removed already.
        let _ = fs::remove_file(&self.path);
    }
}
