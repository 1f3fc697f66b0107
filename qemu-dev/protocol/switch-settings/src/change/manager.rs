// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Changes to the subnet manager's settings.

use serde::{Deserialize, Serialize};

use crate::text::require;
use crate::{Invalid, ManagerSettings, Members, Partition, PartitionKey};

/// The values to set in [`ManagerSettings`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ManagerChange {
    /// Whether the manager runs.
    pub enabled: Option<bool>,
    /// The manager's priority.
    pub priority: Option<u8>,
    /// A change to one partition.
    pub partition: Option<PartitionChange>,
    /// Whether to ask for a sweep that rewrites every table.
    pub sweep: bool,
}

impl ManagerChange {
    /// Returns `old` with this change applied, or an error if the result is invalid.
    pub fn apply(&self, old: &ManagerSettings) -> Result<ManagerSettings, Invalid> {
        let mut new = old.clone();
        new.enabled = self.enabled.unwrap_or(old.enabled);
        new.priority = self.priority.unwrap_or(old.priority);
        if let Some(change) = &self.partition {
            change.apply(&mut new.partitions);
        }
        new.check()?;
        require(new.enabled || !self.sweep, "the manager is off; add --on")?;
        Ok(new)
    }
}

/// A change to the members of one partition. Naming members of a partition that does not exist
/// creates it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionChange {
    /// The partition's number.
    pub pkey: PartitionKey,
    /// Whether to remove the partition before setting any members.
    #[serde(default)]
    pub clear: bool,
    /// If given, replaces the full members.
    pub full: Option<Members>,
    /// If given, replaces the limited members.
    pub limited: Option<Members>,
}

impl PartitionChange {
    fn apply(&self, partitions: &mut Vec<Partition>) {
        let Self {
            pkey,
            full,
            limited,
            ..
        } = self;
        partitions.retain(|it| it.pkey != *pkey || !self.clear);
        let names_members = full.is_some() || limited.is_some();
        if names_members && partitions.iter().all(|it| it.pkey != *pkey) {
            partitions.push(Partition {
                pkey: *pkey,
                full: Members::new(),
                limited: Members::new(),
            });
        }
        if let Some(it) = partitions.iter_mut().find(|it| it.pkey == *pkey) {
            // A port that the change names as a full member stops being a limited one, and the
            // other way round.
            let without =
                |old: &Members, named: &Option<Members>| old - &named.clone().unwrap_or_default();
            it.full = full.clone().unwrap_or(without(&it.full, limited));
            it.limited = limited.clone().unwrap_or(without(&it.limited, full));
        }
    }
}
