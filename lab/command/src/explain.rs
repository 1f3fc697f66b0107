// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas explain`: a lab's recent failures and stalls, each with its cause.

use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use cnuas_diagnostics::Number;
use cnuas_lab::{parse_since, Explanations, Lab, LabName, Name, VendorError};

use crate::host;
use crate::listing::{line, note};

/// How many entries are printed as text. The first failure usually causes the others, so a failed
/// run shows the first ones, and a running lab the latest.
const SHOWN: usize = 20;

#[derive(Args)]
pub struct ExplainArguments {
    /// Only what concerns this guest, at either end
    guest: Option<Name>,
    /// Only what has happened since then, like 30s or 2027-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<SystemTime>,
    /// Print all entries, and not just the latest 20
    #[arg(long)]
    all: bool,
    /// Say what a completion's vendor_err means; this needs no lab
    #[arg(long, value_name = "CODE", conflicts_with_all = ["guest", "since", "all"])]
    vendor_err: Option<Number>,
}

pub fn run(name: &LabName, arguments: &ExplainArguments, json: bool) -> Result<()> {
    if let Some(Number(code)) = arguments.vendor_err {
        return explain_code(code, json);
    }
    let lab = host()?.lab(name)?;
    let mut found = match &arguments.guest {
        Some(guest) => lab.guest(guest)?.explain(arguments.since)?,
        None => lab.explain(arguments.since)?,
    };
    warn_of_forgotten(&found);
    if json {
        return line(serde_json::to_string_pretty(&found.entries)?);
    }
    let hidden = found.entries.len().saturating_sub(SHOWN);
    if hidden > 0 && !arguments.all {
        found.entries.drain(..hidden);
        note(format_args!("--all shows {hidden} earlier entries.\n"));
    }
    match found.entries.is_empty() {
        true => line("No failure, drop or stall has been seen."),
        false => line(found.to_string().trim_end()),
    }
}

fn explain_code(code: u32, json: bool) -> Result<()> {
    let meaning = VendorError::of(code)?;
    if json {
        return line(serde_json::to_string_pretty(&[meaning])?);
    }
    let VendorError {
        cause,
        text,
        remedy,
        ..
    } = meaning;
    line(format_args!(
        "{code:#x}  {cause}\n    Cause:   {text}\n    Remedy:  {remedy}"
    ))
}

fn warn_of_forgotten(found: &Explanations) {
    if found.forgotten > 0 {
        note(format_args!(
            "The adapters have had to forget {} older incidents.",
            found.forgotten
        ));
    }
}

/// Prints what has gone wrong in the lab of a `lab run`. Returns whether it is sure that nothing has.
pub fn after_run(lab: &Lab, is_checked: bool) -> bool {
    let mut found = match lab.explain(None) {
        Ok(found) => found,
        Err(error) => {
            note(format_args!(
                "warning: cannot ask the lab what has failed: {error:#}"
            ));
            return false;
        }
    };
    if found.entries.is_empty() {
        if is_checked {
            note("--check has found nothing.");
        }
        return true;
    }
    let hidden = found
        .entries
        .drain(found.entries.len().min(SHOWN)..)
        .count();
    note(format_args!(
        "\ncnuas explain:\n\n{}\n",
        found.to_string().trim_end()
    ));
    if hidden > 0 {
        note(format_args!(
            "{hidden} later entries are left out; --artifacts keeps them all."
        ));
    }
    warn_of_forgotten(&found);
    false
}
