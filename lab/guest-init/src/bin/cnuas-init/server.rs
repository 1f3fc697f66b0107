// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The agent's processes: the one that listens for the host, and the one that becomes each job.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::{env, thread};

use anyhow::{bail, Context, Result};
use cnuas_guest_init::agent::login::Login;
use cnuas_guest_init::agent::{self, JobLauncher};
use cnuas_guest_init::{protocol, PROGRAM};
use rustix::process::{self, ioctl_tiocsctty, setrlimit, Pid, Resource, Rlimit};

use crate::{call, commands, complain};

/// The address of `mgmt0`.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// The source address of the connections that QEMU forwards from the host. Only root can send from
/// an address that the guest does not have, so no other user can pose as the host.
const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);

/// The soft and hard limits on open files, which are the same as under systemd.
pub const USUAL_OPEN_FILES: u64 = 1024;
const MOST_OPEN_FILES: u64 = 524_288;

/// The statuses with which a shell exits when it cannot run a command.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

fn launcher() -> JobLauncher {
    JobLauncher {
        setsid: |folder| {
            let mut command = role("setsid");
            command.arg(folder);
            command
        },
        login: Box::new(Login::of_root),
    }
}

/// A command that runs this program again, as `agent` or as `setsid`.
fn role(name: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.arg(name);
    command
}

pub fn limit_open_files(count: u64) -> Result<()> {
    let limit = Rlimit {
        current: Some(count),
        maximum: Some(MOST_OPEN_FILES),
    };
    setrlimit(Resource::Nofile, limit).context("cannot set the limit on open files")
}

/// The agent's socket. Init keeps it, so that no connection is refused while an agent starts.
pub struct AgentListener(TcpListener);

impl AgentListener {
    pub fn bind() -> Result<Self> {
        let listener = TcpListener::bind((GUEST_ADDRESS, protocol::PORT));
        Ok(Self(listener.context("cannot listen for the host")?))
    }

    pub fn start_agent(&self) -> io::Result<Pid> {
        let socket = OwnedFd::from(self.0.try_clone()?);
        let agent = role("agent").stdin(socket).process_group(0).spawn()?;
        Ok(Pid::from_child(&agent))
    }
}

/// The agent. Its standard input is the [`AgentListener`].
pub fn run() -> Result<ExitCode> {
    // Each job takes four file descriptors.
    limit_open_files(MOST_OPEN_FILES)?;
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Jobs matter more than calls, so the agent goes on without this socket.
    let callers = call::listen().inspect_err(|error| complain(format_args!("agent: no calls: {error}")));
    let callers = callers.ok().map(Arc::new);
    loop {
        // Ignore a failed connection. Any user can make one, and that must not end the agent.
        let Ok((stream, peer)) = listener.accept() else {
            continue;
        };
        if peer.ip() == HOST_ADDRESS && stream.set_nodelay(true).is_ok() {
            // The result is dropped: `serve` always ends with an error, which the host reports.
            let callers = callers.clone();
            thread::Builder::new().spawn(move || agent::serve(stream, &launcher(), callers.as_deref()))?;
        }
    }
}

/// `setsid FOLDER [--ctty] -- PROGRAM…`: becomes PROGRAM in FOLDER, as the leader of a new session.
pub fn setsid(arguments: &[OsString]) -> Result<ExitCode> {
    process::setsid()?;
    limit_open_files(USUAL_OPEN_FILES)?;
    let (folder, program, arguments) = match arguments {
        [folder, option, _separator, program, arguments @ ..] if option == "--ctty" => {
            ioctl_tiocsctty(io::stdin())?;
            (Path::new(folder), program, arguments)
        }
        [folder, _separator, program, arguments @ ..] => (Path::new(folder), program, arguments),
        _ => bail!("usage: setsid FOLDER [--ctty] -- PROGRAM [ARGUMENT...]"),
    };
    if let Err(error) = env::set_current_dir(folder) {
        complain(format_args!("cannot enter {}: {error}", folder.display()));
        return Ok(CANNOT_RUN.into());
    }
    let path = commands::search_path().map(|path| ("PATH", path));
    let error = Command::new(program).args(arguments).envs(path).exec();
    let program = program.to_string_lossy();
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
        complain(format_args!("{program}: command not found"));
        NOT_FOUND
    } else {
        complain(format_args!("{program}: {error}"));
        CANNOT_RUN
    }))
}
