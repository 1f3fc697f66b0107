// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Timing profiles: what requests, packets and bytes cost in an adapter, and a switch's latency.

use cnuas_switch_settings::Invalid;
use serde::{Deserialize, Serialize};

/// The highest cost for a request or a packet, in nanoseconds.
const MAX_COST: f64 = 1e8;
/// The highest cost for a byte, in nanoseconds.
const MAX_BYTE_COST: f64 = 1e4;

/// The costs of one kind of hardware. With the default profile, only cables and queues take time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The measurements that the profile was fitted to.
    pub source: String,
    /// The longest message that is posted inline, and so needs no fetch.
    pub inline_bytes: u32,
    /// The costs that delay one message, and do not hold up the next.
    pub latency: Latency,
    /// The costs that keep the adapter from sending the next packet.
    pub occupancy: Occupancy,
}

/// Delays, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Latency {
    /// For each request: its doorbell, and the completion at the far end.
    pub request_ns: f64,
    /// For each request that is not inline: reading its data from memory.
    pub fetch_ns: f64,
    /// For each byte of a packet: crossing the bus at both ends.
    pub byte_ns: f64,
    /// For each switch that a packet crosses.
    pub switch_ns: f64,
}

/// Times for which the adapter is busy, in nanoseconds. They overlap the packet's time on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Occupancy {
    /// For the first packet of each request. It overlaps that packet's other costs.
    pub request_ns: f64,
    /// For each packet.
    pub packet_ns: f64,
    /// For each byte of a packet.
    pub byte_ns: f64,
}

impl Profile {
    /// Refuses a cost that is negative or absurd.
    pub fn check(&self) -> Result<(), Invalid> {
        let Self {
            latency, occupancy, ..
        } = self;
        for (name, cost, most) in [
            ("latency.request_ns", latency.request_ns, MAX_COST),
            ("latency.fetch_ns", latency.fetch_ns, MAX_COST),
            ("latency.byte_ns", latency.byte_ns, MAX_BYTE_COST),
            ("latency.switch_ns", latency.switch_ns, MAX_COST),
            ("occupancy.request_ns", occupancy.request_ns, MAX_COST),
            ("occupancy.packet_ns", occupancy.packet_ns, MAX_COST),
            ("occupancy.byte_ns", occupancy.byte_ns, MAX_BYTE_COST),
        ] {
            if !(0.0..=most).contains(&cost) {
                return Err(Invalid(format!("{name} must be from 0 to {most}")));
            }
        }
        Ok(())
    }
}
