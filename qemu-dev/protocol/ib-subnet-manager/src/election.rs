// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Elects the master among a subnet's managers, by the specification's state machine for SMInfo.
//!
//! The manager with the highest priority should be master, and among equals the one with the lowest
//! GUID. But a manager that finds a master always goes to standby and polls it, whatever their
//! ranks. It is the master that hands over, once it finds a manager of higher rank. That way the
//! subnet is never left without a master.

use std::cmp::Reverse;

use cnuas_ib_mad::{
    Attribute, CapabilityChange, Datagram, Method, NodeType, Notice, PortInfo, SmControl, SmInfo,
    SmState, Smp, Status, Trap,
};
use cnuas_wire::{Guid, Time};

use crate::groups::MulticastGroups;
use crate::requests::{SmpPurpose, SmpRequest};
use crate::sweep::{SweepStep, POLL_INTERVAL};
use crate::topology::Node;
use crate::{ElectionState, SubnetManager};

/// The SM_Key, by which managers recognise each other. We use OpenSM's default, which is no secret,
/// because OpenSM ignores a manager that has another key or none.
pub const SM_KEY: u64 = 1;

fn rank(info: &SmInfo) -> (u8, Reverse<Guid>) {
    (info.priority, Reverse(info.guid))
}

impl SubnetManager {
    pub(crate) fn sm_info(&self) -> SmInfo {
        let activity = self.counters.smps_sent + self.counters.queries + self.polls_answered;
        SmInfo {
            guid: self.subnet.root,
            sm_key: SM_KEY,
            activity: u32::try_from(activity & u64::from(u32::MAX)).unwrap_or_default(),
            priority: self.settings.priority,
            state: match self.state {
                ElectionState::Off | ElectionState::NotActive => SmState::NOT_ACTIVE,
                ElectionState::Discovering => SmState::DISCOVERING,
                ElectionState::Standby => SmState::STANDBY,
                ElectionState::Master => SmState::MASTER,
            },
        }
    }

    /// Switches to `state` and starts afresh: abandons the current sweep and all requests, forgets
    /// the multicast groups, and marks every node as new.
    pub(crate) fn enter(&mut self, state: ElectionState) {
        self.state = state;
        self.step = SweepStep::Idle;
        self.next_sweep = Some(Time::ZERO);
        self.next_look = None;
        self.requests.cancel(|_| true);
        self.groups = MulticastGroups::default();
        for node in self.subnet.nodes.values_mut() {
            node.is_new = true;
        }
    }

    fn is_outranked_by(&self, other: &SmInfo) -> bool {
        rank(other) > rank(&self.sm_info())
    }

    /// Whether this manager should defer to `other`: either `other` is master, or it is still
    /// discovering and has a higher rank.
    fn is_led_by(&self, other: &SmInfo) -> bool {
        let is_rising = other.state == SmState::DISCOVERING && self.is_outranked_by(other);
        other.state == SmState::MASTER || is_rising
    }

    /// Returns the node of the highest-ranking other manager whose SMInfo satisfies `wanted`.
    fn best_manager(&self, wanted: impl Fn(&SmInfo) -> bool) -> Option<&Node> {
        let managers = self.subnet.managers();
        let answers = managers.filter_map(|node| Some((node, node.get(0).filter(&wanted)?)));
        Some(answers.max_by_key(|(_, info)| rank(info))?.0)
    }

    /// Whether every other manager is known to be in standby or not active.
    pub(crate) fn is_election_settled(&self) -> bool {
        let is_settled =
            |info: SmInfo| matches!(info.state, SmState::STANDBY | SmState::NOT_ACTIVE);
        let mut managers = self.subnet.managers();
        managers.all(|node| node.get(0).is_some_and(is_settled))
    }

    /// Decides what to do after a discovery: go to standby, hand over to a manager of higher rank,
    /// or configure the subnet as master.
    pub(crate) fn elect(&mut self, now: Time) {
        if self.state == ElectionState::Discovering {
            if let Some(leader) = self.best_manager(|other| self.is_led_by(other)) {
                return self.stand_by(leader.guid(), now);
            }
            // Do not become master without a link. The manager would give its switch a LID that may
            // already be in use in the subnet that it joins later.
            if !self.subnet.has_link() {
                return;
            }
            self.state = ElectionState::Master;
        }
        let mut info = self.sm_info();
        let successor = self.best_manager(|other| {
            matches!(other.state, SmState::STANDBY | SmState::MASTER) && self.is_outranked_by(other)
        });
        let successor = successor.map(Node::guid);
        if let Some(node) = successor.and_then(|guid| self.subnet.nodes.get(&guid)) {
            let smp = Smp::set(SmControl::HANDOVER.0, &info);
            self.requests.push(SmpPurpose::HandOver, node, smp);
            self.step = SweepStep::HandingOver;
            return;
        }
        let predecessor = self.predecessor.take();
        if let Some(node) = predecessor.and_then(|guid| self.subnet.nodes.get(&guid)) {
            // The old master may refuse an acknowledgement that does not come from a standby. So
            // report that state, although this manager is master already.
            info.state = SmState::STANDBY;
            let smp = Smp::set(SmControl::ACKNOWLEDGE.0, &info);
            self.requests.push(SmpPurpose::Acknowledge, node, smp);
        }
        self.configure_subnet();
    }

    /// Handles the answer to our handover. If the other manager refused or did not answer, this one
    /// stays master, and tries again in a later sweep.
    pub(crate) fn end_handover(&mut self, request: &SmpRequest, answer: Option<&Smp>, now: Time) {
        if answer.is_some() {
            self.stand_by(request.node, now);
        } else {
            self.sweep_later(now);
            self.configure_subnet();
        }
    }

    fn stand_by(&mut self, master: Guid, now: Time) {
        self.enter(ElectionState::Standby);
        self.leader = master;
        self.next_look = Some(now + POLL_INTERVAL / 4);
    }

    /// In standby, reads the master's SMInfo to see that it is alive. Also reads our own port's
    /// PortInfo, to learn our LID and the master's.
    pub(crate) fn poll(&mut self, now: Time) {
        self.next_look = Some(now + POLL_INTERVAL);
        if self.requests.has(SmpPurpose::Poll) {
            return;
        }
        for (guid, smp) in [
            (self.subnet.root, Smp::get::<PortInfo>(0)),
            (self.leader, Smp::get::<SmInfo>(0)),
        ] {
            if let Some(node) = self.subnet.nodes.get(&guid) {
                self.requests.push(SmpPurpose::Poll, node, smp);
            }
        }
    }

    /// Handles the answer to a poll. If the master is silent or has stepped down, this manager goes
    /// back to discovering.
    pub(crate) fn end_poll(&mut self, request: &SmpRequest, answer: Option<&Smp>) {
        let (Some(answer), Some(node)) = (answer, self.subnet.nodes.get_mut(&request.node)) else {
            return self.enter(ElectionState::Discovering);
        };
        node.attributes.insert((answer.attribute, 0), answer.data);
        if answer.attribute == SmInfo::ID {
            let master: SmInfo = answer.data();
            if master.guid != self.leader || !self.is_led_by(&master) {
                self.enter(ElectionState::Discovering);
            } else if !self.is_outranked_by(&master) {
                self.claim_mastership();
            }
        }
    }

    /// Sends the master a trap that makes it sweep. The sweep then finds that this manager has the
    /// higher rank, and hands over.
    fn claim_mastership(&mut self) {
        let own = self.subnet.own().map(Node::end_port_info);
        let Some(own) = own.filter(|own| own.lid.is_unicast()) else {
            return;
        };
        let change = CapabilityChange {
            lid: own.lid,
            capabilities: own.capabilities,
            ..CapabilityChange::default()
        };
        let notice = Notice::new(Trap::LOCAL_CHANGE, NodeType::SWITCH, own.lid, &change);
        let trap = Smp::request(Method::TRAP, 0, &notice);
        self.send(Datagram::new(own.lid, own.master_sm_lid, trap));
    }

    /// Answers a Get or a Set of SMInfo. A Set carries a command from another manager.
    pub(crate) fn answer_manager(&mut self, request: &Smp, now: Time) -> Smp {
        self.polls_answered += 1;
        let is_valid = request.method == Method::GET
            || self.obey(SmControl(request.modifier), &request.data(), now);
        let status = if is_valid {
            Status::OK
        } else {
            Status::INVALID_VALUE
        };
        request.response(status).with_data(&self.sm_info())
    }

    /// Carries out the command `control` from the manager `sender`. Returns `false` if the states
    /// of the two managers do not allow it.
    fn obey(&mut self, control: SmControl, sender: &SmInfo, now: Time) -> bool {
        if control == SmControl::ACKNOWLEDGE {
            // The acknowledgement can arrive before the response to our handover, or that response
            // can be lost. Either way, it shows that the handover has succeeded.
            let is_awaited = matches!(self.step, SweepStep::HandingOver);
            if is_awaited && self.subnet.nodes.contains_key(&sender.guid) {
                self.stand_by(sender.guid, now);
            }
            return self.state == ElectionState::Standby;
        }
        match (sender.state, control, self.state) {
            (SmState::MASTER, SmControl::HANDOVER, state) if state != ElectionState::NotActive => {
                self.enter(ElectionState::Master);
                self.predecessor = Some(sender.guid);
            }
            (SmState::MASTER, SmControl::DISABLE, ElectionState::Standby) => {
                self.enter(ElectionState::NotActive)
            }
            // Standby needs a route to the master, so discover first. The discovery finds the
            // master, and so ends in standby.
            (SmState::MASTER, SmControl::DISCOVER, ElectionState::Standby)
            | (SmState::MASTER, SmControl::STANDBY, ElectionState::NotActive) => {
                self.enter(ElectionState::Discovering);
            }
            _ => return false,
        }
        true
    }
}
