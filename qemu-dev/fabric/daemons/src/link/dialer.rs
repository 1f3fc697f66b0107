// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Connects to the socket of a switch's port, and tries again at intervals until that succeeds.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use cnuas_management_protocol::Problem;
use cnuas_wire::Time;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const INTERVAL: Duration = Duration::from_millis(200);

pub struct Dialer {
    path: PathBuf,
    address: SocketAddrUnix,
    next_try: Time,
    /// Why the last try failed.
    failure: Option<Errno>,
}

impl Dialer {
    pub fn new(path: &Path) -> Result<Self> {
        let shown = path.display();
        ensure!(path.is_absolute(), "{shown} is not an absolute path");
        let address = SocketAddrUnix::new(path);
        Ok(Self {
            path: path.to_owned(),
            address: address.with_context(|| format!("{shown} is too long for a socket"))?,
            next_try: Time::ZERO,
            failure: None,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// When [`Self::dial`] will try again.
    pub fn deadline(&self) -> Time {
        self.next_try
    }

    /// Returns a connection in non-blocking mode, if a try is due and succeeds.
    pub fn dial(&mut self, now: Time) -> Option<OwnedFd> {
        if now < self.next_try {
            return None;
        }
        self.next_try = now + INTERVAL;
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
            .and_then(|socket| net::connect(&socket, &self.address).map(|()| socket));
        self.failure = socket.as_ref().err().copied();
        socket.ok()
    }

    /// The problem to report while `port` has heard nothing from the other end.
    pub fn problem(&self, port: u8) -> Problem {
        unreachable_port(port, &self.path, self.failure)
    }
}

/// The problem of a `port` whose cable leads to `socket`. `failure` is the error of `connect`, if any.
pub fn unreachable_port(port: u8, socket: &Path, failure: Option<Errno>) -> Problem {
    let cause = match failure {
        Some(errno) => errno.to_string(),
        None => "it does not answer, or it has another peer".into(),
    };
    Problem {
        port,
        message: format!("cannot reach the port at {}: {cause}", socket.display()),
        remedy: "start that switch, and leave that port free".into(),
    }
}
