// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The agent's processes: the one that listens for clients, and the one that becomes each job.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::{env, thread};

use anyhow::{bail, Context, Result};
use cnuas_guest_init::agent::login::Login;
use cnuas_guest_init::agent::{self, JobLauncher};
use cnuas_guest_init::settings::GuestSettings;
use cnuas_guest_init::{protocol, PROGRAM};
use rustix::process::{self, ioctl_tiocsctty, setrlimit, Pid, Resource, Rlimit};

use crate::{call, commands, complain, peers, read_settings};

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
    /// On a user's own root the agent also serves other guests, so it listens on every address.
    pub fn bind(settings: &GuestSettings) -> Result<Self> {
        let address: IpAddr = match settings.standard_root {
            true => GUEST_ADDRESS.into(),
            false => Ipv6Addr::UNSPECIFIED.into(),
        };
        let listener = TcpListener::bind((address, protocol::PORT));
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
    let callers =
        call::listen().inspect_err(|error| complain(format_args!("agent: no calls: {error}")));
    let callers = callers.ok().map(Arc::new);
    let serves_guests = listener.local_addr()?.ip().is_unspecified();
    // Each connection from a guest holds a clone, so this counts them.
    let guest_connections = Arc::new(());
    loop {
        // Ignore a failed connection. Any user can make one, and that must not end the agent.
        let Ok((stream, client)) = listener.accept() else {
            continue;
        };
        if stream.set_nodelay(true).is_err() {
            continue;
        }
        // The threads' results are dropped: `serve` always ends with an error, which its client reports.
        let is_to_guest_address = stream
            .local_addr()
            .is_ok_and(|it| it.ip().to_canonical() == GUEST_ADDRESS);
        if client.ip().to_canonical() == HOST_ADDRESS && is_to_guest_address {
            let callers = callers.clone();
            thread::Builder::new()
                .spawn(move || agent::serve(stream, &launcher(), callers.as_deref()))?;
        } else if serves_guests && Arc::strong_count(&guest_connections) <= peers::MAX_CONNECTIONS {
            let counted = Arc::clone(&guest_connections);
            let _ = thread::Builder::new().spawn(move || {
                let _counted = counted;
                peers::admit(&stream).and_then(|()| agent::serve(stream, &launcher(), None))
            });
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
    // A job runs even if the settings are damaged, so that it can repair them.
    let settings = read_settings();
    let for_gpus = settings
        .iter()
        .flat_map(|it| it.variables(|name| env::var_os(name)));
    let variables = for_gpus.chain(path);
    let error = Command::new(program).args(arguments).envs(variables).exec();
    let program = program.to_string_lossy();
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
        complain(format_args!("{program}: command not found"));
        NOT_FOUND
    } else {
        complain(format_args!("{program}: {error}"));
        CANNOT_RUN
    }))
}
