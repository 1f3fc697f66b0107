// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Draws a graph in tiers, with the guests and hosts at the bottom.

use std::collections::BTreeMap;

use super::{Graph, Node, NodeKind};

const MARGIN: f64 = 20.0;
const NODE_HEIGHT: f64 = 28.0;
const TIER_HEIGHT: f64 = 110.0;
/// The width of a character of the labels, roughly.
const CHARACTER_WIDTH: f64 = 7.5;
/// With more machines than this, their boxes stand on end, to keep the drawing narrow.
const MAX_LYING: usize = 16;

const STYLE: &str = "text { font: 13px sans-serif; text-anchor: middle } \
    path { fill: none; stroke: #777 } .infiniband { stroke: #0072b2; stroke-width: 2 } \
    rect { stroke: #333 } .switch { fill: #dce9f5 } .guest { fill: #fbe3b0 } \
    .host { fill: #fff; stroke-dasharray: 4 2 }";

fn label_width(node: &Node) -> f64 {
    node.name.len() as f64 * CHARACTER_WIDTH + 14.0
}

/// Where everything goes.
struct Layout {
    /// The centre of each node.
    centres: BTreeMap<usize, (f64, f64)>,
    width: f64,
    height: f64,
    machines_stand: bool,
}

impl Layout {
    fn of(graph: &Graph) -> Self {
        let mut tiers = graph.tiers();
        // Put each machine below its first switch.
        let first_switches = BTreeMap::from_iter(
            graph
                .edges
                .iter()
                .rev()
                .map(|edge| (edge.ends[0], edge.ends[1])),
        );
        let machines = tiers.entry(0).or_default();
        machines.sort_by_key(|index| first_switches.get(index));
        let machines_stand = machines.len() > MAX_LYING;

        let widest = |tier: &[usize]| {
            tier.iter()
                .filter_map(|&it| graph.nodes.get(it))
                .map(label_width)
                .fold(0.0, f64::max)
        };
        let standing_height = if machines_stand {
            widest(machines) - NODE_HEIGHT
        } else {
            0.0
        };
        let pitch = |number, tier: &[usize]| {
            if number == 0 && machines_stand {
                NODE_HEIGHT + 4.0
            } else {
                widest(tier) + 16.0
            }
        };
        let width = tiers
            .iter()
            .map(|(&number, tier)| pitch(number, tier) * tier.len() as f64)
            .fold(200.0, f64::max);
        // Wide drawings get taller tiers, so that their cables stay steep enough to follow.
        let tier_height = TIER_HEIGHT.max(width / 12.0);
        let has_arcs = graph
            .downward_edges()
            .any(|(ends, _)| is_level(graph, ends));
        let top = MARGIN + NODE_HEIGHT / 2.0 + if has_arcs { tier_height / 2.0 } else { 0.0 };

        let mut centres = BTreeMap::new();
        for (row, (&number, tier)) in tiers.iter().rev().enumerate() {
            let y = top
                + row as f64 * tier_height
                + if number == 0 {
                    standing_height / 2.0
                } else {
                    0.0
                };
            let x = |column: usize| MARGIN + width * (column as f64 + 0.5) / tier.len() as f64;
            centres.extend(
                tier.iter()
                    .enumerate()
                    .map(|(column, &index)| (index, (x(column), y))),
            );
        }
        let height = top
            + (tiers.len() - 1) as f64 * tier_height
            + standing_height
            + NODE_HEIGHT / 2.0
            + MARGIN;
        Self {
            centres,
            width: width + 2.0 * MARGIN,
            height,
            machines_stand,
        }
    }

    fn stands(&self, node: &Node) -> bool {
        self.machines_stand && node.kind != NodeKind::Switch
    }

    /// The middle of a node's upper edge.
    fn top_of(&self, graph: &Graph, index: usize) -> Option<(f64, f64)> {
        let (node, (x, y)) = (graph.nodes.get(index)?, self.centres.get(&index)?);
        Some((
            *x,
            y - if self.stands(node) {
                label_width(node)
            } else {
                NODE_HEIGHT
            } / 2.0,
        ))
    }
}

fn is_level(graph: &Graph, ends: [usize; 2]) -> bool {
    let [one, other] = ends.map(|index| graph.nodes.get(index).map(|it| it.tier));
    one == other
}

pub fn draw(graph: &Graph) -> String {
    let layout = Layout::of(graph);
    let edges = graph
        .downward_edges()
        .filter_map(|(ends @ [upper, lower], edge)| {
            let ((x1, y1), (x2, y2)) = (layout.top_of(graph, upper)?, layout.top_of(graph, lower)?);
            let route = match is_level(graph, ends) {
                true => format!(
                    "M{x1:.0} {y1:.0}Q{:.0} {:.0} {x2:.0} {y2:.0}",
                    (x1 + x2) / 2.0,
                    y1 - TIER_HEIGHT * (0.3 + 0.7 * (x1 - x2).abs() / layout.width)
                ),
                false => format!("M{x1:.0} {:.0}L{x2:.0} {y2:.0}", y1 + NODE_HEIGHT),
            };
            let class = if edge.is_infiniband {
                "infiniband"
            } else {
                "ethernet"
            };
            let title = format!(
                "{} to {} {}",
                graph.name(upper),
                graph.name(lower),
                edge.label
            );
            Some(format!(
                "<path class=\"{class}\" d=\"{route}\"><title>{}</title></path>",
                title.trim_end()
            ))
        });
    let nodes = graph
        .nodes
        .iter()
        .zip(layout.centres.values())
        .map(|(node, (x, y))| {
            let (class, radius) = match node.kind {
                NodeKind::Switch => ("switch", 2),
                NodeKind::Guest => ("guest", 12),
                NodeKind::Host => ("host", 12),
            };
            let (width, angle) = (label_width(node), if layout.stands(node) { -90 } else { 0 });
            format!(
                "<g transform=\"translate({x:.0} {y:.0}) rotate({angle})\"><rect \
                 class=\"{class}\" x=\"{}\" y=\"{}\" width=\"{width}\" \
                 height=\"{NODE_HEIGHT}\" rx=\"{radius}\"/><text dy=\"0.35em\">{}</text></g>",
                -width / 2.0,
                -NODE_HEIGHT / 2.0,
                node.name
            )
        });
    let Layout { width, height, .. } = layout;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" \
         height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\">\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\" \
         style=\"stroke: none\"/>\n{}\n</svg>",
        Vec::from_iter(edges.chain(nodes)).join("\n")
    )
}
