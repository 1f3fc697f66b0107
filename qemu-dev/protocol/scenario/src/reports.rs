// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a live lab and a simulation both report.

use serde::{Deserialize, Serialize};

/// A port at one moment. The counts run from the switch's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortSample {
    /// The bytes that the switch has received.
    pub rx_bytes: u64,
    /// The bytes that the switch has sent.
    pub tx_bytes: u64,
    /// The bytes that wait to leave.
    pub queued_bytes: u64,
    /// The pause frames that the switch has sent.
    pub pauses: u64,
    /// The frames that left with a congestion mark.
    pub marks: u64,
    /// The frames that were dropped.
    pub drops: u64,
    /// Whether frames wait because the peer has paused them, or has given no credit.
    pub is_paused: bool,
    /// Whether the port's link is up.
    pub is_up: bool,
    /// The rate that the link is shaped to, in bit/s.
    pub rate: Option<u64>,
}

/// How far a workload has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct WorkloadReport {
    /// The workload's name.
    pub name: String,
    /// The number of its flows.
    pub flows: u64,
    /// The flows that are complete.
    pub finished: u64,
    /// The flows that have failed.
    pub failed: u64,
    /// The cause of the first failure.
    pub failure: Option<String>,
    /// Whether some flow still runs, or waits to start.
    pub running: bool,
    /// The data that has been acknowledged, in bytes.
    pub bytes: u64,
    /// The microseconds from the workload's start to the end of its last flow, or until now.
    pub elapsed_us: f64,
    /// `bytes` over that time, in Gbit/s.
    pub goodput_gbps: f64,
    /// The completion times of the finished flows, if there are any.
    pub fct_us: Option<CompletionTimes>,
}

/// Flow completion times, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CompletionTimes {
    /// The shortest.
    pub min: f64,
    /// The mean.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The longest.
    pub max: f64,
}
