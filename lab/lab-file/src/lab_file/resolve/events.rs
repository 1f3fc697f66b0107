// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `[[event]]` tables: changes to ports at set times.

use std::collections::BTreeMap;

use cnuas_scenario::ScheduledChange;
use cnuas_switch_settings::{GroupChange, PfcChange, PortSettings};
use toml::Spanned;

use super::{require, Locate, Planner, Result};
use crate::lab_file::EventTable;
use crate::plan::{PortSelection, SwitchPort};

/// The most changes of one group on one port, in all of a file's events.
const MAX_PORT_CHANGES: usize = 1 << 18;

impl Planner<'_> {
    pub fn events(&mut self) -> Result<()> {
        let mut tables = Vec::from_iter(&self.file.event);
        tables.sort_by_key(|table| table.get_ref().at);
        // Play the events through, to find values that do not fit those before them.
        let (mut changed, mut total) = (BTreeMap::<SwitchPort, PortSettings>::new(), 0);
        for table in tables {
            let (ports, groups) = (self.event_ports(table)?, groups(table.get_ref()));
            require(
                !groups.is_empty(),
                table,
                "this event changes nothing; give it a `fault`, a `shaping` or another group",
            )?;
            total += ports.len() * groups.len();
            require(
                total <= MAX_PORT_CHANGES,
                table,
                format_args!("the events make at most {MAX_PORT_CHANGES} changes to ports"),
            )?;
            for set in groups {
                // Each `fault` states all of a port's faults, so that `fault = {}` mends the link.
                let clear = matches!(set, GroupChange::Fault(_));
                for &port in &ports {
                    let old = changed
                        .remove(&port)
                        .or_else(|| self.plan.port(port).cloned())
                        .unwrap_or_default();
                    let new = set
                        .apply(&if clear {
                            PortSettings::default()
                        } else {
                            old.clone()
                        })
                        .at(table)?;
                    new.check().at(table)?;
                    changed.insert(port, new.or(&old));
                }
                let (at, ports) = (table.get_ref().at, ports.clone());
                self.plan.scenario.changes.push(ScheduledChange {
                    at,
                    ports,
                    clear,
                    set,
                });
            }
        }
        Ok(())
    }

    fn event_ports(&self, table: &Spanned<EventTable>) -> Result<Vec<SwitchPort>> {
        let (key, mut ports) = (&table.get_ref().port, Vec::new());
        for name in &key.get_ref().0 {
            match self.selection(name, key)? {
                PortSelection::One(port) => ports.push(port),
                PortSelection::Guest(own) => ports.extend(own),
                PortSelection::Switch(switch) => ports.extend(self.ports_of(switch)),
                PortSelection::All => return Ok(self.all_ports().collect()),
            }
        }
        require(!ports.is_empty(), key, "this names no port")?;
        Ok(ports)
    }
}

fn groups(event: &EventTable) -> Vec<GroupChange> {
    let pfc = event.pfc.map(|set| PfcChange {
        priorities: Some(set),
    });
    let groups = [
        event.shaping.clone().map(GroupChange::Shaping),
        pfc.map(GroupChange::Pfc),
        event.ets.clone().map(GroupChange::Ets),
        event.ecn.clone().map(GroupChange::Ecn),
        event.dcqcn.clone().map(GroupChange::Dcqcn),
        event.watchdog.clone().map(GroupChange::Watchdog),
        event.fault.clone().map(GroupChange::Fault),
    ];
    groups.into_iter().flatten().collect()
}
