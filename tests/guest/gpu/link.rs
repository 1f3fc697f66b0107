// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CnuasLink as the host and the guests see it: state, discovery, faults, shaping and captures.

use anyhow::{ensure, Result};
use cnuas_tests::checks::{count, growth, row_like, shows};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::{Lab, Process};
use serde_json::{json, Value};

const SYSFS: &str = "/sys/class/misc/cnuasgpu1";
const COPY: &str = "/share/gpu_runtime a_copy_between_gpus_takes_the_link";

pub fn add(suite: &mut Suite) {
    suite.add(Setup::GPUS, a_pulled_cable_shows_everywhere);
    suite.add(Setup::GPUS, a_copy_survives_every_fault);
    suite.add(Setup::GPUS, a_capture_has_the_packets_of_a_copy);
    suite.add(Setup::GPUS, a_port_that_is_not_there_is_named);
}

/// Waits until each of the lab's GPUs hears all others of its rack, of which there are `peers`.
pub fn wait_for_peers(lab: &Lab, peers: usize) -> Result<()> {
    cnuas_tests::wait_until("all GPUs hear their peers", || {
        let hears_all = |gpu: &Value| {
            gpu["link_peers"]
                .as_array()
                .is_some_and(|it| it.len() == peers)
        };
        Ok(lab.host().list("gpu list")?.iter().all(hears_all))
    })
}

fn port(lab: &Lab, name: &str) -> Result<Value> {
    Ok(lab.host().list(&format!("link ports {name}"))?.remove(0))
}

fn a_pulled_cable_shows_everywhere(lab: &Lab) -> Result<()> {
    let (host, guest) = (lab.host(), lab.a());
    let describe =
        format!("cd {SYSFS}; cat gpu_id link_state link_rate link_peers; cnuassmi --link -i 1");
    let ports = host.list("link ports")?;
    ensure!(ports.len() == 8);
    row_like(
        &ports,
        &json!({ "port": 3, "guest": "vm-b", "index": 1, "gpu_id": 9, "link": "up" }),
    )?;

    host.run("link shape vm-a:1 --rate 10Gbit")?;
    guest.wait_until(&format!("grep -x 10000000000 {SYSFS}/link_rate"))?;
    wait_for_peers(lab, 3)?;
    shows(
        &guest.run(&describe)?,
        &["1 up 10000000000 0 8 9", "1 1 up"],
    )?;
    host.run("link shape vm-a:1 --clear")?;

    host.run("link fault vm-a:1 --down")?;
    guest.wait_until(&format!("grep -x down {SYSFS}/link_state"))?;
    shows(&guest.run(&describe)?, &["1 down 0 GPU", "1 1 down"])?;
    row_like(
        &host.list("gpu list")?,
        &json!({ "gpu_id": 1, "link_up": false }),
    )?;
    row_like(&[port(lab, "vm-a:1")?], &json!({ "link": "down" }))?;
    // Copies between the guest's GPUs now go through its memory.
    guest.run("/share/gpu_runtime copies.c")?;

    host.run("link fault all --clear")?;
    wait_for_peers(lab, 3)
}

fn a_copy_survives_every_fault(lab: &Lab) -> Result<()> {
    let (host, before) = (lab.host(), port(lab, "vm-a:1")?);
    host.run("link fault vm-a --loss 2% --duplicate 2% --reorder 2% --corrupt 2% --seed 5")?;
    host.run("link shape vm-a:1 --rate 2Gbit --delay 100us")?;
    lab.a().run(COPY)?;
    let after = port(lab, "vm-a:1")?;
    for counter in [
        "drops/fault_loss",
        "faults/duplicated",
        "faults/reordered",
        "faults/corrupted",
    ] {
        ensure!(
            growth(&before, &after, &format!("/counters/{counter}"))? > 0,
            "{after:#}"
        );
    }
    let gpus = host.list("gpu list")?.into();
    ensure!(
        count(&gpus, "/0/link_retransmissions")? > 0 && count(&gpus, "/1/link_crc_errors")? > 0
    );
    host.run("link fault all --clear")?;
    host.run("link shape all --clear").map(drop)
}

fn a_capture_has_the_packets_of_a_copy(lab: &Lab) -> Result<()> {
    let (host, file) = (lab.host(), lab.host().scratch("link")?.join("link.pcapng"));
    let mut capture = Process::start(
        host.cnuas("link capture --port vm-a:1 -c 300 -w")
            .arg(&file),
    )?;
    capture.wait_for("Capturing on port 1")?;
    lab.a().run(COPY)?;
    capture.succeed()?;
    let mut tshark = host.command("tshark");
    tshark.args("-T fields -e eth.src -e eth.dst -e eth.type -e frame.len -r".split(' '));
    let frames = Process::start(tshark.arg(&file))?.succeed()?;
    let write = "06:43:00:00:00:00 06:43:00:00:00:01 0x88b6 8254";
    shows(
        &frames,
        &[write, "06:43:00:00:00:01 06:43:00:00:00:00 0x88b6 62"],
    )
}

fn a_port_that_is_not_there_is_named(lab: &Lab) -> Result<()> {
    for (words, cause) in [
        ("link ports vm-a:2", "vm-a has no GPU 2; the last is 1"),
        ("link fault 8 --down", "there is no port 8"),
        ("link shape vm-c --rate 1Gbit", "no guest vm-c"),
    ] {
        lab.host().attempt(words)?.complained_of(cause)?;
    }
    Ok(())
}
