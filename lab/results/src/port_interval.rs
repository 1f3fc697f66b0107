// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a port did between two samples. Scripts depend on these fields.

use std::borrow::Cow;
use std::time::Duration;

use cnuas_scenario::PortSample;
use serde::Serialize;

/// One switch port during one interval: a line of `ports.csv`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PortInterval<'a> {
    /// The end of the interval.
    pub time_us: f64,
    /// The port, such as `leaf1:8`.
    pub port: Cow<'a, str>,
    /// What is plugged into it.
    pub peer: Cow<'a, str>,
    /// What the peer sent.
    pub rx_gbps: f64,
    /// What the switch sent.
    pub tx_gbps: f64,
    /// The bytes that wait to leave, at the end.
    pub queued_bytes: u64,
    /// Whether frames wait for the end of a pause or for credit, at the end.
    pub paused: bool,
    /// The pause frames that the switch sent.
    pub pauses: u64,
    /// The frames that left with a congestion mark.
    pub marks: u64,
    /// The frames that were dropped.
    pub drops: u64,
    /// Whether the link is up, at the end.
    pub link_up: bool,
    /// The rate that the link is shaped to, at the end.
    pub link_gbps: Option<f64>,
}

impl<'a> PortInterval<'a> {
    /// The interval between two samples, each with its time. The second must be the later one.
    pub fn between(
        port: Cow<'a, str>,
        peer: Cow<'a, str>,
        [(start, before), (end, after)]: [(Duration, &PortSample); 2],
    ) -> Self {
        let nanos = end.saturating_sub(start).as_nanos().max(1) as f64;
        let gbps =
            |from: u64, to: u64| (8e6 * to.saturating_sub(from) as f64 / nanos).round() / 1e6;
        Self {
            time_us: end.as_nanos() as f64 / 1000.0,
            port,
            peer,
            rx_gbps: gbps(before.rx_bytes, after.rx_bytes),
            tx_gbps: gbps(before.tx_bytes, after.tx_bytes),
            queued_bytes: after.queued_bytes,
            paused: after.is_paused,
            pauses: after.pauses.saturating_sub(before.pauses),
            marks: after.marks.saturating_sub(before.marks),
            drops: after.drops.saturating_sub(before.drops),
            link_up: after.is_up,
            link_gbps: after.rate.map(|bits| bits as f64 / 1e9),
        }
    }
}

/// One switch port over the whole time: an element of `ports.json`. Each list has that field of each
/// interval.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PortHistory {
    port: String,
    peer: String,
    time_us: Vec<f64>,
    rx_gbps: Vec<f64>,
    tx_gbps: Vec<f64>,
    queued_bytes: Vec<u64>,
    paused: Vec<bool>,
    pauses: Vec<u64>,
    marks: Vec<u64>,
    drops: Vec<u64>,
    link_up: Vec<bool>,
    link_gbps: Vec<Option<f64>>,
}

impl PortHistory {
    pub(crate) fn new<'a>(
        port: &str,
        peer: &str,
        rows: impl Iterator<Item = PortInterval<'a>>,
    ) -> Self {
        let rows = Vec::from_iter(rows);
        Self {
            port: port.into(),
            peer: peer.into(),
            time_us: rows.iter().map(|it| it.time_us).collect(),
            rx_gbps: rows.iter().map(|it| it.rx_gbps).collect(),
            tx_gbps: rows.iter().map(|it| it.tx_gbps).collect(),
            queued_bytes: rows.iter().map(|it| it.queued_bytes).collect(),
            paused: rows.iter().map(|it| it.paused).collect(),
            pauses: rows.iter().map(|it| it.pauses).collect(),
            marks: rows.iter().map(|it| it.marks).collect(),
            drops: rows.iter().map(|it| it.drops).collect(),
            link_up: rows.iter().map(|it| it.link_up).collect(),
            link_gbps: rows.iter().map(|it| it.link_gbps).collect(),
        }
    }
}
