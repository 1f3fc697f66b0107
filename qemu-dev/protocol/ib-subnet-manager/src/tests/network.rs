// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Agents on cables that may lose packets, with a manager on each switch.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use cnuas_ib_agents::{Agent, Outcome, PortChanges, ADAPTER_PORT};
use cnuas_ib_mad::{Capabilities, Datagram, PortState};
use cnuas_switch_settings::{ManagerSettings, Partition, Text};
use cnuas_wire::infiniband::Vl;
use cnuas_wire::{Gid, Guid, Lid, Time};

use crate::{ElectionState, SubnetManager, SubnetReport};

/// A node's index, and one of its ports.
pub type Socket = (usize, u8);

pub struct Node {
    pub agent: Agent,
    pub manager: Option<SubnetManager>,
    /// What an adapter's software has got.
    pub inbox: VecDeque<Datagram>,
    pub changes: PortChanges,
    /// It neither sends nor receives.
    pub is_frozen: bool,
}

pub struct Network {
    pub nodes: Vec<Node>,
    pub now: Time,
    pub loss: f64,
    /// How many packets have been put on cables.
    pub packets: usize,
    pub random: fastrand::Rng,
    cables: BTreeMap<Socket, Socket>,
    under_way: VecDeque<(Socket, Datagram)>,
}

pub fn priority(priority: u8) -> ManagerSettings {
    ManagerSettings {
        priority,
        ..ManagerSettings::default()
    }
}

pub fn off() -> ManagerSettings {
    ManagerSettings {
        enabled: false,
        ..ManagerSettings::default()
    }
}

pub fn guid(node: usize) -> Guid {
    Guid(0x1000 + node as u64)
}

pub fn gid(node: usize) -> Gid {
    Gid::new(Gid::DEFAULT_PREFIX, guid(node))
}

/// Settings with partitions, each of a key, its full members and its limited ones.
pub fn partitioned(partitions: &[(&str, &[usize], &[usize])]) -> ManagerSettings {
    let ports = |nodes: &[usize]| nodes.iter().map(|&node| Text(guid(node))).collect();
    let partitions = partitions.iter().map(|(pkey, full, limited)| Partition {
        pkey: pkey.parse().unwrap(),
        full: ports(full),
        limited: ports(limited),
    });
    ManagerSettings {
        partitions: partitions.collect(),
        ..ManagerSettings::default()
    }
}

impl Network {
    pub fn new() -> Self {
        Self {
            nodes: Vec::new(),
            now: Time::ZERO,
            loss: 0.0,
            packets: 0,
            random: fastrand::Rng::with_seed(1),
            cables: BTreeMap::new(),
            under_way: VecDeque::new(),
        }
    }

    /// Switch 0 with adapter N on its port N and one port to spare, all active.
    pub fn star(adapters: u8, settings: ManagerSettings) -> Self {
        let mut network = Self::new();
        let switch = network.add_switch(adapters + 1, settings);
        for port in 1..=adapters {
            network.add_adapter((switch, port));
        }
        network.run(100);
        network
    }

    /// A switch for each of `settings`, which comes first among the nodes, with an adapter on its
    /// port 3. Each one's port 1 leads to port 2 of the next.
    pub fn chain(settings: &[ManagerSettings]) -> Self {
        let mut network = Self::new();
        for settings in settings {
            network.add_switch(3, settings.clone());
        }
        for switch in 0..settings.len() {
            network.add_adapter((switch, 3));
        }
        for switch in 1..settings.len() {
            network.connect((switch - 1, 1), (switch, 2));
        }
        network
    }

    fn add(&mut self, agent: Agent, manager: Option<SubnetManager>) -> usize {
        self.nodes.push(Node {
            agent,
            manager,
            inbox: VecDeque::new(),
            changes: PortChanges::empty(),
            is_frozen: false,
        });
        self.nodes.len() - 1
    }

    pub fn add_switch(&mut self, ports: u8, settings: ManagerSettings) -> usize {
        let agent = Agent::switch(guid(self.nodes.len()), "switch", ports);
        let switch = self.add(agent, Some(SubnetManager::new(off())));
        self.configure(switch, settings);
        switch
    }

    pub fn add_adapter(&mut self, socket: Socket) -> usize {
        let adapter = self.add(Agent::adapter(guid(self.nodes.len())), None);
        self.connect(socket, (adapter, ADAPTER_PORT));
        adapter
    }

    pub fn configure(&mut self, switch: usize, settings: ManagerSettings) {
        let (agent, none) = (&mut self.nodes[switch].agent, Capabilities(0));
        if settings.enabled {
            agent.change_capabilities(Capabilities::IS_SM, none);
        } else {
            agent.change_capabilities(none, Capabilities::IS_SM);
        }
        self.manager(switch).configure(settings);
    }

    pub fn connect(&mut self, a: Socket, b: Socket) {
        self.cables.extend([(a, b), (b, a)]);
        self.set_links([a, b], true);
    }

    pub fn disconnect(&mut self, a: Socket) {
        let b = self.cables.remove(&a).unwrap();
        self.cables.remove(&b);
        self.set_links([a, b], false);
    }

    fn set_links(&mut self, sockets: [Socket; 2], up: bool) {
        for (node, port) in sockets {
            let node = &mut self.nodes[node];
            node.agent.set_link(port, up);
            node.manager
                .iter_mut()
                .for_each(SubnetManager::link_changed);
        }
    }

    pub fn manager(&mut self, switch: usize) -> &mut SubnetManager {
        self.nodes[switch].manager.as_mut().unwrap()
    }

    pub fn report(&self, switch: usize) -> SubnetReport {
        self.nodes[switch].manager.as_ref().unwrap().report()
    }

    pub fn states(&self) -> Vec<ElectionState> {
        let managers = self.nodes.iter().flat_map(|node| &node.manager);
        managers.map(|manager| manager.state).collect()
    }

    pub fn lid(&self, node: usize) -> Lid {
        self.nodes[node].agent.lid()
    }

    pub fn lids(&self) -> Vec<u16> {
        self.nodes.iter().map(|node| node.agent.lid().0).collect()
    }

    pub fn state(&self, node: usize) -> PortState {
        self.nodes[node].agent.end_port().state()
    }

    /// Whether the node has been told to join its groups again since the last call.
    pub fn has_reregistered(&mut self, node: usize) -> bool {
        mem::take(&mut self.nodes[node].changes).contains(PortChanges::REREGISTER)
    }

    /// The nodes that a data packet reaches, each with the links that it crossed.
    pub fn trace(&self, from: usize, destination: Lid) -> Vec<(usize, usize)> {
        let mut reached = Vec::new();
        let mut copies = vec![((from, ADAPTER_PORT), 0)];
        while let Some((socket, links)) = copies.pop() {
            assert!(links < 20, "the packet circles");
            let Some((node, input)) = self.far_end(socket, false) else {
                continue;
            };
            if self.nodes[node].manager.is_none() {
                reached.push((node, links + 1));
                continue;
            }
            let tables = self.nodes[node].agent.forwarding();
            let ports = tables.ports(destination).chain(tables.port(destination));
            let ports = ports.filter(|&port| port != input);
            copies.extend(ports.map(|port| ((node, port), links + 1)));
        }
        reached.sort_unstable();
        reached
    }

    /// Checks that `master` runs the subnet, and that each adapter reaches each other.
    #[track_caller]
    pub fn assert_run_by(&self, master: usize) {
        let masters = self.states().into_iter().enumerate();
        let masters = masters.filter(|&(_, state)| state == ElectionState::Master);
        assert_eq!(
            masters.collect::<Vec<_>>(),
            [(master, ElectionState::Master)]
        );
        for (index, node) in self.nodes.iter().enumerate() {
            assert_eq!(self.state(index), PortState::ACTIVE, "node {index}");
            assert_eq!(node.agent.port_info().master_sm_lid, self.lid(master));
        }
        let adapters = (0..self.nodes.len()).filter(|&node| self.nodes[node].manager.is_none());
        for from in adapters.clone() {
            for to in adapters.clone().filter(|&to| to != from) {
                let reached = self.trace(from, self.lid(to));
                assert!(matches!(reached[..], [(node, _)] if node == to));
            }
        }
    }

    /// Lets so many milliseconds pass.
    pub fn run(&mut self, milliseconds: u64) {
        let end = self.now + Duration::from_millis(milliseconds);
        self.settle();
        while let Some(next) = self.deadline().filter(|&next| next <= end) {
            assert!(next > self.now, "a deadline outlasts its service");
            self.now = next;
            self.settle();
        }
        self.now = end;
    }

    fn deadline(&self) -> Option<Time> {
        let nodes = self.nodes.iter().filter(|node| !node.is_frozen);
        let deadlines = nodes.flat_map(|node| {
            let manager = node.manager.as_ref().and_then(SubnetManager::deadline);
            [node.agent.deadline(), manager]
        });
        deadlines.flatten().min()
    }

    /// Does all that takes no time.
    pub fn settle(&mut self) {
        let now = self.now;
        loop {
            let mut is_busy = false;
            for index in 0..self.nodes.len() {
                while let Some(outcome) = self.nodes[index].next(now) {
                    self.act(index, outcome);
                    is_busy = true;
                }
            }
            while let Some(((node, port), datagram)) = self.under_way.pop_front() {
                self.arrive((node, port), &datagram);
                is_busy = true;
            }
            if !is_busy {
                return;
            }
        }
    }

    pub fn act(&mut self, index: usize, outcome: Outcome) {
        let node = &mut self.nodes[index];
        match (outcome, &mut node.manager) {
            (Outcome::Transmit(port, datagram), _) => self.transmit((index, port), datagram),
            (Outcome::Route(datagram), Some(_)) => self.arrive((index, 0), &datagram),
            (Outcome::Route(datagram), None) => self.transmit((index, ADAPTER_PORT), datagram),
            (Outcome::Software(datagram), Some(manager)) => manager.receive(&datagram, self.now),
            (Outcome::Software(datagram), None) => node.inbox.push_back(datagram),
            (Outcome::Consumed | Outcome::Dropped(_), _) => {}
        }
    }

    fn arrive(&mut self, (index, port): Socket, datagram: &Datagram) {
        let agent = &mut self.nodes[index].agent;
        let destination = datagram.route.destination;
        if destination == Lid::PERMISSIVE || agent.owns(destination) {
            let outcome = agent.receive_datagram(port, datagram, self.now);
            self.act(index, outcome);
        } else if let Some(port) = agent.forwarding().port(destination) {
            self.transmit((index, port), *datagram);
        }
    }

    fn far_end(&self, near: Socket, is_management: bool) -> Option<Socket> {
        let port = |(node, port): Socket| self.nodes[node].agent.port(port).unwrap();
        let far = *self.cables.get(&near)?;
        let carries = is_management || (port(near).sends_data() && port(far).receives_data());
        (carries && !self.nodes[far.0].is_frozen).then_some(far)
    }

    fn transmit(&mut self, socket: Socket, datagram: Datagram) {
        self.packets += 1;
        let far = self.far_end(socket, datagram.route.vl == Vl::MANAGEMENT);
        if self.random.f64() >= self.loss {
            self.under_way.extend(far.map(|far| (far, datagram)));
        }
    }
}

impl Node {
    /// What it does next of its own accord.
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
