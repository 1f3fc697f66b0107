// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Adapters and switches, joined and driven as `cnuas-vswitchd` does it.

use std::collections::VecDeque;
use std::time::Duration;

use cnuas_nic::PortState;
use cnuas_switch::{Batch, Counters, Identity, Link, Peer, PeerKind, PortId, Switch};
use cnuas_uapi::abi::{cnuas_eth_port, CNUAS_CMD_SET_ETH_PORT};
use cnuas_wire::{Frame, Guid, Layer, Time, MAX_FRAME};
use serde_json::{json, Value};

use crate::addressing::Addressing;
use crate::driver::Driver;
use crate::machine::PAGE;
use crate::verbs::{Qp, Sizes, Verbs};

/// What each host has room for.
pub const SIZES: Sizes = Sizes {
    completions: 1024,
    handles: 256,
    region: 192 * PAGE,
};

/// The frames that the socket between two switches holds, in each direction.
const SOCKET_FRAMES: usize = 48;
/// How long the ports may take to become active.
const BRING_UP: Duration = Duration::from_secs(5);

/// A port of one of the switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plug {
    /// Which switch.
    pub switch: usize,
    /// Which of its ports.
    pub port: PortId,
}

/// How the process that runs a fabric spends its time. Its clock stands still during a turn.
#[derive(Clone, Copy, Debug)]
pub struct Daemon {
    /// The most batches that a port sends in a turn.
    pub rounds: usize,
    /// What a turn takes, and what each frame from an adapter adds to that.
    pub cost: Duration,
    /// How long after a deadline it wakes.
    pub lateness: Duration,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            rounds: 16,
            cost: Duration::from_micros(2),
            lateness: Duration::from_micros(15),
        }
    }
}

/// One direction of a link between two switches.
struct Trunk {
    from: Plug,
    to: Plug,
    socket: VecDeque<Frame>,
}

/// A row of switches, each joined to the next, with hosts on their first ports.
pub struct Fabric {
    /// The link layer of every port.
    pub layer: Layer,
    /// The switches.
    pub switches: Vec<Switch>,
    /// The hosts of the first switch, then those of the next.
    pub hosts: Vec<Verbs>,
    /// Where each host is plugged in.
    pub plugs: Vec<Plug>,
    /// What a turn costs.
    pub daemon: Daemon,
    trunks: Vec<Trunk>,
    now: Time,
    next_qpn: u32,
}

impl Fabric {
    /// Makes a switch for each of `racks`, with that many hosts, and waits until all are active.
    pub fn new(layer: Layer, racks: &[u8]) -> Self {
        Self::with_sizes(layer, racks, SIZES)
    }

    /// The same, with hosts that have room for `sizes`.
    pub fn with_sizes(layer: Layer, racks: &[u8], sizes: Sizes) -> Self {
        let mut fabric = Self {
            layer,
            switches: Vec::new(),
            hosts: Vec::new(),
            plugs: Vec::new(),
            daemon: Daemon::default(),
            trunks: Vec::new(),
            now: Time::ZERO,
            next_qpn: 2,
        };
        for (switch, &hosts) in racks.iter().enumerate() {
            let identity = Identity {
                guid: Guid(0x0200_0000_0001_0000 + switch as u64),
                name: format!("switch-{switch}"),
            };
            fabric
                .switches
                .push(Switch::with_identity(hosts + 2, identity));
            let plug = |switch, port| Plug {
                switch,
                port: PortId(port),
            };
            (0..hosts).for_each(|port| fabric.add_host(plug(switch, port), sizes));
            if let Some(previous) = switch.checked_sub(1) {
                fabric.add_trunks(plug(previous, racks[previous]), plug(switch, hosts + 1));
            }
        }
        fabric.wait_for_ports();
        fabric
    }

    /// The present time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Both ends of each link between switches, from the first switch on.
    pub fn uplinks(&self) -> impl Iterator<Item = Plug> + '_ {
        self.trunks.iter().map(|trunk| trunk.from)
    }

    /// Changes a port's settings, which are written as on the management socket.
    pub fn configure(&mut self, plug: Plug, settings: Value) {
        let settings = serde_json::from_value(settings).unwrap();
        self.switches[plug.switch]
            .configure(plug.port, &settings, self.now)
            .unwrap();
        self.announce_links();
    }

    /// Changes the settings of each port that is in use.
    pub fn configure_all(&mut self, settings: &Value) {
        for plug in self.all_plugs() {
            self.configure(plug, settings.clone());
        }
    }

    /// Each port that is in use.
    pub fn all_plugs(&self) -> Vec<Plug> {
        self.plugs.iter().copied().chain(self.uplinks()).collect()
    }

    /// What a port has counted.
    pub fn counters(&self, plug: Plug) -> Counters {
        self.switches[plug.switch].counters(plug.port)
    }

    /// Makes a queue pair with a number that the fabric has not seen yet.
    pub fn create_qp(&mut self, host: usize, service: u32, flags: u32) -> Qp {
        self.next_qpn += 1;
        self.hosts[host]
            .create_qp(self.next_qpn, service, flags)
            .unwrap()
    }

    /// Lets time pass with nothing running, as when the daemon is not scheduled.
    pub fn stall(&mut self, duration: Duration) {
        self.now += duration;
        for host in &mut self.hosts {
            host.driver.now = self.now;
        }
    }

    /// Runs for `duration`, and for at least one turn.
    pub fn run(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Runs until `is_done`, which is asked after each turn and may act as the guests. Returns
    /// `false` if `limit` has passed first.
    pub fn run_until(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let end = self.now + limit;
        loop {
            self.turn();
            if is_done(self) {
                return true;
            }
            if !self.has_work() {
                let wake = self
                    .deadline()
                    .map_or(end, |time| time + self.daemon.lateness);
                self.stall(wake.min(end) - self.now);
            }
            if self.now >= end {
                return false;
            }
        }
    }

    /// Runs until every port that is in use can carry data.
    pub fn wait_for_ports(&mut self) {
        let are_active = self.run_until(BRING_UP, |fabric| {
            let mut hosts = fabric.hosts.iter();
            hosts.all(|host| host.driver.nic.summary().state == PortState::Active)
                && fabric.all_plugs().iter().all(|plug| {
                    let status = fabric.switches[plug.switch].status(plug.port);
                    let active = cnuas_switch::PortState::ACTIVE;
                    !status.blocked && status.infiniband.is_none_or(|state| state == active)
                })
        });
        assert!(are_active, "the ports have not become active");
    }

    /// Whether another turn would follow at once.
    pub fn has_work(&self) -> bool {
        let has_frames = |plug: Plug| self.switches[plug.switch].has_frames(plug.port);
        let can_receive = |plug: Plug| self.switches[plug.switch].can_receive(plug.port);
        (0..self.hosts.len()).any(|host| self.can_send(host) || has_frames(self.plugs[host]))
            || self.trunks.iter().any(|trunk| {
                (trunk.socket.len() < SOCKET_FRAMES && has_frames(trunk.from))
                    || (!trunk.socket.is_empty() && can_receive(trunk.to))
            })
    }

    fn deadline(&self) -> Option<Time> {
        let adapters = self.hosts.iter().map(|host| host.driver.nic.deadline());
        adapters
            .chain(self.switches.iter().map(Switch::deadline))
            .flatten()
            .min()
    }

    fn add_host(&mut self, plug: Plug, sizes: Sizes) {
        let mut driver = Driver::probe(self.hosts.len() as u8 + 1);
        driver.nic.set_link(false);
        driver.nic.set_layer(self.layer);
        let jumbo = cnuas_eth_port {
            mac: driver.mac,
            mtu: 9000,
        };
        driver.run(CNUAS_CMD_SET_ETH_PORT, jumbo).unwrap();
        let mut host = Verbs::start(driver, sizes);
        if self.layer == Layer::Ethernet {
            host.add_gid(Addressing::Ipv6);
            host.add_gid(Addressing::Vlan);
        }
        self.hosts.push(host);
        self.plugs.push(plug);
        self.plug_in(plug, PeerKind::BuiltIn);
    }

    fn add_trunks(&mut self, one: Plug, other: Plug) {
        for (from, to) in [(one, other), (other, one)] {
            let socket = VecDeque::new();
            self.trunks.push(Trunk { from, to, socket });
        }
        self.plug_in(one, PeerKind::Switch);
        self.plug_in(other, PeerKind::Switch);
    }

    fn plug_in(&mut self, plug: Plug, peer: PeerKind) {
        let mode = match self.layer {
            Layer::Ethernet => "STRICT_ETH",
            Layer::InfiniBand => "STRICT_IB",
        };
        self.configure(plug, json!({ "mode": mode }));
        self.switches[plug.switch].set_peer(plug.port, Some(peer.into()), self.now);
        self.announce_links();
    }

    /// Moves frames until none is left or the turn is used up. Timers run last.
    fn turn(&mut self) {
        let mut frames = 0;
        self.deliver();
        for _ in 0..self.daemon.rounds {
            for host in 0..self.hosts.len() {
                if self.can_send(host) {
                    frames += self.send_batch(host);
                    self.deliver();
                }
            }
            if !self.has_work() {
                break;
            }
            self.deliver();
        }
        for host in &mut self.hosts {
            host.driver.nic.service(self.now);
        }
        for switch in &mut self.switches {
            switch.service(self.now);
        }
        self.announce_links();
        self.stall(self.daemon.cost * (1 + frames));
    }

    fn can_send(&self, host: usize) -> bool {
        let Plug { switch, port } = self.plugs[host];
        self.hosts[host].driver.nic.has_frames() && self.switches[switch].can_receive(port)
    }

    fn send_batch(&mut self, host: usize) -> u32 {
        let (Plug { switch, port }, mut frames) = (self.plugs[host], 0);
        let mut batch = Batch::default();
        while batch.has_room() && self.can_send(host) {
            let Some(frame) = self.hosts[host].driver.nic.transmit(self.now) else {
                break;
            };
            batch.add(frame.len());
            self.switches[switch].receive(port, frame, self.now);
            frames += 1;
        }
        frames
    }

    fn deliver(&mut self) {
        let (switches, now) = (&mut self.switches, self.now);
        for Trunk { from, to, socket } in &mut self.trunks {
            let room = SOCKET_FRAMES - socket.len();
            let leaving = std::iter::from_fn(|| switches[from.switch].transmit(from.port, now));
            socket.extend(leaving.take(room));
            let mut batch = Batch::default();
            while batch.has_room() && switches[to.switch].can_receive(to.port) {
                let Some(frame) = socket.pop_front() else {
                    break;
                };
                batch.add(MAX_FRAME);
                switches[to.switch].receive(to.port, frame, now);
            }
        }
        for (host, plug) in self.hosts.iter_mut().zip(&self.plugs) {
            while let Some(frame) = switches[plug.switch].transmit(plug.port, now) {
                host.driver.nic.receive(&frame, now);
            }
        }
    }

    /// Tells each port's peer what has become of its link.
    fn announce_links(&mut self) {
        while let Some((plug, link)) = self.next_link_change() {
            if let Some(host) = self.plugs.iter().position(|&it| it == plug) {
                let nic = &mut self.hosts[host].driver.nic;
                nic.set_time(self.now);
                nic.set_layer(link.layer);
                nic.set_rate(link.rate);
                nic.set_link(link.up);
            }
            for trunk in self.trunks.iter_mut().filter(|trunk| trunk.from == plug) {
                let peer = Peer {
                    kind: PeerKind::Switch,
                    announces: link.insists,
                };
                let peer = link.enabled.then_some(peer);
                self.switches[trunk.to.switch].set_peer(trunk.to.port, peer, self.now);
                if !link.up {
                    trunk.socket.clear();
                }
            }
        }
    }

    fn next_link_change(&mut self) -> Option<(Plug, Link)> {
        self.switches
            .iter_mut()
            .enumerate()
            .find_map(|(switch, it)| {
                let (port, link) = it.next_link_change()?;
                Some((Plug { switch, port }, link))
            })
    }
}
