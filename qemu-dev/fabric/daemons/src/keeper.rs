// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A second process that lets guests outlive a daemon that is killed.
//!
//! When the last holder of a socket leaves bytes unread, Linux gives the other end `ECONNRESET` in
//! place of an end of file, and that aborts QEMU 11.1. So the keeper holds a copy of each virtual
//! machine's socket, sleeps while the daemon lives, and then hangs up properly.

use std::env;
use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use cnuas_vfio_user::hang_up;
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::net::{
    recvmsg, sendmsg, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// The keeper is the daemon's own program, started again with this name as `argv[0]`.
const NAME: &str = "cnuas-keeper";

/// The daemon's end of the keeper's standard input. Each byte sent on it carries one socket.
static CHANNEL: OnceLock<UnixStream> = OnceLock::new();

/// The keeper's process. Dropping this ends it.
pub struct SocketKeeper(Child);

impl SocketKeeper {
    pub fn start() -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        // In a process group of its own, the keeper does not get signals that are sent to the
        // daemon's group.
        command.arg0(NAME).process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        CHANNEL.get_or_init(|| ours);
        Ok(Self(command.spawn().context("cannot start the keeper")?))
    }
}

impl Drop for SocketKeeper {
    fn drop(&mut self) {
        if CHANNEL
            .get()
            .is_some_and(|it| it.shutdown(Shutdown::Both).is_ok())
        {
            let _ = self.0.wait();
        }
    }
}

/// Gives the keeper a copy of `socket`. The keeper holds the copy until either end hangs up.
pub fn keep(socket: BorrowedFd) {
    let Some(channel) = CHANNEL.get() else {
        return;
    };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let sockets = [socket];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    if let Err(errno) = sendmsg(
        channel,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::DONTWAIT,
    ) {
        log::warn!("cannot reach the keeper, so QEMU may abort if this process is killed: {errno}");
    }
}

/// If this process was started as the keeper, does that job and exits.
pub fn take_over() {
    if env::args_os().next().is_some_and(|name| name == NAME) {
        // Set the name that `ps` shows, which would otherwise be "exe".
        let _ = fs::write("/proc/self/comm", NAME);
        let mut sockets = Vec::new();
        while watch(&mut sockets).is_ok() {}
        sockets.iter().for_each(hang_up);
        process::exit(0);
    }
}

/// Waits until the daemon sends a socket, or one of `sockets` hangs up. Fails once the daemon has
/// ended.
fn watch(sockets: &mut Vec<OwnedFd>) -> io::Result<()> {
    let daemon = io::stdin();
    // poll reports a hang-up even when it is asked for no events.
    let watched = sockets.iter().map(|it| PollFd::new(it, PollFlags::empty()));
    let mut watched: Vec<_> = watched.collect();
    watched.push(PollFd::new(&daemon, PollFlags::IN));
    retry_on_intr(|| poll(&mut watched, None))?;
    let ready = watched.iter().position(|it| !it.revents().is_empty());
    if let Some(index) = ready.filter(|&index| index < sockets.len()) {
        hang_up(sockets.swap_remove(index));
        return Ok(());
    }

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let byte = &mut [0];
    let read = recvmsg(
        daemon.as_fd(),
        &mut [IoSliceMut::new(byte)],
        &mut control,
        RecvFlags::empty(),
    )?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(socket) = message {
            sockets.extend(socket);
        }
    }
    match read.bytes {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}
