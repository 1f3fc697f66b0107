// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Patterns of traffic between simulated hosts.

use std::fmt::{self, Display};
use std::str::FromStr;

use cnuas_switch_settings::{Amount, Invalid, Period};
use serde::{Deserialize, Serialize};

use crate::SizeDistribution;

/// The most flows in all of a scenario's workloads.
pub const MAX_FLOWS: u64 = 1 << 21;

/// The most flows that an adapter sends at once. Further ones wait for their turn.
pub const MAX_OPEN_FLOWS: u16 = 64;

/// The rdma_cm port at which a guest's `cnuas-sink` takes flows.
pub const SINK_PORT: u16 = 18_600;

/// The name of a [`Workload::endless`]. No lab file can give a workload this name.
pub const ENDLESS_WORKLOAD: &str = "(run)";

/// A set of flows. Each flow is one RC queue pair that sends RDMA writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    /// The name in reports.
    pub name: String,
    /// Who sends to whom.
    pub pattern: Pattern,
    /// The pattern runs once among the adapters of each rail.
    pub rails: Vec<Rail>,
    /// The size of each flow. For an all-reduce it is the size of the vector, and for a ping-pong
    /// that of each message.
    pub sizes: FlowSizes,
    /// When the first flow starts.
    pub start: Period,
    /// For [`Pattern::Random`], how long flows keep arriving. Other patterns post nothing more
    /// after this time.
    pub duration: Option<Period>,
    /// How many flows run side by side: between each pair of hosts, or for an all-to-all from each
    /// host.
    pub parallel: u16,
    /// How many times a ping-pong goes there and back.
    pub rounds: u32,
    /// The length of the longest write, in bytes.
    pub message: u32,
    /// The path MTU, in bytes.
    pub mtu: u16,
    /// The Ethernet priority, or the InfiniBand service level.
    pub priority: u8,
    /// The queue pairs' `timeout` attribute.
    pub timeout: u8,
}

/// The adapters that take part in a workload on one rail, as indices of endpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rail {
    /// The adapters that send.
    pub senders: Vec<usize>,
    /// The adapters that receive. In a pattern among peers, these are the senders.
    pub receivers: Vec<usize>,
    /// For [`Pattern::Random`], how flows arrive at each sender.
    pub arrivals: Vec<Arrivals>,
}

/// A Poisson process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrivals {
    /// The mean number of flows in a second.
    pub per_second: f64,
}

/// Where the sizes of flows come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FlowSizes {
    /// All flows have this size.
    Fixed(Amount),
    /// Each flow draws its size.
    Drawn(SizeDistribution),
}

impl FlowSizes {
    /// The mean size in bytes.
    pub fn mean(&self) -> f64 {
        match self {
            Self::Fixed(size) => size.bytes() as f64,
            Self::Drawn(distribution) => distribution.mean(),
        }
    }
}

/// Who sends to whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// The nth sender sends to the nth receiver. A single sender sends to all.
    Flow,
    /// All senders send to one receiver.
    Incast,
    /// Each host sends to one other host and receives from one, chosen at random.
    Permutation,
    /// Each host sends to every other, starting with the next.
    AllToAll,
    /// The hosts pass the parts of a vector round a ring: once to reduce it, and once to gather it.
    RingAllreduce,
    /// Two hosts take turns to send one message.
    PingPong,
    /// Flows arrive at random times, for random receivers.
    Random,
}

impl Pattern {
    /// Every pattern.
    pub const ALL: [Self; 7] = [
        Self::Flow,
        Self::Incast,
        Self::Permutation,
        Self::AllToAll,
        Self::RingAllreduce,
        Self::PingPong,
        Self::Random,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Flow => "flow",
            Self::Incast => "incast",
            Self::Permutation => "permutation",
            Self::AllToAll => "all-to-all",
            Self::RingAllreduce => "ring-allreduce",
            Self::PingPong => "ping-pong",
            Self::Random => "random",
        }
    }
}

impl Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    /// Case, hyphens, underscores and spaces do not matter.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let letters = |text: &str| text.trim().to_lowercase().replace(['-', '_', ' '], "");
        let found = Self::ALL
            .into_iter()
            .find(|it| letters(it.name()) == letters(text));
        let names = Self::ALL.map(Self::name).join(", ");
        found.ok_or_else(|| Invalid(format!("{text:?} is not a pattern: {names}")))
    }
}

impl Workload {
    /// A flow for each pair of a sender and a receiver, too long to end by itself. Its `timeout` of
    /// 268 ms lets it outlast heavy loss.
    pub fn endless(flows: &[[usize; 2]]) -> Self {
        let (senders, receivers) = flows.iter().map(|&[from, to]| (from, to)).unzip();
        Self {
            name: ENDLESS_WORKLOAD.into(),
            pattern: Pattern::Flow,
            rails: vec![Rail {
                senders,
                receivers,
                arrivals: Vec::new(),
            }],
            sizes: FlowSizes::Fixed(Amount::MAX),
            start: Period::ZERO,
            duration: None,
            parallel: 1,
            rounds: 1,
            message: 64 << 10,
            mtu: 4096,
            priority: 0,
            timeout: 16,
        }
    }

    /// How many flows the workload has. For [`Pattern::Random`] it is the mean.
    pub fn flow_count(&self) -> f64 {
        let (parallel, seconds) = (
            f64::from(self.parallel),
            self.duration.unwrap_or_default().get().as_secs_f64(),
        );
        let on_rail = |rail: &Rail| {
            let hosts = rail.senders.len().max(rail.receivers.len()) as f64;
            match self.pattern {
                Pattern::AllToAll => hosts * (hosts - 1.0),
                Pattern::Random => rail.arrivals.iter().map(|it| it.per_second * seconds).sum(),
                _ => hosts * parallel,
            }
        };
        self.rails.iter().map(on_rail).sum()
    }
}
