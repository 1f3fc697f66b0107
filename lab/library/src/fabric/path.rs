// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The path of InfiniBand's packets between two adapters, by the switches' forwarding tables.

use cnuas_lab_file::plan::PortSelection;
use serde::Serialize;

use super::{Fabric, Target};
use crate::error::WithKind;
use crate::{ErrorKind, Name, PortName, Result, SwitchPort};

/// One switch on a path.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hop {
    /// The switch.
    pub switch: Name,
    /// The port by which packets enter it.
    pub in_port: u8,
    /// The port by which they leave.
    pub out_port: u8,
    /// What is plugged into that port.
    pub towards: String,
}

impl Fabric {
    /// The switches that packets cross from one adapter to another. A machine's name stands for its
    /// first adapter.
    pub fn path(&self, from: &PortName, to: &PortName) -> Result<Vec<Hop>> {
        let ((mut entry, _), (goal, lid)) = (self.end_port(from)?, self.end_port(to)?);
        let mut hops = Vec::new();
        // A longer path would visit some switch twice.
        for _ in 0..self.dirs.len() {
            let switch = self.switch_at(entry.switch)?;
            let name = switch
                .name()
                .cloned()
                .unwrap_or(Name::of_switch(entry.switch));
            let route = switch
                .forwarding_tables()?
                .linear
                .into_iter()
                .find(|it| it.lid == lid);
            let Some(out_port) = route.and_then(|it| it.ib_port.checked_sub(1)) else {
                bail!(Conflict, "{name} has no route to LID {lid}");
            };
            let exit = SwitchPort {
                port: out_port,
                ..entry
            };
            let towards = switch.plugged_in(out_port).unwrap_or_default();
            hops.push(Hop {
                switch: name,
                in_port: entry.port,
                out_port,
                towards,
            });
            if exit == goal {
                return Ok(hops);
            }
            let mut cables = self.plan.scenario.topology.cable_ends();
            let Some([_, far]) = cables.find(|[near, _]| *near == exit) else {
                bail!(
                    Conflict,
                    "the route to LID {lid} leaves the lab's switches at {}",
                    self.plan.spell(exit)
                );
            };
            entry = far;
        }
        bail!(Conflict, "the routes to LID {lid} form a loop")
    }

    /// The switch port of the adapter that `name` stands for, and the adapter's LID.
    fn end_port(&self, name: &PortName) -> Result<(SwitchPort, u16)> {
        let port = match self
            .plan
            .select(name, self.picked)
            .with_kind(ErrorKind::NotFound)?
        {
            PortSelection::One(port) => Some(port),
            PortSelection::Guest(ports) => ports.first().copied(),
            PortSelection::Switch(_) | PortSelection::All => None,
        };
        let Some(port) = port else {
            bail!(
                InvalidInput,
                "a path joins two adapters; name each like vm-a or vm-a:1"
            );
        };
        let adapter = self.plan.peer(port).unwrap_or(self.plan.spell(port));
        let target = Target {
            switch: self.switch_at(port.switch)?,
            port: Some(port.port),
        };
        let Some(infiniband) = target.ports()?.pop().and_then(|it| it.infiniband) else {
            bail!(
                Conflict,
                "{adapter} is on Ethernet, where each flow may take another path"
            );
        };
        let lid = infiniband
            .lid
            .ok_or_else(|| error!(Conflict, "{adapter} has no LID"))?;
        Ok((port, lid))
    }
}
