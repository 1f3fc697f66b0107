// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Measures CnuasNIC and Soft-RoCE with the same perftest commands, in the same two guests.
//!
//! Each round gives each contender a turn, so that a change in the host's load meets them all.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::{Context, Result};
use cnuas_tests::perftest::{self, Column};
use cnuas_tests::{Guest, Lab};
use tabwriter::TabWriter;

const ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Contender {
    Cnuas,
    RxeOnVirtio,
    RxeOnCnuasNet,
}

impl Contender {
    const ALL: [Self; 3] = [Self::Cnuas, Self::RxeOnVirtio, Self::RxeOnCnuasNet];

    fn name(self) -> &'static str {
        match self {
            Self::Cnuas => "CnuasNIC",
            Self::RxeOnVirtio => "rxe on virtio-net",
            Self::RxeOnCnuasNet => "rxe on cnuas_net",
        }
    }

    fn address(self, guest: Guest) -> String {
        match self {
            Self::RxeOnVirtio => guest.virtio_address(),
            Self::Cnuas | Self::RxeOnCnuasNet => guest.ipv4(),
        }
    }

    /// Makes this the guest's only RDMA device, so that no command needs to name one.
    fn install(self, guest: Guest) -> Result<()> {
        guest.run(
            "[ ! -e /sys/class/infiniband/rxe0 ] || rdma link delete rxe0
             [ ! -e /sys/module/cnuas_ib ] || rmmod cnuas_ib",
        )?;
        match self {
            Self::Cnuas => return guest.run("cnuas-load").map(drop),
            Self::RxeOnVirtio => guest.add_soft_roce("virtio0")?,
            Self::RxeOnCnuasNet => guest.add_soft_roce("eth0")?,
        }
        guest.gid_index("rxe0", &self.address(guest)).map(drop)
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

    /// How many times better `ours` is than the better of `theirs`.
    fn advantage(self, ours: f64, theirs: [f64; 2]) -> f64 {
        let [first, second] = theirs;
        match self {
            Self::Bandwidth | Self::Rate => ours / first.max(second),
            Self::MedianLatency | Self::TailLatency => first.min(second) / ours,
        }
    }
}

const LATENCIES: &[Unit] = &[Unit::MedianLatency, Unit::TailLatency];

/// Throughput runs for a time, since no one count suits devices a hundred times apart.
const COMMANDS: &[(&str, &[Unit])] = &[
    ("ib_write_bw -s 65536 -D 2", &[Unit::Bandwidth]),
    ("ib_read_bw -s 65536 -D 2", &[Unit::Bandwidth]),
    ("ib_send_bw -s 65536 -D 2", &[Unit::Bandwidth]),
    ("ib_send_lat -s 2 -n 1000", LATENCIES),
    ("ib_write_lat -s 2 -n 1000", LATENCIES),
    ("ib_write_bw -s 64 -D 2", &[Unit::Rate]),
];

/// Each round's figure, by command, unit and contender.
type Samples = HashMap<(&'static str, &'static str, Contender), Vec<f64>>;

fn measure(lab: &Lab) -> Result<Samples> {
    let mut samples = Samples::new();
    for round in 1..=ROUNDS {
        for contender in Contender::ALL {
            eprintln!("round {round} of {ROUNDS}: {}", contender.name());
            lab.guests()
                .try_for_each(|guest| contender.install(guest))?;
            let address = contender.address(lab.b());
            for &(command, units) in COMMANDS {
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
    writeln!(table, "Command\tUnit\t{names}\tLead over the better rxe")?;
    for &(command, units) in COMMANDS {
        for unit in units {
            let label = unit.label();
            let figure = |contender| {
                let figures = samples.get(&(command, label, contender));
                figures.and_then(|all| median(all)).context("no figure")
            };
            let [ours, virtio, netdev] = Contender::ALL.map(figure);
            let (ours, virtio, netdev) = (ours?, virtio?, netdev?);
            let advantage = unit.advantage(ours, [virtio, netdev]);
            writeln!(
                table,
                "{command}\t{label}\t{ours:.1}\t{virtio:.1}\t{netdev:.1}\t{advantage:.1}x"
            )?;
        }
    }
    Ok(table.flush()?)
}

fn main() -> Result<()> {
    let lab = Lab::up(2, &["--virtio-link"])?;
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
        assert_eq!(Unit::Bandwidth.advantage(1000.0, [10.0, 20.0]), 50.0);
        assert_eq!(Unit::MedianLatency.advantage(10.0, [400.0, 600.0]), 40.0);
        assert_eq!(median(&[9.0, 1.0, 2.0]), Some(2.0));
    }
}
