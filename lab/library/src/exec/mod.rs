// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running commands and shells in a guest, through its agent.

mod calls;
mod connector;
pub mod relay;

use std::ffi::OsString;
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};

use cnuas_guest_init::protocol::{Message, Reply, Request, CHUNK_BYTES, WINDOW};

use self::connector::AgentConnection;
pub use self::connector::AgentConnector;
use crate::error::WithKind;
use crate::{
    CancelToken, ErrorKind, Guest, Job, JobEnvironment, JobOutcome, Program, Result, WindowSize,
};

/// The most output that [`Guest::run`] collects.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// The job that runs a program with its arguments. Fails if `words` are too long.
pub fn command_job(words: impl IntoIterator<Item: Into<OsString>>) -> Result<Job> {
    command_job_in(JobEnvironment::default(), words)
}

/// Like [`command_job`], with variables and a working folder.
pub fn command_job_in(
    environment: JobEnvironment,
    words: impl IntoIterator<Item: Into<OsString>>,
) -> Result<Job> {
    let words = words.into_iter().map(Into::into).collect();
    let job = Job {
        environment,
        ..Program::Words(words).into()
    };
    job.check().with_kind(ErrorKind::InvalidInput)?;
    Ok(job)
}

/// What a job has done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobEvent {
    /// The job wrote this to its standard output, or to its terminal.
    Stdout(Vec<u8>),
    /// The job wrote this to its standard error.
    Stderr(Vec<u8>),
    /// The job ended with this status, as a shell would give it. This event is the last.
    Exit(u8),
}

impl Guest {
    /// Starts `job` as root. If the guest is booting, waits for it first.
    pub fn start_job(&self, job: Job, cancel: &CancelToken) -> Result<RunningJob> {
        job.check().with_kind(ErrorKind::InvalidInput)?;
        let connection = AgentConnector::new(self).wait(cancel)?;
        let socket = Arc::new(Mutex::new(connection.socket.try_clone()?));
        let (window, unacknowledged_input) = mpsc::sync_channel(WINDOW);
        let input = JobInput { socket, window };
        input.send(&Request::Run(job));
        Ok(RunningJob {
            connection,
            input,
            unacknowledged_input,
            owes_acknowledgement: false,
        })
    }

    /// Runs a command with no input, and collects its output. Fails if that is over 16 MiB.
    pub fn run(
        &self,
        words: impl IntoIterator<Item: Into<OsString>>,
        cancel: &CancelToken,
    ) -> Result<JobOutcome> {
        self.run_job(command_job(words)?, cancel)
    }

    /// Like [`Guest::run`], for any job.
    pub fn run_job(&self, job: Job, cancel: &CancelToken) -> Result<JobOutcome> {
        let mut job = self.start_job(job, cancel)?;
        job.input().close();
        let mut outcome = JobOutcome::default();
        loop {
            match job.next_event(cancel)? {
                JobEvent::Stdout(data) => outcome.stdout.extend(data),
                JobEvent::Stderr(data) => outcome.stderr.extend(data),
                JobEvent::Exit(status) => return Ok(JobOutcome { status, ..outcome }),
            }
            ensure!(
                outcome.stdout.len() + outcome.stderr.len() <= MAX_OUTPUT_BYTES,
                InvalidInput,
                "the command printed over {} MiB",
                MAX_OUTPUT_BYTES >> 20
            );
        }
    }
}

/// A job in a guest. Dropping this ends the job, as [`Job::outlives_client`] describes.
pub struct RunningJob {
    connection: AgentConnection,
    input: JobInput,
    /// Holds one item for each chunk of input that the agent has not acknowledged.
    unacknowledged_input: Receiver<()>,
    /// Whether the last event was output. It is acknowledged when the caller asks for the next
    /// event, so that a slow caller slows the job.
    owes_acknowledgement: bool,
}

impl RunningJob {
    /// The job's standard input and terminal, for use by other threads.
    pub fn input(&self) -> JobInput {
        self.input.clone()
    }

    /// Waits for the job's next output, or its end.
    pub fn next_event(&mut self, cancel: &CancelToken) -> Result<JobEvent> {
        if std::mem::take(&mut self.owes_acknowledgement) {
            self.input.send(&Request::OutputTaken);
        }
        let output = loop {
            cancel.check()?;
            match self.connection.take_reply()? {
                None => {
                    let read = self.connection.read();
                    read.map_err(|_| error!(JobLost, "the connection to the guest broke"))?;
                }
                Some(Reply::Stdout(data)) => break JobEvent::Stdout(data),
                Some(Reply::Stderr(data)) => break JobEvent::Stderr(data),
                Some(Reply::InputTaken) => _ = self.unacknowledged_input.try_recv(),
                Some(Reply::Pong | Reply::Call(_)) => {}
                Some(Reply::Exit(status)) => return Ok(JobEvent::Exit(status)),
                Some(Reply::Failed(reason)) => bail!(JobLost, "{reason}"),
            }
        };
        self.owes_acknowledgement = true;
        Ok(output)
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        // A `JobInput` that outlives us would keep the connection open, and the job alive.
        let _ = self.connection.socket.shutdown(Shutdown::Both);
    }
}

/// The sending side of a [`RunningJob`].
#[derive(Clone)]
pub struct JobInput {
    socket: Arc<Mutex<UnixStream>>,
    window: SyncSender<()>,
}

impl JobInput {
    /// Sends `data` to the job's standard input. Fails once the [`RunningJob`] has been dropped.
    ///
    /// This blocks while the job is behind with its reading. Another thread must meanwhile call
    /// [`RunningJob::next_event`], which receives the acknowledgements.
    pub fn write(&self, data: &[u8]) -> Result<()> {
        for chunk in data.chunks(CHUNK_BYTES) {
            self.window
                .send(())
                .map_err(|_| error!(Conflict, "the job has ended"))?;
            self.send(&Request::Input(chunk.into()));
        }
        Ok(())
    }

    /// Ends the job's standard input.
    pub fn close(&self) {
        self.send(&Request::InputEnd);
    }

    /// Changes the size of the job's terminal.
    pub fn resize(&self, size: WindowSize) {
        self.send(&Request::Resize(size));
    }

    /// Ignores a failure, because [`RunningJob::next_event`] reports a broken connection.
    fn send(&self, request: &Request) {
        if let Ok(mut socket) = self.socket.lock() {
            let _ = socket.write_all(&request.frame(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use cnuas_guest_init::job::{MAX_COMMAND_BYTES, MAX_ENVIRONMENT_BYTES};

    use super::*;

    #[test]
    fn a_command_past_the_limit_is_refused() {
        let command = |bytes| command_job(["x".repeat(bytes), "y".into()]);
        assert!(command(MAX_COMMAND_BYTES - 2).is_ok());
        let error = command(MAX_COMMAND_BYTES - 1).unwrap_err();
        assert!(error.to_string().contains("the limit is 100000"));
    }

    #[test]
    fn a_zero_byte_cannot_split_an_argument() {
        let error = command_job(["echo", "a\0b"]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn a_variable_that_would_not_arrive_as_it_is_given_is_refused() {
        let large = "x".repeat(MAX_ENVIRONMENT_BYTES);
        for (name, value, complaint) in [
            ("", "b", "not a variable's name"),
            ("A=B", "c", "not a variable's name"),
            ("A", "b\0C=d", "zero byte"),
            ("A", &large, "the limit is 262144"),
        ] {
            let environment = JobEnvironment {
                variables: vec![(name.into(), value.into())],
                ..JobEnvironment::default()
            };
            let error = command_job_in(environment, ["true"]).unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
        }
    }
}
