// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One job: its process, and the agent's non-blocking ends of its streams.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{ioctl_fionbio, Errno};
use rustix::process::{pidfd_open, test_kill_process, Pid, PidfdFlags};
use rustix::pty::{ioctl_tiocgptpeer, openpt, unlockpt, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};

use super::JobLauncher;
use crate::job::{Job, WindowSize};
use crate::protocol::{Reply, Request, CHUNK_BYTES, WINDOW};

/// A child of the agent.
pub struct Process {
    child: Child,
    pidfd: OwnedFd,
    /// Set once the process has been reaped.
    status: Option<u8>,
}

impl Process {
    fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut child = command.spawn()?;
        let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).inspect_err(|_| {
            let _ = child.kill().and_then(|()| child.wait());
        })?;
        Ok(Self {
            child,
            pidfd,
            status: None,
        })
    }

    /// A descriptor that becomes readable when the process ends; `None` once it has been reaped.
    pub fn awaited(&self) -> Option<PollFd<'_>> {
        self.status
            .is_none()
            .then(|| PollFd::new(&self.pidfd, PollFlags::IN))
    }

    /// Reaps the process if it has ended, and returns its status as a shell would give it.
    pub fn status(&mut self) -> Option<u8> {
        let status = self.child.try_wait().ok()??;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        self.status = Some(code.and_then(|it| it.try_into().ok()).unwrap_or(u8::MAX));
        self.status
    }

    pub fn wait(&mut self) {
        let _ = self.child.wait();
    }
}

/// What a job can be ready for.
#[derive(Clone, Copy)]
pub enum JobEvent {
    RoomForInput,
    Stdout,
    Stderr,
    Exit,
}

/// A job that has been started. Each stream is `None` once it has ended.
pub struct RunningJob {
    process: Process,
    /// With a terminal, `stdin` and `stdout` are both its master, and there is no `stderr`.
    has_terminal: bool,
    outlives_client: bool,
    stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
    /// The chunks of input that are not yet written, or not in full.
    input: VecDeque<Vec<u8>>,
    input_has_ended: bool,
    /// How many chunks of output the client has yet to acknowledge.
    unacknowledged: usize,
}

impl RunningJob {
    pub fn start(job: &Job, launcher: &JobLauncher) -> io::Result<Self> {
        let mut command = launcher.command(job)?;
        let (process, streams) = match job.terminal {
            None => spawn_with_pipes(&mut command)?,
            Some(size) => spawn_on_terminal(&mut command, size)?,
        };
        let [stdin, stdout, stderr] = streams.map(|stream| {
            // This cannot fail on an open descriptor. The job's own ends stay blocking.
            let _ = ioctl_fionbio(stream.as_ref()?, true);
            stream.map(File::from)
        });
        Ok(Self {
            process,
            has_terminal: job.terminal.is_some(),
            outlives_client: job.outlives_client,
            stdin,
            stdout,
            stderr,
            input: VecDeque::new(),
            input_has_ended: false,
            unacknowledged: 0,
        })
    }

    /// What the job waits for now.
    pub fn awaited(&self) -> impl Iterator<Item = (JobEvent, PollFd<'_>)> {
        let may_send = self.unacknowledged < WINDOW;
        let streams = [
            (
                JobEvent::RoomForInput,
                &self.stdin,
                PollFlags::OUT,
                !self.input.is_empty(),
            ),
            (JobEvent::Stdout, &self.stdout, PollFlags::IN, may_send),
            (JobEvent::Stderr, &self.stderr, PollFlags::IN, may_send),
        ];
        let streams = streams
            .into_iter()
            .filter_map(|(event, stream, flags, is_wanted)| {
                Some((
                    event,
                    PollFd::new(stream.as_ref().filter(|_| is_wanted)?, flags),
                ))
            });
        streams.chain(self.process.awaited().map(|fd| (JobEvent::Exit, fd)))
    }

    pub fn handle(&mut self, event: JobEvent, replies: &mut Vec<Reply>) {
        match event {
            JobEvent::RoomForInput => self.write_input(replies),
            JobEvent::Stdout | JobEvent::Stderr if self.unacknowledged >= WINDOW => {}
            JobEvent::Stdout => self.send(
                |job| read_chunk(&mut job.stdout).map(Reply::Stdout),
                replies,
            ),
            JobEvent::Stderr => self.send(
                |job| read_chunk(&mut job.stderr).map(Reply::Stderr),
                replies,
            ),
            JobEvent::Exit => _ = self.process.status(),
        }
    }

    fn send(&mut self, read: impl FnOnce(&mut Self) -> Option<Reply>, replies: &mut Vec<Reply>) {
        if let Some(reply) = read(self) {
            self.unacknowledged += 1;
            replies.push(reply);
        }
    }

    pub fn obey(&mut self, request: Request, replies: &mut Vec<Reply>) {
        match request {
            // The job has closed its input. Without an acknowledgement, the client stops sending.
            Request::Input(_) if self.stdin.is_none() => {}
            Request::Input(chunk) => self.input.push_back(chunk),
            Request::InputEnd => self.input_has_ended = true,
            Request::OutputTaken => self.unacknowledged = self.unacknowledged.saturating_sub(1),
            Request::Resize(size) => _ = self.stdout.as_ref().map(|master| resize(master, size)),
            Request::Ping | Request::Run(_) | Request::Close | Request::Answer(_) => {}
        }
        self.write_input(replies);
    }

    fn write_input(&mut self, replies: &mut Vec<Reply>) {
        while let (Some(stdin), Some(chunk)) = (&mut self.stdin, self.input.front_mut()) {
            match stdin.write(chunk) {
                Ok(count) if count < chunk.len() => drop(chunk.drain(..count)),
                Ok(_) => {
                    self.input.pop_front();
                    replies.push(Reply::InputTaken);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.stdin = None,
            }
        }
        if self.input_has_ended {
            self.stdin = None;
        }
    }

    /// The job's status, once its process has ended and all its output has been sent.
    pub fn finish(&mut self, replies: &mut Vec<Reply>) -> Option<u8> {
        let status = self.process.status?;
        // A terminal's job ends with its shell, even if background processes still have it open.
        while self.has_terminal && self.stdout.is_some() && self.unacknowledged < WINDOW {
            let sent = replies.len();
            self.handle(JobEvent::Stdout, replies);
            if replies.len() == sent {
                self.stdout = None;
            }
        }
        (self.stdout.is_none() && self.stderr.is_none()).then_some(status)
    }

    /// Begins to end a job whose client has gone, and returns the session that the caller must
    /// kill, if any.
    pub fn stop(&mut self) -> Option<Pid> {
        if self.outlives_client {
            return None;
        }
        // Kill the process itself too, since it may not have called `setsid` yet.
        let _ = self.process.child.kill();
        let session = Pid::from_child(&self.process.child);
        // If the process has been reaped and its id is in use, Linux has given the id to a
        // stranger. That happens only after the whole session has ended.
        let is_reused =
            self.process.status.is_some() && test_kill_process(session) != Err(Errno::SRCH);
        (!is_reused).then_some(session)
    }

    /// Closes the streams.
    pub fn into_process(self) -> Process {
        self.process
    }
}

/// The agent's ends of standard input, output and error.
type Streams = [Option<OwnedFd>; 3];

fn spawn_with_pipes(command: &mut Command) -> io::Result<(Process, Streams)> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut process = Process::spawn(command)?;
    let streams = [
        process.child.stdin.take().map(OwnedFd::from),
        process.child.stdout.take().map(OwnedFd::from),
        process.child.stderr.take().map(OwnedFd::from),
    ];
    Ok((process, streams))
}

fn spawn_on_terminal(command: &mut Command, size: WindowSize) -> io::Result<(Process, Streams)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags)?);
    unlockpt(&master)?;
    resize(&master, size)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    command
        .stdin(slave.try_clone()?)
        .stdout(slave.try_clone()?)
        .stderr(slave);
    let streams = [Some(master.try_clone()?.into()), Some(master.into()), None];
    Ok((Process::spawn(command)?, streams))
}

fn resize(master: &File, size: WindowSize) -> io::Result<()> {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(master, size)?)
}

/// Reads what `stream` has now, and closes it if it has ended.
fn read_chunk(stream: &mut Option<File>) -> Option<Vec<u8>> {
    let mut buffer = [0; CHUNK_BYTES];
    match stream.as_mut()?.read(&mut buffer) {
        Ok(count @ 1..) => return buffer.get(..count).map(Vec::from),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        // A terminal's master reports its end as an error.
        Ok(0) | Err(_) => *stream = None,
    }
    None
}
