// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the daemon reports about InfiniBand's subnet. Ports have InfiniBand's numbers here: 0 is the
//! switch itself, and N + 1 is our port N.

use cnuas_switch_settings::ManagerSettings;
use serde::{Deserialize, Serialize};

/// A switch's forwarding tables, without their empty entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ForwardingTables {
    /// The switch's own LID, once it has one.
    pub lid: Option<u16>,
    /// The linear forwarding table.
    pub linear: Vec<LinearEntry>,
    /// The multicast forwarding table.
    pub multicast: Vec<MulticastEntry>,
}

/// The route to one LID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct LinearEntry {
    /// The destination.
    pub lid: u16,
    /// The port by which its packets leave.
    pub ib_port: u8,
}

/// The routes to a multicast group's members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MulticastEntry {
    /// The group.
    pub lid: u16,
    /// The ports by which its packets leave.
    pub ib_ports: Vec<u8>,
}

/// The switch's built-in subnet manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ManagerReport {
    /// Its settings.
    pub settings: ManagerSettings,
    /// Its role in the subnet.
    pub state: ManagerState,
    /// The LID of the master, which may be another manager.
    pub master_lid: Option<u16>,
    /// How many sweeps it has finished.
    pub sweeps: u64,
    /// Whether a sweep is under way.
    pub sweeping: bool,
    /// How many switches the last sweep found.
    pub switches: usize,
    /// How many adapters the last sweep found.
    pub adapters: usize,
}

/// The states of InfiniBand's SMInfo attribute, and `Off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ManagerState {
    /// It is turned off.
    Off,
    /// The master has told it to stay out.
    NotActive,
    /// It looks for other managers.
    Discovering,
    /// Another manager is master.
    Standby,
    /// It runs the subnet.
    Master,
}
