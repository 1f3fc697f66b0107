// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running a command in guests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use axum::Json;
use cnuas_lab::{CancelToken, ErrorKind, Guest, Job, JobEnvironment, JobEvent, Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{ApiError, Result};
use crate::extract::{At, Body, GuestPath, LabPath, Wait};
use crate::limits::OUTPUT_BYTES;
use crate::router::{operations, Answer, Routes};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub fn routes() -> Routes {
    operations! { "Commands":
        /// Run a command as root in a guest.
        /// The command is killed at its timeout, or when the client goes.
        post "/labs/{lab}/guests/{guest}/exec" run_command ["vm exec", "lab run"];
        /// Run a command in every guest at once.
        post "/labs/{lab}/exec" run_command_on_all ["vm exec"];
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({ "command": ["ibv_devinfo", "-l"] }))]
struct Command {
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    command: Vec<String>,
    /// More variables.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The working folder in the guest.
    workdir: Option<PathBuf>,
    /// The standard input.
    #[serde(default)]
    stdin: String,
    /// When to kill the command, which defaults to `60s`.
    timeout: Option<Wait>,
}

/// How a command has ended. In its outputs, U+FFFD stands for bytes that are not UTF-8.
#[derive(Serialize, JsonSchema)]
struct CommandOutcome {
    guest: Name,
    /// The exit status, as a shell would give it. There is none after a timeout or an error.
    status: Option<u8>,
    timed_out: bool,
    stdout: String,
    stderr: String,
    /// Whether an output went on past its first MiB, which is all that is kept.
    truncated: bool,
    /// Why this guest, among several, could not run the command.
    error: Option<ApiError>,
}

impl CommandOutcome {
    fn empty(guest: &Guest) -> Self {
        Self {
            guest: guest.name().clone(),
            status: None,
            timed_out: false,
            stdout: String::new(),
            stderr: String::new(),
            truncated: false,
            error: None,
        }
    }
}

impl Command {
    fn job(&self) -> Result<Job> {
        if self.command.is_empty() {
            return Err(ApiError::invalid(
                "`command` needs at least the program's name",
            ));
        }
        let environment = JobEnvironment {
            variables: self
                .env
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            folder: self.workdir.clone().unwrap_or_default(),
        };
        Ok(cnuas_lab::command_job_in(environment, &self.command)?)
    }

    fn run(&self, guest: &Guest, job: Job, cancel: &CancelToken) -> Result<CommandOutcome> {
        let mut running = guest.start_job(job, cancel)?;
        let (input, stdin) = (running.input(), self.stdin.clone());
        // The thread ends at the latest when the job is dropped.
        thread::Builder::new()
            .spawn(move || input.write(stdin.as_bytes()).map(|()| input.close()))?;

        let cancel = cancel.with_timeout(self.timeout.map_or(DEFAULT_TIMEOUT, |it| it.0));
        let (mut outcome, mut stdout, mut stderr) =
            (CommandOutcome::empty(guest), Vec::new(), Vec::new());
        while outcome.status.is_none() && !outcome.timed_out {
            match running.next_event(&cancel) {
                Ok(JobEvent::Stdout(data)) => outcome.truncated |= keep(&mut stdout, data),
                Ok(JobEvent::Stderr(data)) => outcome.truncated |= keep(&mut stderr, data),
                Ok(JobEvent::Exit(status)) => outcome.status = Some(status),
                Err(error) if error.kind() == ErrorKind::TimedOut => outcome.timed_out = true,
                Err(error) => return Err(error.into()),
            }
        }
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        Ok(CommandOutcome {
            stdout,
            stderr,
            ..outcome
        })
    }
}

/// Adds `data` to `output`. Returns whether some did not fit.
fn keep(output: &mut Vec<u8>, data: Vec<u8>) -> bool {
    output.extend(data);
    let is_over = output.len() > OUTPUT_BYTES;
    output.truncate(OUTPUT_BYTES);
    is_over
}

async fn run_command(at: At<GuestPath>, Body(command): Body<Command>) -> Answer<CommandOutcome> {
    at.long_call(move |guest, cancel| command.run(&guest, command.job()?, cancel).map(Json))
        .await
}

async fn run_command_on_all(
    at: At<LabPath>,
    Body(command): Body<Command>,
) -> Answer<Vec<CommandOutcome>> {
    at.long_call(move |lab, cancel| {
        let (job, guests) = (command.job()?, lab.guests());
        let run = |guest: &Guest| {
            let failed = |error| CommandOutcome {
                error: Some(error),
                ..CommandOutcome::empty(guest)
            };
            command
                .run(guest, job.clone(), cancel)
                .unwrap_or_else(failed)
        };
        thread::scope(|scope| {
            let threads = guests
                .iter()
                .map(|guest| thread::Builder::new().spawn_scoped(scope, || run(guest)));
            let outcomes = Vec::from_iter(threads).into_iter().map(|thread| {
                thread?
                    .join()
                    .map_err(|_| ApiError::internal("a thread has panicked"))
            });
            outcomes.collect::<Result<_>>().map(Json)
        })
    })
    .await
}
