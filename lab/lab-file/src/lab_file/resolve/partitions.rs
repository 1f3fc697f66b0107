// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's partitions.

use cnuas_switch_settings::{ManagerSettings, Members, Mode, Partition, Text};
use toml::Spanned;

use super::{Locate, Planner, Result};
use crate::lab_file::{Diagnostic, PartitionTable};
use crate::names::Name;

impl Planner<'_> {
    /// Gives the partitions to every switch's subnet manager, since any of them may become master.
    pub fn partitions(&mut self) -> Result<()> {
        let mut all = ManagerSettings::default();
        for table in &self.file.partition {
            let members = |names: &[Spanned<Name>]| -> Result<Members> {
                let mut members = Members::new();
                for name in names {
                    let guest = self.plan.guest(name.get_ref()).at(name)?;
                    members.extend(guest.adapters().map(|adapter| Text(adapter.guid())));
                }
                Ok(members)
            };
            let PartitionTable {
                pkey,
                full,
                limited,
            } = table.get_ref();
            if let Some(name) = limited.iter().find(|name| full.contains(name)) {
                let cause = format!("{} is both a full and a limited member", name.get_ref());
                return Err(cause).at(name);
            }
            all.partitions.push(Partition {
                pkey: *pkey,
                full: members(full)?,
                limited: members(limited)?,
            });
            all.check().at(table)?;
            for name in full.iter().chain(limited) {
                let guest = self.plan.guest(name.get_ref()).at(name)?;
                if guest
                    .ports
                    .iter()
                    .all(|&port| self.plan.mode(port) == Mode::StrictEth)
                {
                    let cause = format!(
                        "{} is on Ethernet, where partitions have no effect",
                        guest.name
                    );
                    self.warnings.push(Diagnostic::at(name, cause));
                }
            }
        }
        for switch in &mut self.plan.switches {
            switch.manager.partitions.clone_from(&all.partitions);
        }
        Ok(())
    }
}
