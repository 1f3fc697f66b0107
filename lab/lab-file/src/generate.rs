// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes the lab files of common fabrics, for `cnuas lab generate`.

use std::path::Path;

use anyhow::{ensure, Context, Result};
use clap::{value_parser, Args, Subcommand};
use cnuas_scenario::Pattern;
use cnuas_switch_settings::{Amount, Delay, Mode, OrNone, Rate};

use crate::adapter::MAX_ADAPTERS;
use crate::host::HostPlan;
use crate::lab_file;
use crate::names::GuestIndex;
use crate::options::{LinkLayer, Options};

/// The shape of a fabric.
#[derive(Clone, Copy, Debug, Subcommand)]
pub enum Shape {
    /// Two tiers: every leaf is joined to every spine
    LeafSpine(LeafSpine),
    /// Three tiers of switches with K ports each, for K³/4 hosts
    FatTree(FatTree),
    /// Each host has an adapter on each rail, and each rail has a leaf in each unit
    #[command(visible_alias = "rail", alias = "rail-optimized")]
    RailOptimised(RailOptimised),
}

/// The size of a [`Shape::LeafSpine`].
#[derive(Args, Clone, Copy, Debug)]
pub struct LeafSpine {
    /// The switches that hosts are plugged into
    #[arg(long, value_name = "L", default_value_t = 2, value_parser = value_parser!(u8).range(1..=254))]
    pub leaves: u8,
    /// The switches that join the leaves
    #[arg(long, value_name = "S", default_value_t = 2, value_parser = value_parser!(u8).range(1..=253))]
    pub spines: u8,
    /// The hosts on each leaf
    #[arg(long, value_name = "H", default_value_t = 2, value_parser = value_parser!(u8).range(1..=253))]
    pub hosts: u8,
}

/// The size of a [`Shape::FatTree`].
#[derive(Args, Clone, Copy, Debug)]
pub struct FatTree {
    /// An even number from 2 to 24
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(2..=24))]
    pub k: u8,
}

/// The size of a [`Shape::RailOptimised`].
#[derive(Args, Clone, Copy, Debug)]
pub struct RailOptimised {
    /// The adapters of each host
    #[arg(long, value_name = "R", default_value_t = 2, value_parser = value_parser!(u8).range(1..=i64::from(MAX_ADAPTERS)))]
    pub rails: u8,
    /// The groups of hosts that share their leaves
    #[arg(long, value_name = "U", default_value_t = 2, value_parser = value_parser!(u8).range(1..=31))]
    pub units: u8,
    /// The switches that join the leaves of all rails
    #[arg(long, value_name = "S", default_value_t = 2, value_parser = value_parser!(u8).range(1..=253))]
    pub spines: u8,
    /// The hosts in each unit
    #[arg(long, value_name = "H", default_value_t = 2, value_parser = value_parser!(u8).range(1..=253))]
    pub hosts: u8,
}

/// The options that every shape takes.
#[derive(Args, Clone, Default)]
pub struct GenerateOptions {
    /// Make the hosts simulated ones, with a workload
    #[arg(long, global = true)]
    pub simulated: bool,
    /// Keep the first N hosts real guests
    #[arg(long, global = true, value_name = "N", requires = "simulated")]
    pub guests: Option<u8>,
    /// The workload's pattern, or none [default: all-to-all]
    #[arg(long, global = true, value_name = "PATTERN", requires = "simulated")]
    pub workload: Option<OrNone<Pattern>>,
    /// The size of the workload's flows [default: 64KiB for an all-to-all, else 1MiB]
    #[arg(long, global = true, requires = "simulated")]
    pub size: Option<Amount>,
    /// The link layer [default: roce]
    #[arg(long, global = true, value_name = "roce|ib")]
    pub link: Option<LinkLayer>,
    /// Every cable's rate [default: 100Gbit if all hosts are simulated, 1Gbit if some are, else none]
    #[arg(long, global = true)]
    pub rate: Option<Rate>,
    /// Every cable's delay [default: 1us if the cables have a rate]
    #[arg(long, global = true)]
    pub delay: Option<Delay>,
}

/// A fabric's switches and uplinks, and where its hosts go.
#[derive(Default)]
struct Layout {
    title: String,
    /// Names, which may hold a range, each with its number of ports.
    switches: Vec<(String, usize)>,
    uplinks: Vec<[String; 2]>,
    /// For each group of hosts, the switch of each adapter, and the number of hosts.
    groups: Vec<(Vec<String>, usize)>,
}

/// `count` names that are numbered from `before` + 1.
fn range(prefix: &str, before: usize, count: usize) -> String {
    match count {
        1 => format!("{prefix}{}", before + 1),
        _ => format!("{prefix}[{}-{}]", before + 1, before + count),
    }
}

impl Layout {
    fn leaf_spine(leaves: usize, spines: usize, hosts: usize) -> Self {
        let names = [range("leaf", 0, leaves), range("spine", 0, spines)];
        Self {
            title: format!(
                "A leaf-spine fabric. Leaves: {leaves}. Spines: {spines}. \
                 Hosts on each leaf: {hosts}."
            ),
            switches: names
                .clone()
                .into_iter()
                .zip([hosts + spines, leaves])
                .collect(),
            uplinks: vec![names],
            groups: (0..leaves)
                .map(|leaf| (vec![range("leaf", leaf, 1)], hosts))
                .collect(),
        }
    }

    /// Each pod joins all its edge switches to all its aggregation switches. The nth aggregation
    /// switch of every pod is joined to the nth group of cores.
    fn fat_tree(k: usize) -> Self {
        let (half, per_tier) = (k / 2, k * k / 2);
        let tiers = [("edge", per_tier), ("agg", per_tier), ("core", half * half)];
        let pods = (0..k).map(|pod| ["edge", "agg"].map(|tier| range(tier, pod * half, half)));
        let cores = (0..half).map(|column| {
            let numbers = Vec::from_iter((0..k).map(|pod| (pod * half + column + 1).to_string()));
            [
                format!("agg[{}]", numbers.join(",")),
                range("core", column * half, half),
            ]
        });
        Self {
            title: format!("A fat tree of {k} pods and {} hosts.", per_tier * half),
            switches: tiers.map(|(tier, count)| (range(tier, 0, count), k)).into(),
            uplinks: pods.chain(cores).collect(),
            groups: (0..per_tier)
                .map(|edge| (vec![range("edge", edge, 1)], half))
                .collect(),
        }
    }

    fn rail_optimised(rails: usize, units: usize, spines: usize, hosts: usize) -> Self {
        let leaves = format!("{}-{}", range("unit", 0, units), range("rail", 0, rails));
        let names = [leaves, range("spine", 0, spines)];
        let leaves_of = |unit| {
            (1..=rails)
                .map(|rail| format!("unit{unit}-rail{rail}"))
                .collect()
        };
        Self {
            title: format!(
                "A rail-optimised fabric. Rails: {rails}. Units: {units}. \
                 Spines: {spines}. Hosts in each unit: {hosts}."
            ),
            switches: names
                .clone()
                .into_iter()
                .zip([hosts + spines, units * rails])
                .collect(),
            uplinks: vec![names],
            groups: (1..=units).map(|unit| (leaves_of(unit), hosts)).collect(),
        }
    }

    /// The tables of the guests, which are the first `guests` hosts, and of the simulated hosts.
    fn host_tables(&self, mut guests: usize) -> Vec<String> {
        let (mut tables, mut simulated) = (Vec::new(), 0);
        for (switches, count) in &self.groups {
            let place = match &switches[..] {
                [only] => format!("switch = {only:?}"),
                _ => format!("adapters = {switches:?}"),
            };
            let real = guests.min(*count);
            tables.extend(vec![format!("[[guest]]\n{place}"); real]);
            if real < *count {
                tables.push(format!(
                    "[[host]]\nname = {:?}\n{place}",
                    range("host", simulated, count - real)
                ));
            }
            (guests, simulated) = (guests - real, simulated + count - real);
        }
        tables
    }
}

/// Returns the lab file of a fabric. It fails if that file would exceed a limit.
pub fn generate(shape: Shape, options: &GenerateOptions) -> Result<String> {
    let layout = match shape {
        Shape::LeafSpine(LeafSpine {
            leaves,
            spines,
            hosts,
        }) => Layout::leaf_spine(leaves.into(), spines.into(), hosts.into()),
        Shape::FatTree(FatTree { k }) => {
            ensure!(
                k % 2 == 0,
                "--k must be even: half of a switch's ports lead up, and half down"
            );
            Layout::fat_tree(k.into())
        }
        Shape::RailOptimised(RailOptimised {
            rails,
            units,
            spines,
            hosts,
        }) => Layout::rail_optimised(rails.into(), units.into(), spines.into(), hosts.into()),
    };
    let hosts: usize = layout.groups.iter().map(|(_, count)| count).sum();
    let guests = if options.simulated {
        options.guests.unwrap_or(0).into()
    } else {
        hosts
    };
    let limit = GuestIndex::MAX;
    ensure!(
        guests <= limit.into(),
        "a lab has at most {limit} guests, and this would have {guests}; use --simulated"
    );
    ensure!(
        guests <= hosts,
        "--guests is more than the fabric's {hosts} hosts"
    );
    HostPlan::check_count(hosts - guests)?;

    let mut tables = vec![format!("# {}", layout.title), top(options, guests)];
    tables.extend(
        layout
            .switches
            .iter()
            .map(|(name, ports)| format!("[[switch]]\nname = {name:?}\nports = {ports}")),
    );
    tables.extend(
        layout
            .uplinks
            .iter()
            .map(|ends| format!("[[uplink]]\nbetween = {ends:?}")),
    );
    tables.extend(layout.host_tables(guests));
    if options.simulated && !is_infiniband(options) {
        tables.push(LOSSLESS_ETHERNET.into());
    }
    let pattern = options
        .workload
        .map_or(Some(Pattern::AllToAll), |OrNone(it)| it);
    tables.extend(
        pattern
            .filter(|_| options.simulated)
            .map(|it| workload(it, options.size)),
    );
    let text = tables.join("\n\n") + "\n";
    lab_file::parse(&text, Path::new(""), &Options::default())
        .context("the file would be refused")?;
    Ok(text)
}

const LOSSLESS_ETHERNET: &str = r#"[port.all]
pfc = [0]
ecn = { priorities = [0], min = "150KiB", max = "1500KiB", probability = "100%" }"#;

fn is_infiniband(options: &GenerateOptions) -> bool {
    options
        .link
        .is_some_and(|LinkLayer(mode)| mode == Mode::StrictIb)
}

/// The keys at the top of the file.
fn top(options: &GenerateOptions, guests: usize) -> String {
    let mut keys = vec!["format = 1".to_owned()];
    keys.push(
        if is_infiniband(options) {
            "link = \"ib\""
        } else {
            "routing = true"
        }
        .into(),
    );
    keys.extend((guests > 0).then(|| "memory = \"512M\"".into()));
    let default_rate = options
        .simulated
        .then_some(if guests == 0 { "100Gbit" } else { "1Gbit" });
    let rate = options
        .rate
        .map(|it| it.to_string())
        .or(default_rate.map(Into::into));
    let delay = options
        .delay
        .map(|it| it.to_string())
        .or(rate.as_ref().map(|_| "1us".into()));
    let buffer = (options.simulated && !is_infiniband(options)).then(|| "4MiB".to_owned());
    let values = [("rate", rate), ("delay", delay), ("buffer", buffer)];
    let values = Vec::from_iter(
        values
            .iter()
            .filter_map(|(key, value)| Some(format!("{key} = {:?}", value.as_ref()?))),
    );
    keys.extend((!values.is_empty()).then(|| format!("cable = {{ {} }}", values.join(", "))));
    keys.join("\n")
}

fn workload(pattern: Pattern, size: Option<Amount>) -> String {
    let default = if pattern == Pattern::AllToAll {
        "64KiB"
    } else {
        "1MiB"
    };
    let size = size.map_or(default.into(), |it| it.to_string());
    let duration = if pattern == Pattern::Random {
        "\nload = \"30%\"\nduration = \"1ms\""
    } else {
        ""
    };
    format!("[[workload]]\npattern = \"{pattern}\"\nsize = \"{size}\"{duration}")
}
