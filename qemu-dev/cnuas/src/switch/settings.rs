// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The commands that show or change one group of a port's settings.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::Args;
use cnuas_settings::{
    Chance, Delay, Direction, DropNth, Mode, PortSettings, PrioritySet, Rate, Size, Text, VlanId,
};
use cnuas_wire::Opcode;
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
pub trait Group<const N: usize>: Args + Default + PartialEq {
    const HEADINGS: [&'static str; N];

    /// The group of `old` with the options applied, and no other group.
    fn apply(&self, old: PortSettings) -> Result<PortSettings>;

    fn cells(port: String, settings: PortSettings) -> [String; N];
}

pub(super) fn run<G: Group<N>, const N: usize>(fabric: &Fabric, change: &Change<G>) -> Result<()> {
    #[derive(Serialize)]
    struct Row {
        port: u8,
        #[serde(flatten)]
        group: serde_json::Map<String, serde_json::Value>,
        #[serde(skip)]
        settings: PortSettings,
    }

    let (switch, only) = fabric.find(Some(&change.port))?;
    // All are checked before any is changed.
    let mut rows = Vec::new();
    for port in switch.ports(only)? {
        let old = if change.clear {
            PortSettings::default()
        } else {
            port.settings
        };
        let settings = change.options.apply(old)?;
        settings.check()?;
        let mut group: serde_json::Map<_, _> =
            serde_json::from_value(serde_json::to_value(&settings)?)?;
        group.retain(|_, value| !value.is_null());
        rows.push(Row {
            port: port.port,
            group,
            settings,
        });
    }
    if !change.clear && change.options == G::default() {
        let cells = |row: &Row| G::cells(word(row.port), row.settings.clone());
        return listing::print(fabric.json, &rows, G::HEADINGS, cells);
    }
    // A port that refuses, as a TAP port does InfiniBand, keeps no other from changing.
    let results = rows.iter().map(|Row { port, settings, .. }| {
        let result = switch.client.configure(*port, settings);
        result.with_context(|| format!("port {port} is unchanged"))
    });
    results.fold(Ok(()), Result::and)
}

/// Sets `value` if the option was given.
fn set<T: Clone>(value: &mut T, option: &Option<T>) {
    if let Some(new) = option {
        value.clone_from(new);
    }
}

/// A value that may be turned off. It has a name so that clap takes it for one value.
type Maybe<T> = Option<T>;
/// The same for a list.
type Weights = Vec<u8>;

fn is(text: &str, word: &str) -> bool {
    text.trim().eq_ignore_ascii_case(word)
}

fn or_none<T: FromStr>(text: &str) -> Result<Maybe<T>, T::Err> {
    (!is(text, "none")).then(|| text.parse()).transpose()
}

fn items<T: FromStr, C: FromIterator<T>>(text: &str) -> Result<C, T::Err> {
    let items = text.split(',').map(str::trim);
    items
        .filter(|_| !is(text, "none"))
        .map(str::parse)
        .collect()
}

#[derive(Args, Default, PartialEq)]
pub struct ModeChange {
    /// STRICT_ETH, STRICT_IB or AUTO
    mode: Option<Mode>,
}

impl Group<2> for ModeChange {
    const HEADINGS: [&'static str; 2] = ["PORT", "MODE"];

    fn apply(&self, old: PortSettings) -> Result<PortSettings> {
        let mode = Some(self.mode.or(old.mode).unwrap_or_default());
        Ok(PortSettings {
            mode,
            ..PortSettings::default()
        })
    }

    fn cells(port: String, settings: PortSettings) -> [String; 2] {
        [port, word(settings.mode)]
    }
}

#[derive(Args, Default, PartialEq)]
pub struct LinkChange {
    /// In each direction, like 1Gbit; or none
    #[arg(long, value_parser = or_none::<Rate>)]
    rate: Option<Maybe<Rate>>,
    /// In each direction, like 2ms; or none
    #[arg(long, value_parser = or_none::<Delay>)]
    delay: Option<Maybe<Delay>>,
    /// Ethernet: drop frames when a priority's queue holds this much, like 256KiB; or none
    #[arg(long, value_name = "SIZE", value_parser = or_none::<Size>)]
    buffer: Option<Maybe<Size>>,
}

impl Group<4> for LinkChange {
    const HEADINGS: [&'static str; 4] = ["PORT", "RATE", "DELAY", "BUFFER"];

    fn apply(&self, old: PortSettings) -> Result<PortSettings> {
        let mut shaping = old.shaping.unwrap_or_default();
        set(&mut shaping.rate, &self.rate);
        set(&mut shaping.delay, &self.delay);
        set(&mut shaping.buffer, &self.buffer);
        Ok(PortSettings {
            shaping: Some(shaping),
            ..PortSettings::default()
        })
    }

    fn cells(port: String, settings: PortSettings) -> [String; 4] {
        let it = settings.shaping.unwrap_or_default();
        [port, word(it.rate), word(it.delay), word(it.buffer)]
    }
}

#[derive(Args, Default, PartialEq)]
pub struct VlanChange {
    /// The VLAN of the port's untagged frames; or none
    #[arg(long, value_name = "VLAN", value_parser = or_none::<VlanId>)]
    untagged: Option<Maybe<VlanId>>,
    /// The VLANs that it carries with tags, like 6,7; or none
    #[arg(long, value_name = "VLANS", value_parser = items::<VlanId, BTreeSet<_>>)]
    tagged: Option<BTreeSet<VlanId>>,
}

impl Group<3> for VlanChange {
    const HEADINGS: [&'static str; 3] = ["PORT", "UNTAGGED", "TAGGED"];

    fn apply(&self, old: PortSettings) -> Result<PortSettings> {
        let mut vlans = old.vlans.unwrap_or_default();
        set(&mut vlans.untagged, &self.untagged);
        vlans.tagged = self.tagged.clone().or(vlans.tagged);
        Ok(PortSettings {
            vlans: Some(vlans),
            ..PortSettings::default()
        })
    }

    fn cells(port: String, settings: PortSettings) -> [String; 3] {
        let it = settings.vlans.unwrap_or_default();
        let tagged = match (it.untagged, it.tagged) {
            (None, None) => "all".into(),
            (_, tagged) => list(tagged.unwrap_or_default()),
        };
        [port, word(it.untagged), tagged]
    }
}

#[derive(Args, Default, PartialEq)]
pub struct PfcChange {
    /// The priorities for which the port sends and honours pauses, like 3,4; or all, or none
    #[arg(long)]
    priorities: Option<PrioritySet>,
}

impl Group<2> for PfcChange {
    const HEADINGS: [&'static str; 2] = ["PORT", "PRIORITIES"];

    fn apply(&self, old: PortSettings) -> Result<PortSettings> {
        let pfc = Some(self.priorities.or(old.pfc).unwrap_or_default());
        Ok(PortSettings {
            pfc,
            ..PortSettings::default()
        })
    }

    fn cells(port: String, settings: PortSettings) -> [String; 2] {
        [port, settings.pfc.unwrap_or_default().to_string()]
    }
}

#[derive(Args, Default, PartialEq)]
pub struct EtsChange {
    /// Percentages for priority 0, 1 and so on, like 70,0,0,30; or none
    #[arg(long, value_parser = items::<u8, Weights>)]
    weights: Option<Weights>,
    /// The priorities that go before all others, like 7; or none
    #[arg(long, value_name = "PRIORITIES")]
    strict: Option<PrioritySet>,
}

impl Group<3> for EtsChange {
    const HEADINGS: [&'static str; 3] = ["PORT", "WEIGHTS", "STRICT"];

    fn apply(&self, old: PortSettings) -> Result<PortSettings> {
        let mut ets = old.ets.unwrap_or_default();
        set(&mut ets.weights, &self.weights);
        set(&mut ets.strict, &self.strict);
        Ok(PortSettings {
            ets: Some(ets),
            ..PortSettings::default()
        })
    }

    fn cells(port: String, settings: PortSettings) -> [String; 3] {
        let it = settings.ets.unwrap_or_default();
        [port, list(it.weights), it.strict.to_string()]
    }
}

#[derive(Args, Default, PartialEq)]
pub struct EcnChange {
    /// The priorities whose queues mark, like 3,4; or all, or none
    #[arg(long)]
    priorities: Option<PrioritySet>,
    /// The queue at which marking starts, like 16KiB
    #[arg(long, value_name = "SIZE")]
    min: Option<Size>,
    /// The queue beyond which every frame is marked, like 128KiB
    #[arg(long, value_name = "SIZE")]
    max: Option<Size>,
    /// The chance of a mark just below --max, like 20%
    #[arg(long, value_name = "P")]
    probability: Option<Chance>,
}

impl Group<5> for EcnChange {
    const HEADINGS: [&'static str; 5] = ["PORT", "PRIORITIES", "MIN", "MAX", "PROBABILITY"];

    fn apply(&self, old: PortSettings) -> Result<PortSettings> {
        let mut ecn = old.ecn.unwrap_or_default();
        set(&mut ecn.priorities, &self.priorities);
        set(&mut ecn.min, &self.min);
        set(&mut ecn.max, &self.max);
        set(&mut ecn.probability, &self.probability);
        Ok(PortSettings {
            ecn: Some(ecn),
            ..PortSettings::default()
        })
    }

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

#[derive(Args, Default, PartialEq)]
pub struct FaultChange {
    /// Pull the cable
    #[arg(long, conflicts_with = "up")]
    down: bool,
    /// Plug it in again
    #[arg(long)]
    up: bool,
    /// The chance that a frame is lost, like 1%
    #[arg(long, value_name = "P")]
    loss: Option<Chance>,
    /// The chance that it arrives twice
    #[arg(long, value_name = "P")]
    duplicate: Option<Chance>,
    /// The chance that it is overtaken
    #[arg(long, value_name = "P")]
    reorder: Option<Chance>,
    /// The chance that one of its bits is flipped
    #[arg(long, value_name = "P")]
    corrupt: Option<Chance>,
    /// Lose one packet with this opcode, given by name or number; or none
    #[arg(long, value_name = "OPCODE", value_parser = or_none::<Opcode>)]
    drop: Option<Maybe<Opcode>>,
    /// Which packet with that opcode [default: 1]
    #[arg(long, value_name = "N")]
    nth: Option<NonZeroU64>,
    /// Which frames are at risk, as the switch sees them
    #[arg(long, value_name = "in|out|both")]
    direction: Option<Direction>,
    /// The start of the random numbers
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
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

    fn apply(&self, old: PortSettings) -> Result<PortSettings> {
        let mut fault = old.fault.unwrap_or_default();
        fault.down = self.down || fault.down && !self.up;
        set(&mut fault.loss, &self.loss);
        set(&mut fault.duplicate, &self.duplicate);
        set(&mut fault.reorder, &self.reorder);
        set(&mut fault.corrupt, &self.corrupt);
        set(&mut fault.direction, &self.direction);
        set(&mut fault.seed, &self.seed);
        let first = |opcode| DropNth {
            opcode: Text(opcode),
            nth: NonZeroU64::MIN,
        };
        set(&mut fault.drop, &self.drop.map(|opcode| opcode.map(first)));
        if let Some(nth) = self.nth {
            fault
                .drop
                .as_mut()
                .context("--nth needs --drop OPCODE")?
                .nth = nth;
        }
        Ok(PortSettings {
            fault: Some(fault),
            ..PortSettings::default()
        })
    }

    fn cells(port: String, settings: PortSettings) -> [String; 9] {
        let it = settings.fault.unwrap_or_default();
        [
            port,
            word(if it.down { "down" } else { "up" }),
            word(it.loss),
            word(it.duplicate),
            word(it.reorder),
            word(it.corrupt),
            word(
                it.drop
                    .map(|drop| format!("{} #{}", drop.opcode.0, drop.nth)),
            ),
            word(it.direction),
            word(it.seed),
        ]
    }
}
