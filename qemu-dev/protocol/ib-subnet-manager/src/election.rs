// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which of a subnet's managers is master: the state machine of SMInfo.
//!
//! A manager that finds a master stands by and polls it. It is the master that gives way, when it
//! finds one of higher rank, so that there is never a time without one.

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

/// OpenSM's default, and no secret. OpenSM ignores a manager with another key, or with none.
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

    /// Changes state, and drops all that the old one was doing and had set.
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

    /// Whether `other` is master, or will be.
    fn is_led_by(&self, other: &SmInfo) -> bool {
        let is_rising = other.state == SmState::DISCOVERING && self.is_outranked_by(other);
        other.state == SmState::MASTER || is_rising
    }

    /// The highest of the other managers that are `wanted`.
    fn best_manager(&self, wanted: impl Fn(&SmInfo) -> bool) -> Option<&Node> {
        let managers = self.subnet.managers();
        let answers = managers.filter_map(|node| Some((node, node.get(0).filter(&wanted)?)));
        Some(answers.max_by_key(|(_, info)| rank(info))?.0)
    }

    pub(crate) fn is_election_settled(&self) -> bool {
        let is_settled =
            |info: SmInfo| matches!(info.state, SmState::STANDBY | SmState::NOT_ACTIVE);
        let mut managers = self.subnet.managers();
        managers.all(|node| node.get(0).is_some_and(is_settled))
    }

    /// Decides what follows a discovery.
    pub(crate) fn elect(&mut self, now: Time) {
        if self.state == ElectionState::Discovering {
            if let Some(leader) = self.best_manager(|other| self.is_led_by(other)) {
                return self.stand_by(leader.guid(), now);
            }
            // Alone, it would hand out LIDs that the subnet which it joins later has used.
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
            // An acknowledgement is a standby's last act, and is refused in any other's name.
            info.state = SmState::STANDBY;
            let smp = Smp::set(SmControl::ACKNOWLEDGE.0, &info);
            self.requests.push(SmpPurpose::Acknowledge, node, smp);
        }
        self.configure_subnet();
    }

    /// Takes the outcome of a handover.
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

    /// Asks whether the master lives, and asks its own port what LIDs the master has set.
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

    /// Takes the outcome of a poll.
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

    /// Sends the trap that has the master look at this manager again.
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

    /// Answers a Get or a Set of SMInfo.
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

    /// Returns whether `sender` may ask this of a manager in this state.
    fn obey(&mut self, control: SmControl, sender: &SmInfo, now: Time) -> bool {
        if control == SmControl::ACKNOWLEDGE {
            // It may overtake the answer to the handover, or stand in for a lost one.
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
            // A discovery finds the route to the master, and so ends in standby.
            (SmState::MASTER, SmControl::DISCOVER, ElectionState::Standby)
            | (SmState::MASTER, SmControl::STANDBY, ElectionState::NotActive) => {
                self.enter(ElectionState::Discovering);
            }
            _ => return false,
        }
        true
    }
}
