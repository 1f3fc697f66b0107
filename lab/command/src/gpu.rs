// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas gpu`. Scripts depend on these spellings.

use anyhow::Result;
use clap::Subcommand;
use cnuas_guest_init::diagnosis::printable;
use cnuas_lab::{GpuSummary, Lab};

use crate::listing::{appendix, print, word};

#[derive(Subcommand)]
pub enum GpuCommand {
    /// List the GPUs with their memory, use and counts, and the processes that use them
    List,
}

pub fn run(lab: &Lab, command: &GpuCommand, json: bool) -> Result<()> {
    match command {
        GpuCommand::List => list(&lab.fabric()?.gpus()?, json),
    }
}

fn list(gpus: &[GpuSummary], json: bool) -> Result<()> {
    let headings = [
        "GUEST",
        "GPU",
        "ID",
        "SMS",
        "MEMORY",
        "USED",
        "BUSY",
        "LAUNCHES",
        "BYTES IN",
        "BYTES OUT",
        "LINK",
    ];
    print(json, gpus, headings, |gpu| {
        let report = &gpu.report;
        [
            word(&gpu.guest),
            word(gpu.index),
            word(report.gpu_id),
            word(report.sm_count),
            mib(report.memory_bytes),
            mib(report.memory_used_bytes),
            format!("{}%", report.utilization_percent),
            word(report.launches),
            word(report.bytes_to_device),
            word(report.bytes_to_host),
            word(
                report
                    .link
                    .link_port
                    .map(|_| if report.link.link_up { "up" } else { "down" }),
            ),
        ]
    })?;
    match json {
        true => Ok(()),
        false => processes(gpus),
    }
}

fn processes(gpus: &[GpuSummary]) -> Result<()> {
    let rows = gpus.iter().flat_map(|gpu| {
        gpu.report.processes.iter().map(|process| {
            [
                word(&gpu.guest),
                word(gpu.index),
                word(gpu.report.gpu_id),
                word(process.pid),
                mib(process.memory_used_bytes),
                // The guest chooses this name. In the last column, it cannot pose as another value.
                printable(&process.name),
            ]
        })
    });
    let headings = ["GUEST", "GPU", "ID", "PID", "USED", "PROCESS"];
    appendix(headings, rows.collect())
}

/// Rounds up, so that a small allocation does not show as none.
fn mib(bytes: u64) -> String {
    format!("{}M", bytes.div_ceil(1 << 20))
}
