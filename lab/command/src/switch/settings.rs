// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands that show or change one group of a port's settings.

use anyhow::Result;
use clap::Args;
use cnuas_lab::{Fabric, Name, OnSwitch, PortName};
use cnuas_management_protocol::Layer;
use cnuas_switch_settings::{Changed, GroupChange, PortSettings};
use cnuas_switch_settings::{
    DcqcnChange, EcnChange, EtsChange, FaultChange, ModeChange, PfcChange,
};
use cnuas_switch_settings::{ShapingChange, VlanChange, VlanSet, WatchdogChange};
use serde::Serialize;

use super::{cli, PortColumn};
use crate::listing::{self, list, word};

#[derive(Args)]
pub struct ChangeArguments<G: Args> {
    #[arg(help = cli::PORT)]
    port: PortName,
    #[command(flatten)]
    options: G,
    /// Go back to the defaults, before other options apply
    #[arg(long)]
    clear: bool,
}

/// The options for one group of settings, such as `pfc`. The default options change nothing. The
/// group's table has `N` columns, of which the first is PORT.
pub trait SettingsGroup<const N: usize>: Args + Clone + Default + PartialEq {
    const HEADINGS: [&'static str; N];
    /// Wraps the options for a request.
    const CHANGE: fn(Self) -> GroupChange;

    fn cells(port: String, settings: PortSettings) -> [String; N];
}

pub fn run<G: SettingsGroup<N>, const N: usize>(
    fabric: &Fabric,
    arguments: &ChangeArguments<G>,
    json: bool,
) -> Result<()> {
    let ChangeArguments {
        port,
        options,
        clear,
    } = arguments;
    if !clear && *options == G::default() {
        return show::<G, N>(fabric, port, json);
    }
    listing::warn(
        &fabric
            .change_ports(port, *clear, &G::CHANGE(options.clone()))?
            .notes,
    );
    Ok(())
}

fn show<G: SettingsGroup<N>, const N: usize>(
    fabric: &Fabric,
    ports: &PortName,
    json: bool,
) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        switch: Option<Name>,
        port: u8,
        #[serde(flatten)]
        group: serde_json::Map<String, serde_json::Value>,
        #[serde(skip)]
        settings: PortSettings,
    }

    let (column, mut rows) = (PortColumn::for_ports(fabric, ports)?, Vec::new());
    for OnSwitch { switch, report, .. } in fabric.ports(ports)? {
        // Applying a change that sets no value gives just this group of the port's settings.
        let settings = G::CHANGE(G::default()).apply(&report.settings)?;
        if report.layer == Layer::InfiniBand {
            let mut idle = Changed::default();
            idle.note_idle(report.port, &settings, cnuas_wire::Layer::InfiniBand);
            if let Some(switch) = switch.as_ref().filter(|_| column.names_switch) {
                idle.notes
                    .iter_mut()
                    .for_each(|note| *note = format!("{switch}: {note}"));
            }
            listing::warn(&idle.notes);
        }
        let mut group: serde_json::Map<_, _> =
            serde_json::from_value(serde_json::to_value(&settings)?)?;
        group.retain(|_, value| !value.is_null());
        rows.push(Row {
            switch,
            port: report.port,
            group,
            settings,
        });
    }
    let cells = |row: &Row| {
        G::cells(
            column.cell(row.switch.as_ref(), row.port),
            row.settings.clone(),
        )
    };
    listing::print(json, &rows, G::HEADINGS, cells)
}

impl SettingsGroup<2> for ModeChange {
    const HEADINGS: [&'static str; 2] = ["PORT", "MODE"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Mode;

    fn cells(port: String, settings: PortSettings) -> [String; 2] {
        [port, word(settings.mode)]
    }
}

impl SettingsGroup<4> for ShapingChange {
    const HEADINGS: [&'static str; 4] = ["PORT", "RATE", "DELAY", "BUFFER"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Shaping;

    fn cells(port: String, settings: PortSettings) -> [String; 4] {
        let it = settings.shaping.unwrap_or_default();
        [port, word(it.rate), word(it.delay), word(it.buffer)]
    }
}

impl SettingsGroup<3> for VlanChange {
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

impl SettingsGroup<2> for PfcChange {
    const HEADINGS: [&'static str; 2] = ["PORT", "PRIORITIES"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Pfc;

    fn cells(port: String, settings: PortSettings) -> [String; 2] {
        [port, settings.pfc.unwrap_or_default().to_string()]
    }
}

impl SettingsGroup<3> for EtsChange {
    const HEADINGS: [&'static str; 3] = ["PORT", "WEIGHTS", "STRICT"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Ets;

    fn cells(port: String, settings: PortSettings) -> [String; 3] {
        let it = settings.ets.unwrap_or_default();
        [port, list(it.weights.0), it.strict.to_string()]
    }
}

impl SettingsGroup<5> for EcnChange {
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

impl SettingsGroup<11> for DcqcnChange {
    const HEADINGS: [&'static str; 11] = [
        "PORT",
        "MODE",
        "CNP INTERVAL",
        "GAIN",
        "ALPHA TIMER",
        "RATE TIMER",
        "BYTE COUNTER",
        "FAST RECOVERY",
        "ADDITIVE",
        "HYPER",
        "MIN RATE",
    ];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Dcqcn;

    fn cells(port: String, settings: PortSettings) -> [String; 11] {
        let it = settings.dcqcn.unwrap_or_default();
        [
            port,
            word(it.mode),
            word(it.cnp_interval),
            word(it.gain),
            word(it.alpha_timer),
            word(it.rate_timer),
            word(it.byte_counter),
            word(it.fast_recovery),
            word(it.additive_increase),
            word(it.hyper_increase),
            word(it.min_rate),
        ]
    }
}

impl SettingsGroup<2> for WatchdogChange {
    const HEADINGS: [&'static str; 2] = ["PORT", "TIMEOUT"];
    const CHANGE: fn(Self) -> GroupChange = GroupChange::Watchdog;

    fn cells(port: String, settings: PortSettings) -> [String; 2] {
        [port, word(settings.watchdog.unwrap_or_default().timeout)]
    }
}

impl SettingsGroup<9> for FaultChange {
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
