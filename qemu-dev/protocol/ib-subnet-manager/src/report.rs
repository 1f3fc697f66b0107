// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a manager tells its owner.

use std::fmt;

use cnuas_ib_mad::{NodeDescription, PortState, SmInfo};
use cnuas_wire::{Gid, Guid, Lid, Pkey, Time};

use crate::sweep::SweepStep;
use crate::topology::Node;
use crate::SubnetManager;

/// A manager's part in its subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ElectionState {
    /// Its settings turn it off.
    #[default]
    Off,
    /// It looks for other managers, or waits for a link.
    Discovering,
    /// Another is master, and this one watches it.
    Standby,
    /// It runs the subnet.
    Master,
    /// The master has told it to stay out.
    NotActive,
}

impl fmt::Display for ElectionState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Off => "off",
            Self::Discovering => "discovering",
            Self::Standby => "standby",
            Self::Master => "master",
            Self::NotActive => "not active",
        })
    }
}

/// A manager and its subnet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetReport {
    /// Its part.
    pub state: ElectionState,
    /// The GUID of its port, once it has asked for it.
    pub guid: Guid,
    /// Its priority.
    pub priority: u8,
    /// The master, which may be this manager.
    pub master: Option<MasterReport>,
    /// How many sweeps it has finished.
    pub sweeps: u64,
    /// Whether one is under way, or has been asked for.
    pub is_sweeping: bool,
    /// The end ports, by LID. Only a master knows them.
    pub ports: Vec<PortReport>,
    /// The multicast groups, by LID. Only a master has any.
    pub groups: Vec<GroupReport>,
    /// What it has done since it was made.
    pub counters: ManagerCounters,
}

/// The manager that runs a subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MasterReport {
    /// Its port's GUID.
    pub guid: Guid,
    /// Its port's LID.
    pub lid: Lid,
    /// Its priority.
    pub priority: u8,
}

/// An adapter's port, or a switch's port 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortReport {
    /// Its GUID.
    pub guid: Guid,
    /// Its LID.
    pub lid: Lid,
    /// Its node's description.
    pub description: String,
    /// Whether that node is a switch.
    pub is_switch: bool,
    /// Whether it carries data.
    pub is_active: bool,
    /// Its partitions, from index 0.
    pub pkeys: Vec<Pkey>,
}

/// A multicast group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupReport {
    /// Its name.
    pub mgid: Gid,
    /// Its address.
    pub mlid: Lid,
    /// Its partition.
    pub pkey: Pkey,
    /// The ports that have joined, in any way.
    pub members: Vec<Guid>,
}

/// Counts of datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ManagerCounters {
    /// Requests of subnet management.
    pub smps_sent: u64,
    /// Repeats of those.
    pub smps_resent: u64,
    /// Those that it gave up on.
    pub smps_unanswered: u64,
    /// Traps that it took.
    pub traps: u64,
    /// Requests to the administrator.
    pub queries: u64,
    /// Requests of either kind that it answered with an error.
    pub refused: u64,
    /// Datagrams that it had no use or no room for.
    pub dropped: u64,
}

impl SubnetManager {
    /// Describes it and its subnet.
    pub fn report(&self) -> SubnetReport {
        let is_master = self.state == ElectionState::Master;
        let nodes = self.subnet.nodes.values().filter(|_| is_master);
        let mut ports: Vec<_> = nodes.map(report_port).collect();
        ports.sort_by_key(|port| port.lid);
        let is_wanted = self.next_sweep == Some(Time::ZERO) && self.sweep_deadline().is_some();
        SubnetReport {
            state: self.state,
            guid: self.subnet.root,
            priority: self.settings.priority,
            master: self.master(),
            sweeps: self.sweeps,
            is_sweeping: is_wanted || !matches!(self.step, SweepStep::Idle),
            ports,
            groups: self.groups.report(),
            counters: self.counters,
        }
    }

    fn master(&self) -> Option<MasterReport> {
        let SmInfo { guid, priority, .. } = match self.state {
            ElectionState::Master => self.sm_info(),
            ElectionState::Standby => self.subnet.nodes.get(&self.leader)?.get(0)?,
            _ => return None,
        };
        Some(MasterReport {
            guid,
            lid: self.subnet.own()?.end_port_info().master_sm_lid,
            priority,
        })
    }
}

fn report_port(node: &Node) -> PortReport {
    let description: NodeDescription = node.get(0).unwrap_or_default();
    PortReport {
        guid: node.guid(),
        lid: node.lid,
        description: description.to_string(),
        is_switch: node.is_switch(),
        is_active: node.end_port_info().state == PortState::ACTIVE,
        pkeys: node.pkeys().collect(),
    }
}
