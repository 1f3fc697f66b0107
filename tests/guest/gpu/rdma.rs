// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! GPUDirect RDMA. The scenarios, in `tests/gpu/rdma`, check the data and its neighbours, and that
//! no GPU copies through RAM meanwhile. These tests add the adapters' counters.

use anyhow::{ensure, Result};
use cnuas_tests::checks::{growth, shows};
use cnuas_tests::gpu_verbs::{across, alone};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{Guest, Lab};

type Test = fn(&Lab) -> Result<()>;

const ON_BOTH_LAYERS: [(&str, Test); 7] = [
    ("writes", |lab| moves(lab, "writes", Payload::a_to_b(MIB))),
    ("reads", |lab| moves(lab, "reads", Payload::b_to_a(MIB))),
    ("sends", |lab| moves(lab, "sends", Payload::a_to_b(MIB))),
    ("atomics", atomics),
    ("a_kernels_result", |lab| {
        moves(lab, "a_kernels_result", Payload::a_to_b(MIB / 4))
    }),
    ("loopback_between_two_gpus", loopback_between_two_gpus),
    ("the_example", the_example),
];

pub fn add(suite: &mut Suite) {
    for (layer, setup) in [
        ("roce", Setup::GPUS),
        ("infiniband", Setup::INFINIBAND_GPUS),
    ] {
        for (name, test) in ON_BOTH_LAYERS {
            suite.add_named(setup, &format!("gpu::rdma::{layer}::{name}"), test);
        }
    }
    for name in [
        "between_ram_and_a_gpu",
        "only_a_dmabuf_registers_device_memory",
    ] {
        let test = move |lab: &Lab| alone(name, lab.a());
        suite.add_named(Setup::GPUS, &format!("gpu::rdma::{name}"), test);
    }
    suite.add(Setup::GPUS, with_the_programs_own_libibverbs);
}

fn moves(lab: &Lab, scenario: &str, payload: Payload) -> Result<()> {
    over_rdma(lab, payload, || across(scenario, lab).map(drop))
}

/// Runs `work`, during which a counter of the guest's adapter must grow by at least `least`.
fn counted(
    guest: Guest,
    counter: &str,
    least: u64,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let counters = || guest.json("rdma --json statistic show link cnuas0/1");
    let before = counters()?;
    work()?;
    let grown = growth(&before, &counters()?, &format!("/0/{counter}"))?;
    ensure!(grown >= least, "{counter} grew by {grown}, not {least}");
    Ok(())
}

fn atomics(lab: &Lab) -> Result<()> {
    counted(lab.b(), "received_packets", 3, || {
        across("atomics", lab).map(drop)
    })
}

fn loopback_between_two_gpus(lab: &Lab) -> Result<()> {
    let work = || alone("loopback_between_two_gpus", lab.a());
    counted(lab.a(), "received_bytes", 2 * MIB, work)
}

fn the_example(lab: &Lab) -> Result<()> {
    let text = lab.a().run("/share/gpu-example/test.sh")?;
    shows(&text, &["Hello from GPU to GPU"])
}

/// First a renamed copy alone, as a wheel has it, and then that copy beside the system's.
fn with_the_programs_own_libibverbs(lab: &Lab) -> Result<()> {
    lab.a().run(
        "system=/usr/lib/x86_64-linux-gnu/libibverbs.so.1 own=/tmp/libibverbs-own.so
         sed 's/libibverbs.so.1/libibverbs-o.so/' $system >$own
         /share/gpu_own_libibverbs $own
         /share/gpu_own_libibverbs $system $own
         rm $own",
    )?;
    Ok(())
}
