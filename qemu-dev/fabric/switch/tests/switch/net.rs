// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Switches, hosts and the links between them, in the engine and in virtual time.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_engine::{Engine, Handle, ManagedSwitch, ManagerNode, NodePort};
use cnuas_switch::{
    DropReason, LaneCounters, LinkPeer, PeerKind, PortCounters, PortId, Switch, SwitchIdentity,
};
use cnuas_wire::{Frame, Guid, Layer, Priority, Time};
use serde_json::{json, Value};

use crate::frames::{station, Address, Flow};
use crate::host::Host;
use crate::plain_bridge::PlainBridge;

pub const PORTS: u8 = 12;
pub const MS: Duration = Duration::from_millis(1);

/// How long a turn takes if it leaves work for the next.
const TURN: Duration = Duration::from_micros(100);

/// A switch's index, and one of its ports.
pub type NetPort = (usize, u8);

#[derive(Default)]
pub struct Net {
    pub now: Time,
    pub turns: usize,
    /// How late each wake-up is. The list repeats.
    pub lateness: VecDeque<Duration>,
    engine: Engine,
    switches: Vec<ManagedSwitch>,
    hosts: Vec<Handle<Host>>,
}

impl Net {
    /// Switches with these GUIDs, and no links.
    pub fn of(guids: impl IntoIterator<Item = u64>) -> Self {
        let mut net = Self::default();
        for guid in guids {
            let identity = SwitchIdentity {
                guid: Guid(guid),
                name: format!("switch {guid}"),
            };
            let switch = Switch::with_identity(PORTS, identity);
            let switch = ManagedSwitch::add(&mut net.engine, switch, "", net.now);
            net.switches.push(switch);
        }
        net
    }

    /// One switch, with host N on port N, ready for data.
    pub fn star(layer: Layer, hosts: u8) -> Self {
        let mut net = Self::of([1]);
        (0..hosts).for_each(|port| net.add_host((0, port), layer));
        net.settle();
        net
    }

    pub fn switch_count(&self) -> usize {
        self.switches.len()
    }

    pub fn switch(&self, switch: usize) -> &Switch {
        &self.engine[&self.switches[switch].switch]
    }

    pub fn switch_mut(&mut self, switch: usize) -> &mut Switch {
        &mut self.engine[&self.switches[switch].switch]
    }

    /// The subnet manager of the first switch.
    pub fn manager_mut(&mut self) -> &mut ManagerNode {
        &mut self.engine[&self.switches[0].manager]
    }

    pub fn host(&self, host: u8) -> &Host {
        &self.engine[&self.hosts[usize::from(host)]]
    }

    pub fn host_mut(&mut self, host: u8) -> &mut Host {
        &mut self.engine[&self.hosts[usize::from(host)]]
    }

    /// The numbers of all hosts.
    pub fn hosts(&self) -> std::ops::Range<u8> {
        0..self.hosts.len().try_into().unwrap()
    }

    /// Adds a host that insists on `layer`.
    pub fn add_host(&mut self, at: NetPort, layer: Layer) {
        let host = self.engine.add(Host::new(self.hosts().end, layer));
        self.engine
            .connect(self.end(at), host.sole_port(), self.now);
        self.hosts.push(host);
    }

    /// Joins two ports directly, or more by a plain bridge.
    pub fn join(&mut self, ports: &[NetPort], layer: Layer) {
        if layer == Layer::InfiniBand {
            self.configure_at(ports[0], json!({"mode": "STRICT_IB"}));
        }
        if let &[one, other] = ports {
            return self
                .engine
                .connect(self.end(one), self.end(other), self.now);
        }
        let bridge = self.engine.add(PlainBridge::new(ports.len()));
        for (&at, number) in ports.iter().zip(0..) {
            let (ours, theirs) = (self.end(at), bridge.port(PortId(number)));
            self.engine.connect(ours, theirs, self.now);
        }
    }

    /// Tells a switch that a port has a peer of this kind, without adding a node for the peer.
    pub fn plug_in(&mut self, (switch, port): NetPort, kind: PeerKind, layer: Layer) {
        let peer = LinkPeer {
            announces: Some(layer),
            ..kind.into()
        };
        let now = self.now;
        self.switch_mut(switch)
            .set_peer(PortId(port), Some(peer), now);
        self.engine.refresh(now);
    }

    /// Hands the first switch a frame, as if it had come by `port`.
    pub fn inject(&mut self, port: u8, frame: Frame) {
        let now = self.now;
        self.switch_mut(0).receive(PortId(port), frame, now);
    }

    fn end(&self, (switch, port): NetPort) -> NodePort {
        self.switches[switch].switch.port(PortId(port))
    }

    /// Lets the subnet come up, and the switches learn every station.
    pub fn settle(&mut self) {
        self.run(100 * MS);
        for number in self.hosts() {
            let host = self.host_mut(number);
            if host.links.last().unwrap().layer == Layer::Ethernet {
                host.send(Flow::broadcast(number), 1);
            }
        }
        self.run(MS);
        self.hosts()
            .for_each(|host| self.host_mut(host).inbox.clear());
    }

    pub fn flow(&self, from: u8, to: u8) -> Flow {
        let [sender, receiver] = [from, to].map(|host| self.host(host));
        Flow::new(match sender.links.last().unwrap().layer {
            Layer::Ethernet => Address::Macs(station(from), station(to)),
            Layer::InfiniBand => Address::Lids(sender.agent.lid(), receiver.agent.lid()),
        })
    }

    pub fn send(&mut self, from: u8, to: u8, count: u32) {
        let flow = self.flow(from, to);
        self.host_mut(from).send(flow, count);
    }

    /// Has `from` send to `to` on `lane` for as long as it may.
    pub fn flood(&mut self, from: u8, to: u8, lane: u8) {
        let flow = self.flow(from, to).on(lane).sized(4096);
        self.host_mut(from).flood(flow);
    }

    pub fn configure_at(&mut self, (switch, port): NetPort, settings: Value) {
        let (settings, now) = (serde_json::from_value(settings).unwrap(), self.now);
        let switch = self.switch_mut(switch);
        switch.configure(PortId(port), &settings, now).unwrap();
        self.engine.refresh(now);
    }

    /// Changes a port of the first switch. The next four methods also mean that switch.
    pub fn configure(&mut self, port: u8, settings: Value) {
        self.configure_at((0, port), settings);
    }

    pub fn shape(&mut self, port: u8, shaping: Value) {
        self.configure(port, json!({ "shaping": shaping }));
    }

    pub fn counters(&self, port: u8) -> PortCounters {
        self.switch(0).counters(PortId(port))
    }

    pub fn lane(&self, port: u8, lane: u8) -> LaneCounters {
        self.counters(port).priorities[Priority::new(lane).unwrap()].clone()
    }

    pub fn drops(&self, port: u8, reason: DropReason) -> u64 {
        self.counters(port).drops(reason)
    }

    pub fn all_drops(&self) -> u64 {
        let ports = (0..self.switch_count())
            .map(|switch| self.switch(switch))
            .flat_map(|it| (0..PORTS).map(|port| it.counters(PortId(port))));
        ports
            .flat_map(|it| DropReason::ALL.map(|reason| it.drops(reason)))
            .sum()
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.turn();
            let wake = if self.engine.has_work() {
                self.now + TURN
            } else if let Some(deadline) = self.deadline() {
                let lateness = self.lateness.pop_front();
                self.lateness.extend(lateness);
                deadline.max(self.now + Duration::from_nanos(1)) + lateness.unwrap_or_default()
            } else {
                end
            };
            self.now = wake.min(end);
        }
        self.turn();
    }

    pub fn deadline(&self) -> Option<Time> {
        self.engine.deadline()
    }

    fn turn(&mut self) {
        self.turns += 1;
        self.engine.turn(self.now);
        if !self.engine.has_work() {
            assert_eq!(self.engine.find_missed_work(), None);
        }
    }
}

#[track_caller]
pub fn assert_near(found: u64, expected: u64, percent: u64) {
    assert!(
        found.abs_diff(expected) * 100 <= expected * percent,
        "{found} is not within {percent}% of {expected}"
    );
}
