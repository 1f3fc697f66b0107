// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copying files into, out of and between guests.
//!
//! A guest's end of a copy is a job that runs its init, so its root needs no program. The format
//! and the checks of what a guest sends are in [`cnuas_guest_init::copy`].

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;

use cnuas_guest_init::protocol::CHUNK_BYTES;
use cnuas_guest_init::{copy, PROGRAM};

use crate::error::WithKind;
use crate::{command_job, CancelToken, Error, ErrorKind, Guest, Job, JobEvent, JobInput};
use crate::{Progress, ProgressSink, Result, RunningJob};

/// How much of the end of a job's standard error is kept.
const MAX_MESSAGE_BYTES: usize = 64 * 1024;

impl Guest {
    /// Copies the host's `sources` to `destination` in the guest, as `cp -r` would. A relative path
    /// in a guest starts at the folder in which its commands start.
    ///
    /// Permissions, times and the links within a folder are kept. Devices, pipes and sockets are
    /// left out with a warning. If the copy fails, each file is either whole or as it was before.
    pub fn copy_in(
        &self,
        sources: &[PathBuf],
        destination: &Path,
        cancel: &CancelToken,
        progress: ProgressSink,
    ) -> Result<()> {
        self.start_receiver(sources, destination, cancel)?
            .feed(|stream| {
                let warn = &mut |text| progress(Progress::Warning(text));
                copy::send(sources, stream, warn).with_kind(ErrorKind::InvalidInput)
            })
    }

    /// Like [`Guest::copy_in`], from the guest to the host. Whatever the guest sends, nothing is
    /// written outside `destination`, and no device or set-id file is made. The copy fails once it has
    /// sent `limit_bytes`.
    pub fn copy_out(
        &self,
        sources: &[PathBuf],
        destination: &Path,
        limit_bytes: Option<u64>,
        cancel: &CancelToken,
        progress: ProgressSink,
    ) -> Result<()> {
        let mut sender = self.start_sender(sources, cancel)?;
        let limit = limit_bytes.unwrap_or(u64::MAX);
        let mut stream = (&mut sender).take(limit);
        let received = copy::receive(&mut stream, sources, destination);
        ensure!(
            stream.limit() > 0,
            InvalidInput,
            "the copy is over {} MiB, which is its limit",
            limit >> 20
        );
        sender.conclude(received.with_kind(ErrorKind::InvalidInput), progress)
    }

    /// Like [`Guest::copy_in`], from this guest to `peer`.
    pub fn copy_to(
        &self,
        sources: &[PathBuf],
        peer: &Guest,
        destination: &Path,
        cancel: &CancelToken,
        progress: ProgressSink,
    ) -> Result<()> {
        let mut sender = self.start_sender(sources, cancel)?;
        peer.start_receiver(sources, destination, cancel)?
            .feed(|stream| {
                let passed = io::copy(&mut sender, stream).and_then(|_| stream.flush());
                sender.conclude(passed.map_err(Error::from), progress)
            })
    }

    fn start_sender<'a>(
        &'a self,
        sources: &[PathBuf],
        cancel: &'a CancelToken,
    ) -> Result<CopyJob<'a>> {
        CopyJob::start(self, init_job("send", sources)?, cancel)
    }

    fn start_receiver<'a>(
        &'a self,
        sources: &[PathBuf],
        destination: &Path,
        cancel: &'a CancelToken,
    ) -> Result<CopyJob<'a>> {
        // If we go away, the receiver must live to remove its half-written file.
        let job = Job {
            outlives_client: true,
            ..init_job("receive", &[sources, &[destination.into()]].concat())?
        };
        CopyJob::start(self, job, cancel)
    }
}

fn init_job(role: &str, paths: &[PathBuf]) -> Result<Job> {
    let paths = paths.iter().map(|path| path.as_os_str());
    command_job([PROGRAM, role].map(OsStr::new).into_iter().chain(paths))
}

/// A guest's end of a copy. Reading it gives the job's standard output.
struct CopyJob<'a> {
    guest: &'a Guest,
    job: RunningJob,
    cancel: &'a CancelToken,
    unread: VecDeque<u8>,
    /// The end of the job's standard error: a line for each warning, and the last for a failure.
    messages: Vec<u8>,
    /// How the job has ended, once it has.
    outcome: Option<Result<()>>,
}

impl<'a> CopyJob<'a> {
    fn start(guest: &'a Guest, job: Job, cancel: &'a CancelToken) -> Result<Self> {
        Ok(Self {
            guest,
            job: guest.start_job(job, cancel)?,
            cancel,
            unread: VecDeque::new(),
            messages: Vec::new(),
            outcome: None,
        })
    }

    /// Waits until there is output to read, or the job has ended.
    fn advance(&mut self) {
        while self.unread.is_empty() && self.outcome.is_none() {
            match self.job.next_event(self.cancel) {
                Ok(JobEvent::Stdout(data)) => self.unread = data.into(),
                Ok(JobEvent::Stderr(data)) => {
                    self.messages.extend(data);
                    self.messages
                        .drain(..self.messages.len().saturating_sub(MAX_MESSAGE_BYTES));
                }
                Ok(JobEvent::Exit(0)) => self.outcome = Some(Ok(())),
                Ok(JobEvent::Exit(status)) => {
                    let unexplained = format!("the copy ended with status {status}");
                    let cause = self.message_lines().pop().unwrap_or(unexplained);
                    self.outcome =
                        Some(Err(error!(InvalidInput, "{}: {cause}", self.guest.name())));
                }
                Err(error) => self.outcome = Some(Err(error)),
            }
        }
    }

    /// The messages, without the characters with which a guest could control the user's terminal.
    fn message_lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.messages);
        text.lines()
            .map(|line| line.replace(char::is_control, "?"))
            .collect()
    }

    /// Waits for the end of a job that should have no more output.
    fn wait(&mut self) -> Result<()> {
        self.advance();
        let name = self.guest.name();
        let surplus = || {
            Err(error!(
                JobLost,
                "{name} has sent more than it was asked for"
            ))
        };
        self.outcome.take().unwrap_or_else(surplus)
    }

    /// Ends a sender, given the result of reading from it. The sender's own failure comes first,
    /// because its reader then sees only that the stream has ended.
    fn conclude(mut self, read: Result<()>, progress: ProgressSink) -> Result<()> {
        self.outcome.take_if(|it| it.is_err()).transpose()?;
        read?;
        self.wait()?;
        for line in self.message_lines() {
            progress(Progress::Warning(format!("{}: {line}", self.guest.name())));
        }
        Ok(())
    }

    /// Gives a receiver the stream that `produce` writes, and waits for its end.
    fn feed(mut self, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let mut input = ReceiverInput {
            job: self.job.input(),
            has_ended: false,
        };
        thread::scope(|scope| {
            // This thread takes the acknowledgements for which writes wait. When the job ends, the
            // thread drops it, and writes fail.
            let waiter = thread::Builder::new().spawn_scoped(scope, move || self.wait())?;
            let produced = produce(&mut BufWriter::with_capacity(CHUNK_BYTES, &mut input));
            input.job.close();
            let received = waiter
                .join()
                .map_err(|_| error!(Internal, "a thread has panicked"))?;
            // The side that has failed first knows the cause.
            match input.has_ended {
                true => received.and(produced),
                false => produced.and(received),
            }
        })
    }
}

impl Read for CopyJob<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.advance();
        self.unread.read(buffer)
    }
}

/// A receiver's standard input.
struct ReceiverInput {
    job: JobInput,
    /// Whether a write has found that the receiver has ended.
    has_ended: bool,
}

impl Write for ReceiverInput {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.job
            .write(data)
            .inspect_err(|_| self.has_ended = true)
            .map_err(io::Error::other)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
