// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Measures CnuasNIC, on both link layers, and Soft-RoCE with the same perftest commands, in the same
//! two guests.
//!
//! Each round gives each contender a turn, so that a change in the host's load meets them all.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::{Context, Result};
use cnuas_tests::perftest::{self, Column};
use cnuas_tests::{Guest, Lab};
use tabwriter::TabWriter;

const ROUNDS: usize = 5;

/// Clearing each page nearly halves Soft-RoCE's bandwidth, and no code arrives by RDMA here.
const LAB: &[&str] = &["--virtio-link", "--kernel-arguments", "init_on_alloc=0"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Contender {
    Roce,
    InfiniBand,
    RxeOnVirtio,
    RxeOnCnuasNet,
}

impl Contender {
    const ALL: [Self; 4] = [
        Self::Roce,
        Self::InfiniBand,
        Self::RxeOnVirtio,
        Self::RxeOnCnuasNet,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Roce => "RoCE",
            Self::InfiniBand => "InfiniBand",
            Self::RxeOnVirtio => "rxe on virtio-net",
            Self::RxeOnCnuasNet => "rxe on cnuas_net",
        }
    }

    fn address(self, guest: Guest) -> String {
        match self {
            Self::RxeOnVirtio => guest.virtio_address(),
            _ => guest.ipv4(),
        }
    }

    fn commands(self) -> impl Iterator<Item = &'static Row> {
        let is_ours = matches!(self, Self::Roce | Self::InfiniBand);
        COMMANDS.iter().chain(if is_ours { SERVICES } else { &[] })
    }

    /// Makes this each guest's only RDMA device, so that no command needs to name one.
    fn install(self, lab: &Lab) -> Result<()> {
        for guest in lab.guests() {
            guest.run(
                "[ ! -e /sys/class/infiniband/rxe0 ] || rdma link delete rxe0
                 [ ! -e /sys/module/cnuas_ib ] || rmmod cnuas_ib",
            )?;
        }
        lab.host().run(match self {
            Self::InfiniBand => "switch set-mode all STRICT_IB",
            _ => "switch set-mode all STRICT_ETH",
        })?;
        for guest in lab.guests() {
            let netdev = match self {
                Self::Roce | Self::InfiniBand => None,
                Self::RxeOnVirtio => Some("virtio0"),
                Self::RxeOnCnuasNet => Some("eth0"),
            };
            if let Some(netdev) = netdev {
                guest.run("cnuas-load net")?;
                guest.add_soft_roce(netdev)?;
                guest.gid_index("rxe0", &self.address(guest))?;
            } else {
                guest.run("cnuas-load")?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Unit {
    Bandwidth,
    Rate,
    MedianLatency,
    TailLatency,
}

impl Unit {
    fn label(self) -> &'static str {
        match self {
            Self::Bandwidth => "MiB/s",
            Self::Rate => "thousands/s",
            Self::MedianLatency => "median µs",
            Self::TailLatency => "99% µs",
        }
    }

    fn read(self, report: &perftest::Report) -> Result<f64> {
        match self {
            Self::Bandwidth => report.get(Column::BANDWIDTH),
            Self::Rate => Ok(report.get(Column::RATE)? * 1000.0),
            Self::MedianLatency => report.get(Column::MEDIAN_LATENCY),
            Self::TailLatency => report.get(Column::TAIL_LATENCY),
        }
    }

    /// How many times better `ours` is than the best of `theirs`.
    fn advantage(self, ours: f64, theirs: &[f64]) -> Option<f64> {
        let over = |theirs: &f64| match self {
            Self::Bandwidth | Self::Rate => ours / theirs,
            Self::MedianLatency | Self::TailLatency => theirs / ours,
        };
        theirs.iter().map(over).min_by(f64::total_cmp)
    }
}

/// A command, and what is read from its report.
type Row = (&'static str, &'static [Unit]);

const LATENCIES: &[Unit] = &[Unit::MedianLatency, Unit::TailLatency];

/// Throughput runs for a time, since no one count suits devices a hundred times apart.
const COMMANDS: &[Row] = &[
    ("ib_write_bw -s 65536 -D 2", &[Unit::Bandwidth]),
    ("ib_read_bw -s 65536 -D 2", &[Unit::Bandwidth]),
    ("ib_send_bw -s 65536 -D 2", &[Unit::Bandwidth]),
    ("ib_send_lat -s 2 -n 1000", LATENCIES),
    ("ib_write_lat -s 2 -n 1000", LATENCIES),
    ("ib_write_bw -s 64 -D 2", &[Unit::Rate]),
];

/// These only compare the link layers.
const SERVICES: &[Row] = &[
    ("ib_write_bw -c UC -s 65536 -D 2", &[Unit::Bandwidth]),
    ("ib_send_bw -c UD -s 4096 -D 2", &[Unit::Bandwidth]),
    ("ib_atomic_bw -D 2", &[Unit::Rate]),
];

/// Each round's figure, by command, unit and contender.
type Samples = HashMap<(&'static str, &'static str, Contender), Vec<f64>>;

fn measure(lab: &Lab) -> Result<Samples> {
    let mut samples = Samples::new();
    for round in 1..=ROUNDS {
        for contender in Contender::ALL {
            eprintln!("round {round} of {ROUNDS}: {}", contender.name());
            contender.install(lab)?;
            let address = contender.address(lab.b());
            for &(command, units) in contender.commands() {
                let report = perftest::run(command, lab.a(), lab.b(), &address)?;
                for unit in units {
                    let figures = samples.entry((command, unit.label(), contender));
                    figures.or_default().push(unit.read(&report)?);
                }
            }
        }
    }
    Ok(samples)
}

fn median(figures: &[f64]) -> Option<f64> {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied()
}

fn print(samples: &Samples) -> Result<()> {
    let mut table = TabWriter::new(io::stdout());
    let names = Contender::ALL.map(Contender::name).join("\t");
    writeln!(
        table,
        "Command\tUnit\t{names}\tRoCE over rxe\tInfiniBand over RoCE"
    )?;
    for &(command, units) in Contender::Roce.commands() {
        for unit in units {
            let label = unit.label();
            let figures = Contender::ALL.map(|contender| {
                let figures = samples.get(&(command, label, contender));
                figures.and_then(|all| median(all))
            });
            let [roce, infiniband, rxe @ ..] = figures;
            let (roce, infiniband) = roce.zip(infiniband).context("no figure")?;
            let rxe: Vec<_> = rxe.into_iter().flatten().collect();
            let ratios = [
                unit.advantage(roce, &rxe),
                unit.advantage(infiniband, &[roce]),
            ];
            let figures = figures.map(|it| it.map_or_else(String::new, |it| format!("{it:.1}")));
            let ratios = ratios.map(|it| it.map_or_else(String::new, |it| format!("{it:.2}x")));
            let (figures, ratios) = (figures.join("\t"), ratios.join("\t"));
            writeln!(table, "{command}\t{label}\t{figures}\t{ratios}")?;
        }
    }
    Ok(table.flush()?)
}

fn main() -> Result<()> {
    let lab = Lab::up(2, LAB)?;
    let samples = lab.watch(measure)?;
    let labs = lab.host().list("lab list")?;
    let accel = labs.first().and_then(|lab| lab.get("accel")?.as_str());
    println!(
        "Medians of {ROUNDS} runs, between guests of one vCPU under {} on {} host cores:",
        accel.context("the lab is not listed")?,
        std::thread::available_parallelism()?
    );
    print(&samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn soft_roce_is_credited_with_its_better_link() {
        assert_eq!(Unit::Bandwidth.advantage(1000.0, &[10.0, 20.0]), Some(50.0));
        assert_eq!(
            Unit::MedianLatency.advantage(10.0, &[400.0, 600.0]),
            Some(40.0)
        );
        assert_eq!(median(&[9.0, 1.0, 2.0]), Some(2.0));
    }
}
