// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The subnet as the host's `cnuas` command reports it. No management packet is involved, so the
//! tools can be checked against it.

use anyhow::{ensure, Context, Result};
use cnuas_tests::{Guest, Lab};
use serde_json::Value;

use crate::checks::count;

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: String,
    /// `0x` and 16 hexadecimal digits.
    pub guid: String,
    pub lid: u64,
    pub is_switch: bool,
    /// The number of the node's highest port.
    pub ports: u64,
}

/// A port of a node. `number` is InfiniBand's: on a switch, one more than in `cnuas switch ports`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodePort<'a> {
    pub node: &'a Node,
    pub number: u64,
}

pub struct Subnet {
    pub nodes: Vec<Node>,
    /// Each end is a node's name and a port's number.
    cables: Vec<[(String, u64); 2]>,
}

impl Node {
    pub fn port(&self, number: u64) -> NodePort<'_> {
        NodePort { node: self, number }
    }

    pub fn description(&self) -> String {
        let device = if self.is_switch { "" } else { " cnuas0" };
        format!("{}{device}", self.name)
    }

    /// Runs the listing `cnuas switch WHAT` for this switch.
    pub fn list(&self, lab: &Lab, what: &str) -> Result<Vec<Value>> {
        lab.host()
            .list(&format!("switch {what} --switch {}", self.name))
    }
}

impl Subnet {
    /// Reads the subnet of a lab that has one switch, or two switches joined by one uplink.
    pub fn of(lab: &Lab) -> Result<Self> {
        let text = |part: &Value, key: &str| {
            let text = part[key].as_str().map(str::to_owned);
            text.with_context(|| format!("no {key} in {part}"))
        };
        let (mut nodes, mut cables, mut uplink) = (Vec::new(), Vec::new(), Vec::new());
        for part in lab.host().list("system inventory")? {
            let mut node = Node {
                name: text(&part, "name")?,
                guid: text(&part, "guid")?,
                lid: count(&part, "/lid")?,
                is_switch: text(&part, "kind")? == "switch",
                ports: 1,
            };
            if node.is_switch {
                let ports = node.list(lab, "ports")?;
                node.ports = ports.len().try_into()?;
                for port in ports.iter().filter(|port| port["peer"] == "switch") {
                    uplink.push((node.name.clone(), count(port, "/port")? + 1));
                }
            } else {
                let seat = (text(&part, "switch")?, count(&part, "/port")? + 1);
                cables.push([(node.name.clone(), 1), seat]);
            }
            nodes.push(node);
        }
        cables.extend(<[_; 2]>::try_from(uplink));
        ensure!(cables.len() + 1 == nodes.len(), "{cables:?} are no tree");
        Ok(Self { nodes, cables })
    }

    pub fn guest(&self, guest: Guest) -> Result<&Node> {
        self.named(&guest.name()).context("no such guest")
    }

    pub fn switches(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_switch)
    }

    /// Each cable, once in each direction.
    pub fn links(&self) -> impl Iterator<Item = [NodePort<'_>; 2]> {
        let port = |(name, number): &(String, u64)| Some(self.named(name)?.port(*number));
        let cables = self.cables.iter();
        let cables = cables.filter_map(move |[a, b]| port(a).zip(port(b)));
        cables.flat_map(|(a, b)| [[a, b], [b, a]])
    }

    /// The switch's port that an adapter is plugged into.
    pub fn peer(&self, adapter: &Node) -> Result<NodePort<'_>> {
        let link = self.links().find(|[near, _]| near.node == adapter);
        Ok(link.context("the adapter has no cable")?[1])
    }

    /// The links that lead from one node to another.
    pub fn path(&self, from: &Node, to: &Node) -> Vec<[NodePort<'_>; 2]> {
        self.search(from, to, from).unwrap_or_default()
    }

    fn search(&self, from: &Node, to: &Node, previous: &Node) -> Option<Vec<[NodePort<'_>; 2]>> {
        if from == to {
            return Some(Vec::new());
        }
        let leads_on = |[near, far]: &[NodePort; 2]| near.node == from && far.node != previous;
        let follow = |[near, far]: [_; 2]| {
            let NodePort { node, .. } = far;
            Some([vec![[near, far]], self.search(node, to, from)?].concat())
        };
        self.links().filter(leads_on).find_map(follow)
    }

    fn named(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }
}
