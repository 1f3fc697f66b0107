// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Running the simulator, which is a program of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cnuas_results::job::{Calibration, Fit, Job, Message, Outcome, Simulation};

use crate::error::{Context, WithKind};
use crate::manifest::{Manifest, REBUILD};
use crate::{CancelToken, ErrorKind, Host, Result};

/// How often a wait for the simulator checks its cancel token.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What a simulation reports while it runs.
#[derive(Clone, Debug, PartialEq)]
pub enum SimulationProgress {
    /// Something may not be as the user meant, but the run goes on.
    Warning(String),
    /// How far the run has come.
    Advanced {
        /// From 0 to 1.
        fraction: f64,
        /// The virtual time since the workloads started.
        time_us: f64,
    },
}

/// Ends the simulator when it is dropped.
struct Simulator(Child);

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Host {
    /// Runs a lab file in virtual time, and writes its results. This needs no lab and no guest.
    pub fn simulate(
        &self,
        job: Simulation,
        cancel: &CancelToken,
        progress: &dyn Fn(SimulationProgress),
    ) -> Result<Outcome> {
        match self.run_simulator(&Job::Simulate(job), cancel, progress)? {
            Message::Simulated(outcome) => Ok(outcome),
            _ => bail!(Internal, "the simulator gave a wrong answer"),
        }
    }

    /// Fits a timing profile to perftest's output.
    pub fn calibrate(
        &self,
        job: Calibration,
        cancel: &CancelToken,
        progress: &dyn Fn(SimulationProgress),
    ) -> Result<Fit> {
        match self.run_simulator(&Job::Calibrate(job), cancel, progress)? {
            Message::Calibrated(fit) => Ok(fit),
            _ => bail!(Internal, "the simulator gave a wrong answer"),
        }
    }

    /// Returns the message that ends the job.
    fn run_simulator(
        &self,
        job: &Job,
        cancel: &CancelToken,
        progress: &dyn Fn(SimulationProgress),
    ) -> Result<Message> {
        let job = serde_json::to_string(job).with_kind(ErrorKind::InvalidInput)?;
        let child = Manifest::load(self)?
            .simulator
            .command()
            .arg(job)
            // With huge pages for its heap, a large simulation runs a tenth faster.
            .env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
            .stdout(Stdio::piped())
            .spawn();
        let child = child
            .with_kind(ErrorKind::Installation)
            .context(format_args!("cannot run the simulator ({REBUILD})"))?;
        let mut simulator = Simulator(child);
        let lines = simulator
            .0
            .stdout
            .take()
            .into_iter()
            .flat_map(|it| BufReader::new(it).lines());
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            lines
                .map_while(|line| line.ok())
                .try_for_each(|line| sender.send(line))
        })?;
        loop {
            cancel.check()?;
            let line = match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => bail!(
                    Unavailable,
                    "the simulator ended early ({})",
                    simulator.0.wait()?
                ),
            };
            match serde_json::from_str(&line).with_kind(ErrorKind::Internal)? {
                Message::Warning(text) => progress(SimulationProgress::Warning(text)),
                Message::Progress { fraction, time_us } => {
                    progress(SimulationProgress::Advanced { fraction, time_us })
                }
                Message::Failed(cause) => bail!(InvalidInput, "{cause}"),
                last => return Ok(last),
            }
        }
    }
}
