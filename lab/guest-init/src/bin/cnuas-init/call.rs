// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas` in a guest. It passes its arguments to the host, which parses them and decides.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use cnuas_guest_init::protocol::{Decoder, Message, Reply, Request, CALL_CHANNEL, MAX_CALL_BYTES};
use cnuas_guest_init::{stdio, CALL_SOCKET};
use rustix::io::Errno;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// Makes the agent's socket for calls.
pub fn listen() -> io::Result<UnixListener> {
    // An earlier agent may have left its socket.
    let _ = fs::remove_file(CALL_SOCKET);
    // Connecting takes write permission, which init's umask withholds from others from the start.
    let listener = UnixListener::bind(CALL_SOCKET)?;
    fs::set_permissions(CALL_SOCKET, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub fn command(arguments: &[OsString]) -> Result<ExitCode> {
    let bytes: usize = arguments.iter().map(|word| word.len() + 1).sum();
    ensure!(
        bytes <= MAX_CALL_BYTES,
        "the arguments take {bytes} bytes and the limit in a guest is {MAX_CALL_BYTES}"
    );
    let mut agent = match UnixStream::connect(CALL_SOCKET) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("only root can do this"),
        agent => agent.context("cannot reach the guest's agent")?,
    };
    agent.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    agent.write_all(&Reply::Call(arguments.into()).frame(CALL_CHANNEL))?;
    let Ok(Request::Answer(outcome)) = Decoder::default().receive(&agent) else {
        bail!("the host has not answered; after a reboot, it listens from the next `cnuas vm exec` on");
    };
    let _ = stdio::write_all(io::stderr(), &outcome.stderr);
    Ok(match stdio::write_all(io::stdout(), &outcome.stdout) {
        Ok(()) => outcome.status.into(),
        Err(Errno::PIPE) => ExitCode::FAILURE,
        Err(errno) => bail!(errno),
    })
}
