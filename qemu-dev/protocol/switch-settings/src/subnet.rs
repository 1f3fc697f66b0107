// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The settings of the built-in subnet manager.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::str::FromStr;

use cnuas_wire::{Guid, Pkey};
use serde::{Deserialize, Serialize};

use crate::text::{require, stored_as_text, Invalid, Text};
use crate::units::not;

stored_as_text!(PartitionKey);

/// The most partitions that can be configured. With the default partition, this many fill a port's
/// table of 32 P_Keys.
pub const MAX_PARTITIONS: usize = 31;

/// The settings of a switch's subnet manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ManagerSettings {
    /// Whether the manager runs.
    pub enabled: bool,
    /// The manager's priority, from 0 to 15. The manager with the highest priority becomes master,
    /// and the lowest GUID breaks a tie.
    pub priority: u8,
    /// The partitions. Their order is also the order of the keys in each port's P_Key table.
    ///
    /// A port that some partitions name gets their keys, followed by limited membership of the
    /// default partition, unless that names the port too. A port that no partition names is a full
    /// member of the default partition.
    pub partitions: Vec<Partition>,
}

impl Default for ManagerSettings {
    /// The default priority is 1, which is above OpenSM's default of 0. So merely starting OpenSM
    /// does not make it master.
    fn default() -> Self {
        Self {
            enabled: true,
            priority: 1,
            partitions: Vec::new(),
        }
    }
}

impl ManagerSettings {
    /// Refuses a priority above 15, too many partitions, a partition that is listed twice, and a
    /// port that is both a full and a limited member of one partition.
    pub fn check(&self) -> Result<(), Invalid> {
        require(
            self.priority <= 15,
            "a subnet manager's priority is from 0 to 15",
        )?;
        require(
            self.partitions.len() <= MAX_PARTITIONS,
            format_args!("there can be at most {MAX_PARTITIONS} partitions"),
        )?;
        let mut keys = BTreeSet::new();
        for Partition {
            pkey,
            full,
            limited,
        } in &self.partitions
        {
            require(
                keys.insert(pkey),
                format_args!("partition {pkey} is given twice"),
            )?;
            if let Some(Text(port)) = full.intersection(limited).next() {
                let reason = format!("{port} is both a full and a limited member of {pkey}");
                return Err(Invalid(reason));
            }
        }
        Ok(())
    }
}

/// A partition: a set of ports that may talk to each other. Each partition has its own broadcast
/// group for IP over InfiniBand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Partition {
    /// The partition's number.
    pub pkey: PartitionKey,
    /// The full members, which may talk to any member.
    #[serde(default)]
    pub full: Members,
    /// The limited members, which may talk only to full members.
    #[serde(default)]
    pub limited: Members,
}

/// A set of ports, by GUID.
pub type Members = BTreeSet<Text<Guid>>;

/// A partition's number, from 1 to 0x7fff. Parsing ignores the full-membership bit, so `0x8001`
/// means partition 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionKey(u16);

impl PartitionKey {
    /// The default partition, 0x7fff, through which every port can reach the subnet administrator.
    pub const DEFAULT: Self = Self(Pkey::DEFAULT.partition());

    /// Like `parse`, but refuses a P_Key that looks like hexadecimal without its `0x`, as in the name
    /// `ib0.8001`.
    pub fn parse_unambiguous(text: &str) -> Result<Self, Invalid> {
        let digits = text.trim();
        let is_ambiguous = digits.len() == 4
            && digits.starts_with(['0', '8', '9'])
            && digits.bytes().all(|byte| byte.is_ascii_digit());
        require(
            !is_ambiguous,
            format_args!("{text:?} could be decimal or hexadecimal; write it in hexadecimal, like 0x{digits}"),
        )?;
        text.parse()
    }

    /// The P_Key of a full member.
    pub const fn full(self) -> Pkey {
        Pkey(self.0).full()
    }

    /// The P_Key of a limited member.
    pub const fn limited(self) -> Pkey {
        Pkey(self.0)
    }
}

impl Display for PartitionKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#06x}", self.0)
    }
}

impl FromStr for PartitionKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let key = match text.trim().to_lowercase().strip_prefix("0x") {
            Some(digits) => u16::from_str_radix(digits, 16),
            None => text.trim().parse(),
        };
        let partition = key.ok().map(|key| Pkey(key).partition());
        let partition = partition.filter(|&partition| partition != 0);
        partition
            .map(Self)
            .ok_or_else(|| not(text, "a partition from 0x0001 to 0x7fff"))
    }
}
