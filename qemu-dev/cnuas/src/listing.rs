// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the command prints: tables for people, JSON for scripts.

use std::fmt::Display;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

use crate::accel::Accel;
use crate::guest;
use crate::lab::{self, Lab};

/// Writes a line to standard error. Unlike `eprintln!`, it survives a terminal that has gone.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// A simple value as JSON spells it, so that tables and JSON agree; `-` for none.
pub fn word(value: impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        Value::Null => "-".into(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Prints `rows` as JSON, or as a table with the `cells` of each.
pub fn print<T: Serialize, const N: usize>(
    json: bool,
    rows: &[T],
    headings: [&str; N],
    cells: impl Fn(&T) -> [String; N],
) -> Result<()> {
    let mut out = TabWriter::new(io::stdout());
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(rows)?)?;
    } else {
        writeln!(out, "{}", headings.join("\t"))?;
        for row in rows {
            writeln!(out, "{}", cells(row).join("\t"))?;
        }
    }
    Ok(out.flush()?)
}

pub fn labs(json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        name: String,
        state: lab::State,
        guests: usize,
        guests_up: usize,
        accel: Option<Accel>,
        folder: PathBuf,
        switch_pid: Option<i32>,
    }
    let row = |lab: &Lab| {
        let guests = lab.guests();
        let up = guests.iter().filter(|g| g.state() == guest::State::Up);
        Row {
            name: lab.name().to_string(),
            state: lab.state(),
            guests: guests.len(),
            guests_up: up.count(),
            accel: lab.settings().ok().map(|settings| settings.accel),
            folder: lab.folder().to_owned(),
            switch_pid: lab.switch_process().running().map(|switch| switch.pid()),
        }
    };
    let rows: Vec<_> = Lab::all()?.iter().map(row).collect();
    let headings = ["NAME", "STATE", "GUESTS UP", "ACCEL", "FOLDER"];
    print(json, &rows, headings, |row| {
        [
            word(&row.name),
            word(row.state),
            format!("{} of {}", row.guests_up, row.guests),
            word(row.accel),
            word(&row.folder),
        ]
    })
}

pub fn guests(lab: &Lab, json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        name: String,
        state: guest::State,
        port: u8,
        address: Ipv4Addr,
        mac: String,
        pid: Option<i32>,
    }
    let row = |guest: &guest::Guest| Row {
        name: guest.vm.to_string(),
        state: guest.state(),
        port: guest.vm.port(),
        address: guest.vm.address(),
        mac: guest.vm.mac(),
        pid: guest.qemu().running().map(|qemu| qemu.pid()),
    };
    let rows: Vec<_> = lab.guests().iter().map(row).collect();
    let headings = ["NAME", "STATE", "PORT", "ADDRESS", "MAC", "PID"];
    print(json, &rows, headings, |row| {
        [
            word(&row.name),
            word(row.state),
            word(row.port),
            word(row.address),
            word(&row.mac),
            word(row.pid),
        ]
    })
}

pub fn ports(lab: &Lab, json: bool) -> Result<()> {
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
    ];
    print(json, &lab.switch().ports()?, headings, |port| {
        let counters = &port.counters;
        [
            word(port.port),
            word(port.role),
            word(port.mode),
            word(port.holds),
            word(port.link),
            word(&port.mac),
            word(counters.rx_frames),
            word(counters.rx_bytes),
            word(counters.tx_frames),
            word(counters.tx_bytes),
            word(counters.drops.values().sum::<u64>()),
        ]
    })
}

pub fn fdb(lab: &Lab, json: bool) -> Result<()> {
    let headings = ["MAC", "VLAN", "PORT", "AGE"];
    print(json, &lab.switch().fdb()?, headings, |entry| {
        [
            word(&entry.mac),
            word(entry.vlan),
            word(entry.port),
            format!("{} s", entry.age_seconds),
        ]
    })
}
