// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `vm-b` loses GPU memory while `vm-a` writes and reads it by RDMA. The traffic must fail or go on
//! safely, and never reach memory that has a new owner. `tests/gpu-driver/upheaval.c` checks that.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{ensure, Context, Result};
use cnuas_tests::checks::{count, device_objects, row_like};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::traffic::{over_rdma, Payload, MIB};
use cnuas_tests::{Lab, Listens, Process};
use serde_json::{json, Value};

use super::driver::command;

const TCP_PORT: u16 = 18602;
/// Sets `$function` to the sysfs folder of the first GPU, and `$address` to its PCI address.
const FIND: &str = "export function=$(realpath /sys/class/misc/cnuasgpu0/device)
    export address=${function##*/} driver=/sys/bus/pci/drivers/cnuasgpu";

/// Each test's name, its scenario, and the shell command that strikes.
const STRIKES: [(&str, &str, &str); 7] = [
    ("freeing", "freeing", ""),
    ("killing_the_exporter", "killing_the_exporter", ""),
    ("a_reset", "an_announced_loss", "echo 1 >$function/reset"),
    (
        "unbinding",
        "an_announced_loss",
        "echo $address >$driver/unbind && echo $address >$driver/bind",
    ),
    ("slow::killing_the_responder", "killing_the_responder", ""),
    (
        "slow::removal",
        "an_announced_loss",
        "echo 1 >$function/remove && echo 1 >/sys/bus/pci/rescan",
    ),
    (
        "slow::a_bus_reset",
        "an_announced_loss",
        "echo 1 >${function%/*}/reset_subordinate",
    ),
];

pub fn add(suite: &mut Suite) {
    for (name, scenario, strike) in STRIKES {
        let test = move |lab: &Lab| under_traffic(lab, scenario, strike, |_| Ok(()));
        suite.add_named(Setup::GPUS, &format!("gpu::upheaval::{name}"), test);
    }
    suite.add(Setup::GPUS, unloading);
    suite.add(Setup::GPUS, slow::a_reset_without_notice);
    suite.add_alone(slow::the_daemon_detaches_the_gpu);
}

/// Runs a scenario, with `strike` in `vm-b` and `meanwhile` on the host. `meanwhile` gets the
/// responder. Afterwards the adapter must have no more objects than before.
fn under_traffic(
    lab: &Lab,
    scenario: &str,
    strike: &str,
    meanwhile: impl FnOnce(&mut Process) -> Result<()>,
) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    let before = device_objects(lab, b)?;
    over_rdma(lab, Payload::each_way(MIB), || {
        let (ours, theirs) = (command(scenario, a), command(scenario, b));
        let mut responder = b.start(&format!("{FIND}; STRIKE='{strike}' {theirs} {TCP_PORT}"))?;
        b.wait_until(&Listens::Tcp(TCP_PORT).condition())?;
        let requester = a.start(&format!("{ours} {TCP_PORT} {}", b.ipv4()))?;
        meanwhile(&mut responder)?;
        requester.succeed_with(responder)
    })?;
    let after = device_objects(lab, b)?;
    ensure!(before == after, "the adapter had {before}, and has {after}");
    Ok(())
}

/// A region that is all that is left of an allocation keeps the module loaded.
fn unloading(lab: &Lab) -> Result<()> {
    let strike = "rmmod cnuasgpu 2>&1 | grep -e \"in use\" -e unavailable";
    under_traffic(lab, "freeing", strike, |_| Ok(()))?;
    lab.b().run("rmmod cnuasgpu; cnuas-load").map(drop)
}

mod slow {
    use super::*;

    pub fn a_reset_without_notice(lab: &Lab) -> Result<()> {
        let strike = "setpci -s $address CAP_EXP+8.w=8000:8000 &&
            until dmesg | grep -q \"device is back\"; do sleep 0.03; done";
        under_traffic(lab, "a_sudden_loss", strike, |_| Ok(()))?;
        lab.b().excuse_faults("the device was reset without notice")
    }

    pub fn the_daemon_detaches_the_gpu() -> Result<()> {
        Setup::GPUS.boot()?.watch(|lab| {
            let strike = "echo ready && until dmesg | grep -q \"is dead\"; do sleep 0.03; done";
            under_traffic(lab, "a_loss_for_good", strike, |responder| {
                responder.wait_for("ready")?;
                detach_first_gpu(lab)
            })?;
            lab.b().excuse_faults("the device is dead")?;
            lab.b().run("rmmod cnuasgpu").map(drop)
        })
    }

    /// Takes the first GPU from `vm-b`. Only the daemon's management socket offers that.
    fn detach_first_gpu(lab: &Lab) -> Result<()> {
        let gpus = lab.host().list("gpu list")?;
        let gpu = row_like(&gpus, &json!({ "guest": "vm-b", "index": 0 }))?;
        let request = json!({ "command": "detach_gpu", "gpu_id": count(gpu, "/gpu_id")? });

        let labs = Value::from(lab.host().list("lab list")?);
        let folder = labs.pointer("/0/folder").and_then(Value::as_str);
        let mut switch = fs::read_dir(folder.context("the lab has no folder")?)?
            .find_map(|it| UnixStream::connect(it.ok()?.path().join("management.sock")).ok())
            .context("the lab has no switch")?;
        writeln!(switch, "{request}")?;
        let mut reply = String::new();
        BufReader::new(switch).read_line(&mut reply)?;
        ensure!(reply.starts_with("{\"ok\""), "the daemon replied {reply}");
        Ok(())
    }
}
