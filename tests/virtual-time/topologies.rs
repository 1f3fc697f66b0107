// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Generated fabrics, and their drawings.

use crate::simulator::Simulator;

/// A shape, with its switches, hosts, cables, and the flows of its all-to-all.
const SHAPES: [(&str, [usize; 4]); 3] = [
    (
        "leaf-spine --leaves 3 --spines 2 --hosts 4",
        [5, 12, 18, 132],
    ),
    ("fat-tree --k 4", [20, 16, 48, 240]),
    (
        "rail-optimised --rails 4 --units 2 --hosts 3 --spines 2",
        [10, 6, 40, 120],
    ),
];

#[test]
fn each_shape_carries_its_all_to_all_without_loss() {
    for (shape, [.., flows]) in SHAPES {
        for layer in ["roce", "ib"] {
            let results = Simulator::generated(&format!("{shape} --simulated --link {layer}"))
                .run("")
                .all_finished();
            assert_eq!(
                (results.flows.len(), results.total("drops")),
                (flows, 0),
                "{shape} on {layer}"
            );
        }
    }
}

#[test]
fn each_drawing_has_every_node_and_cable() {
    for (shape, [switches, hosts, cables, _]) in SHAPES {
        // With real guests or without.
        for simulator in
            ["", "--simulated"].map(|option| Simulator::generated(&format!("{shape} {option}")))
        {
            for (format, node, cable) in [
                ("svg", "<rect class", "<path"),
                ("mermaid", "\"]", " ---"),
                ("dot", "rank", " -- "),
            ] {
                let drawing = simulator.cnuas(&format!("lab graph lab.toml --format {format}"));
                assert_eq!(drawing.matches(cable).count(), cables, "{drawing}");
                assert!(
                    format == "dot"
                        || drawing.replace("\"}}", "\"]").matches(node).count() == switches + hosts,
                    "{drawing}"
                );
            }
            simulator.shell(
                "cnuas lab graph lab.toml -o lab.svg && python3 -c 'import \
                 xml.dom.minidom as x; x.parse(\"lab.svg\")'",
            );
        }
    }
}

#[test]
fn a_shape_that_cannot_be_built_is_refused_with_the_way_out() {
    for (words, cause) in [
        ("fat-tree --k 5", "even"),
        ("fat-tree --k 8", "--simulated"),
        ("leaf-spine --spines 0", "spines"),
    ] {
        Simulator::of("")
            .attempt(&format!("cnuas lab generate {words}"))
            .complained_of(cause)
            .unwrap();
    }
}
