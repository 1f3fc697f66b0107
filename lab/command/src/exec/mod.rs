// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `vm exec`, `vm shell` and the command of `lab run`: clients of a guest's agent.

#[path = "../../../library/src/exec/dialer.rs"]
mod dialer;
#[path = "../../../library/src/exec/relay.rs"]
pub mod relay;
mod streams;
mod terminal;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::{fmt, thread};

use anyhow::{anyhow, ensure, Result};
use cnuas_guest_init::protocol::{Job, MAX_COMMAND_BYTES};

use crate::guest::Guest;
use crate::interrupt;
use dialer::Connection;
pub use dialer::Dialer;
use terminal::RawMode;

/// Why a job's own status cannot be had. The command then exits with [`Broken::STATUS`].
#[derive(Debug)]
pub struct Broken(String);

impl Broken {
    pub const STATUS: u8 = 255;
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Broken {}

/// The job that runs `words`, if they are not too long.
pub fn job(words: Vec<OsString>) -> Result<Job> {
    let bytes = words
        .iter()
        .map(|word| word.len() + 1)
        .sum::<usize>()
        .saturating_sub(1);
    ensure!(
        bytes <= MAX_COMMAND_BYTES,
        "the command is {bytes} bytes long and the limit is {MAX_COMMAND_BYTES}; pass data on standard input"
    );
    Ok(Job::Command(words))
}

/// Runs a job in a guest, once that has booted.
pub fn run(guest: &Guest, job: Job) -> Result<ExitCode> {
    streams::carry(Dialer::new(guest).wait()?, job)
}

/// The same for a caller that catches signals, which end the wait.
pub fn run_interruptibly(guest: &Guest, job: Job) -> Result<ExitCode> {
    carry_interruptibly(Dialer::new(guest).wait()?, job)
}

/// `vm shell`. Without a terminal of its own, the shell reads its commands from standard input.
pub fn shell(guest: &Guest) -> Result<ExitCode> {
    if !io::stdin().is_terminal() {
        return run(guest, Job::Command(Vec::new()));
    }
    let connection = Dialer::new(guest).wait()?;
    // The terminal's mode must be put back after a signal too.
    interrupt::catch()?;
    let _raw_mode = RawMode::enter()?;
    carry_interruptibly(connection, terminal::job())
}

/// A write to standard output can block for ever, so another thread does those.
fn carry_interruptibly(connection: Connection, job: Job) -> Result<ExitCode> {
    let carrier = thread::Builder::new().spawn(|| streams::carry(connection, job))?;
    interrupt::poll(|| Ok(carrier.is_finished().then_some(())))?;
    carrier
        .join()
        .map_err(|_| anyhow!("a thread has panicked"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_past_the_limit_is_refused() {
        let command = |bytes| job(vec!["x".repeat(bytes).into(), "y".into()]);
        assert!(command(MAX_COMMAND_BYTES - 2).is_ok());
        let error = command(MAX_COMMAND_BYTES - 1).unwrap_err();
        assert!(error.to_string().contains("the limit is 100000"));
    }
}
