// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas workload`: the traffic of a live lab's simulated hosts.

use anyhow::Result;
use clap::Subcommand;
use cnuas_lab::{Fabric, Name};
use cnuas_scenario::{CompletionTimes, WorkloadReport};

use crate::interrupt;
use crate::listing::{self, word};

#[derive(Subcommand)]
pub enum WorkloadCommand {
    /// List the workloads, with their goodput and flow completion times
    List,
    /// Start workloads from their beginning, in place of those that run
    Start {
        /// The workloads [default: all]
        names: Vec<Name>,
    },
    /// Wait until all flows have ended, and then list the workloads
    Wait,
    /// End all flows
    Stop,
}

pub fn run(fabric: &Fabric, command: WorkloadCommand, json: bool) -> Result<()> {
    match command {
        WorkloadCommand::List => print(&fabric.workloads()?, json),
        WorkloadCommand::Start { names } => Ok(fabric.start_workloads(&names)?),
        WorkloadCommand::Wait => {
            let ended =
                || Ok(Some(fabric.workloads()?).filter(|all| all.iter().all(|it| !it.running)));
            print(&interrupt::catch()?.poll(ended)?, json)
        }
        WorkloadCommand::Stop => Ok(fabric.stop_workloads()?),
    }
}

/// A time in the unit that suits it, with four significant digits or more.
pub fn time(microseconds: f64) -> String {
    match microseconds {
        ..1e3 => format!("{microseconds:.2}us"),
        ..1e6 => format!("{:.3}ms", microseconds / 1e3),
        _ => format!("{:.3}s", microseconds / 1e6),
    }
}

pub fn print(reports: &[WorkloadReport], json: bool) -> Result<()> {
    let headings = [
        "WORKLOAD", "FLOWS", "FINISHED", "FAILED", "TIME", "GBIT/S", "FCT MIN", "MEDIAN", "99%",
        "MAX",
    ];
    listing::print(json, reports, headings, |it| {
        let fct = |pick: fn(CompletionTimes) -> f64| word(it.fct_us.map(pick).map(time));
        [
            it.name.clone(),
            word(it.flows),
            word(it.finished),
            word(it.failed),
            time(it.elapsed_us),
            format!("{:.3}", it.goodput_gbps),
            fct(|it| it.min),
            fct(|it| it.p50),
            fct(|it| it.p99),
            fct(|it| it.max),
        ]
    })?;
    warn_of_failures(reports);
    Ok(())
}

pub fn warn_of_failures(reports: &[WorkloadReport]) {
    let warning = |it: &WorkloadReport| {
        Some(format!(
            "{} of the flows of {} have failed: {}",
            it.failed,
            it.name,
            it.failure.as_ref()?
        ))
    };
    listing::warn(&Vec::from_iter(reports.iter().filter_map(warning)));
}
