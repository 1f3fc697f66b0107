// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs a sweep step by step, and checks between sweeps whether another is needed.
//!
//! A sweep discovers the subnet, holds the election, configures the nodes, and then moves their
//! ports to Armed and to Active. Each step starts once every request of the step before it has been
//! answered or has timed out.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use cnuas_ib_mad::{Attribute, Method, PortInfo, PortState, SmInfo, Smp, Status, SwitchInfo};
use cnuas_wire::Time;

use crate::configuration;
use crate::discovery::Discovery;
use crate::requests::{SmpPurpose, SmpRequest};
use crate::topology::{Node, Subnet};
use crate::{ElectionState, SubnetManager};

/// The least time between the starts of two sweeps, however many traps come.
const REST: Duration = Duration::from_millis(50);
/// How often a master checks for changes whose traps it has missed.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How often a standby polls the master, and how often a master checks while an election is
/// unsettled.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How far the current sweep has come.
pub enum SweepStep {
    Idle,
    Discovering(Discovery),
    /// A manager of higher rank has been asked to take over, and has not yet answered.
    HandingOver,
    Configuring,
    Arming,
    Activating,
}

impl SubnetManager {
    /// Schedules a sweep for `time` at the latest. If a sweep is running then, the new one follows
    /// it.
    pub(crate) fn sweep_by(&mut self, time: Time) {
        self.next_sweep = Some(self.next_sweep.map_or(time, |next| next.min(time)));
    }

    /// Schedules another sweep after a failure, unless one is scheduled already. The delay doubles
    /// while failures continue.
    pub(crate) fn sweep_later(&mut self, now: Time) {
        if self.next_sweep.is_none() {
            self.backoff = (2 * self.backoff).clamp(POLL_INTERVAL / 4, CHECK_INTERVAL / 2);
            self.sweep_by(now + self.backoff);
        }
    }

    /// When the next sweep will start. Returns `None` if none is wanted, if one is running, or if
    /// the manager is in a state that does not sweep.
    pub(crate) fn sweep_deadline(&self) -> Option<Time> {
        let can_sweep = matches!(
            self.state,
            ElectionState::Discovering | ElectionState::Master
        );
        let next = self.next_sweep.map(|next| next.max(self.rested));
        next.filter(|_| can_sweep && matches!(self.step, SweepStep::Idle))
    }

    /// Starts a sweep if one is due, and moves on from each step whose requests have finished.
    pub(crate) fn advance(&mut self, now: Time) {
        if self.sweep_deadline().is_some_and(|next| next <= now) {
            (self.next_sweep, self.rested) = (None, now + REST);
            let discovery =
                Discovery::start(self.state == ElectionState::Master, &mut self.requests);
            self.step = SweepStep::Discovering(discovery);
        }
        loop {
            let awaited = match self.step {
                SweepStep::Idle | SweepStep::HandingOver => return,
                SweepStep::Discovering(_) => SmpPurpose::Discover,
                _ => SmpPurpose::Configure,
            };
            if self.requests.has(awaited) {
                return;
            }
            match mem::replace(&mut self.step, SweepStep::Idle) {
                SweepStep::Discovering(discovery) => self.end_discovery(discovery, now),
                SweepStep::Configuring => {
                    configuration::arm(&self.subnet, &mut self.requests);
                    self.step = SweepStep::Arming;
                }
                SweepStep::Arming => {
                    configuration::activate(&self.subnet, &mut self.requests);
                    self.step = SweepStep::Activating;
                }
                _ => self.end_sweep(now),
            }
        }
    }

    fn end_discovery(&mut self, discovery: Discovery, now: Time) {
        if !discovery.is_complete {
            self.sweep_later(now);
        }
        // If even the manager's own switch did not answer, the discovery found nothing to use.
        if discovery.subnet.own().is_some() {
            self.adopt(discovery.subnet);
            self.elect(now);
        }
    }

    /// Replaces the known topology with a newly discovered one.
    ///
    /// A node that is still Active, with the LIDs that this master gave it, is trusted to be
    /// unchanged. The manager keeps its copies of that node's tables, and the node stays in its
    /// multicast groups. Any other node counts as new.
    fn adopt(&mut self, mut subnet: Subnet) {
        // Pending Sets and checks use the old topology's directed routes, so cancel them. If a Set
        // was pending, our copies of the tables may be wrong, and must not be kept.
        let requests = &mut self.requests;
        let keeps_tables =
            !mem::take(&mut self.is_thorough) && !requests.has(SmpPurpose::Configure);
        requests
            .cancel(|request| matches!(request.purpose, SmpPurpose::Configure | SmpPurpose::Check));

        let master = self.subnet.own_lid();
        for (guid, old) in mem::take(&mut self.subnet.nodes) {
            let Some(node) = subnet.nodes.get_mut(&guid) else {
                continue;
            };
            let info = node.end_port_info();
            let is_as_left = (info.lid, info.master_sm_lid) == (old.lid, master);
            node.lid = old.lid;
            node.is_new = old.is_new || !is_as_left || info.state != PortState::ACTIVE;
            if keeps_tables && !node.is_new && !old.is_silent {
                let tables = old.attributes.into_iter();
                for (key, table) in tables.filter(|((id, _), _)| *id != SmInfo::ID) {
                    node.attributes.entry(key).or_insert(table);
                }
            }
        }
        self.subnet = subnet;
    }

    /// Starts the Configuring step: assigns LIDs, and queues the Sets for partitions, routes and
    /// ports.
    pub(crate) fn configure_subnet(&mut self) {
        let info = self.sm_info();
        let (subnet, requests) = (&mut self.subnet, &mut self.requests);
        if let Some(own) = subnet.nodes.get_mut(&subnet.root) {
            own.keep(0, &info);
        }
        self.lids.assign(subnet);
        configuration::set_partitions(subnet, &self.settings.partitions, requests);
        self.groups.follow(subnet, &self.settings.partitions);
        configuration::set_routes(subnet, requests);
        configuration::set_multicast_routes(subnet, &self.groups, self.groups.mlids(), requests);
        configuration::set_ports(subnet, requests);
        self.step = SweepStep::Configuring;
    }

    /// Handles the answer to a configuration request, or its timeout if `answer` is `None`.
    pub(crate) fn confirm(&mut self, request: &SmpRequest, answer: Option<&Smp>, now: Time) {
        let Some(node) = self.subnet.nodes.get_mut(&request.node) else {
            return;
        };
        let Smp {
            attribute,
            modifier,
            ..
        } = request.smp;
        match answer {
            None => {
                node.is_silent = true;
                self.requests.cancel(|other| {
                    other.purpose == SmpPurpose::Configure && other.node == request.node
                });
                self.sweep_later(now);
            }
            Some(_) if attribute != PortInfo::ID => {}
            Some(answer) if answer.status == Status::OK => {
                node.attributes.insert((attribute, modifier), answer.data);
            }
            // The Set may have been a retry whose first try worked but lost its answer, in which
            // case the port can refuse the repeated change. Read the port to learn its real state.
            Some(_) if request.smp.method == Method::SET => {
                let smp = Smp::get::<PortInfo>(modifier);
                self.requests.push(SmpPurpose::Configure, node, smp);
            }
            Some(_) => {}
        }
    }

    fn end_sweep(&mut self, now: Time) {
        self.sweeps += 1;
        let is_active = |(node, port): (&Node, u8)| node.port(port).state == PortState::ACTIVE;
        if !configuration::usable_ports(&self.subnet).all(is_active) {
            self.sweep_later(now);
        } else if self.next_sweep.is_none() {
            self.backoff = Duration::ZERO;
        }
        let served = configuration::usable_ports(&self.subnet).map(|(node, _)| node.guid());
        let served: BTreeSet<_> = served.collect();
        for (guid, node) in &mut self.subnet.nodes {
            node.is_new &= !served.contains(guid);
        }
        // Check at once: a switch cannot send traps until it knows its master's LID, so a link may
        // have changed unreported during this sweep.
        self.check(now);
    }

    /// Asks each switch whether a link has changed, and each other manager for its state. Then
    /// schedules the next check.
    pub(crate) fn check(&mut self, now: Time) {
        if !self.requests.has(SmpPurpose::Check) {
            let switches = self.subnet.switches();
            let switches = switches.map(|node| (node, Smp::get::<SwitchInfo>(0)));
            let managers = self.subnet.managers();
            let managers = managers.map(|node| (node, Smp::get::<SmInfo>(0)));
            for (node, smp) in switches.chain(managers) {
                self.requests.push(SmpPurpose::Check, node, smp);
            }
        }
        let interval = if self.is_election_settled() {
            CHECK_INTERVAL
        } else {
            POLL_INTERVAL
        };
        self.next_look = self.subnet.has_link().then_some(now + interval);
    }

    /// Handles the answer to a check. A sweep follows if a switch reports a changed link or does
    /// not answer, or if another manager's state or priority has changed.
    pub(crate) fn compare(&mut self, request: &SmpRequest, answer: Option<&Smp>, now: Time) {
        let has_changed = if request.smp.attribute == SwitchInfo::ID {
            answer.is_none_or(|answer| answer.data::<SwitchInfo>().port_state_change)
        } else {
            let standing = |info: SmInfo| (info.state, info.priority);
            let node = self.subnet.nodes.get(&request.node);
            node.and_then(|node| node.get(0)).map(standing) != answer.map(Smp::data).map(standing)
        };
        if has_changed {
            self.sweep_by(now);
        }
    }
}
