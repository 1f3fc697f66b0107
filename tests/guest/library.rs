// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Real labs that this process starts through the lab library, and not through the command.

use anyhow::{ensure, Context, Result};
use cnuas_lab::{command_job, CancelToken, Event, Guest, Host, Options};
use cnuas_tests::{built, wait_until, Listens};

use crate::checks::count;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(one_lab_goes_down_while_another_carries_rdma);
}

/// How much more the busy lab must carry each time that the test looks.
const STRIDE: u64 = 4 << 20;

fn run(guest: &Guest, script: &str) -> Result<String> {
    let outcome = guest.run(
        ["timeout", "200", "sh", "-ec", script],
        &CancelToken::default(),
    )?;
    ensure!(outcome.status == 0, "`{script}` ended with {outcome:?}");
    Ok(String::from_utf8(outcome.stdout)?)
}

/// Waits until `guest`'s adapter has counted another [`STRIDE`] of RDMA.
fn await_more_rdma(guest: &Guest) -> Result<()> {
    let received = || {
        let counters = run(guest, "rdma --json statistic show link cnuas0/1")?;
        count(&serde_json::from_str(&counters)?, "/0/received_bytes")
    };
    let goal = received()? + STRIDE;
    wait_until("more RDMA has arrived", || Ok(received()? > goal))
}

fn one_lab_goes_down_while_another_carries_rdma() -> Result<()> {
    // This removes the labs if the test is killed.
    let sandbox = cnuas_tests::Host::new()?;
    let host = Host {
        run_dir: sandbox.scratch("run")?,
        ..Host::from_environment(built(""))?
    };
    let never = &CancelToken::default();
    let start = |name: &str, nodes| {
        let plan = cnuas_lab::plan(&Options {
            nodes: Some(nodes),
            ..Options::default()
        })?;
        anyhow::Ok(host.start(&name.parse()?, plan, never, &drop)?)
    };
    let (doomed, busy) = (start("doomed", 1)?, start("busy", 2)?);
    let [client, server] = &busy.lab().guests().try_into().ok().context("two guests")?;

    // This rping runs until it is killed, checks its data, and never connects again.
    let rping = |role| command_job(["rping", role, "-a", "vm-b", "-V", "-S", "60000"]);
    let serving = server.start_job(rping("-s")?, never)?;
    run(
        server,
        &format!("until {}; do sleep 0.03; done", Listens::RdmaCm.condition()),
    )?;
    let pinging = client.start_job(rping("-c")?, never)?;
    await_more_rdma(server)?;

    let events = doomed.lab().events(never)?;
    ensure!(host.down(doomed.lab().name())?);
    ensure!(events.eq([Event::Removed]));
    drop(doomed);
    await_more_rdma(server)?;
    let checks = host.health(None)?;
    ensure!(checks.iter().all(|check| check.ok), "{checks:?}");

    drop((pinging, serving));
    busy.remove()?;
    let left = sandbox.leftovers()?;
    ensure!(left.is_empty(), "these are left: {left:?}");
    Ok(())
}
