// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands that show or change one group of a port's settings.

use anyhow::Result;
use clap::Args;
use cnuas_management_protocol::{Layer, Port};
use cnuas_switch_settings::{Changed, GroupChange, PortChange, PortSettings};
use cnuas_switch_settings::{EcnChange, EtsChange, FaultChange, ModeChange, PfcChange};
use cnuas_switch_settings::{ShapingChange, VlanChange, VlanSet};
use serde::Serialize;

use super::{cli, Fabric};
use crate::listing::{self, list, word};
use crate::names::PortName;

#[derive(Args)]
pub struct Change<G: Args> {
    #[arg(help = cli::PORT)]
    port: PortName,
    #[command(flatten)]
    options: G,
    /// Go back to the defaults, before other options apply
    #[arg(long)]
    clear: bool,
}

/// The options for a group that is shown in `N` columns, the port's among them. The default
/// options change nothing.
pub trait Group<const N: usize>: Args + Clone + Default + PartialEq {
    const HEADINGS: [&'static str; N];
    /// Names the group in a request.
    const CHANGE: fn(Self) -> GroupChange;

    fn cells(port: String, settings: PortSettings) -> [String; N];
}

pub(super) fn run<G: Group<N>, const N: usize>(fabric: &Fabric, change: &Change<G>) -> Result<()> {
    let (switch, port) = fabric.find(Some(&change.port))?;
    if !change.clear && change.options == G::default() {
        return show::<G, N>(fabric, switch.ports(port)?);
    }
    let changed = switch.client.change(PortChange {
        port,
        clear: change.clear,
        set: G::CHANGE(change.options.clone()),
    })?;
    warn(&changed.notes);
    Ok(())
}

/// Tells the user of settings that have no effect.
pub fn warn(notes: &[String]) {
    for note in notes {
        listing::note(format_args!("warning: {note}"));
    }
}

fn show<G: Group<N>, const N: usize>(fabric: &Fabric, ports: Vec<Port>) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        port: u8,
        #[serde(flatten)]
        group: serde_json::Map<String, serde_json::Value>,
        #[serde(skip)]
        settings: PortSettings,
    }

    let (mut rows, mut idle) = (Vec::new(), Changed::default());
    for port in ports {
        // A change of no value picks the group out.
        let settings = G::CHANGE(G::default()).apply(&port.settings)?;
        if port.layer == Layer::InfiniBand {
            idle.note_idle(port.port, &settings, cnuas_wire::Layer::InfiniBand);
        }
        let mut group: serde_json::Map<_, _> =
            serde_json::from_value(serde_json::to_value(&settings)?)?;
        group.retain(|_, value| !value.is_null());
        rows.push(Row {
            port: port.port,
            group,
            settings,
        });
    }
    warn(&idle.notes);
    let cells = |row: &Row| G::cells(word(row.port), row.settings.clone());
    listing::print(fabric.json, &rows, G::HEADINGS, cells)
}

impl Group<2> for ModeChange {
    const HEADINGS: [&'static str; 2] = ["PORT", "MODE"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Mode;

    fn cells(port: String, settings: PortSettings) -> [String; 2] {
        [port, word(settings.mode)]
    }
}

impl Group<4> for ShapingChange {
    const HEADINGS: [&'static str; 4] = ["PORT", "RATE", "DELAY", "BUFFER"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Shaping;

    fn cells(port: String, settings: PortSettings) -> [String; 4] {
        let it = settings.shaping.unwrap_or_default();
        [port, word(it.rate), word(it.delay), word(it.buffer)]
    }
}

impl Group<3> for VlanChange {
    const HEADINGS: [&'static str; 3] = ["PORT", "UNTAGGED", "TAGGED"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Vlans;

    fn cells(port: String, settings: PortSettings) -> [String; 3] {
        let it = settings.vlans.unwrap_or_default();
        let tagged = match (it.untagged, it.tagged) {
            (None, None) => "all".into(),
            (_, Some(tagged)) if tagged != VlanSet::default() => tagged.to_string(),
            _ => "-".into(),
        };
        [port, word(it.untagged), tagged]
    }
}

impl Group<2> for PfcChange {
    const HEADINGS: [&'static str; 2] = ["PORT", "PRIORITIES"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Pfc;

    fn cells(port: String, settings: PortSettings) -> [String; 2] {
        [port, settings.pfc.unwrap_or_default().to_string()]
    }
}

impl Group<3> for EtsChange {
    const HEADINGS: [&'static str; 3] = ["PORT", "WEIGHTS", "STRICT"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Ets;

    fn cells(port: String, settings: PortSettings) -> [String; 3] {
        let it = settings.ets.unwrap_or_default();
        [port, list(it.weights.0), it.strict.to_string()]
    }
}

impl Group<5> for EcnChange {
    const HEADINGS: [&'static str; 5] = ["PORT", "PRIORITIES", "MIN", "MAX", "PROBABILITY"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Ecn;

    fn cells(port: String, settings: PortSettings) -> [String; 5] {
        let it = settings.ecn.unwrap_or_default();
        [
            port,
            it.priorities.to_string(),
            word(it.min),
            word(it.max),
            word(it.probability),
        ]
    }
}

impl Group<9> for FaultChange {
    const HEADINGS: [&'static str; 9] = [
        "PORT",
        "CABLE",
        "LOSS",
        "DUPLICATE",
        "REORDER",
        "CORRUPT",
        "DROP",
        "DIRECTION",
        "SEED",
    ];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Fault;

    fn cells(port: String, settings: PortSettings) -> [String; 9] {
        let it = settings.fault.unwrap_or_default();
        [
            port,
            word(if it.down { "down" } else { "up" }),
            word(it.loss),
            word(it.duplicate),
            word(it.reorder),
            word(it.corrupt),
            word(it.drop.map(|drop| drop.to_string())),
            word(it.direction),
            word(it.seed),
        ]
    }
}
