// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `lab list` and `vm list`.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::accel::Accel;
use crate::guest;
use crate::lab::{self, Lab};
use crate::listing::{print, word};
use crate::names::Name;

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
