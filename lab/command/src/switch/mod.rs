// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas switch`.

pub mod capture;
mod cli;
pub mod guest;
mod outside;
mod rates;
mod routes;
pub mod settings;
mod subnet;
mod telemetry;
mod top;

use anyhow::Result;
use cnuas_lab::{Fabric, Host, LabName, Name, PortName};

pub use cli::SwitchArguments;
use cli::SwitchCommand;

pub fn run(host: &Host, lab: &LabName, arguments: SwitchArguments, json: bool) -> Result<()> {
    guest::pass_on_if_in_guest(host, lab, &arguments)?;
    let fabric = &match (arguments.run_dir, &arguments.switch) {
        (Some(run_dir), _) => Fabric::standalone(run_dir),
        (None, Some(switch)) => host.lab(lab)?.fabric()?.narrowed_to(switch)?,
        (None, None) => host.lab(lab)?.fabric()?,
    };
    match arguments.command {
        SwitchCommand::Ports { port } => telemetry::ports(fabric, port.as_ref(), json),
        SwitchCommand::Fdb => telemetry::fdb(&fabric.switch()?, json),
        SwitchCommand::Routes => routes::list_routes(&fabric.switch()?, json),
        SwitchCommand::Qps { port } => telemetry::queue_pairs(fabric, port.as_ref(), json),
        SwitchCommand::Top => top::run(&fabric.switch()?),
        SwitchCommand::Capture(options) => capture::run(fabric, &options),
        SwitchCommand::SetMode(change) => settings::run(fabric, &change, json),
        SwitchCommand::Link(change) => settings::run(fabric, &change, json),
        SwitchCommand::Vlan(change) => settings::run(fabric, &change, json),
        SwitchCommand::Pfc(change) => settings::run(fabric, &change, json),
        SwitchCommand::Ets(change) => settings::run(fabric, &change, json),
        SwitchCommand::Ecn(change) => settings::run(fabric, &change, json),
        SwitchCommand::Dcqcn(change) => settings::run(fabric, &change, json),
        SwitchCommand::Watchdog(change) => settings::run(fabric, &change, json),
        SwitchCommand::Fault(change) => settings::run(fabric, &change, json),
        SwitchCommand::Lft => subnet::tables(&fabric.switch()?, json),
        SwitchCommand::Path { from, to } => subnet::path(&fabric.path(&from, &to)?, json),
        SwitchCommand::Manager(options) => subnet::manager(&fabric.switch()?, &options, json),
        SwitchCommand::Partition(options) => subnet::partition(fabric, &options, json),
        SwitchCommand::Attach { port, options } => {
            outside::print_adapter(&fabric.attach(&port, &options, &host.prefix)?, json)
        }
        SwitchCommand::Detach { port } => Ok(fabric.detach(&port)?),
        SwitchCommand::Connect { port, to } => Ok(fabric.connect(&port, &to)?),
        SwitchCommand::Bare { port } => outside::bare(fabric, &port, json),
        SwitchCommand::Tap { port, device } => Ok(fabric.tap(&port, &device)?),
    }
}

/// How a table's PORT column shows a port, so that it can be typed back.
#[derive(Clone, Copy)]
struct PortColumn {
    /// Whether the table covers several switches. It then shows `rack2:3`, and otherwise `3`.
    names_switch: bool,
}

impl PortColumn {
    fn for_ports(fabric: &Fabric, ports: &PortName) -> Result<Self> {
        let names_switch = fabric.spans_switches(ports)?;
        Ok(Self { names_switch })
    }

    fn cell(self, switch: Option<&Name>, port: u8) -> String {
        match switch.filter(|_| self.names_switch) {
            Some(switch) => format!("{switch}:{port}"),
            None => port.to_string(),
        }
    }
}
