// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lab's topology as nodes in tiers, and drawings of it.

mod svg;
mod text;

use std::collections::BTreeMap;

use clap::ValueEnum;
use cnuas_switch_settings::Mode;
use serde::{Deserialize, Serialize};

use crate::names::Name;
use crate::plan::{Plan, SwitchPort};

/// The language of a drawing.
#[derive(Clone, Copy, Default, ValueEnum, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "clap would list them in the help")]
pub enum DrawingFormat {
    #[default]
    Svg,
    #[value(alias = "gv")]
    Dot,
    #[value(alias = "mmd")]
    Mermaid,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
enum NodeKind {
    Switch,
    Guest,
    Host,
}

/// A switch, a guest or a simulated host.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
struct Node {
    /// It has only letters, digits and hyphens, so no format needs it escaped.
    name: String,
    kind: NodeKind,
    /// 0 for a guest or a host, and otherwise the number of hops to the nearest one.
    tier: usize,
}

/// A link between two switches, or between one adapter and its switch.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
struct Edge {
    /// The indices of the nodes.
    ends: [usize; 2],
    /// For each cable, the switch port at each end, such as `leaf1:8`. An adapter's end has none.
    cables: Vec<[Option<String>; 2]>,
    /// The rate, the number of cables and the weight, where they are worth saying.
    label: String,
    /// Whether the link carries InfiniBand when the lab starts.
    is_infiniband: bool,
}

/// A lab's topology.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Graph {
    /// The switches in the plan's order, and then the guests and the simulated hosts.
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

impl Graph {
    /// Draws the graph.
    pub fn draw(&self, format: DrawingFormat) -> String {
        match format {
            DrawingFormat::Svg => svg::draw(self),
            DrawingFormat::Dot => self.dot(),
            DrawingFormat::Mermaid => self.mermaid(),
        }
    }

    /// The topology of `plan`.
    pub fn of(plan: &Plan) -> Self {
        let node = |name: &Name, kind| Node {
            name: name.to_string(),
            kind,
            tier: 0,
        };
        let mut nodes = Vec::from_iter(
            plan.switches
                .iter()
                .map(|it| node(&it.name, NodeKind::Switch)),
        );
        let rate = |ports: &[SwitchPort]| {
            ports
                .iter()
                .filter_map(|&it| plan.port(it)?.shaping?.rate)
                .min()
        };
        let edge = |ends, cables, ports: &[SwitchPort], more: Vec<String>| Edge {
            ends,
            cables,
            label: Vec::from_iter(rate(ports).map(|it| it.to_string()).into_iter().chain(more))
                .join(", "),
            is_infiniband: ports.iter().any(|&it| plan.mode(it) == Mode::StrictIb),
        };
        let mut edges = Vec::new();
        for link in &plan.scenario.topology.links {
            let (cables, weight) = (link.cables.len(), link.weight);
            let more = [
                (cables > 1).then(|| format!("{cables} cables")),
                (weight > 1).then(|| format!("weight {weight}")),
            ];
            edges.extend(link.cables.first().map(|ports| {
                edge(
                    ports.map(|it| it.switch),
                    link.cables
                        .iter()
                        .map(|ends| ends.map(|it| Some(plan.spell(it))))
                        .collect(),
                    ports,
                    more.into_iter().flatten().collect(),
                )
            }));
        }
        for (index, (name, ports)) in plan.machines().enumerate() {
            edges.extend(ports.iter().map(|&port| {
                edge(
                    [nodes.len(), port.switch],
                    vec![[None, Some(plan.spell(port))]],
                    &[port],
                    Vec::new(),
                )
            }));
            nodes.push(node(
                name,
                if index < plan.guests.len() {
                    NodeKind::Guest
                } else {
                    NodeKind::Host
                },
            ));
        }
        let mut graph = Self { nodes, edges };
        graph.assign_tiers();
        graph
    }

    /// A switch that no machine can reach stays beside the leaves.
    fn assign_tiers(&mut self) {
        let mut is_placed = Vec::from_iter(self.nodes.iter().map(|it| it.kind != NodeKind::Switch));
        self.nodes
            .iter_mut()
            .for_each(|node| node.tier = usize::from(node.kind == NodeKind::Switch));
        for tier in 1.. {
            let is_next = |&[from, to]: &[usize; 2]| {
                is_placed.get(from) == Some(&true) && is_placed.get(to) == Some(&false)
            };
            let next = Vec::from_iter(self.both_ways().filter(is_next).map(|[_, to]| to));
            if next.is_empty() {
                return;
            }
            for index in next {
                if let (Some(node), Some(is_placed)) =
                    (self.nodes.get_mut(index), is_placed.get_mut(index))
                {
                    (node.tier, *is_placed) = (tier, true);
                }
            }
        }
    }

    fn both_ways(&self) -> impl Iterator<Item = [usize; 2]> {
        self.edges
            .iter()
            .flat_map(|&Edge { ends: [a, b], .. }| [[a, b], [b, a]])
    }

    /// The indices of each tier's nodes, from the machines up.
    fn tiers(&self) -> BTreeMap<usize, Vec<usize>> {
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        for (index, node) in self.nodes.iter().enumerate() {
            tiers.entry(node.tier).or_default().push(index);
        }
        tiers
    }

    /// Each edge with its two nodes' indices, the higher first.
    fn downward_edges(&self) -> impl Iterator<Item = ([usize; 2], &Edge)> {
        self.edges.iter().map(|edge| {
            let mut ends = edge.ends;
            ends.sort_by_key(|&index| std::cmp::Reverse(self.nodes.get(index).map(|it| it.tier)));
            (ends, edge)
        })
    }

    fn name(&self, index: usize) -> &str {
        self.nodes.get(index).map_or("", |it| &it.name)
    }
}
