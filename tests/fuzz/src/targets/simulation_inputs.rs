// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What users give `cnuas sim` besides a lab file: flow sizes, perftest's output and `--set`. The first
//! byte picks the parser.

use cnuas_scenario::SizeDistribution;
use cnuas_simulator::{overrides, Measurements};

use crate::RequestCounts;

const LAB_FILE: &str = include_str!("../../../../examples/failing-spine.toml");

pub fn run(input: &[u8]) -> RequestCounts {
    let (parser, text) = input.split_first().unwrap_or((&0, &[]));
    let (text, mut counts) = (String::from_utf8_lossy(text), RequestCounts::default());
    counts.count(match parser % 3 {
        0 => text.parse().map(|it| check_sizes(&it)).is_ok(),
        1 => Measurements::default().add(&text).is_ok(),
        _ => {
            let assignments = Vec::from_iter(text.lines().map(String::from));
            let changed = overrides::apply(LAB_FILE, &assignments);
            changed
                .map(|text| super::lab_file::run(text.as_bytes()))
                .is_ok()
        }
    });
    counts
}

fn check_sizes(sizes: &SizeDistribution) {
    let quantiles = [0.0, 0.1, 0.5, 0.999, 1.0].map(|it| sizes.quantile(it));
    assert!(
        quantiles.is_sorted() && quantiles[0] >= 1 && quantiles[4] <= 1 << 40,
        "{quantiles:?}"
    );
    assert!((1.0..=quantiles[4] as f64 * 1.001 + 1.0).contains(&sizes.mean()));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        include_str!("../../../../examples/flow-sizes.txt"),
        include_str!("../../../../lab/simulator/profiles/connectx-4.txt"),
        "seed=7\nworkload=[{ pattern = 'incast' }]\nport.leaf1:8.pfc=[]\nevent.3.shaping.rate=1Gbit",
    ];
    (0..)
        .zip(texts)
        .map(|(parser, text)| [&[parser], text.as_bytes()].concat())
        .collect()
}
