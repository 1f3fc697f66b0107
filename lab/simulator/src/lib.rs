// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The simulator: a lab file's switches and hosts in the fabric engine, on a virtual clock.
//! `docs/simulation.md` is its manual, and [`cnuas_results::job`] its interface.

mod calibration;
mod capture;
mod fabric;
mod flows;
pub mod overrides;
mod profiles;
mod run;
mod settings;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use cnuas_results::job::{Job, Message};

pub use calibration::perftest::Measurements;

/// Tells the caller something. It fails if the caller has gone, and that ends the job.
type Reporter<'a> = &'a dyn Fn(Message) -> Result<()>;

/// Runs the program.
pub fn main() -> ExitCode {
    let report = |message| {
        Ok(writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&message)?
        )?)
    };
    let outcome = run_job(&report).unwrap_or_else(|error| Message::Failed(format!("{error:#}")));
    let has_failed = matches!(outcome, Message::Failed(_));
    ExitCode::from(u8::from(report(outcome).is_err() || has_failed))
}

fn run_job(report: Reporter) -> Result<Message> {
    let argument = std::env::args_os().nth(1).unwrap_or_default();
    let job = serde_json::from_slice(argument.as_encoded_bytes())
        .context("use `cnuas sim`, which runs this program")?;
    match job {
        Job::Simulate(job) => run::simulate(&job, report).map(Message::Simulated),
        Job::Calibrate(job) => calibration::calibrate(&job, report).map(Message::Calibrated),
    }
}
