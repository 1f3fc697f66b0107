// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The benchmark's measures, in the order in which they run.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cnuas_tests::checks::count;
use cnuas_tests::nvme::{with_disk, DISK};
use cnuas_tests::perftest::{self, Column};
use cnuas_tests::{checkout, Host, Lab, Listens, Process, Server};
use serde_json::Value;

use crate::contender::{Contender, PeerLink};
use crate::figures::Unit;

pub const WRITE: &str = "ib_write_bw -s 65536 -D 1";
pub const READ: &str = "ib_read_bw -s 65536 -D 1";
pub const CROWD: &str = "ib_write_bw -s 65536 -D 1 -q 1024";
pub const PAGED: &str = "ib_write_bw -s 65536 -D 1 --odp";
pub const SENDS: &str = "ib_send_bw -s 4096 -D 1";
pub const DATAGRAMS: &str = "ib_send_bw -s 4096 -D 1 -c UD";
pub const LIMIT: &str = "two copies and two CRCs";
pub const TCP: &str = "iperf3 over cnuas_net";
pub const VIRTIO_TCP: &str = "iperf3 over virtio-net";

/// The message sizes of the plots.
pub const WRITE_SIZES: [u32; 4] = [64, 512, 4096, 65536];
pub const SEND_SIZES: [u32; 4] = [2, 512, 4096, 65536];

/// The command runs for a fixed time. No single count of messages suits devices whose speeds differ
/// a hundredfold.
pub fn write_bandwidth(size: u32) -> String {
    format!("ib_write_bw -s {size} -D 1")
}

pub fn send_latency(size: u32) -> String {
    format!("ib_send_lat -s {size} -n 1000")
}

const ALL: &[Contender] = &Contender::ALL;
const LAYERS: &[Contender] = &[Contender::Roce, Contender::InfiniBand];
const ROCE: &[Contender] = &[Contender::Roce];
const LAYERS_AND_RXE: &[Contender] = &[
    Contender::Roce,
    Contender::InfiniBand,
    Contender::SoftRoce(PeerLink::Virtio),
    Contender::SoftRoce(PeerLink::CnuasNet),
];

const MIB: f64 = 1024.0 * 1024.0;

type Figures = Result<Vec<(Unit, f64)>>;
type Method = dyn Fn(&Lab, Contender) -> Figures;

pub struct Measure {
    pub name: String,
    pub contenders: &'static [Contender],
    pub take: Box<Method>,
}

/// All measures. Those that the report compares with each other are neighbours, so that they run
/// back to back. The plots need more sizes than the table.
pub fn all(for_plots: bool) -> Vec<Measure> {
    const BANDWIDTH: &[Unit] = &[Unit::Bandwidth];
    const LATENCIES: &[Unit] = &[Unit::MedianLatency, Unit::TailLatency];
    let [shortest_write, other_writes @ .., _] = WRITE_SIZES.map(write_bandwidth);
    let [shortest_send, other_sends @ ..] = SEND_SIZES.map(send_latency);
    let mut measures = vec![
        command(READ, ALL, BANDWIDTH),
        measure(LIMIT, ROCE, |_, _| limit()),
        command(WRITE, ALL, BANDWIDTH),
        command(CROWD, LAYERS, BANDWIDTH),
        command(PAGED, ROCE, BANDWIDTH),
        command(&shortest_write, ALL, &[Unit::Bandwidth, Unit::Rate]),
        command(SENDS, LAYERS, BANDWIDTH),
        command(DATAGRAMS, LAYERS, BANDWIDTH),
        command("ib_atomic_bw -D 1", LAYERS, &[Unit::Rate]),
        command("ib_write_lat -s 2 -n 1000", ALL, LATENCIES),
        command(&shortest_send, ALL, LATENCIES),
        command(&format!("{shortest_send} -e"), ALL, LATENCIES),
        measure("rping -V -S 64, 1,000 rounds", LAYERS_AND_RXE, rping),
        measure("cmtime, 1,000 connections", LAYERS_AND_RXE, connections),
        scenario(
            "creating a queue pair and a CQ",
            "time_creating_queues",
            Unit::Microseconds,
        ),
        scenario(
            "registering 4 KiB",
            "time_a_small_registration",
            Unit::Microseconds,
        ),
        scenario(
            "registering 256 MiB",
            "time_a_registration",
            Unit::Milliseconds,
        ),
        measure("NVMe over Fabrics, 128 KiB reads", LAYERS_AND_RXE, storage),
        measure(TCP, ROCE, |lab, _| tcp(lab, PeerLink::CnuasNet)),
        measure(VIRTIO_TCP, ROCE, |lab, _| tcp(lab, PeerLink::Virtio)),
        measure("a new lab of two guests", ROCE, |_, _| idle_lab()),
        measure("a new lab of eight guests", ROCE, |_, _| {
            Ok(vec![new_lab(8)?.1])
        }),
    ];
    if for_plots {
        measures.extend(other_writes.map(|it| command(&it, ALL, BANDWIDTH)));
        measures.extend(other_sends.map(|it| command(&it, ALL, LATENCIES)));
    }
    measures
}

fn measure(
    name: &str,
    contenders: &'static [Contender],
    take: impl Fn(&Lab, Contender) -> Figures + 'static,
) -> Measure {
    Measure {
        name: name.into(),
        contenders,
        take: Box::new(take),
    }
}

/// A measure that runs one of perftest's programs.
fn command(words: &str, contenders: &'static [Contender], units: &'static [Unit]) -> Measure {
    let command = words.to_owned();
    measure(words, contenders, move |lab, contender| {
        let command = command.clone() + contender.perftest_options();
        let report = perftest::run(&command, lab.a(), lab.b(), &contender.address(lab.b()))?;
        let read = |&unit: &Unit| {
            let figure = match unit {
                Unit::Rate => report.get(Column::RATE)? * 1000.0,
                Unit::MedianLatency => report.get(Column::MEDIAN_LATENCY)?,
                Unit::TailLatency => report.get(Column::TAIL_LATENCY)?,
                _ => report.get(Column::BANDWIDTH)?,
            };
            Ok((unit, figure))
        };
        units.iter().map(read).collect()
    })
}

fn limit() -> Figures {
    let mut program = Command::new(checkout("build/target/release/examples/limit"));
    let rate = Process::start(&mut program)?.succeed()?;
    Ok(vec![(Unit::Bandwidth, rate.trim().parse()?)])
}

/// A measure that runs a scenario of `tests/verbs/timing.c`.
fn scenario(name: &str, scenario: &'static str, unit: Unit) -> Measure {
    measure(name, LAYERS_AND_RXE, move |lab, contender| {
        let (device, address) = (contender.device(), contender.address(lab.a()));
        let command = format!("/share/verbs {scenario} {device} {address}");
        Ok(vec![(unit, lab.a().run(&command)?.trim().parse()?)])
    })
}

fn rping(lab: &Lab, contender: Contender) -> Figures {
    let options = format!("-V -S 64 -C 1000 -a {}", contender.address(lab.b()));
    let server = lab
        .b()
        .serve(Listens::RdmaCm, &format!("rping -s {options}"))?;
    time_client(lab, server, &format!("rping -c {options}"))
}

fn connections(lab: &Lab, contender: Contender) -> Figures {
    let address = contender.address(lab.b());
    let cmtime = "prlimit --nofile=8192 cmtime -c 1000";
    let server = lab
        .b()
        .serve(Listens::RdmaCm, &format!("{cmtime} -b {address}"))?;
    time_client(lab, server, &format!("{cmtime} -s {address}"))
}

/// Times the client from its start to its end, in the guest.
fn time_client(lab: &Lab, server: Server, client: &str) -> Figures {
    let script = format!("start=$(date +%s%N); {client} >&2; echo $(($(date +%s%N) - start))");
    let [output, _] = server.with_client(lab.a(), &script)?;
    let nanoseconds: f64 = String::from_utf8(output.stdout)?.trim().parse()?;
    Ok(vec![(Unit::Milliseconds, nanoseconds / 1e6)])
}

fn storage(lab: &Lab, contender: Contender) -> Figures {
    let fio = format!(
        "fio --name=read --filename={DISK} --direct=1 --ioengine=libaio --iodepth=16 --rw=read \
         --bs=128k --time_based --runtime=2 --output-format=json"
    );
    let report = with_disk(lab, &contender.address(lab.b()), || lab.a().json(&fio))?;
    let rate = count(&report, "/jobs/0/read/bw_bytes")? as f64;
    Ok(vec![(Unit::Bandwidth, rate / MIB)])
}

fn tcp(lab: &Lab, link: PeerLink) -> Figures {
    let (a, b) = (lab.a(), lab.b());
    let server = b.serve(Listens::Tcp(5201), "iperf3 --server --one-off")?;
    let client = format!("iperf3 --json --time 2 --client {}", link.address(b));
    let [output, _] = server.with_client(a, &client)?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let rate = report.pointer("/end/sum_received/bits_per_second");
    let rate = rate
        .and_then(Value::as_f64)
        .context("iperf3 gave no rate")?;
    Ok(vec![(Unit::Bandwidth, rate / 8.0 / MIB)])
}

/// Starts a lab, and measures how long `cnuas lab up` takes.
fn new_lab(guests: u8) -> Result<(Host, (Unit, f64))> {
    let (host, start) = (Host::new()?, Instant::now());
    host.run(&format!("lab up --nodes {guests}"))?;
    Ok((host, (Unit::StartTime, start.elapsed().as_secs_f64())))
}

/// Also measures the CPU time and the memory of the new lab's daemon.
fn idle_lab() -> Figures {
    const IDLE: Duration = Duration::from_secs(3);
    let (host, start_time) = new_lab(2)?;

    let pid = count(&host.list("lab list")?.into(), "/0/switch_pid")?;
    let number = |file: &str, after: &str| -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
        let rest = text.split_once(after).map(|(_, rest)| rest);
        let word = rest.and_then(|rest| rest.split_whitespace().next());
        Ok(word.with_context(|| format!("{file} is {text}"))?.parse()?)
    };
    let before = number("schedstat", "")?;
    sleep(IDLE);
    let busy = (number("schedstat", "")? - before) / 1e9;
    Ok(vec![
        start_time,
        (Unit::IdleLoad, 100.0 * busy / IDLE.as_secs_f64()),
        (Unit::IdleMemory, number("status", "RssAnon:")? / 1024.0),
    ])
}
