// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `system health`, `system inventory` and `system versions`.

use std::process::ExitCode;

use anyhow::Result;
use cnuas_lab::{Host, LabName};

use crate::listing::{print, word};
use crate::print_progress;

pub fn health(host: &Host, only: Option<&LabName>, json: bool) -> Result<ExitCode> {
    let checks = host.health(only)?;
    print(json, &checks, ["SUBJECT", "STATE", "FINDING"], |check| {
        let (state, finding) = match &check.remedy {
            None => ("ok", check.finding.clone()),
            Some(remedy) => ("FAULT", format!("{}; {remedy}", check.finding)),
        };
        [check.subject.clone(), state.into(), finding]
    })?;
    let healthy = checks.iter().all(|check| check.ok);
    Ok(ExitCode::from(u8::from(!healthy)))
}

pub fn inventory(host: &Host, only: Option<&LabName>, json: bool) -> Result<()> {
    let headings = [
        "LAB", "KIND", "NAME", "PORT", "GUID", "MAC", "LAYER", "STATE", "LID", "QPS",
    ];
    print(
        json,
        &host.inventory(only, &print_progress)?,
        headings,
        |item| {
            [
                word(&item.lab),
                word(item.kind),
                word(&item.label),
                word(item.port.map(|port| format!("{}:{port}", item.switch))),
                word(&item.guid),
                word(&item.mac),
                word(item.layer),
                word(item.state),
                word(item.lid),
                word(item.queue_pairs),
            ]
        },
    )
}

pub fn versions(host: &Host, only: Option<&LabName>, json: bool) -> Result<()> {
    let rows = host.versions(only, &print_progress)?;
    print(json, &rows, ["PART", "VERSION"], |row| {
        [word(&row.part), word(&row.version)]
    })
}
