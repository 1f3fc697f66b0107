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
    /// Its priority.
    pub priority: Option<u8>,
    /// A change to one of its partitions.
    pub partition: Option<PartitionChange>,
    /// It is to sweep the subnet afterwards.
    pub sweep: bool,
}

impl ManagerChange {
    /// Returns `old` with the values set, if they fit together.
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

/// The members to set in one partition, which is made if need be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionChange {
    /// Its number.
    pub pkey: PartitionKey,
    /// It is removed first.
    #[serde(default)]
    pub clear: bool,
    /// Its full members from now on.
    pub full: Option<Members>,
    /// Its limited members from now on.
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
            // A member that is named as one kind stops being the other.
            let without =
                |old: &Members, named: &Option<Members>| old - &named.clone().unwrap_or_default();
            it.full = full.clone().unwrap_or(without(&it.full, limited));
            it.limited = limited.clone().unwrap_or(without(&it.limited, full));
        }
    }
}
