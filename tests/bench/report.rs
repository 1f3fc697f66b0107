// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The figures as a table, and as JSON.

use std::io::Write;

use anyhow::Result;
use serde_json::{json, Value};
use tabwriter::TabWriter;

use crate::contender::Contender;
use crate::figures::{Figures, Row, Unit};
use crate::measures::{CROWD, DATAGRAMS, LIMIT, PAGED, READ, SENDS, TCP, VIRTIO_TCP, WRITE};

const LEADS: [&str; 3] = ["RoCE over peers", "RoCE over rxe", "InfiniBand over RoCE"];

fn leads(row: &Row) -> [Option<f64>; 3] {
    [
        row.lead_over(Contender::is_peer),
        row.lead_over(|it| matches!(it, Contender::SoftRoce(_))),
        row.paired_lead(Contender::InfiniBand, row),
    ]
}

/// The bandwidths that are compared with each other: a measure's name, its base's name, and their
/// ratio.
fn ratios(figures: &Figures) -> impl Iterator<Item = (&str, &str, f64)> {
    let pairs = [
        (WRITE, LIMIT),
        (READ, LIMIT),
        (PAGED, WRITE),
        (CROWD, WRITE),
        (DATAGRAMS, SENDS),
        (TCP, VIRTIO_TCP),
    ];
    pairs.into_iter().filter_map(|(name, base)| {
        let row = |name| figures.row(name, Unit::Bandwidth);
        let ratio = row(name)?.paired_lead(Contender::Roce, row(base)?)?;
        Some((name, base, ratio))
    })
}

/// Formats a figure with two decimals below 10, one below 100, and none from there on.
pub fn rounded(figure: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&it| figure < it).count();
    format!("{figure:.decimals$}")
}

pub fn table(figures: &Figures, out: impl Write) -> Result<()> {
    let mut table = TabWriter::new(out);
    let names = Contender::ALL.map(Contender::name).join("\t");
    writeln!(table, "Measure\tUnit\t{names}\t{}", LEADS.join("\t"))?;
    for row in &figures.0 {
        let medians = Contender::ALL.map(|it| row.median(it).map(rounded).unwrap_or_default());
        let leads = leads(row).map(|it| it.map(|it| rounded(it) + "x").unwrap_or_default());
        let (name, unit) = (&row.name, row.unit.label());
        let (medians, leads) = (medians.join("\t"), leads.join("\t"));
        writeln!(table, "{name}\t{unit}\t{medians}\t{leads}")?;
    }
    writeln!(table)?;
    for (name, base, ratio) in ratios(figures) {
        writeln!(table, "{name}\t{:.0}% of\t{base}", 100.0 * ratio)?;
    }
    Ok(table.flush()?)
}

pub fn json(figures: &Figures, conditions: Value) -> Value {
    let rows = figures.0.iter().map(|row| {
        let contenders = row.rounds.iter().map(|(&it, rounds)| {
            let figures = json!({ "median": row.median(it), "rounds": rounds });
            (it.name(), figures)
        });
        let leads = LEADS.into_iter().zip(leads(row));
        json!({
            "name": row.name,
            "unit": row.unit.label(),
            "contenders": contenders.collect::<Value>(),
            "leads": leads.collect::<Value>(),
        })
    });
    let ratios = ratios(figures).map(|(of, to, it)| json!({ "of": of, "to": to, "ratio": it }));
    json!({
        "conditions": conditions,
        "measures": rows.collect::<Value>(),
        "ratios": ratios.collect::<Value>(),
    })
}
