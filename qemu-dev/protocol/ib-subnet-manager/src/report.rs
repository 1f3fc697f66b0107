// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A snapshot of a subnet manager's state, which `cnuas switch manager` shows.

use std::fmt;

use cnuas_ib_mad::{NodeDescription, PortState, SmInfo};
use cnuas_wire::{Gid, Guid, Lid, Pkey, Time};

use crate::sweep::SweepStep;
use crate::topology::Node;
use crate::SubnetManager;

/// A subnet manager's role in its subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ElectionState {
    /// The manager's settings disable it.
    #[default]
    Off,
    /// The manager is looking for other managers, or waiting for a link to come up.
    Discovering,
    /// Another manager is master. This one polls it, ready to take over.
    Standby,
    /// The manager configures the subnet.
    Master,
    /// The master has disabled this manager, which takes no part in elections.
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

/// A snapshot of a subnet manager and its subnet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetReport {
    /// The manager's role.
    pub state: ElectionState,
    /// The GUID of the manager's port. It is 0 until the first discovery has read it.
    pub guid: Guid,
    /// The manager's priority.
    pub priority: u8,
    /// The master, which may be this manager.
    pub master: Option<MasterReport>,
    /// How many sweeps the manager has finished.
    pub sweeps: u64,
    /// Whether a sweep is running, or has been asked for.
    pub is_sweeping: bool,
    /// The subnet's end ports, sorted by LID. The list is empty unless this manager is master.
    pub ports: Vec<PortReport>,
    /// The multicast groups, sorted by LID. The list is empty unless this manager is master.
    pub groups: Vec<GroupReport>,
    /// The manager's counters since it was created.
    pub counters: ManagerCounters,
}

/// The master subnet manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MasterReport {
    /// The GUID of the master's port.
    pub guid: Guid,
    /// The LID of the master's port.
    pub lid: Lid,
    /// The master's priority.
    pub priority: u8,
}

/// An end port: an adapter's port, or a switch's port 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortReport {
    /// The port's GUID.
    pub guid: Guid,
    /// The port's LID.
    pub lid: Lid,
    /// The description of the port's node.
    pub description: String,
    /// Whether the node is a switch.
    pub is_switch: bool,
    /// Whether the port is in the Active state.
    pub is_active: bool,
    /// The port's P_Keys, in the order of its table.
    pub pkeys: Vec<Pkey>,
}

/// A multicast group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupReport {
    /// The group's GID.
    pub mgid: Gid,
    /// The group's LID.
    pub mlid: Lid,
    /// The group's P_Key.
    pub pkey: Pkey,
    /// The ports that have joined, with any kind of membership.
    pub members: Vec<Guid>,
}

/// Counts of the datagrams that a manager has sent and received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ManagerCounters {
    /// SMP requests sent, not counting retries.
    pub smps_sent: u64,
    /// Retries of SMP requests.
    pub smps_resent: u64,
    /// SMP requests that were still unanswered after their last try.
    pub smps_unanswered: u64,
    /// Traps received and handled.
    pub traps: u64,
    /// Requests to the subnet administrator.
    pub queries: u64,
    /// Requests to the manager or the administrator that were answered with an error.
    pub refused: u64,
    /// Datagrams dropped: unexpected ones that arrived, and responses that did not fit in the
    /// queue.
    pub dropped: u64,
}

impl SubnetManager {
    /// Returns a snapshot of this manager and its subnet.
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
