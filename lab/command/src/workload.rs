// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas workload`: traffic in a live lab.

use anyhow::Result;
use clap::Subcommand;
use cnuas_lab::{Lab, Name, TrafficOptions};
use cnuas_scenario::{CompletionTimes, WorkloadReport};

use crate::listing::{self, word};
use crate::{interrupt, print_progress};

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
    /// Have the guests, and the simulated hosts, send to each other until Ctrl-C
    Run(TrafficOptions),
}

pub fn run(lab: &Lab, command: WorkloadCommand, json: bool) -> Result<()> {
    let fabric = lab.fabric()?;
    match command {
        WorkloadCommand::List => print(&fabric.workloads()?, json),
        WorkloadCommand::Start { names } => Ok(fabric.start_workloads(&names)?),
        WorkloadCommand::Wait => print(&fabric.await_workloads(&interrupt::catch()?)?, json),
        WorkloadCommand::Run(options) => {
            lab.run_traffic(&options, &interrupt::catch()?, &print_progress)?;
            // A signal is the usual end of the traffic.
            interrupt::forget();
            Ok(())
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
