// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's partitions, with guests' names in place of port GUIDs.

use std::fs::File;

use cnuas_lab_file::plan::PortSelection;
use cnuas_management_protocol::Layer;
use cnuas_switch_settings::{is_none, Changed, ManagerChange, Members, Partition, PartitionChange};
use cnuas_switch_settings::{PartitionKey, Text};
use cnuas_wire::Guid;
use serde::Serialize;

use super::{Fabric, Target};
use crate::error::{Context, WithKind};
use crate::{ErrorKind, PortName, Result};

/// A partition, with each member named as a guest (`vm-a`), an adapter (`vm-a:1`) or a port GUID.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NamedPartition {
    /// The partition's number.
    pub pkey: PartitionKey,
    /// The members that may talk to any member.
    pub full: Vec<String>,
    /// The members that may talk only to full members.
    pub limited: Vec<String>,
}

impl Fabric {
    /// The partitions, as the subnet manager of [`Fabric::switch`] has them.
    pub fn partitions(&self) -> Result<Vec<NamedPartition>> {
        let named = |it: &Partition| NamedPartition {
            pkey: it.pkey,
            full: self.member_names(&it.full),
            limited: self.member_names(&it.limited),
        };
        let partitions = self.switch()?.manager()?.settings.partitions;
        Ok(partitions.iter().map(named).collect())
    }

    /// Reads a list of members, such as `vm-a,vm-b:1,0x99` or `none`. A guest's name stands for all
    /// of its adapters.
    pub fn parse_members(&self, text: &str) -> Result<Members> {
        let mut members = Members::new();
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        for word in words.filter(|word| !word.is_empty()) {
            match self.parse_member(word) {
                // `is_none` comes second, because a guest may be called "off" or "null".
                Err(_) if is_none(word) => {}
                guids => members.extend(guids?.into_iter().map(Text)),
            }
        }
        Ok(members)
    }

    fn parse_member(&self, word: &str) -> Result<Vec<Guid>> {
        let unknown = || error!(InvalidInput, "{word:?} is neither a guest nor a GUID");
        let Ok(name @ (PortName::Named(_) | PortName::Numbered(Some(_), _))) = word.parse() else {
            return Ok(vec![word.parse().map_err(|_| unknown())?]);
        };
        let ports = match self
            .plan
            .select(&name, None)
            .with_kind(ErrorKind::NotFound)?
        {
            PortSelection::One(port) => vec![port],
            PortSelection::Guest(ports) => ports,
            PortSelection::Switch(_) | PortSelection::All => return Err(unknown()),
        };
        let guid = |port| Some(self.plan.adapter_on(port)?.1.guid());
        ports
            .into_iter()
            .map(|port| guid(port).ok_or_else(unknown))
            .collect()
    }

    fn member_names(&self, members: &Members) -> Vec<String> {
        let mut names = Vec::new();
        for &Text(guid) in members {
            let name = match self.plan.adapters().find(|(_, it)| it.guid() == guid) {
                None => guid.to_string(),
                Some((guest, _))
                    if guest
                        .adapters()
                        .all(|it| members.contains(&Text(it.guid()))) =>
                {
                    guest.name.to_string()
                }
                Some((guest, adapter)) => guest.spell(adapter),
            };
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// Changes a partition in every switch's subnet manager, since any of them may become master.
    pub fn change_partition(&self, partition: PartitionChange) -> Result<Changed> {
        let named = partition.full.iter().chain(&partition.limited);
        let named: Members = named.flatten().copied().collect();
        let change = ManagerChange {
            partition: Some(partition),
            ..ManagerChange::default()
        };

        let _lock = (self.dirs.len() > 1)
            .then(|| self.lock_partitions())
            .transpose()?;
        let apply = |index| self.switch_at(index)?.change_manager(change.clone());
        let answers = (0..self.dirs.len())
            .map(apply)
            .collect::<Result<Vec<_>>>()?;
        // A switch adds a note if it has no InfiniBand port. That matters only if all switches do.
        match answers.first() {
            Some(first) if answers.iter().all(|it| !it.notes.is_empty()) => Ok(first.clone()),
            _ => Ok(Changed {
                notes: self.notes_on_ethernet_members(&named)?,
            }),
        }
    }

    /// Waits until nobody else is changing the lab's partitions, so that all managers get all
    /// changes in the same order. The result holds the lock.
    fn lock_partitions(&self) -> Result<File> {
        let path = self.switch_at(0)?.dir.path().join("partitions.lock");
        let file = fs_err::File::create(path)?.into_file();
        file.lock().context("cannot lock the partitions")?;
        Ok(file)
    }

    /// A sentence for each of the lab's adapters among `members` that is on Ethernet.
    fn notes_on_ethernet_members(&self, members: &Members) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        let adapters = self.plan.adapters();
        for (guest, adapter) in adapters.filter(|(_, it)| members.contains(&Text(it.guid()))) {
            let target = Target {
                switch: self.switch_at(adapter.port.switch)?,
                port: Some(adapter.port.port),
            };
            if target.ports()?.iter().any(|it| it.layer == Layer::Ethernet) {
                let name = guest.spell(adapter);
                notes.push(format!(
                    "{name} is on Ethernet, where partitions have no effect"
                ));
            }
        }
        Ok(notes)
    }
}
