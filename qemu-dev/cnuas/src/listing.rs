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
use crate::names::Name;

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

/// Numbers or names with commas between; `-` for none.
pub fn list(items: impl IntoIterator<Item: Serialize>) -> String {
    let words: Vec<_> = items.into_iter().map(word).collect();
    word((!words.is_empty()).then(|| words.join(",")))
}

/// Prints `rows` as JSON, or as a table with the `cells` of each.
pub fn print<T: Serialize, const N: usize>(
    json: bool,
    rows: &[T],
    headings: [&str; N],
    cells: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if json {
        return line(serde_json::to_string_pretty(rows)?);
    }
    table(headings, rows.iter().map(cells))
}

fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut out = TabWriter::new(io::stdout());
    writeln!(out, "{}", headings.join("\t"))?;
    for row in rows {
        writeln!(out, "{}", row.join("\t"))?;
    }
    Ok(out.flush()?)
}

/// Prints a further table below a first, unless it is empty.
pub fn appendix<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    line("")?;
    table(headings, rows)
}

/// Writes a line to standard output. Unlike `println!`, it survives a closed pipe.
pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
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
            switch_pid: lab.switch_process(0).running().map(|switch| switch.pid()),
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
        switch: Option<Name>,
    }
    let switches = lab.switch_names();
    let row = |guest: &guest::Guest| Row {
        name: guest.name().to_string(),
        state: guest.state(),
        port: guest.plan.seat.port,
        address: guest.plan.vm.address(),
        mac: guest.plan.vm.mac().to_string(),
        pid: guest.qemu().running().map(|qemu| qemu.pid()),
        switch: switches.get(guest.plan.seat.switch).cloned(),
    };
    let rows: Vec<_> = lab.guests().iter().map(row).collect();
    let headings = ["NAME", "STATE", "PORT", "ADDRESS", "MAC", "PID", "SWITCH"];
    print(json, &rows, headings, |row| {
        [
            word(&row.name),
            word(row.state),
            word(row.port),
            word(row.address),
            word(&row.mac),
            word(row.pid),
            word(&row.switch),
        ]
    })
}
