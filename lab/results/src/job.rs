// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The simulator takes one [`Job`] as JSON in its only argument, and writes a [`Message`] on each
//! line of its standard output.

use std::path::PathBuf;

use cnuas_scenario::{Profile, WorkloadReport};
use cnuas_switch_settings::{Period, Rate};
use serde::{Deserialize, Serialize};

/// What the simulator is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Answered with a [`Message::Simulated`].
    Simulate(Simulation),
    /// Answered with a [`Message::Calibrated`].
    Calibrate(Calibration),
}

/// A run of a lab file in virtual time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Simulation {
    /// The lab file.
    pub file: PathBuf,
    /// A file to read in its place. `file` then gives only the name, and the start of relative paths.
    pub content: Option<PathBuf>,
    /// Keys to set in place of the file's, each like `workload.size=4MiB`.
    pub set: Vec<String>,
    /// The folder for the results, which is made if need be.
    pub output: PathBuf,
    /// The names of the ports whose frames to capture.
    pub capture: Vec<String>,
}

/// The fit of a timing profile to measurements.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calibration {
    /// Files with perftest's output.
    pub files: Vec<PathBuf>,
    /// The data rate of the measured link.
    pub rate: Rate,
    /// The latency of the one switch between the measured hosts.
    pub switch_latency: Period,
    /// Where the measurements come from.
    pub source: String,
}

/// What the simulator says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// Something may not be as the user meant, but the job goes on.
    Warning(String),
    /// How far a simulation has come.
    Progress {
        /// From 0 to 1.
        fraction: f64,
        /// The virtual time since the workloads started.
        time_us: f64,
    },
    /// A simulation has ended, and its files are written.
    Simulated(Outcome),
    /// A profile has been fitted.
    Calibrated(Fit),
    /// The job has failed for this cause.
    Failed(String),
}

/// The end of a simulation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Outcome {
    /// The results.
    pub summary: Summary,
    /// The real time that the run took, without reading the file, setting up and writing results.
    pub seconds: f64,
}

/// The content of `summary.json`. Scripts depend on these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Summary {
    /// The keys that were set in place of the file's.
    pub set: Vec<String>,
    /// The seed of the random choices.
    pub seed: u64,
    /// The virtual time at which the run ended.
    pub end_us: f64,
    /// Each workload's results.
    pub workloads: Vec<WorkloadReport>,
    /// The packets that left a switch, counted once at each switch.
    pub packets_forwarded: u64,
    /// The frames that switches dropped.
    pub drops: u64,
    /// The pause frames that switches sent.
    pub pauses: u64,
    /// The frames that switches marked.
    pub marks: u64,
    /// The CNPs that hosts received.
    pub cnps: u64,
    /// The packets that hosts sent again.
    pub retransmissions: u64,
    /// The most bytes that one queue ever held.
    pub peak_queue_bytes: u64,
    /// How often a watchdog emptied a queue.
    pub watchdog_timeouts: u64,
    /// The first PFC deadlocks.
    pub deadlocks: Vec<DeadlockReport>,
}

/// A PFC deadlock, as the samples of the ports show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DeadlockReport {
    /// The priority that was paused.
    pub priority: u8,
    /// The queues' ports. Each waited for the next, and the last for the first.
    pub cycle: Vec<String>,
    /// The first sample that had the deadlock.
    pub seen_us: f64,
    /// The first later sample without it, if there was one.
    pub broken_us: Option<f64>,
}

/// A fitted profile, and how well such a fit predicts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Fit {
    /// The profile that fits all measurements.
    pub profile: Profile,
    /// That profile as a file.
    pub text: String,
    /// Each measurement.
    pub points: Vec<HeldOutPoint>,
    /// The largest of their errors, without its sign.
    pub worst_error_percent: f64,
}

/// One measurement, and what a simulation gives with a profile that was fitted without its size.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HeldOutPoint {
    /// What was measured.
    pub test: TestKind,
    /// The size of a message.
    pub bytes: u32,
    /// The one-way latency, or the time for each message of a stream.
    pub measured_us: f64,
    /// The same in the simulation. It is `None` for a size that no other can stand in for, such as
    /// the only inline one.
    pub predicted_us: Option<f64>,
    /// By how much the prediction exceeds the measurement.
    pub error_percent: Option<f64>,
}

/// The kind of a perftest program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TestKind {
    /// `ib_send_lat` or `ib_write_lat`.
    Latency,
    /// `ib_send_bw` or `ib_write_bw`.
    Bandwidth,
}
