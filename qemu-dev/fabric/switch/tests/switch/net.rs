// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Switches, hosts and the links between them, driven in turns as the daemon does it.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_switch::{Counters, DropReason, Identity, LaneCounters, Peer, PeerKind, PortId, Switch};
use cnuas_wire::{Frame, Guid, Layer, Priority, Time};
use serde_json::{json, Value};

use crate::frames::{station, Address, Flow};
use crate::host::Host;

pub const PORTS: u8 = 12;
pub const MS: Duration = Duration::from_millis(1);

/// The frames that a socket holds.
const SOCKET: usize = 48;
/// What a turn that leaves work takes.
const TURN: Duration = Duration::from_micros(100);

/// A switch's index, and a port of it.
pub type Plug = (usize, u8);

/// What leaves `from` reaches each of `to`: another switch, or all others on a plain bridge.
struct Wire {
    from: Plug,
    to: Vec<Plug>,
    socket: VecDeque<Frame>,
}

#[derive(Default)]
pub struct Net {
    pub switches: Vec<Switch>,
    pub hosts: Vec<Host>,
    pub now: Time,
    pub turns: usize,
    /// How late each wake is, round and round.
    pub lateness: VecDeque<Duration>,
    plugs: Vec<Plug>,
    wires: Vec<Wire>,
}

impl Net {
    pub fn of(guids: impl IntoIterator<Item = u64>) -> Self {
        let identity = |guid| Identity {
            guid: Guid(guid),
            name: format!("switch {guid}"),
        };
        let switches = guids
            .into_iter()
            .map(|it| Switch::with_identity(PORTS, identity(it)));
        Self {
            switches: switches.collect(),
            ..Self::default()
        }
    }

    /// One switch, with host N on port N, ready for data.
    pub fn star(layer: Layer, hosts: u8) -> Self {
        let mut net = Self::of([1]);
        (0..hosts).for_each(|port| net.add_host((0, port), layer));
        net.settle();
        net
    }

    pub fn add_host(&mut self, plug: Plug, layer: Layer) {
        self.hosts
            .push(Host::new(self.hosts.len().try_into().unwrap()));
        self.plugs.push(plug);
        self.plug_in(plug, PeerKind::BuiltIn, layer);
    }

    /// Joins two switches directly, or more by a bridge that knows nothing of probes.
    pub fn join(&mut self, plugs: &[Plug], layer: Layer) {
        let kind = if plugs.len() == 2 {
            PeerKind::Switch
        } else {
            PeerKind::Bare
        };
        for &from in plugs {
            let to = plugs.iter().copied().filter(|&to| to != from).collect();
            let socket = VecDeque::new();
            self.wires.push(Wire { from, to, socket });
            self.plug_in(from, kind, layer);
        }
    }

    pub fn plug_in(&mut self, (switch, port): Plug, kind: PeerKind, layer: Layer) {
        let announces = Some(layer);
        self.switches[switch].set_peer(PortId(port), Some(Peer { kind, announces }), self.now);
        self.announce_links();
    }

    /// Lets the subnet come up, and the switches learn every station.
    pub fn settle(&mut self) {
        self.run(100 * MS);
        for (host, number) in self.hosts.iter_mut().zip(0..) {
            if host.links.last().unwrap().layer == Layer::Ethernet {
                host.send(Flow::broadcast(number), 1);
            }
        }
        self.run(MS);
        self.hosts.iter_mut().for_each(|host| host.inbox.clear());
    }

    pub fn flow(&self, from: u8, to: u8) -> Flow {
        let [sender, receiver] = [from, to].map(|host| &self.hosts[usize::from(host)]);
        Flow::new(match sender.links.last().unwrap().layer {
            Layer::Ethernet => Address::Macs(station(from), station(to)),
            Layer::InfiniBand => Address::Lids(sender.agent.lid(), receiver.agent.lid()),
        })
    }

    pub fn send(&mut self, from: u8, to: u8, count: u32) {
        let flow = self.flow(from, to);
        self.hosts[usize::from(from)].send(flow, count);
    }

    /// Has `from` send to `to` on `lane` for as long as it may.
    pub fn flood(&mut self, from: u8, to: u8, lane: u8) {
        let flow = self.flow(from, to).on(lane).sized(4096);
        self.hosts[usize::from(from)].flood(flow);
    }

    pub fn configure_at(&mut self, (switch, port): Plug, settings: Value) {
        let settings = serde_json::from_value(settings).unwrap();
        self.switches[switch]
            .configure(PortId(port), &settings, self.now)
            .unwrap();
        self.announce_links();
    }

    /// Changes a port of the first switch, as the next five read one.
    pub fn configure(&mut self, port: u8, settings: Value) {
        self.configure_at((0, port), settings);
    }

    pub fn shape(&mut self, port: u8, shaping: Value) {
        self.configure(port, json!({ "shaping": shaping }));
    }

    pub fn counters(&self, port: u8) -> Counters {
        self.switches[0].counters(PortId(port))
    }

    pub fn lane(&self, port: u8, lane: u8) -> LaneCounters {
        self.counters(port).priorities[Priority::new(lane).unwrap()].clone()
    }

    pub fn drops(&self, port: u8, reason: DropReason) -> u64 {
        self.counters(port).drops(reason)
    }

    pub fn all_drops(&self) -> u64 {
        let ports = self
            .switches
            .iter()
            .flat_map(|it| (0..PORTS).map(|port| it.counters(PortId(port))));
        ports
            .flat_map(|it| DropReason::ALL.map(|reason| it.drops(reason)))
            .sum()
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.turn();
            let wake = if self.has_work() {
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
        let hosts = self.hosts.iter().map(|host| host.pauses.deadline());
        hosts
            .chain(self.switches.iter().map(Switch::deadline))
            .flatten()
            .min()
    }

    fn has_work(&self) -> bool {
        let has_frames = |(switch, port): Plug| self.switches[switch].has_frames(PortId(port));
        self.hosts.iter().zip(&self.plugs).any(|(host, &plug)| {
            (host.has_frames() && self.can_receive(plug)) || (host.is_reading && has_frames(plug))
        }) || self.wires.iter().any(|wire| {
            (wire.socket.len() < SOCKET && has_frames(wire.from)) || self.can_carry(wire)
        })
    }

    fn can_receive(&self, (switch, port): Plug) -> bool {
        self.switches[switch].can_receive(PortId(port))
    }

    fn can_carry(&self, wire: &Wire) -> bool {
        !wire.socket.is_empty() && wire.to.iter().all(|&to| self.can_receive(to))
    }

    fn turn(&mut self) {
        self.turns += 1;
        self.deliver();
        for _ in 0..16 {
            let senders = 0..self.hosts.len() + self.wires.len();
            let mut has_moved = false;
            for sender in senders {
                if (0..4).map_while(|_| self.send_one(sender)).count() > 0 {
                    self.deliver();
                    has_moved = true;
                }
            }
            if !has_moved {
                break;
            }
        }
        self.hosts.iter_mut().for_each(|it| it.service(self.now));
        self.switches.iter_mut().for_each(|it| it.service(self.now));
        self.announce_links();
    }

    /// The senders are the hosts, and then the wires.
    fn send_one(&mut self, sender: usize) -> Option<()> {
        if let Some(&(switch, port)) = self.plugs.get(sender) {
            self.can_receive((switch, port)).then_some(())?;
            let frame = self.hosts[sender].transmit()?;
            self.switches[switch].receive(PortId(port), frame, self.now);
        } else {
            let wire = sender - self.hosts.len();
            self.can_carry(&self.wires[wire]).then_some(())?;
            let frame = self.wires[wire].socket.pop_front()?;
            for &(switch, port) in &self.wires[wire].to {
                self.switches[switch].receive(PortId(port), frame.clone(), self.now);
            }
        }
        Some(())
    }

    fn deliver(&mut self) {
        let mut next =
            |(switch, port): Plug| self.switches[switch].transmit(PortId(port), self.now);
        for (host, &plug) in self.hosts.iter_mut().zip(&self.plugs) {
            while let Some(frame) = host.is_reading.then(|| next(plug)).flatten() {
                host.receive(frame, self.now);
            }
        }
        for wire in &mut self.wires {
            let room = wire.socket.len()..SOCKET;
            wire.socket.extend(room.map_while(|_| next(wire.from)));
        }
    }

    fn announce_links(&mut self) {
        for (index, switch) in self.switches.iter_mut().enumerate() {
            while let Some((port, link)) = switch.next_link_change() {
                if let Some(host) = self.plugs.iter().position(|&it| it == (index, port.0)) {
                    self.hosts[host].set_link(link);
                }
            }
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
