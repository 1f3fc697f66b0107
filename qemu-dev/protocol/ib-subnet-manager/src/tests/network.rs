// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Agents on cables that may lose packets, with a manager on each switch.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use cnuas_engine::{Engine, Handle, NodePort};
use cnuas_ib_agents::{Agent, Outcome, PortChanges, ADAPTER_PORT};
use cnuas_ib_mad::{Capabilities, PortState};
use cnuas_switch::PortId;
use cnuas_switch_settings::{ManagerSettings, Partition, Text};
use cnuas_wire::{Gid, Guid, Lid, Time};

use super::node::{AgentNode, Cables};
use crate::{ElectionState, SubnetManager, SubnetReport};

/// A node's index, and one of its ports.
pub type Socket = (usize, u8);

pub struct Network {
    pub now: Time,
    engine: Engine,
    handles: Vec<Handle<AgentNode>>,
    cables: Rc<RefCell<Cables>>,
    /// The other end of each cable.
    far_ends: BTreeMap<Socket, Socket>,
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
            now: Time::ZERO,
            engine: Engine::default(),
            handles: Vec::new(),
            cables: Rc::new(RefCell::new(Cables {
                loss: 0.0,
                packets: 0,
                random: fastrand::Rng::with_seed(1),
            })),
            far_ends: BTreeMap::new(),
        }
    }

    pub fn node(&self, index: usize) -> &AgentNode {
        &self.engine[&self.handles[index]]
    }

    pub fn node_mut(&mut self, index: usize) -> &mut AgentNode {
        &mut self.engine[&self.handles[index]]
    }

    pub fn nodes(&self) -> impl Iterator<Item = &AgentNode> {
        self.handles.iter().map(|handle| &self.engine[handle])
    }

    pub fn cables(&self) -> RefMut<'_, Cables> {
        self.cables.borrow_mut()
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
        let node = AgentNode::new(agent, manager, Rc::clone(&self.cables));
        self.handles.push(self.engine.add(node));
        self.handles.len() - 1
    }

    pub fn add_switch(&mut self, ports: u8, settings: ManagerSettings) -> usize {
        let agent = Agent::switch(guid(self.handles.len()), "switch", ports);
        let switch = self.add(agent, Some(SubnetManager::new(off())));
        self.configure(switch, settings);
        switch
    }

    pub fn add_adapter(&mut self, socket: Socket) -> usize {
        let adapter = self.add(Agent::adapter(guid(self.handles.len())), None);
        self.connect(socket, (adapter, ADAPTER_PORT));
        adapter
    }

    pub fn configure(&mut self, switch: usize, settings: ManagerSettings) {
        let (agent, none) = (&mut self.node_mut(switch).agent, Capabilities(0));
        if settings.enabled {
            agent.change_capabilities(Capabilities::IS_SM, none);
        } else {
            agent.change_capabilities(none, Capabilities::IS_SM);
        }
        self.manager(switch).configure(settings);
    }

    pub fn connect(&mut self, a: Socket, b: Socket) {
        self.far_ends.extend([(a, b), (b, a)]);
        self.engine.connect(self.end(a), self.end(b), self.now);
    }

    pub fn disconnect(&mut self, a: Socket) {
        let b = self.far_ends.remove(&a).unwrap();
        self.far_ends.remove(&b);
        self.engine.disconnect(self.end(a), self.now);
    }

    fn end(&self, (node, port): Socket) -> NodePort {
        self.handles[node].port(PortId(port))
    }

    pub fn manager(&mut self, switch: usize) -> &mut SubnetManager {
        self.node_mut(switch).manager.as_mut().unwrap()
    }

    pub fn report(&self, switch: usize) -> SubnetReport {
        self.node(switch).manager.as_ref().unwrap().report()
    }

    pub fn states(&self) -> Vec<ElectionState> {
        let managers = self.nodes().flat_map(|node| &node.manager);
        managers.map(|manager| manager.state).collect()
    }

    pub fn lid(&self, node: usize) -> Lid {
        self.node(node).agent.lid()
    }

    pub fn lids(&self) -> Vec<u16> {
        self.nodes().map(|node| node.agent.lid().0).collect()
    }

    pub fn state(&self, node: usize) -> PortState {
        self.node(node).agent.end_port().state()
    }

    /// Whether the node has been told to join its groups again since the last call.
    pub fn has_reregistered(&mut self, node: usize) -> bool {
        mem::take(&mut self.node_mut(node).changes).contains(PortChanges::REREGISTER)
    }

    /// The nodes that a data packet reaches, each with the links that it crossed.
    pub fn trace(&self, from: usize, destination: Lid) -> Vec<(usize, usize)> {
        let mut reached = Vec::new();
        let mut copies = vec![((from, ADAPTER_PORT), 0)];
        while let Some((socket, links)) = copies.pop() {
            assert!(links < 20, "the packet circles");
            let Some((node, input)) = self.far_end(socket) else {
                continue;
            };
            if self.node(node).manager.is_none() {
                reached.push((node, links + 1));
                continue;
            }
            let tables = self.node(node).agent.forwarding();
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
        for (index, node) in self.nodes().enumerate() {
            assert_eq!(self.state(index), PortState::ACTIVE, "node {index}");
            assert_eq!(node.agent.port_info().master_sm_lid, self.lid(master));
        }
        let adapters = (0..self.handles.len()).filter(|&node| self.node(node).manager.is_none());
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
        while let Some(next) = self.engine.deadline().filter(|&next| next <= end) {
            assert!(next > self.now, "a deadline outlasts its service");
            self.now = next;
            self.settle();
        }
        self.now = end;
    }

    /// Does all that takes no time.
    pub fn settle(&mut self) {
        self.engine.turn(self.now);
        while self.engine.has_work() {
            self.engine.turn(self.now);
        }
    }

    /// Has a node act as if its agents had given this `outcome`.
    pub fn act(&mut self, node: usize, outcome: Outcome) {
        let now = self.now;
        self.node_mut(node).act(outcome, now);
    }

    /// Where a data packet that leaves by `near` arrives, if both ports carry data.
    fn far_end(&self, near: Socket) -> Option<Socket> {
        let port = |(node, port): Socket| self.node(node).agent.port(port).unwrap();
        let far = *self.far_ends.get(&near)?;
        let carries = port(near).sends_data() && port(far).receives_data();
        (carries && !self.node(far.0).is_frozen).then_some(far)
    }
}
