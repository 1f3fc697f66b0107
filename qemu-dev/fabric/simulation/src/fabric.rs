// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Hosts and switches in the engine that `cnuas-vswitchd` runs, with a virtual clock.

use std::time::Duration;

use cnuas_engine::{Engine, Handle, ManagedSwitch, ManagerNode, NodePort, DEFAULT_ROUNDS};
use cnuas_nic::PortState;
use cnuas_switch::{PortCounters, PortId, Switch, SwitchIdentity};
use cnuas_uapi::abi::{cnuas_eth_port, CNUAS_CMD_SET_ETH_PORT};
use cnuas_wire::{Guid, Layer, Time};
use serde_json::{json, Value};

use crate::addressing::Addressing;
use crate::driver::Driver;
use crate::host_node::{FrameFilter, HostNode};
use crate::machine::PAGE;
use crate::verbs::{Qp, Sizes, Verbs};

/// What each host has room for.
pub const SIZES: Sizes = Sizes {
    completions: 1024,
    handles: 256,
    region: 192 * PAGE,
};

/// How long the ports may take to become active.
const BRING_UP: Duration = Duration::from_secs(5);

/// A port of one of the switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FabricPort {
    /// Which switch.
    pub switch: usize,
    /// Which of its ports.
    pub port: PortId,
}

/// How the simulated daemon spends its time. Its clock stands still during a turn, and moves on
/// afterwards.
#[derive(Clone, Copy, Debug)]
pub struct DaemonTiming {
    /// The most batches that a sender gets in a turn.
    pub rounds: usize,
    /// What a turn takes. Each frame from an adapter or a subnet manager adds as much again.
    pub cost: Duration,
    /// How long after a deadline the daemon wakes.
    pub lateness: Duration,
}

impl Default for DaemonTiming {
    fn default() -> Self {
        Self {
            rounds: DEFAULT_ROUNDS,
            cost: Duration::from_micros(2),
            lateness: Duration::from_micros(15),
        }
    }
}

/// A row of switches, each joined to the next, with hosts on their first ports.
///
/// Hosts are numbered from 0: first those of the first switch, then those of the next.
pub struct Fabric {
    /// The link layer of every port.
    pub layer: Layer,
    /// The port of each host.
    pub host_ports: Vec<FabricPort>,
    /// What a turn costs.
    pub daemon: DaemonTiming,
    engine: Engine,
    switches: Vec<ManagedSwitch>,
    hosts: Vec<Handle<HostNode>>,
    uplinks: Vec<FabricPort>,
    now: Time,
    next_qpn: u32,
}

impl Fabric {
    /// Makes a switch for each of `racks`, with that many hosts, and waits until all ports are active.
    pub fn new(layer: Layer, racks: &[u8]) -> Self {
        Self::with_sizes(layer, racks, SIZES)
    }

    /// Like [`Self::new`], with hosts that have room for `sizes`.
    pub fn with_sizes(layer: Layer, racks: &[u8], sizes: Sizes) -> Self {
        let mut fabric = Self {
            layer,
            host_ports: Vec::new(),
            daemon: DaemonTiming::default(),
            engine: Engine::default(),
            switches: Vec::new(),
            hosts: Vec::new(),
            uplinks: Vec::new(),
            now: Time::ZERO,
            next_qpn: 2,
        };
        let at = |switch, port| FabricPort {
            switch,
            port: PortId(port),
        };
        for (switch, &hosts) in racks.iter().enumerate() {
            fabric.add_switch(hosts + 2);
            (0..hosts).for_each(|port| fabric.add_host(at(switch, port), sizes));
            if let Some(previous) = switch.checked_sub(1) {
                fabric.add_uplink([at(previous, racks[previous]), at(switch, hosts + 1)]);
            }
        }
        fabric.wait_for_ports();
        fabric
    }

    /// The present time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// One of the hosts.
    pub fn host(&self, host: usize) -> &Verbs {
        &self.engine[&self.hosts[host]].verbs
    }

    /// One of the hosts, to act as its software. The next turn looks at its adapter.
    pub fn host_mut(&mut self, host: usize) -> &mut Verbs {
        let verbs = &mut self.engine[&self.hosts[host]].verbs;
        verbs.driver.now = self.now;
        verbs
    }

    /// All hosts, in order.
    pub fn hosts(&self) -> impl Iterator<Item = &Verbs> {
        (0..self.hosts.len()).map(|host| self.host(host))
    }

    /// Has `filter` change each frame that a host sends from now on.
    pub fn set_filter(&mut self, host: usize, filter: Option<FrameFilter>) {
        self.engine[&self.hosts[host]].filter = filter;
    }

    /// One of the switches.
    pub fn switch(&self, switch: usize) -> &Switch {
        &self.engine[&self.switches[switch].switch]
    }

    /// One of the switches, to tap it or to hand it a frame.
    pub fn switch_mut(&mut self, switch: usize) -> &mut Switch {
        &mut self.engine[&self.switches[switch].switch]
    }

    /// All switches, in order.
    pub fn switches(&self) -> impl Iterator<Item = &Switch> {
        (0..self.switches.len()).map(|switch| self.switch(switch))
    }

    /// The subnet manager of a switch.
    pub fn manager_mut(&mut self, switch: usize) -> &mut ManagerNode {
        &mut self.engine[&self.switches[switch].manager]
    }

    /// Both ends of each link between switches, from the first switch on.
    pub fn uplinks(&self) -> impl Iterator<Item = FabricPort> + '_ {
        self.uplinks.iter().copied()
    }

    /// Changes a port's settings, which are written as on the management socket.
    pub fn configure(&mut self, at: FabricPort, settings: Value) {
        let (settings, now) = (serde_json::from_value(settings).unwrap(), self.now);
        let switch = self.switch_mut(at.switch);
        switch.configure(at.port, &settings, now).unwrap();
        self.engine.refresh(now);
    }

    /// Changes the settings of each port that is in use.
    pub fn configure_all(&mut self, settings: &Value) {
        for port in self.used_ports() {
            self.configure(port, settings.clone());
        }
    }

    /// Each port that has a host or leads to another switch.
    pub fn used_ports(&self) -> Vec<FabricPort> {
        [&self.host_ports[..], &self.uplinks].concat()
    }

    /// What a port has counted.
    pub fn counters(&self, at: FabricPort) -> PortCounters {
        self.switch(at.switch).counters(at.port)
    }

    /// Makes a queue pair with a number that the fabric has not seen yet.
    pub fn create_qp(&mut self, host: usize, service: u32, flags: u32) -> Qp {
        self.next_qpn += 1;
        let qpn = self.next_qpn;
        self.host_mut(host).create_qp(qpn, service, flags).unwrap()
    }

    /// Lets time pass with nothing running, as when the daemon is not scheduled.
    pub fn stall(&mut self, duration: Duration) {
        self.now += duration;
    }

    /// Runs for `duration`, and for at least one turn.
    pub fn run(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Runs until `is_done` returns true, or `limit` has passed. Returns whether it was `is_done`.
    ///
    /// `is_done` is called after each turn, and may act as the hosts' software.
    pub fn run_until(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let end = self.now + limit;
        loop {
            self.engine.rounds = self.daemon.rounds;
            let frames = self.engine.turn(self.now) as u32;
            self.stall(self.daemon.cost * (1 + frames));
            if is_done(self) {
                return true;
            }
            self.engine.refresh(self.now);
            if !self.has_work() {
                assert_eq!(self.engine.find_missed_work(), None, "a wake-up is lost");
                let deadline = self.engine.deadline();
                let wake = deadline.map_or(end, |time| time + self.daemon.lateness);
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
            let mut hosts = fabric.hosts();
            hosts.all(|host| host.driver.nic.summary().state == PortState::Active)
                && fabric.used_ports().iter().all(|at| {
                    let status = fabric.switch(at.switch).status(at.port);
                    let active = cnuas_switch::PortState::ACTIVE;
                    !status.blocked && status.infiniband.is_none_or(|state| state == active)
                })
        });
        assert!(are_active, "the ports have not become active");
    }

    /// Whether another turn would follow at once.
    pub fn has_work(&self) -> bool {
        self.engine.has_work()
    }

    fn add_switch(&mut self, ports: u8) {
        let number = self.switches.len();
        let identity = SwitchIdentity {
            guid: Guid(0x0200_0000_0001_0000 + number as u64),
            name: format!("switch-{number}"),
        };
        let log_prefix = format!("{}: ", identity.name);
        let switch = Switch::with_identity(ports, identity);
        let switch = ManagedSwitch::add(&mut self.engine, switch, &log_prefix, self.now);
        self.switches.push(switch);
    }

    fn add_host(&mut self, at: FabricPort, sizes: Sizes) {
        let mut driver = Driver::probe(self.hosts.len() as u8 + 1);
        driver.nic.set_link(false);
        driver.nic.set_layer(self.layer);
        let jumbo = cnuas_eth_port {
            mac: driver.mac,
            mtu: 9000,
        };
        driver.run(CNUAS_CMD_SET_ETH_PORT, jumbo).unwrap();
        let mut verbs = Verbs::start(driver, sizes);
        if self.layer == Layer::Ethernet {
            verbs.add_gid(Addressing::Ipv6);
            verbs.add_gid(Addressing::Vlan);
            verbs.add_gid(Addressing::RoceV1);
        }
        let (host, port) = (self.engine.add(HostNode::new(verbs)), self.prepare(at));
        self.engine.connect(port, host.sole_port(), self.now);
        self.hosts.push(host);
        self.host_ports.push(at);
    }

    fn add_uplink(&mut self, ends: [FabricPort; 2]) {
        let [one, other] = ends.map(|end| self.prepare(end));
        self.engine.connect(one, other, self.now);
        self.uplinks.extend(ends);
    }

    /// Sets a port to the fabric's layer, and returns the engine's name for the port.
    fn prepare(&mut self, at: FabricPort) -> NodePort {
        let mode = match self.layer {
            Layer::Ethernet => "STRICT_ETH",
            Layer::InfiniBand => "STRICT_IB",
        };
        self.configure(at, json!({ "mode": mode }));
        self.switches[at.switch].switch.port(at.port)
    }
}
