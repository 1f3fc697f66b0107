// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The listings of what a switch and its adapters have counted and learned.

use anyhow::Result;
use cnuas_management_protocol::{Holds, Port, PriorityCounters};

use super::rates::in_units;
use super::{Fabric, Switch};
use crate::listing::{self, word};
use crate::names::PortName;

/// One word for how far a port is from carrying data.
pub fn link(port: &Port) -> String {
    match &port.infiniband {
        Some(infiniband) => word(infiniband.state),
        None if port.blocked => word("blocked"),
        None => word(port.link),
    }
}

/// One of a port's counters, over all priorities.
pub fn total(port: &Port, counter: fn(&PriorityCounters) -> u64) -> u64 {
    port.priorities.iter().map(counter).sum()
}

pub(super) fn ports(fabric: &Fabric, name: Option<&PortName>) -> Result<()> {
    let (switch, only) = fabric.find(name)?;
    let ports = switch.ports(only)?;
    let headings = [
        "PORT",
        "ROLE",
        "MODE",
        "HOLDS",
        "LINK",
        "MAC",
        "RX FRAMES",
        "RX BYTES",
        "TX FRAMES",
        "TX BYTES",
        "DROPS",
        "QUEUED",
        "PAUSES",
        "MARKS",
        "PEER",
    ];
    listing::print(fabric.json, &ports, headings, |port| {
        let counters = &port.counters;
        [
            word(port.port),
            word(port.role),
            word(port.mode),
            word(port.holds),
            link(port),
            word(&port.mac),
            word(counters.rx_frames),
            word(counters.rx_bytes),
            word(counters.tx_frames),
            word(counters.tx_bytes),
            word(counters.drops.values().sum::<u64>()),
            word(total(port, |it| it.queued_bytes)),
            word(total(port, |it| it.rx_pauses + it.tx_pauses)),
            word(total(port, |it| it.marks)),
            word(switch.peer(port.port).or(port.target.clone())),
        ]
    })?;
    if fabric.json {
        return Ok(());
    }
    if name.is_some() {
        priorities(&ports, only.is_some())?;
    }
    mishaps(&ports)
}

fn priorities(ports: &[Port], with_idle: bool) -> Result<()> {
    let headings = [
        "PORT",
        "PRIORITY",
        "RX FRAMES",
        "RX BYTES",
        "TX FRAMES",
        "TX BYTES",
        "QUEUED",
        "PEAK",
        "RX PAUSES",
        "TX PAUSES",
        "MARKS",
        "DROPS",
    ];
    let rows = ports.iter().flat_map(|port| {
        port.priorities.iter().map(|it| {
            [
                port.port.into(),
                it.priority.into(),
                it.rx_frames,
                it.rx_bytes,
                it.tx_frames,
                it.tx_bytes,
                it.queued_bytes,
                it.peak_queued_bytes,
                it.rx_pauses,
                it.tx_pauses,
                it.marks,
                it.drops.values().sum(),
            ]
        })
    });
    let rows = rows.filter(|[_, _, counts @ ..]| with_idle || counts.iter().any(|&it| it > 0));
    listing::appendix(headings, rows.map(|row| row.map(word)).collect())
}

/// The frames that were dropped, by reason, and those that a fault harmed.
fn mishaps(ports: &[Port]) -> Result<()> {
    let rows = ports.iter().flat_map(|port| {
        let drops = port.counters.drops.iter();
        let drops = drops.map(|(reason, count)| (format!("dropped: {reason}"), count));
        let faults = port
            .counters
            .faults
            .iter()
            .map(|(harm, count)| (harm.clone(), count));
        let all = drops.chain(faults).filter(|(_, count)| **count > 0);
        all.map(|(fate, count)| [word(port.port), word(count), fate])
    });
    listing::appendix(["PORT", "FRAMES", "FATE"], rows.collect())
}

pub(super) fn fdb(switch: &Switch) -> Result<()> {
    let headings = ["MAC", "VLAN", "PORT", "AGE"];
    listing::print(
        switch.fabric.json,
        &switch.client.fdb()?,
        headings,
        |entry| {
            [
                word(&entry.mac),
                word(entry.vlan),
                word(entry.port),
                format!("{} s", entry.age_seconds),
            ]
        },
    )
}

pub(super) fn queue_pairs(fabric: &Fabric, name: Option<&PortName>) -> Result<()> {
    let (switch, only) = fabric.find(name)?;
    let mut rows = Vec::new();
    for port in switch.ports(only)? {
        if port.holds == Holds::Nic || only.is_some() {
            rows.extend(switch.client.queue_pairs(port.port)?);
        }
    }
    let headings = [
        "PORT",
        "GUEST",
        "QPN",
        "TYPE",
        "STATE",
        "PEER",
        "PEER QPN",
        "SEND PSN",
        "RECEIVE PSN",
        "PRIORITY",
        "RATE",
        "RETRIES LEFT",
        "RNR LEFT",
        "LAST ERROR",
    ];
    listing::print(fabric.json, &rows, headings, |qp| {
        [
            word(qp.port),
            word(switch.peer(qp.port)),
            word(qp.qpn),
            word(&qp.service),
            word(if qp.destroyed { "destroyed" } else { &qp.state }),
            word(&qp.peer_address),
            word(qp.peer_qpn),
            word(qp.send_psn),
            word(qp.receive_psn),
            word(qp.priority),
            word(qp.rate.map(|rate| in_units(rate as f64, "bit/s"))),
            word(qp.retries_left),
            word(qp.rnr_retries_left),
            word(&qp.last_error),
        ]
    })
}
