// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Rates, buffers, PFC, ETS, ECN and VLANs, under perftest's traffic.
//!
//! Each measurement lasts until the slow link has carried a given number of bytes, and not for a
//! given time, so that a busy host does not spoil it.

use std::time::Instant;

use anyhow::{ensure, Context, Result};
use cnuas_tests::traffic::MIB;
use cnuas_tests::{wait_until, Guest, Lab, Listens, Process, Server};
use serde_json::Value;

use crate::checks::{count, growth, switch_port};
use crate::suite::{Setup, Suite};

/// Three senders, and the receiver `vm-d`.
const INCAST: Setup = Setup::With(4, &[]);

/// Sends with completion events, so that no guest spins on its CQ and takes the CPU from the
/// switch. perftest has no such option for writes.
const SEND: &str = "ib_send_bw -e";

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Plain, a_rate_limit_holds);
    suite.add(Setup::Plain, vlans_separate_guests);
    suite.add(INCAST, slow::incast_loses_packets_without_pfc);
    suite.add(INCAST, slow::incast_loses_none_with_pfc);
    suite.add(INCAST, slow::ecn_keeps_the_queue_short_and_the_shares_even);
    suite.add(INCAST, slow::ets_splits_a_link_by_its_weights);
}

/// Runs `work` with these `cnuas switch` commands in force, and then undoes each with `--clear`.
fn with_settings(lab: &Lab, commands: &[&str], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let switch = |words: &str| lab.host().run(&format!("switch {words}")).map(drop);
    let outcome = commands
        .iter()
        .try_for_each(|it| switch(it))
        .and_then(|()| work());
    for (target, _options) in commands.iter().filter_map(|it| it.split_once(" --")) {
        switch(&format!("{target} --clear"))?;
    }
    outcome
}

/// A snapshot of `cnuas switch ports`.
fn ports(lab: &Lab) -> Result<Value> {
    lab.host().list("switch ports").map(Value::from)
}

/// Guests that send to the lab's last guest until this value is dropped.
struct Senders<'a> {
    lab: &'a Lab,
    /// The JSON pointer, in [`ports`], to the count of bytes delivered to the last guest.
    delivered: String,
    _programs: Vec<(Process, Server)>,
}

impl<'a> Senders<'a> {
    /// Starts one sender for each of `priorities`, from `vm-a` on, and waits until all are sending.
    fn start(lab: &'a Lab, priorities: &[u8]) -> Result<Self> {
        let guests: Vec<Guest> = lab.guests().collect();
        let (last, before) = (guests.len() - 1, ports(lab)?);
        let receiver = guests.last().context("the lab has no guest")?;
        let mut programs = Vec::new();
        for ((sender, priority), port) in guests.iter().zip(priorities).zip(18_600..) {
            let class = priority << 5;
            let command = format!("{SEND} -n 100000 -t 32 -p {port} --tclass={class}");
            let server = receiver.serve(Listens::Tcp(port), &command)?;
            let mut client = sender.start(&format!("stdbuf -oL {command} {}", receiver.name()))?;
            client.wait_for("#bytes")?;
            programs.push((client, server));
        }
        for sender in 0..priorities.len() {
            wait_until("a guest sends", || {
                let sent = growth(
                    &before,
                    &ports(lab)?,
                    &format!("/{sender}/counters/rx_bytes"),
                )?;
                Ok(sent > MIB / 4)
            })?;
        }
        Ok(Self {
            lab,
            delivered: format!("/{last}/counters/tx_bytes"),
            _programs: programs,
        })
    }

    /// Waits until `bytes` more are delivered, and meanwhile passes snapshots of the ports to
    /// `watch`. Returns the first snapshot and the last.
    fn carry(&self, bytes: u64, mut watch: impl FnMut(&Value) -> Result<()>) -> Result<[Value; 2]> {
        let (before, mut after) = (ports(self.lab)?, Value::Null);
        wait_until("the link has carried enough", || {
            after = ports(self.lab)?;
            watch(&after)?;
            Ok(growth(&before, &after, &self.delivered)? >= bytes)
        })?;
        Ok([before, after])
    }
}

/// The link must never exceed its rate, and must reach it at least once. A busy host can leave the
/// link idle, so the test measures again until one measurement is fast enough.
fn a_rate_limit_holds(lab: &Lab) -> Result<()> {
    const BYTES_PER_SECOND: f64 = 100e6 / 8.0;
    with_settings(lab, &["link 1 --rate 100Mbit"], || {
        let senders = Senders::start(lab, &[0])?;
        let read = || -> Result<_> {
            let (asked, ports) = (Instant::now(), ports(lab)?);
            Ok((asked, count(&ports, &senders.delivered)?, Instant::now()))
        };
        wait_until("the link reaches 95% of its rate", || {
            let (earliest, before, started) = read()?;
            senders.carry(20 * MIB, |_| Ok(()))?;
            let (ended, after, latest) = read()?;
            let seconds = (after - before) as f64 / BYTES_PER_SECOND;
            let least = seconds / (latest - earliest).as_secs_f64();
            let most = seconds / (ended - started).as_secs_f64();
            println!("between {least:.3} and {most:.3} of the rate");
            ensure!(least <= 1.05, "the link ran at {least:.3} times its rate");
            Ok(least >= 0.95 && most <= 1.05)
        })
    })
}

fn vlans_separate_guests(lab: &Lab) -> Result<()> {
    let ping = format!("ping -c 1 -W 1 {}", lab.b().ipv4());
    let reaches = || lab.a().wait_until(&ping);
    with_settings(lab, &["vlan 0 --untagged 5", "vlan 1 --untagged 6"], || {
        let before = switch_port(lab, 0)?;
        lab.a().attempt(&ping)?.exited_with(1)?;
        let after = switch_port(lab, 0)?;
        ensure!(growth(&before, &after, "/counters/drops/no_egress")? > 0);

        lab.host().run("switch vlan 1 --untagged 5")?;
        reaches()?;
        let send = format!("{SEND} -n 10");
        let server = lab.b().serve(Listens::Tcp(18_515), &send)?;
        server
            .with_client(lab.a(), &format!("{send} vm-b"))
            .map(drop)
    })?;
    reaches()
}

mod slow {
    use super::*;

    /// All links are equally fast, and the buffer towards `vm-d` is finite.
    const BOTTLENECK: [&str; 2] = ["link all --rate 200Mbit", "link 3 --buffer 512KiB"];

    #[derive(Debug)]
    struct Incast {
        drops: u64,
        retransmissions: u64,
        pauses: u64,
        marks: u64,
        /// The bytes that the slowest sender sent, as a percentage of the fastest sender's.
        fairness: u64,
        mean_queue_kib: u64,
    }

    /// Runs the incast with the switch commands in `remedy`. Measures it once the senders' rates
    /// have settled, and checks the result with `is_right`.
    fn incast(lab: &Lab, remedy: &[&str], is_right: fn(&Incast) -> bool) -> Result<()> {
        let retransmissions = || -> Result<u64> {
            let of = |guest: Guest| {
                let counters = guest.json("rdma --json statistic show link cnuas0/1")?;
                count(&counters, "/0/retransmissions")
            };
            lab.guests().map(of).sum()
        };
        with_settings(lab, &[&BOTTLENECK, remedy].concat(), || {
            let senders = Senders::start(lab, &[0; 3])?;
            senders.carry(24 * MIB, |_| Ok(()))?;
            let (retransmitted, mut depths) = (retransmissions()?, Vec::new());
            let [before, after] = senders.carry(96 * MIB, |ports| {
                depths.push(count(ports, "/3/priorities/0/queued_bytes")?);
                Ok(())
            })?;
            let grown = |port: u8, name| growth(&before, &after, &format!("/{port}/{name}"));
            let of_senders = |name| (0..3).map(|it| grown(it, name)).collect::<Result<Vec<_>>>();
            let sent = of_senders("counters/rx_bytes")?;
            let (least, most) = (sent.iter().min(), sent.iter().max());
            let outcome = Incast {
                drops: grown(3, "counters/drops/buffer_full")?,
                retransmissions: retransmissions()? - retransmitted,
                pauses: of_senders("priorities/0/tx_pauses")?.iter().sum(),
                marks: grown(3, "priorities/0/marks")?,
                fairness: least
                    .zip(most)
                    .map_or(0, |(least, most)| 100 * least / most),
                mean_queue_kib: depths.iter().sum::<u64>() / depths.len() as u64 / 1024,
            };
            println!("{outcome:?}");
            ensure!(is_right(&outcome), "{outcome:?}");
            Ok(())
        })
    }

    pub fn incast_loses_packets_without_pfc(lab: &Lab) -> Result<()> {
        incast(lab, &[], |it| {
            it.drops > 0 && it.retransmissions > 0 && it.pauses == 0
        })
    }

    pub fn incast_loses_none_with_pfc(lab: &Lab) -> Result<()> {
        incast(lab, &["pfc all --priorities 0"], |it| {
            it.drops == 0 && it.retransmissions == 0 && it.pauses > 0
        })
    }

    pub fn ecn_keeps_the_queue_short_and_the_shares_even(lab: &Lab) -> Result<()> {
        incast(lab, &["ecn 3 --priorities 0"], |it| {
            it.marks > 0 && it.pauses == 0 && it.mean_queue_kib < 128 && it.fairness >= 80
        })
    }

    pub fn ets_splits_a_link_by_its_weights(lab: &Lab) -> Result<()> {
        let settings = ["link 3 --rate 100Mbit", "ets 3 --weights 70,0,0,30"];
        with_settings(lab, &settings, || {
            let [before, after] = Senders::start(lab, &[0, 3])?.carry(32 * MIB, |_| Ok(()))?;
            let sent = |priority| {
                growth(
                    &before,
                    &after,
                    &format!("/3/priorities/{priority}/tx_bytes"),
                )
            };
            let percent = 100.0 * sent(0)? as f64 / (sent(0)? + sent(3)?) as f64;
            println!("priority 0 has {percent:.1}%");
            ensure!(
                (65.0..=75.0).contains(&percent),
                "priority 0 has {percent:.1}%"
            );
            Ok(())
        })
    }
}
