// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Sizes each rack's CnuasLink switch, gives the GPUs their ports, and the ports their settings.

use std::collections::BTreeMap;

use cnuas_management_protocol::{DEFAULT_LINK_PORTS, MAX_LINK_PORTS};
use cnuas_switch_settings::Shaping;

use super::{number, require, Locate, Planner, Result};
use crate::cnuaslink::LinkSettings;
use crate::plan::{GuestPlan, PortSelection, SwitchPort};
use crate::ranges::Ranged;

fn planned_ports(guest: &GuestPlan) -> Vec<Option<u8>> {
    let gpus = 0..usize::from(guest.gpus.count);
    gpus.map(|index| guest.link_ports.get(index).copied())
        .collect()
}

impl Planner<'_> {
    pub fn cnuaslink(&mut self) -> Result<()> {
        self.assign_link_ports()?;
        // A narrower selection sorts before a wider one, and so gets to set each group first.
        for (selection, table) in self.link_tables()? {
            for (switch, plan) in self.plan.switches.iter_mut().enumerate() {
                let ports = (0..=u8::MAX).map(|port| SwitchPort { switch, port });
                let ports = ports.zip(&mut plan.link_ports);
                for (_, settings) in ports.filter(|it| selection.contains(it.0)) {
                    settings.shaping = settings.shaping.or(table.shaping);
                    settings.fault = settings.fault.or(table.fault);
                }
            }
        }
        Ok(())
    }

    fn assign_link_ports(&mut self) -> Result<()> {
        let switches = self.plan.switches.iter_mut().zip(&self.link_port_keys);
        for (index, (switch, key)) in switches.enumerate() {
            let mut guests = Vec::from_iter(self.plan.guests.iter_mut());
            guests.retain(|guest| guest.gpu_switch() == index);
            let gpus = guests
                .iter()
                .map(|it| it.gpus.count)
                .fold(0, u8::saturating_add);
            let given = number(key, 1..=MAX_LINK_PORTS)?;
            if let Some((key, count)) = key.as_ref().zip(given) {
                let cause = format_args!("{} has {gpus} GPUs, and each needs a port", switch.name);
                require(count >= gpus.min(MAX_LINK_PORTS), key, cause)?;
            }
            let count = given.unwrap_or(gpus.clamp(DEFAULT_LINK_PORTS, MAX_LINK_PORTS));
            switch.link_ports = vec![LinkSettings::default(); count.into()];
            let mut free = 0..count;
            for guest in guests {
                guest.link_ports = free.by_ref().take(guest.gpus.count.into()).collect();
            }
        }
        Ok(())
    }

    /// The `[cnuaslink.KEY]` tables, by the ports that they are for.
    fn link_tables(&self) -> Result<BTreeMap<PortSelection, LinkSettings>> {
        let mut tables = Vec::from_iter(&self.file.cnuaslink);
        tables.sort_by_key(|(key, _)| key.span().start);
        let mut scopes = BTreeMap::new();
        for (key, &settings) in tables {
            settings
                .shaping
                .iter()
                .try_for_each(Shaping::check)
                .at(key)?;
            let Ranged(names) = key.get_ref().parse().at(key)?;
            for name in names {
                let selection = self.plan.select_link(&name, None, planned_ports).at(key)?;
                if let PortSelection::One(SwitchPort { switch, port }) = selection {
                    let count = self
                        .plan
                        .switches
                        .get(switch)
                        .map_or(0, |it| it.link_ports.len());
                    let cause = format_args!("that CnuasLink switch has only {count} ports");
                    require(usize::from(port) < count, key, cause)?;
                }
                let is_new = scopes.insert(selection, settings).is_none();
                require(is_new, key, "this CnuasLink port has settings twice")?;
            }
        }
        Ok(scopes)
    }
}
