// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `cnuas switch`: a client of the management socket, which also knows the lab's names.

mod capture;
mod cli;
mod outside;
mod rates;
mod settings;
mod subnet;
mod telemetry;
mod top;

use anyhow::{ensure, Context, Result};
use cnuas_management_protocol::{Client, Port, RunDir};

pub use cli::Arguments;
use cli::Command;
pub use settings::warn;

use crate::lab::{Lab, SWITCH_TIMEOUT};
use crate::names::{LabName, PortName};
use crate::plan::{Plan, Seat};

pub fn run(lab: &LabName, arguments: Arguments, json: bool) -> Result<()> {
    let fabric = &Fabric::open(lab, &arguments, json)?;
    let switch = || fabric.switch(fabric.chosen);
    match arguments.command {
        Command::Ports { port } => telemetry::ports(fabric, port.as_ref()),
        Command::Fdb => telemetry::fdb(&switch()?),
        Command::Qps { port } => telemetry::queue_pairs(fabric, port.as_ref()),
        Command::Top => top::run(&switch()?),
        Command::Capture(options) => capture::run(fabric, &options),
        Command::SetMode(change) => settings::run(fabric, &change),
        Command::Link(change) => settings::run(fabric, &change),
        Command::Vlan(change) => settings::run(fabric, &change),
        Command::Pfc(change) => settings::run(fabric, &change),
        Command::Ets(change) => settings::run(fabric, &change),
        Command::Ecn(change) => settings::run(fabric, &change),
        Command::Fault(change) => settings::run(fabric, &change),
        Command::Lft => subnet::tables(&switch()?),
        Command::Manager(options) => subnet::manager(&switch()?, &options),
        Command::Partition(options) => subnet::partition(fabric, &options),
        Command::Attach { port, mac, memory } => outside::attach(fabric, &port, mac, memory),
        Command::Detach { port } => outside::detach(fabric, &port),
        Command::Connect { port, to } => outside::connect(fabric, &port, &to),
        Command::Bare { port } => outside::bare(fabric, &port),
        Command::Tap { port, device } => outside::tap(fabric, &port, &device),
    }
}

/// The switches that a command can reach: a lab's, or one that the user started.
struct Fabric {
    /// Empty for a switch that belongs to no lab.
    plan: Plan,
    dirs: Vec<RunDir>,
    /// The switch that is meant where none is named.
    chosen: usize,
    json: bool,
}

/// One of a [`Fabric`]'s switches.
struct Switch<'a> {
    fabric: &'a Fabric,
    index: usize,
    dir: &'a RunDir,
    client: Client,
}

impl Fabric {
    fn open(lab: &LabName, arguments: &Arguments, json: bool) -> Result<Self> {
        let (plan, dirs) = match &arguments.run_dir {
            Some(path) => (Plan::default(), vec![RunDir::new(path)]),
            None => {
                let lab = Lab::open(lab)?;
                let plan = lab.settings()?.plan;
                let dirs = (0..plan.switches.len()).map(|index| lab.switch_dir(index));
                (plan, dirs.collect())
            }
        };
        let chosen = arguments
            .switch
            .as_ref()
            .map_or(Ok(0), |name| plan.switch(name))?;
        Ok(Self {
            plan,
            dirs,
            chosen,
            json,
        })
    }

    fn switch(&self, index: usize) -> Result<Switch<'_>> {
        let dir = self.dirs.get(index).context("the lab has no switch")?;
        let client = Client::new(dir, SWITCH_TIMEOUT);
        Ok(Switch {
            fabric: self,
            index,
            dir,
            client,
        })
    }

    /// The switch that `name` is on, and the port's number unless all are meant.
    fn find(&self, name: Option<&PortName>) -> Result<(Switch<'_>, Option<u8>)> {
        let (index, port) = match name {
            None => (self.chosen, None),
            Some(PortName::Numbered(None, port)) => (self.chosen, *port),
            Some(PortName::Numbered(Some(switch), port)) => (self.plan.switch(switch)?, *port),
            Some(PortName::Named(guest)) => {
                let seat = self.plan.guest(guest)?.seat;
                (seat.switch, Some(seat.port))
            }
        };
        Ok((self.switch(index)?, port))
    }

    /// Like [`Fabric::find`], where `all` makes no sense.
    fn find_one(&self, name: &PortName) -> Result<(Switch<'_>, u8)> {
        let (switch, port) = self.find(Some(name))?;
        Ok((
            switch,
            port.context("this command takes one port, not all")?,
        ))
    }
}

impl Switch<'_> {
    /// The reports of the port `only`, or else of all.
    fn ports(&self, only: Option<u8>) -> Result<Vec<Port>> {
        let mut ports = self.client.ports()?;
        if let Some(number) = only {
            let last = ports.len().saturating_sub(1);
            ports.retain(|port| port.port == number);
            ensure!(
                !ports.is_empty(),
                "there is no port {number}; the last is {last}"
            );
        }
        Ok(ports)
    }

    /// The guest or uplink that the lab has put on `port`.
    fn peer(&self, port: u8) -> Option<String> {
        let switch = self.index;
        self.fabric.plan.peer(Seat { switch, port })
    }
}
