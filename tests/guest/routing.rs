// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Real guests on a routed leaf-spine fabric.

use anyhow::{ensure, Result};
use cnuas_tests::{perftest, Guest, Lab, Listens};
use serde_json::{json, Value};

use crate::checks::{growth, row_like, shows};
use crate::suite::{Setup, Suite};
use crate::traffic::MIB;

const LEAF_SPINE: Setup = Setup::File(4, "examples/leaf-spine.toml");

pub fn add(suite: &mut Suite) {
    suite.add(
        LEAF_SPINE,
        each_queue_pair_takes_one_spine_and_many_take_both,
    );
    suite.add(LEAF_SPINE, traceroute_names_each_switch);
    suite.add(LEAF_SPINE, rdma_cm_connects_through_whichever_spine_is_left);
}

/// A guest on the other leaf than `vm-a`'s.
fn far(lab: &Lab) -> Guest<'_> {
    Guest::new(lab.host(), 3)
}

/// The bytes that `leaf1` sends to each spine during `work`.
fn bytes_to_spines(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<[u64; 2]> {
    let report = || lab.host().list("switch ports leaf1:all").map(Value::from);
    let before = report()?;
    work()?;
    let after = report()?;
    let grown = |port| growth(&before, &after, &format!("/{port}/counters/tx_bytes"));
    Ok([grown(8)?, grown(9)?])
}

fn each_queue_pair_takes_one_spine_and_many_take_both(lab: &Lab) -> Result<()> {
    let write = |queue_pairs| {
        let command = format!("ib_write_bw -F -N -n 16 -q {queue_pairs}");
        let bytes = bytes_to_spines(lab, || {
            perftest::run(&command, lab.a(), far(lab), &far(lab).ipv4()).map(drop)
        })?;
        anyhow::Ok(bytes.map(|it| it / MIB))
    };
    // Each queue pair writes 1 MiB.
    let (one, many) = (write(1)?, write(16)?);
    println!("one queue pair: {one:?} MiB, 16: {many:?} MiB");
    ensure!(matches!(one, [0, 1] | [1, 0]), "{one:?}");
    ensure!(
        many.iter().sum::<u64>() == 16 && !many.contains(&0),
        "{many:?}"
    );
    Ok(())
}

fn traceroute_names_each_switch(lab: &Lab) -> Result<()> {
    for (options, target) in [
        ("", "vm-c".into()),
        ("-I", "vm-c".into()),
        ("-6", far(lab).ipv6()),
    ] {
        let trace = lab.a().run(&format!(
            "traceroute -q 1 -w 60,0,0 -m 4 {options} {target}"
        ))?;
        shows(
            &trace,
            &[
                "1 leaf1 (",
                "2 spine",
                "3 leaf2 (",
                &format!("4 {target} ("),
            ],
        )?;
    }
    shows(&lab.a().run("ping -c 1 -w 60 vm-c")?, &["ttl=61"])?;
    shows(&lab.a().run("ping -c 1 -w 60 vm-b")?, &["ttl=64"])?;
    shows(&lab.a().run("ping -c 1 -w 60 spine2")?, &["1 received"])
}

fn rdma_cm_connects_through_whichever_spine_is_left(lab: &Lab) -> Result<()> {
    for (spine, address) in [(0, far(lab).ipv4()), (1, far(lab).ipv6())] {
        let other = format!("switch fault spine{}:all", 2 - spine);
        lab.host().run(&format!("{other} --down"))?;
        row_like(
            &lab.host().list("switch routes")?,
            &json!({ "destination": "vm-c", "next_hops": [{ "ports": [8 + spine], "weight": 1 }] }),
        )?;
        let options = format!("-a {address} -V -C 10 -S 60000");
        let bytes = bytes_to_spines(lab, || {
            let server = far(lab).serve(Listens::RdmaCm, &format!("rping -s {options}"))?;
            server
                .with_client(lab.a(), &format!("rping -c {options}"))
                .map(drop)
        })?;
        ensure!(
            bytes.get(spine) > Some(&600_000) && bytes.contains(&0),
            "{bytes:?}"
        );
        lab.host().run(&format!("{other} --clear"))?;
    }
    Ok(())
}
