// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Discovers the subnet with directed routes, starting from the manager's own switch.
//!
//! Each answer leads to the next requests. A NodeInfo reveals a node, whose ports are then read. A
//! PortInfo that shows a link up leads to a request for the NodeInfo at the link's far end.

use std::collections::btree_map::Entry;

use cnuas_ib_mad::{
    Attribute, GuidInfo, Method, NodeDescription, NodeInfo, PortInfo, PortState, SmInfo, Smp,
    SwitchInfo,
};
use cnuas_wire::Guid;

use crate::requests::{SmpPurpose, SmpQueue, SmpRequest};
use crate::topology::{LinkEnd, Node, Subnet};

/// Nodes that would take the subnet past this many ports are left out. A fat tree of 1,024 hosts
/// has 6,144.
pub const MAX_SUBNET_PORTS: usize = 8192;

pub struct Discovery {
    pub subnet: Subnet,
    /// False if part of the subnet was left out because a node did not answer.
    pub is_complete: bool,
    /// Whether this manager is master. Only a master may clear a switch's PortStateChange flag.
    is_master: bool,
    ports: usize,
}

impl Discovery {
    pub fn start(is_master: bool, requests: &mut SmpQueue) -> Self {
        requests.push_along(SmpPurpose::Discover, Guid(0), &[], Smp::get::<NodeInfo>(0));
        Self {
            subnet: Subnet::default(),
            is_complete: true,
            is_master,
            ports: 0,
        }
    }

    /// Handles the result of a discovery request. `answer` is `None` if the request timed out or
    /// was refused.
    pub fn learn(&mut self, request: &SmpRequest, answer: Option<&Smp>, requests: &mut SmpQueue) {
        match (request.smp.attribute, answer) {
            (NodeInfo::ID, Some(answer)) => self.meet(request, answer.data(), requests),
            (_, Some(answer)) => self.read(request, answer, requests),
            // A port can advertise a subnet manager that is not running. Keep the node all the
            // same.
            (SmInfo::ID, None) => {}
            (_, None) => self.abandon(request.smp.path(), requests),
        }
    }

    /// Handles a NodeInfo: adds the node if it is new, and records the link that led to it.
    fn meet(&mut self, request: &SmpRequest, info: NodeInfo, requests: &mut SmpQueue) {
        let (guid, path) = (info.port_guid, request.smp.path());
        if let Entry::Vacant(entry) = self.subnet.nodes.entry(guid) {
            let ports = self.ports + usize::from(info.ports.max(1));
            if ports > MAX_SUBNET_PORTS {
                return;
            }
            self.ports = ports;
            let node = Node::new(info, path);
            let ask = |smp| requests.push(SmpPurpose::Discover, &node, smp);
            let first = if node.is_switch() {
                Smp::get::<SwitchInfo>(0)
            } else {
                Smp::get::<PortInfo>(node.end_port().into())
            };
            let names = [Smp::get::<NodeDescription>(0), Smp::get::<GuidInfo>(0)];
            names.into_iter().chain([first]).for_each(ask);
            entry.insert(node);
        }
        let end = |node, port| LinkEnd { node, port };
        match path.last() {
            Some(&port) => self.link(end(request.node, port), end(guid, info.local_port)),
            None => self.subnet.root = guid,
        }
    }

    /// Records a link, unless one of its ports does not exist or already has a link. A second link
    /// on one port means that two nodes share a GUID, and the second node is left out.
    fn link(&mut self, near: LinkEnd, far: LinkEnd) {
        let is_free = |end: LinkEnd| {
            self.subnet.nodes.get(&end.node).is_some_and(|node| {
                let exists = node.is_switch() && (1..=node.info.ports).contains(&end.port);
                (exists || end.port == node.info.local_port) && !node.links.contains_key(&end.port)
            })
        };
        if is_free(near) && is_free(far) {
            for (from, to) in [(near, far), (far, near)] {
                if let Some(node) = self.subnet.nodes.get_mut(&from.node) {
                    node.links.insert(from.port, to);
                }
            }
        }
    }

    /// Stores any attribute but NodeInfo, and queues the requests that follow from it.
    fn read(&mut self, request: &SmpRequest, answer: &Smp, requests: &mut SmpQueue) {
        let Some(node) = self.subnet.nodes.get_mut(&request.node) else {
            return;
        };
        let Smp {
            attribute,
            modifier,
            method,
            ..
        } = request.smp;
        node.attributes.insert((attribute, modifier), answer.data);
        let mut ask = |smp| requests.push(SmpPurpose::Discover, node, smp);
        match (attribute, u8::try_from(modifier)) {
            (SwitchInfo::ID, _) => {
                // Clear PortStateChange before reading the ports. A link that changes after its
                // port was read then sets the flag again, and the next check sees it.
                let info: SwitchInfo = answer.data();
                if info.port_state_change && self.is_master && method == Method::GET {
                    ask(Smp::set(0, &info));
                } else {
                    (0..=node.info.ports).for_each(|port| ask(Smp::get::<PortInfo>(port.into())));
                }
            }
            (PortInfo::ID, Ok(port)) if port == node.end_port() => {
                if node.has_manager() && !node.path.is_empty() {
                    ask(Smp::get::<SmInfo>(0));
                }
            }
            (PortInfo::ID, Ok(port))
                if node.port(port).state > PortState::DOWN && !node.links.contains_key(&port) =>
            {
                let path = [node.path.as_slice(), &[port]].concat();
                let smp = Smp::get::<NodeInfo>(0);
                requests.push_along(SmpPurpose::Discover, node.guid(), &path, smp);
            }
            _ => {}
        }
    }

    /// Gives up on the node at the end of `path`, and on every node that was reached through it.
    fn abandon(&mut self, path: &[u8], requests: &mut SmpQueue) {
        self.is_complete = false;
        requests.cancel(|request| {
            request.purpose == SmpPurpose::Discover && request.smp.path().starts_with(path)
        });
        let nodes = &mut self.subnet.nodes;
        nodes.retain(|_, node| !node.path.starts_with(path));
        let left: Vec<_> = nodes.keys().copied().collect();
        for node in nodes.values_mut() {
            node.links
                .retain(|_, end| left.binary_search(&end.node).is_ok());
        }
    }
}
