// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A switch or an adapter that carries only management datagrams, as a node of the fabric engine.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use cnuas_engine::{Announcement, Node};
use cnuas_ib_agents::{Agent, Outcome, PortChanges, ADAPTER_PORT};
use cnuas_ib_mad::Datagram;
use cnuas_switch::{PeerKind, PortId};
use cnuas_wire::infiniband::Vl;
use cnuas_wire::{Frame, Lid, Time};

use crate::SubnetManager;

/// What all cables of a network have in common.
pub struct Cables {
    /// The chance that a packet is lost.
    pub loss: f64,
    /// How many packets have been put on cables.
    pub packets: usize,
    pub random: fastrand::Rng,
}

/// The engine's port numbers are InfiniBand's here.
pub struct AgentNode {
    pub agent: Agent,
    /// Only a switch has a manager.
    pub manager: Option<SubnetManager>,
    /// The datagrams that an adapter's software has got.
    pub inbox: VecDeque<Datagram>,
    pub changes: PortChanges,
    /// The node neither sends nor receives.
    pub is_frozen: bool,
    /// The datagrams that wait at each port that has a cable.
    outboxes: BTreeMap<u8, VecDeque<Datagram>>,
    cables: Rc<RefCell<Cables>>,
}

impl AgentNode {
    pub fn new(agent: Agent, manager: Option<SubnetManager>, cables: Rc<RefCell<Cables>>) -> Self {
        Self {
            agent,
            manager,
            inbox: VecDeque::new(),
            changes: PortChanges::empty(),
            is_frozen: false,
            outboxes: BTreeMap::new(),
            cables,
        }
    }

    /// Does what the agents say with a datagram.
    pub fn act(&mut self, outcome: Outcome, now: Time) {
        match (outcome, &mut self.manager) {
            (Outcome::Transmit(port, datagram), _) => self.send(port, datagram),
            (Outcome::Route(datagram), Some(_)) => self.arrive(0, &datagram, now),
            (Outcome::Route(datagram), None) => self.send(ADAPTER_PORT, datagram),
            (Outcome::Software(datagram), Some(manager)) => manager.receive(&datagram, now),
            (Outcome::Software(datagram), None) => self.inbox.push_back(datagram),
            (Outcome::Consumed | Outcome::Dropped(_), _) => {}
        }
    }

    fn arrive(&mut self, port: u8, datagram: &Datagram, now: Time) {
        let destination = datagram.route.destination;
        if destination == Lid::PERMISSIVE || self.agent.owns(destination) {
            let outcome = self.agent.receive_datagram(port, datagram, now);
            self.act(outcome, now);
        } else if let Some(port) = self.agent.forwarding().port(destination) {
            self.send(port, *datagram);
        }
    }

    fn send(&mut self, port: u8, datagram: Datagram) {
        let mut cables = self.cables.borrow_mut();
        cables.packets += 1;
        if cables.random.f64() >= cables.loss
            && let Some(outbox) = self.outboxes.get_mut(&port)
            && (datagram.route.vl == Vl::MANAGEMENT || self.agent.port(port).unwrap().sends_data())
        {
            outbox.push_back(datagram);
        }
    }

    /// The next thing that the node does of its own accord.
    fn next(&mut self, now: Time) -> Option<Outcome> {
        if self.is_frozen {
            return None;
        }
        while let Some((_, changes)) = self.agent.take_changes() {
            self.changes |= changes;
        }
        if let Some(trap) = self.agent.next_trap(now) {
            return Some(Outcome::Route(trap));
        }
        let manager = self.manager.as_mut()?;
        manager.service(now);
        let has_datagrams = manager.has_datagrams();
        let datagram = manager.transmit();
        assert_eq!(has_datagrams, datagram.is_some());
        Some(self.agent.send(&datagram?, now))
    }
}

impl Node for AgentNode {
    fn has_frames(&self, PortId(port): PortId) -> bool {
        self.outboxes.get(&port).is_some_and(|it| !it.is_empty())
    }

    fn transmit(&mut self, PortId(port): PortId, _: Time) -> Option<Frame> {
        self.outboxes.get_mut(&port)?.pop_front()?.frame()
    }

    fn receive(&mut self, PortId(port): PortId, frame: Frame, now: Time) {
        let datagram = Datagram::parse(&frame).unwrap();
        let is_management = datagram.route.vl == Vl::MANAGEMENT;
        if !self.is_frozen && (is_management || self.agent.port(port).unwrap().receives_data()) {
            self.arrive(port, &datagram, now);
        }
    }

    fn announcement(&self, _: PortId) -> Option<Announcement> {
        Some(Announcement::new(PeerKind::Unknown))
    }

    fn hear(&mut self, PortId(port): PortId, theirs: Option<Announcement>, _: Time) {
        self.outboxes.remove(&port);
        self.outboxes
            .extend(theirs.map(|_| (port, VecDeque::new())));
        self.agent.set_link(port, theirs.is_some());
        self.manager
            .iter_mut()
            .for_each(SubnetManager::link_changed);
    }

    fn service(&mut self, now: Time) {
        while let Some(outcome) = self.next(now) {
            self.act(outcome, now);
        }
    }

    fn deadline(&self) -> Option<Time> {
        let manager = self.manager.as_ref().and_then(SubnetManager::deadline);
        let first = self.agent.deadline().into_iter().chain(manager).min();
        first.filter(|_| !self.is_frozen)
    }
}
