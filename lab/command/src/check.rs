// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `lab check`: prints the lab that a file describes, and starts nothing.

use std::path::PathBuf;

use anyhow::Result;
use cnuas_lab::{GuestPlan, GuestPlanReport, Options, Plan, PlanReport, SwitchPort};
use serde_json::json;

use crate::listing::{self, appendix, list, word};

pub fn run(file: PathBuf, json: bool) -> Result<()> {
    let options = Options {
        file: Some(file),
        ..Options::default()
    };
    let plan = cnuas_lab::plan(&options)?;
    listing::warn(&plan.warnings);
    let report = PlanReport::of(&plan);
    if json {
        return listing::line(serde_json::to_string_pretty(&report)?);
    }
    print_tables(&plan, &report)
}

fn print_tables(plan: &Plan, report: &PlanReport) -> Result<()> {
    let headings = ["ROOT", "KERNEL", "SHARE", "PACKAGES", "FORWARDING"];
    listing::print(false, &[report], headings, |it| {
        [
            word(&it.root),
            word(&it.kernel),
            word(&it.share),
            list(&it.packages),
            word(it.forwarding),
        ]
    })?;

    let guest_row = |guest: &GuestPlan| {
        let addresses = list(guest.adapters().map(|it| it.address()));
        let ports = list(guest.ports.iter().map(|&port| plan.spell(port)));
        let memory = format!("{}M", guest.memory_mib);
        [
            word(&guest.name),
            word(guest.cpus),
            memory,
            addresses,
            ports,
        ]
    };
    let headings = ["GUEST", "CPUS", "MEMORY", "ADDRESSES", "PORTS"];
    appendix(headings, plan.guests.iter().map(guest_row).collect())?;
    appendix(
        ["GUEST", "GPUS", "GPU MEMORY", "GPU COMPAT"],
        gpu_rows(report),
    )?;
    let hosts = report
        .hosts
        .iter()
        .map(|it| [it.name.clone(), word(it.address), it.port.clone()]);
    appendix(["HOST", "ADDRESS", "PORT"], hosts.collect())?;
    appendix(
        ["PORT", "LEADS TO", "MODE", "SETTINGS"],
        port_rows(plan, report),
    )?;
    appendix(
        ["CNUASLINK PORT", "GPU", "SETTINGS"],
        link_rows(plan, report),
    )?;
    let workloads = report.workloads.iter().map(|it| {
        [
            it.name.clone(),
            word(it.pattern),
            word(it.flows),
            word(it.mean_bytes),
            word(it.start),
            word(it.duration),
        ]
    });
    appendix(
        [
            "WORKLOAD",
            "PATTERN",
            "FLOWS",
            "MEAN BYTES",
            "START",
            "DURATION",
        ],
        workloads.collect(),
    )?;
    let events = report.events.iter().map(|it| {
        [
            word(it.at),
            list(
                json!(it.set)
                    .as_object()
                    .into_iter()
                    .flat_map(|group| group.keys()),
            ),
            list(&it.ports),
        ]
    });
    appendix(["EVENT AT", "CHANGES", "PORTS"], events.collect())?;

    let injections = report
        .injections
        .iter()
        .map(|it| [word(&it.guest), word(&it.device), it.injection.to_string()]);
    appendix(["GUEST", "DEVICE", "INJECTION"], injections.collect())?;

    let commands = plan.guests.iter().flat_map(|guest| {
        let commands = guest.startup.iter();
        commands.map(|command| [word(&guest.name), command.to_string()])
    });
    appendix(["GUEST", "START-UP COMMAND"], commands.collect())
}

/// A row for each guest that has GPUs.
fn gpu_rows(report: &PlanReport) -> Vec<[String; 4]> {
    let guests = report.guests.iter().filter(|guest| guest.gpus > 0);
    let row = |guest: &GuestPlanReport| {
        let memory = format!("{}M", guest.gpu_memory_mib);
        [
            word(&guest.name),
            word(guest.gpus),
            memory,
            list(&guest.gpu_compat),
        ]
    };
    guests.map(row).collect()
}

/// A row for each GPU that has a link.
fn link_rows(plan: &Plan, report: &PlanReport) -> Vec<[String; 3]> {
    let row = |guest: &GuestPlan, index: usize, port: u8| {
        let switch = report.switches.get(guest.gpu_switch())?;
        let groups = switch.cnuaslink_ports.get(usize::from(port))?;
        Some([
            format!("{}:{port}", switch.name),
            format!("{}:{index}", guest.name),
            list(groups.keys()),
        ])
    };
    let rows = plan.guests.iter().flat_map(|guest| {
        let ports = guest.link_ports.iter().enumerate();
        ports.filter_map(move |(index, &port)| row(guest, index, port))
    });
    rows.collect()
}

/// A row for each port that has something plugged in.
fn port_rows(plan: &Plan, report: &PlanReport) -> Vec<[String; 4]> {
    let row = |(port, peer): (SwitchPort, String)| {
        let groups = report
            .switches
            .get(port.switch)?
            .ports
            .get(usize::from(port.port))?;
        let others = list(groups.keys().filter(|&name| name != "mode"));
        Some([plan.spell(port), peer, word(plan.mode(port)), others])
    };
    plan.scenario
        .topology
        .used_ports()
        .into_iter()
        .filter_map(row)
        .collect()
}
