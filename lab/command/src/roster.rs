// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `lab list` and `vm list`.

use anyhow::Result;
use cnuas_lab::{GuestSummary, Host, Lab};

use crate::listing::{appendix, print, word};

pub fn labs(host: &Host, json: bool) -> Result<()> {
    let rows: Vec<_> = host.labs()?.iter().map(Lab::summary).collect();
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
    let rows = lab.guest_summaries();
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
    })?;
    if !json && rows.iter().any(|row| row.adapters.len() > 1) {
        adapters(&rows)?;
    }
    Ok(())
}

/// The table of all adapters. The table of guests shows only the first adapter of each.
fn adapters(guests: &[GuestSummary]) -> Result<()> {
    let rows = guests.iter().flat_map(|guest| {
        guest.adapters.iter().map(|adapter| {
            [
                word(&guest.name),
                word(&adapter.device),
                word(adapter.port),
                word(adapter.address),
                word(&adapter.mac),
                word(&adapter.switch),
            ]
        })
    });
    appendix(
        ["GUEST", "DEVICE", "PORT", "ADDRESS", "MAC", "SWITCH"],
        rows.collect(),
    )
}
