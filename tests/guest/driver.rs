// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Tests of `cnuas_ib` itself: its checks of user input, the kernel's verbs, and a device that goes
//! away while it is in use.

use anyhow::{ensure, Context, Result};
use cnuas_tests::{kernel_log, Guest, Lab, Listens, Process};

use crate::checks::shows;
use crate::stock_programs::{by_ipv4, rping};
use crate::suite::{Setup, Suite};
use crate::verbs;

pub fn add(suite: &mut Suite) {
    for scenario in [
        "raw_cq_requests",
        "raw_qp_requests",
        "raw_srq_requests",
        "mappings",
        "upgrading_read_only_memory",
        "destroying_armed_queues",
        "forked_child",
        "closing_frees_the_rings",
        "binding_while_registration_aborts",
    ] {
        let name = format!("driver::{scenario}");
        suite.add_named(Setup::TwoCpus, &name, |lab| verbs::alone(scenario, lab.a()));
    }
    suite.add(Setup::TwoCpus, huge_pages_and_iova);
    suite.add(Setup::TwoCpus, abandoned_objects_are_freed);

    for scenario in [
        "connected",
        "datagrams",
        "stale_completions",
        "fast_registration",
        "atomics",
        "placement",
        "shared_receives",
        "multicast",
        "draining",
    ] {
        let name = format!("driver::kernel_{scenario}");
        suite.add_named(Setup::TwoCpus, &name, |lab| {
            succeeds(lab.a(), start_in_kernel(lab.a(), scenario)?)
        });
    }
    for scenario in ["dead_device", "dead_device_with_srq"] {
        let name = format!("driver::kernel_{scenario}");
        suite.add_named(Setup::TwoCpus, &name, |lab| outlives_device(lab, scenario));
    }
    suite.add(Setup::Plain, unloading_ends_a_running_program);
    suite.add_alone(slow::a_leaked_object_does_not_block_the_next_probe);
}

fn huge_pages_and_iova(lab: &Lab) -> Result<()> {
    lab.a().run("sysctl vm.nr_hugepages=2")?;
    verbs::alone("huge_pages_and_iova", lab.a())?;
    lab.a().run("sysctl vm.nr_hugepages=0").map(drop)
}

fn abandoned_objects_are_freed(lab: &Lab) -> Result<()> {
    let before = lab.a().run("rdma resource")?;
    verbs::alone("abandoned_objects", lab.a())?;
    let after = lab.a().run("rdma resource")?;
    ensure!(before == after, "{before} became {after}");
    Ok(())
}

/// Starts a scenario of `tests/kernel`.
fn start_in_kernel(guest: Guest, scenario: &str) -> Result<Process> {
    guest.start(&format!(
        "insmod /share/kernel_verbs.ko scenario={scenario}; rmmod kernel_verbs"
    ))
}

fn succeeds(guest: Guest, scenario: Process) -> Result<()> {
    let log = || guest.run("dmesg | tail").unwrap_or_default();
    scenario.succeed().with_context(log).map(drop)
}

fn outlives_device(lab: &Lab, scenario: &str) -> Result<()> {
    let a = lab.a();
    let scenario = start_in_kernel(a, scenario)?;
    a.wait_until("dmesg | grep 'waiting for the device to die'")?;
    // Turn off memory decoding, so that the adapter's registers no longer answer.
    a.run("setpci -d 1af4:10f8 COMMAND=0")?;
    succeeds(a, scenario)?;

    // The log must report the death, and nothing else.
    let log = a.run(&kernel_log::TAKE.join(" "))?;
    let faults = kernel_log::faults(&log);
    shows(&faults.concat(), &["the device is dead"])?;
    ensure!(faults.iter().all(|line| line.contains("is dead")), "{log}");

    a.run("rmmod cnuas_ib cnuas_net; cnuas-load")?;
    rping(a, a, &a.ipv4())
}

/// Unloading `cnuas_ib` unpins the program's memory and revokes its mapped pages. The program finds
/// out when it polls: its requests are flushed.
fn unloading_ends_a_running_program(lab: &Lab) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    let endless = |guest| by_ipv4(guest).map(|it| format!("ibv_rc_pingpong {it} -n 2000000000"));
    let server = b.serve(Listens::Tcp(18515), &endless(b)?)?;
    let client = a.start(&format!("{} vm-b", endless(a)?))?;
    a.wait_until("rdma resource show qp | grep 'RC state RTS'")?;

    a.run("rmmod cnuas_ib")?;
    let output = client.finish()?;
    output.exited_with(1)?.complained_of("Flushed")?;
    drop(server);
    b.wait_until("! pidof ibv_rc_pingpong")?;

    let resources = a.run("cnuas-load; rdma resource")?;
    ensure!(resources.contains("mr 0 ctx 0"), "{resources}");
    rping(a, b, &b.ipv4())
}

mod slow {
    use super::*;

    /// Needs a lab of its own, because Linux warns of the leak.
    pub fn a_leaked_object_does_not_block_the_next_probe() -> Result<()> {
        let lab = Setup::With(1, &[]).boot()?;
        let a = lab.a();
        succeeds(a, start_in_kernel(a, "leaking")?)?;
        a.run("rmmod cnuas_ib; dmesg --clear")?;
        lab.watch(|_| {
            a.run("cnuas-load")?;
            rping(a, a, &a.ipv4())
        })
    }
}
