// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Endurance and scale: very many messages, connections, reloads and queue pairs, and one very long
//! message.

use std::time::Instant;
use std::{env, fs};

use anyhow::{ensure, Context, Result};
use cnuas_tests::{debug_kernel, wait_until, Guest, Lab, Output};
use serde_json::Value;

use crate::checks::count;
use crate::stock_programs::rping;
use crate::suite::{Setup, Suite};
use crate::upheaval::{holdings, nothing_is_left};
use crate::verbs::{self, End};

pub fn add(suite: &mut Suite) {
    // The leak tests come first. The test with many queue pairs leaves free space in the daemon's
    // heap, which could hide a leak.
    for (layer, setup) in [("roce", Setup::Plain), ("ib", Setup::INFINIBAND)] {
        let name = |what| format!("churn::slow::{what}_leave_memory_flat_on_{layer}");
        suite.add_named(setup, &name("connections"), connections);
        suite.add_named(setup, &name("reloads"), reloads);
    }
    suite.add(Setup::Plain, slow::ten_million_messages_never_stall);
    suite.add(Setup::Plain, slow::all_busy_queue_pairs_make_progress);
    suite.add_alone(slow::a_long_message_lets_pings_pass);
}

/// A long job is split into this many commands, so that each meets the deadline for one command.
const BATCHES: u64 = 10;

/// Scales the count `full` by `CHURN_PERCENT`. The default is 100, or 10 on the debug kernel.
fn scaled(full: u64) -> Result<u64> {
    let percent = match env::var("CHURN_PERCENT") {
        Ok(text) => text.parse().context("CHURN_PERCENT is no number")?,
        Err(_) if debug_kernel::is_in_use() => 10,
        Err(_) => 100,
    };
    Ok((full * percent).div_ceil(100))
}

fn across(lab: &Lab, scenario: &str, count: u64) -> Result<[Output; 2]> {
    let tool = format!("env COUNT={count}");
    let [a, b] = [lab.a(), lab.b()].map(|guest| End::ipv4(guest).under(&tool));
    verbs::outputs(scenario, &a, &b)
}

/// Adds up the numbers on those lines of a `/proc` file that start with one of `names`.
fn sum(text: &str, names: &[&str]) -> Result<i64> {
    let mut sum = 0;
    for line in text.lines() {
        let mut words = line.split_whitespace();
        if words.next().is_some_and(|name| names.contains(&name)) {
            sum += words.next().context("no number")?.parse::<i64>()?;
        }
    }
    Ok(sum)
}

/// The KiB that a guest is using: all of its memory, less free pages and the page cache.
fn guest_memory(guest: Guest) -> Result<i64> {
    let text = guest.run("echo 3 >/proc/sys/vm/drop_caches; cat /proc/meminfo /proc/zoneinfo")?;
    let spare = ["MemFree:", "Active(file):", "Inactive(file):"];
    // MemFree leaves out the free pages on each CPU's own list, which zoneinfo shows as "count:".
    Ok(sum(&text, &["MemTotal:"])? - sum(&text, &spare)? - 4 * sum(&text, &["count:"])?)
}

/// The quantities that must not grow. Each is a name, its present amount, and the growth allowed.
fn usage(lab: &Lab) -> Result<[(&str, i64, i64); 4]> {
    let daemon = format!("/proc/{}", lab.daemon()?.as_raw_nonzero());
    let status = fs::read_to_string(format!("{daemon}/status"))?;
    let files = fs::read_dir(format!("{daemon}/fd"))?.count().try_into()?;
    // Guest memory is not checked on the debug kernel. KASAN keeps freed memory in quarantine
    // there, and kmemleak finds the leaks instead.
    let guest_slack = if debug_kernel::is_in_use() {
        i64::MAX
    } else {
        1024
    };
    Ok([
        ("vm-a's KiB", guest_memory(lab.a())?, guest_slack),
        ("vm-b's KiB", guest_memory(lab.b())?, guest_slack),
        ("the daemon's KiB", sum(&status, &["RssAnon:"])?, 256),
        ("its files", files, 0),
    ])
}

/// Runs `total` operations in batches, and checks that memory use has not grown. One extra batch
/// comes first, to fill the caches.
fn leaves_memory_flat(lab: &Lab, total: u64, batch: impl Fn(u64) -> Result<()>) -> Result<()> {
    let (size, held) = (total.div_ceil(BATCHES), holdings(lab)?);
    batch(size)?;
    let (before, start) = (usage(lab)?, Instant::now());
    (0..BATCHES).try_for_each(|_| batch(size))?;
    println!("{} in {:.0?}", size * BATCHES, start.elapsed());
    nothing_is_left(lab, &held)?;

    // Wait, because the kernel frees some objects only after a delay.
    let mut after = before;
    let wait = wait_until("memory is as it was", || {
        after = usage(lab)?;
        let mut both = before.iter().zip(after);
        Ok(both.all(|((_, before, slack), (_, after, _))| after - before <= *slack))
    });
    for ((name, before, _), (_, after, _)) in before.iter().zip(after) {
        println!("{name}: {before} before, {after} after");
    }
    wait
}

fn connections(lab: &Lab) -> Result<()> {
    leaves_memory_flat(lab, scaled(10_000)?, |cycles| {
        across(lab, "connection_cycles", cycles).map(drop)
    })
}

fn reloads(lab: &Lab) -> Result<()> {
    leaves_memory_flat(lab, scaled(100)?, |reloads| {
        for _ in 0..reloads {
            lab.a().run("rmmod cnuas_ib cnuas_net; cnuas-load")?;
        }
        rping(lab.a(), lab.b(), &lab.b().ipv4())
    })
}

mod slow {
    use super::*;

    pub fn ten_million_messages_never_stall(lab: &Lab) -> Result<()> {
        const RUNS: u64 = 10 * BATCHES;
        let (each, start) = (scaled(10_000_000 / RUNS)?, Instant::now());
        let mut totals = ["messages", "events", "sleeps", "races"].map(|name| (name, 0));
        for run in 0..RUNS {
            let ends = across(lab, "event_driven_messages", each);
            for end in ends.with_context(|| format!("after {} messages", run * each))? {
                let report: Value = serde_json::from_slice(&end.stdout)?;
                for (name, total) in &mut totals {
                    *total += count(&report, &format!("/{name}"))?;
                }
            }
        }
        println!("{totals:?} in {:.0?}", start.elapsed());
        let [(_, messages), ..] = totals;
        ensure!(messages == each * RUNS && totals.iter().all(|&(_, total)| total > 0));
        Ok(())
    }

    pub fn all_busy_queue_pairs_make_progress(lab: &Lab) -> Result<()> {
        let held = holdings(lab)?;
        for end in across(lab, "busy_queue_pairs", scaled(4096)?)? {
            print!("{}", end.text());
        }
        nothing_is_left(lab, &held)
    }

    pub fn a_long_message_lets_pings_pass() -> Result<()> {
        Setup::With(2, &["--memory", "2G"]).boot()?.watch(|lab| {
            let [requester, _] = across(lab, "pings_beside_a_long_message", 1024)?;
            print!("{}", requester.text());
            Ok(())
        })
    }
}
