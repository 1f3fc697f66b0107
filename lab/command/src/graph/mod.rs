// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `lab graph`: a drawing of a lab's topology.

mod svg;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use cnuas_lab::{LabName, Options, Plan, SwitchPort};
use cnuas_switch_settings::Mode;

use crate::listing;

#[derive(Args)]
pub struct GraphArguments {
    /// The lab file [default: the running lab's]
    file: Option<PathBuf>,
    /// The language of the drawing [default: by the ending of --output, or else svg]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The file to write, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Svg,
    #[value(alias = "gv")]
    Dot,
    #[value(alias = "mmd")]
    Mermaid,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NodeKind {
    Switch,
    Guest,
    Host,
}

/// A node's name has only letters, digits and hyphens, so no format needs it escaped.
struct Node {
    name: String,
    kind: NodeKind,
    /// 0 for a guest or a host, and otherwise the number of hops to the nearest one.
    tier: usize,
}

struct Edge {
    /// The indices of the nodes.
    ends: [usize; 2],
    /// The rate, the number of cables and the weight, where they are worth saying.
    label: String,
    is_infiniband: bool,
}

/// The switches in the plan's order, and then the guests and the simulated hosts.
struct Graph {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

pub fn run(lab: &LabName, arguments: &GraphArguments) -> Result<()> {
    let plan = match arguments.file.clone() {
        Some(file) => cnuas_lab::plan(&Options {
            file: Some(file),
            ..Options::default()
        })?,
        None => crate::host()?.lab(lab)?.plan()?,
    };
    let ending = arguments
        .output
        .as_ref()
        .and_then(|it| it.extension())
        .map(|it| it.to_string_lossy());
    let format = match (arguments.format, ending) {
        (None, Some(ending)) => Format::from_str(&ending, true).ok().with_context(|| {
            format!("cannot draw a .{ending} file; use .svg, .dot or .mmd, or give --format")
        })?,
        (format, _) => format.unwrap_or(Format::Svg),
    };
    let graph = Graph::of(&plan);
    let text = match format {
        Format::Svg => svg::draw(&graph),
        Format::Dot => graph.dot(),
        Format::Mermaid => graph.mermaid(),
    };
    match &arguments.output {
        Some(path) => Ok(fs_err::write(path, text + "\n")?),
        None => listing::line(text),
    }
}

impl Graph {
    fn of(plan: &Plan) -> Self {
        let node = |name: &cnuas_lab::Name, kind| Node {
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
        let edge = |ends, ports: &[SwitchPort], more: Vec<String>| Edge {
            ends,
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
                    ports,
                    more.into_iter().flatten().collect(),
                )
            }));
        }
        for (index, (name, ports)) in plan.machines().enumerate() {
            edges.extend(
                ports
                    .iter()
                    .map(|&port| edge([nodes.len(), port.switch], &[port], Vec::new())),
            );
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

    fn dot(&self) -> String {
        let nodes = self.nodes.iter().map(|Node { name, kind, .. }| match kind {
            NodeKind::Switch => format!("  \"{name}\" [shape=box];"),
            NodeKind::Guest => format!("  \"{name}\";"),
            NodeKind::Host => format!("  \"{name}\" [style=dashed];"),
        });
        let ranks = self.tiers().into_values().map(|tier| {
            let names = Vec::from_iter(
                tier.iter()
                    .map(|&index| format!("\"{}\";", self.name(index))),
            );
            format!("  {{ rank=same; {} }}", names.join(" "))
        });
        let edges = self.downward_edges().map(|([upper, lower], edge)| {
            let style = if edge.is_infiniband { "bold" } else { "solid" };
            format!(
                "  \"{}\" -- \"{}\" [label=\"{}\", style={style}];",
                self.name(upper),
                self.name(lower),
                edge.label
            )
        });
        format!(
            "graph lab {{\n{}\n}}",
            Vec::from_iter(nodes.chain(ranks).chain(edges)).join("\n")
        )
    }

    /// Nodes go by their numbers, since a name such as `end` is a keyword of Mermaid's.
    fn mermaid(&self) -> String {
        let nodes =
            self.nodes
                .iter()
                .enumerate()
                .map(|(index, Node { name, kind, .. })| match kind {
                    NodeKind::Switch => format!("  n{index}[\"{name}\"]"),
                    NodeKind::Guest => format!("  n{index}([\"{name}\"])"),
                    NodeKind::Host => format!("  n{index}{{{{\"{name}\"}}}}"),
                });
        let edges = self.downward_edges().map(|([upper, lower], edge)| {
            let line = if edge.is_infiniband { "===" } else { "---" };
            match edge.label.as_str() {
                "" => format!("  n{upper} {line} n{lower}"),
                label => format!("  n{upper} {line}|\"{label}\"| n{lower}"),
            }
        });
        format!(
            "flowchart TB\n{}",
            Vec::from_iter(nodes.chain(edges)).join("\n")
        )
    }
}
