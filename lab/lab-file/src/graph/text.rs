// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A graph in the languages of Graphviz and of Mermaid.

use super::{Graph, Node, NodeKind};

impl Graph {
    pub(super) fn dot(&self) -> String {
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
    pub(super) fn mermaid(&self) -> String {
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
