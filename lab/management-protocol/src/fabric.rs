// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the daemon reports about a fabric of several switches.

use std::net::{Ipv4Addr, Ipv6Addr};

use cnuas_scenario::{PortSample, SwitchPort};
use serde::{Deserialize, Serialize};

/// A switch's route to one adapter, or to another switch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Route {
    /// The name of the adapter or the switch in its lab.
    pub destination: String,
    /// Its IPv4 address.
    pub address: Ipv4Addr,
    /// Its IPv6 address.
    pub address6: Ipv6Addr,
    /// The equally short ways to it. There is none if it cannot be reached.
    pub next_hops: Vec<NextHop>,
}

/// One of the links that a route can take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NextHop {
    /// The ports of the link's cables that are up.
    pub ports: Vec<u8>,
    /// The link's share of the flows.
    pub weight: u16,
}

/// Every port of the daemon at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricSample {
    /// The nanoseconds since the daemon started.
    pub time_ns: u64,
    /// The ports of each switch, in the order of the daemon's `--run-dir` options.
    pub switches: Vec<Vec<PortSample>>,
}

impl FabricSample {
    /// The sample of one port, if there is such a port.
    pub fn port(&self, port: SwitchPort) -> Option<&PortSample> {
        self.switches.get(port.switch)?.get(usize::from(port.port))
    }
}
