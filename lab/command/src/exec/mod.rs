// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `vm exec`, `vm shell` and the command of `lab run`.

mod all;
mod arguments;
mod streams;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, Result};
pub use cnuas_guest_init::stdio::STATUS_UNKNOWN;
use cnuas_guest_init::terminal::{self, RawMode};
use cnuas_lab::{CancelToken, Guest, Job, Program, RunningJob};

use crate::interrupt;
pub use all::run_on_all;
pub use arguments::JobArguments;

/// Runs a job on this process's standard streams, and returns its status.
pub fn run(guest: &Guest, job: Job) -> Result<ExitCode> {
    streams::carry(guest.start_job(job, &CancelToken::default())?)
}

/// Like [`run`], for a caller that catches signals.
pub fn run_until_cancelled(guest: &Guest, job: Job, cancel: &CancelToken) -> Result<ExitCode> {
    carry_until_cancelled(guest.start_job(job, cancel)?, cancel)
}

/// `vm shell`. If standard input is no terminal, the shell reads its commands from there.
pub fn shell(guest: &Guest) -> Result<ExitCode> {
    let login_shell = Program::Words(Vec::new());
    if !io::stdin().is_terminal() {
        return run(guest, login_shell.into());
    }
    // Catch signals, so that the terminal's mode is put back after one too.
    let cancel = interrupt::catch()?;
    let size = terminal::size();
    let job = guest.start_job(terminal::job(login_shell, size), &cancel)?;
    let _raw_mode = RawMode::enter()?;
    let input = job.input();
    thread::Builder::new()
        .spawn(move || terminal::report_resizes(size, |size| input.resize(size)))?;
    carry_until_cancelled(job, &cancel)
}

/// A write to standard output can block for ever, so another thread does the writing while this one
/// watches the token.
fn carry_until_cancelled(job: RunningJob, cancel: &CancelToken) -> Result<ExitCode> {
    let carrier = thread::Builder::new().spawn(|| streams::carry(job))?;
    cancel.wait_until(Duration::MAX, || Ok(carrier.is_finished()))?;
    carrier
        .join()
        .map_err(|_| anyhow!("a thread has panicked"))?
}
