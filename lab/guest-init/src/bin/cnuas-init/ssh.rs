// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `ssh` on a user's own root, which may have no sshd. It runs the command through the peer's agent.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::thread;

use anyhow::{bail, Context, Result};
use cnuas_guest_init::job::{Job, Program, WindowSize};
use cnuas_guest_init::protocol::{Channel, Decoder, Message, Reply, Request, WINDOW};
use cnuas_guest_init::ssh_options::{SshOptions, TerminalChoice};
use cnuas_guest_init::stdio::{read_input, write_all, OUTPUT_CLOSED, STATUS_UNKNOWN};
use cnuas_guest_init::terminal::{self, RawMode};
use cnuas_guest_init::PROGRAM;
use rustix::io::Errno;

use crate::{complain, peers, read_value};

/// The channel of a connection's only job.
const CHANNEL: Channel = 1;

pub fn command(arguments: &[OsString]) -> ExitCode {
    report(run(arguments))
}

/// The process that `ssh -f` leaves behind. Its standard input is the connection.
pub fn background() -> ExitCode {
    let agent = io::stdin().as_fd().try_clone_to_owned();
    report(
        agent
            .map_err(Into::into)
            .and_then(|it| carry(&it.into(), false, None)),
    )
}

fn report(result: Result<u8>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        complain(format_args!("ssh: {error:#}"));
        STATUS_UNKNOWN
    }))
}

fn run(arguments: &[OsString]) -> Result<u8> {
    let options = SshOptions::parse(arguments)?;
    let address = options.address(&read_value("/etc/hosts"))?;
    let agent = peers::connect(address, options.connect_timeout);
    let mut agent = agent.with_context(|| format!("cannot reach {}", options.host))?;

    let is_at_terminal = !options.no_input && io::stdin().is_terminal();
    let job = job(&options, is_at_terminal);
    job.check()?;
    let local_terminal = job.terminal.filter(|_| is_at_terminal);
    agent.write_all(&Request::Run(job).frame(CHANNEL))?;
    if options.background {
        Command::new(PROGRAM)
            .arg("ssh-background")
            .stdin(OwnedFd::from(agent))
            .spawn()?;
        return Ok(0);
    }
    let _raw_mode = local_terminal.map(|_| RawMode::enter()).transpose()?;
    carry(&agent, !options.no_input, local_terminal)
}

fn job(options: &SshOptions, is_at_terminal: bool) -> Job {
    let program = options
        .line
        .clone()
        .map_or(Program::Words(Vec::new()), Program::ShellLine);
    let needs_terminal = match options.terminal {
        TerminalChoice::ForLogin => is_at_terminal && options.line.is_none(),
        TerminalChoice::IfLocal => is_at_terminal,
        TerminalChoice::Always => true,
        TerminalChoice::Never => false,
    };
    if needs_terminal {
        return terminal::job(program, terminal::size());
    }
    // sshd kills nothing when its client goes, and daemons rely on that.
    Job {
        outlives_client: true,
        ..program.into()
    }
}

/// Carries the job's streams until it ends, and returns its status. `window` is the size of our own
/// terminal, if the job's terminal follows that.
fn carry(agent: &TcpStream, has_input: bool, window: Option<WindowSize>) -> Result<u8> {
    // The agent may block until we read, so this thread leaves all writing to another.
    let (requests, queued) = mpsc::channel::<Request>();
    let mut writer = agent.try_clone()?;
    thread::Builder::new().spawn(move || {
        queued
            .iter()
            .try_for_each(|it| writer.write_all(&it.frame(CHANNEL)))
    })?;

    let (input_window, unacknowledged_input) = mpsc::sync_channel(WINDOW);
    if has_input {
        let requests = requests.clone();
        thread::Builder::new().spawn(move || send_input(&requests, &input_window))?;
    } else {
        requests.send(Request::InputEnd)?;
    }
    if let Some(size) = window {
        let requests = requests.clone();
        let resize = move |size| _ = requests.send(Request::Resize(size));
        thread::Builder::new().spawn(move || terminal::report_resizes(size, resize))?;
    }

    let mut decoder = Decoder::default();
    loop {
        let written = match decoder.receive(agent).context("the connection broke")? {
            Reply::Stdout(data) => write_all(io::stdout(), &data),
            Reply::Stderr(data) => write_all(io::stderr(), &data),
            Reply::InputTaken => {
                let _ = unacknowledged_input.try_recv();
                continue;
            }
            Reply::Pong | Reply::Call(_) => continue,
            Reply::Exit(status) => return Ok(status),
            Reply::Failed(reason) => bail!(reason),
        };
        match written {
            Err(Errno::PIPE) => return Ok(OUTPUT_CLOSED),
            written => written.context("cannot write the command's output")?,
        }
        // If the writer has failed, the next read says why.
        let _ = requests.send(Request::OutputTaken);
    }
}

fn send_input(requests: &Sender<Request>, window: &SyncSender<()>) {
    while let Ok(chunk) = read_input()
        && !chunk.is_empty()
        && window.send(()).is_ok()
        && requests.send(Request::Input(chunk)).is_ok()
    {}
    let _ = requests.send(Request::InputEnd);
}
