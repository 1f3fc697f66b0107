// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a fabric is to do: its [`Topology`], its [`Workload`]s and its [`ScheduledChange`]s.
//!
//! The lab file's reader makes a [`Scenario`], in which every name is resolved and every limit is
//! checked. A live lab's daemon and the simulator both run it. They report in the same terms too: a
//! [`PortSample`] for each port, and a [`WorkloadReport`] for each workload.

mod profile;
mod reports;
mod sizes;
mod topology;
mod workload;

use cnuas_switch_settings::{GroupChange, Period};
use serde::{Deserialize, Serialize};

pub use profile::{Latency, Occupancy, Profile};
pub use reports::{CompletionTimes, PortSample, WorkloadReport};
pub use sizes::{SizeDistribution, MAX_DISTRIBUTION_POINTS};
pub use topology::{Addresses, Endpoint, Forwarding, Link, SwitchPort, SwitchSpec, Topology};
pub use workload::{
    Arrivals, FlowSizes, Pattern, Rail, Workload, ENDLESS_WORKLOAD, MAX_FLOWS, MAX_OPEN_FLOWS,
    SINK_PORT,
};

/// A fabric, and what happens on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scenario {
    /// The switches, cables and adapters.
    pub topology: Topology,
    /// The traffic.
    pub workloads: Vec<Workload>,
    /// The changes to ports, earliest first.
    pub changes: Vec<ScheduledChange>,
    /// The seed of every random choice.
    pub seed: u64,
}

/// A change to some ports' settings, at a set time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledChange {
    /// The time since the workloads started.
    pub at: Period,
    /// The ports to change.
    pub ports: Vec<SwitchPort>,
    /// Whether the group first goes back to its defaults.
    pub clear: bool,
    /// The group, and the values to set in it.
    pub set: GroupChange,
}
