// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Simulated hosts in a live lab.

use std::fs;

use anyhow::{ensure, Result};
use cnuas_tests::{checkout, wait_until, Host, Lab, Process};
use serde_json::{json, Value};

use crate::checks::{count, row_like, shows};
use crate::suite::{Setup, Suite};
use crate::traffic::MIB;

pub fn add(suite: &mut Suite) {
    suite.add(
        Setup::File(1, "examples/crowd.toml"),
        a_guest_meets_an_incast_from_31_hosts,
    );
    suite.add_alone(an_infiniband_tree_of_80_switches_starts_with_working_routes);
    suite.add_alone(a_live_deadlock_is_reported_until_the_watchdog_breaks_it);
}

fn a_guest_meets_an_incast_from_31_hosts(lab: &Lab) -> Result<()> {
    let (host, folder) = (lab.host(), lab.host().scratch("recording")?);
    let mut recorder = Process::start(host.cnuas("lab record --interval 10ms -o").arg(&folder))?;
    recorder.wait_for("Recording")?;
    // This interrupts the flows that `lab up` has started, some of them while they connect.
    host.run("workload start")?;
    row_like(
        &host.list("workload wait")?,
        &json!({ "finished": 31, "failed": 0, "bytes": 124 * MIB }),
    )?;
    rustix::process::kill_process(recorder.pid(), rustix::process::Signal::INT)?;
    recorder.succeed()?;

    // The guest's own driver counts the data, and its program has seen every connection end.
    let counters = lab.a().json("rdma -j statistic show link cnuas0/1")?;
    ensure!(
        count(&counters, "/0/received_bytes")? > 124 * MIB,
        "{counters:#}"
    );
    lab.a()
        .wait_until("! rdma resource show qp | grep -q ' RC '")?;
    shows(&lab.a().run("ping -c 1 -w 60 host31")?, &["1 received"])?;

    let ports: Vec<Value> = serde_json::from_slice(&fs::read(folder.join("ports.json"))?)?;
    let total = |peer, column: &str| {
        let samples = row_like(&ports, &json!({ "peer": peer }))?[column]
            .as_array()
            .cloned();
        anyhow::Ok(
            samples
                .iter()
                .flatten()
                .filter_map(Value::as_f64)
                .sum::<f64>(),
        )
    };
    ensure!(
        total("vm-a", "tx_gbps")? > 0.0
            && total("vm-a", "drops")? == 0.0
            && total("host31", "pauses")? > 0.0
    );
    Ok(())
}

fn an_infiniband_tree_of_80_switches_starts_with_working_routes() -> Result<()> {
    let host = Host::new()?;
    let file = host.scratch("files")?.join("lab.toml");
    let tree = host.run("lab generate fat-tree --k 8 --simulated --link ib --size 64")?;
    fs::write(&file, tree + "timeout = 20\n")?;
    Process::start(host.cnuas("lab up --file").arg(file))?.succeed()?;
    row_like(
        &host.list("workload wait")?,
        &json!({ "finished": 128 * 127 }),
    )?;
    host.run("lab down").map(drop)
}

/// This lab has no guest at all.
fn a_live_deadlock_is_reported_until_the_watchdog_breaks_it() -> Result<()> {
    let host = Host::new()?;
    let file = host.scratch("files")?.join("lab.toml");
    let example = fs::read_to_string(checkout("examples/deadlock.toml"))?;
    fs::write(
        &file,
        example
            .replace("100ms", "1000s")
            .replace("timeout = 16", "timeout = 31"),
    )?;
    Process::start(host.cnuas("lab up --file").arg(file))?.succeed()?;
    let is_reported = || Ok(host.attempt("system health")?.text().contains("deadlock"));
    wait_until("the deadlock", is_reported)?;
    host.run("switch watchdog all --timeout 10ms")?;
    wait_until("the watchdog", || Ok(!is_reported()?))?;
    shows(&host.run("switch ports")?, &["stalled"])?;
    host.run("lab down")?;
    ensure!(host.leftovers()?.is_empty());
    Ok(())
}
