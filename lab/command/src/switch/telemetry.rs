// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The listings of what a switch and its adapters have counted and learned.

use anyhow::Result;
use cnuas_lab::{Fabric, OnSwitch, PortName, Switch};
use cnuas_management_protocol::{PortReport, PriorityCounters};

use super::rates::in_units;
use super::PortColumn;
use crate::listing::{self, word};

/// The LINK column: `up`, `down` or `blocked`, or on InfiniBand the port's state.
pub fn link(port: &PortReport) -> String {
    match &port.infiniband {
        Some(infiniband) => word(infiniband.state),
        None if port.blocked => word("blocked"),
        None => word(port.link),
    }
}

/// One of a port's counters, over all priorities.
pub fn total(port: &PortReport, counter: fn(&PriorityCounters) -> u64) -> u64 {
    port.priorities.iter().map(counter).sum()
}

pub(super) fn ports(fabric: &Fabric, name: Option<&PortName>, json: bool) -> Result<()> {
    let chosen = name.unwrap_or(&PortName::ALL);
    let (ports, column) = (
        fabric.ports(chosen)?,
        PortColumn::for_ports(fabric, chosen)?,
    );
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
    listing::print(json, &ports, headings, |row| {
        let (port, counters) = (&row.report, &row.report.counters);
        [
            column.cell(row.switch.as_ref(), port.port),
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
            word(row.plugged_in.as_ref().or(port.target.as_ref())),
        ]
    })?;
    if json {
        return Ok(());
    }
    if name.is_some() {
        let is_all = matches!(chosen, PortName::Numbered(_, None));
        priorities(&ports, column, !is_all)?;
    }
    drops_and_faults(&ports, column)
}

fn priorities(ports: &[OnSwitch<PortReport>], column: PortColumn, with_idle: bool) -> Result<()> {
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
    let mut rows = Vec::new();
    for OnSwitch { switch, report, .. } in ports {
        for it in &report.priorities {
            let counts = [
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
            ];
            if with_idle || counts.iter().any(|&count| count > 0) {
                let names = [column.cell(switch.as_ref(), report.port), word(it.priority)];
                let mut cells = names.into_iter().chain(counts.map(word));
                rows.push(headings.map(|_| cells.next().unwrap_or_default()));
            }
        }
    }
    listing::appendix(headings, rows)
}

/// Prints how many frames were dropped for each reason, and how many each kind of fault harmed.
fn drops_and_faults(ports: &[OnSwitch<PortReport>], column: PortColumn) -> Result<()> {
    let mut rows = Vec::new();
    for OnSwitch { switch, report, .. } in ports {
        let drops = report.counters.drops.iter();
        let drops = drops.map(|(reason, &count)| (format!("dropped: {reason}"), count));
        for (fate, count) in drops.chain(report.counters.faults.clone()) {
            if count > 0 {
                rows.push([column.cell(switch.as_ref(), report.port), word(count), fate]);
            }
        }
    }
    listing::appendix(["PORT", "FRAMES", "FATE"], rows)
}

pub(super) fn fdb(switch: &Switch, json: bool) -> Result<()> {
    let headings = ["MAC", "VLAN", "PORT", "AGE"];
    listing::print(json, &switch.fdb()?, headings, |entry| {
        [
            word(&entry.mac),
            word(entry.vlan),
            word(entry.port),
            format!("{} s", entry.age_seconds),
        ]
    })
}

pub(super) fn queue_pairs(fabric: &Fabric, name: Option<&PortName>, json: bool) -> Result<()> {
    let chosen = name.unwrap_or(&PortName::ALL);
    let (rows, column) = (
        fabric.queue_pairs(chosen)?,
        PortColumn::for_ports(fabric, chosen)?,
    );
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
    listing::print(json, &rows, headings, |row| {
        let qp = &row.report;
        [
            column.cell(row.switch.as_ref(), qp.port),
            word(&row.plugged_in),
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
