// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The GPU's libraries and cnuassmi in a guest. `make test-runtime` runs the same scenarios, from
//! `tests/gpu/runtime`, on the host.

use anyhow::{ensure, Result};
use cnuas_tests::checks::{row_like, shows};
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::{wait_until, Lab};
use serde_json::json;

const FILES: [&str; 11] = [
    "devices",
    "memory",
    "copies",
    "streams",
    "threads",
    "kernels",
    "peermem",
    "modules",
    "faults",
    "link",
    "collectives",
];

pub fn add(suite: &mut Suite) {
    for file in FILES {
        suite.add_named(Setup::GPUS, &format!("gpu::runtime::{file}"), move |lab| {
            lab.a().run(&format!("/share/gpu_runtime {file}.c"))?;
            Ok(())
        });
    }
    suite.add(Setup::GPUS, the_sgemm_example);
    suite.add(Setup::GPUS, cnuassmi_on_idle_gpus);
    suite.add(Setup::GPUS, cnuassmi_shows_a_busy_process);
}

fn the_sgemm_example(lab: &Lab) -> Result<()> {
    let product = lab.a().run("/share/gpu-example/sgemm")?;
    shows(&product, &["58 64 139 154"])
}

fn cnuassmi_on_idle_gpus(lab: &Lab) -> Result<()> {
    let text = lab.a().run(
        "cnuassmi; cnuassmi -L -i 1
         cnuassmi --query-gpu=index,memory.free --format=csv --loop 0.01 | head -n 5",
    )?;
    let phrases = [
        "0MiB / 256MiB",
        "No running processes found",
        "GPU 1: CnuasGPU (UUID: GPU-",
        "index, memory.free [MiB] 0, 256 MiB 1, 256 MiB 0, 256 MiB 1, 256 MiB",
    ];
    shows(&text, &phrases)
}

/// The process's name would clear a terminal, and add a field to a line of CSV.
fn cnuassmi_shows_a_busy_process(lab: &Lab) -> Result<()> {
    let guest = lab.a();
    let load = guest.start(
        r#"name=/tmp/$(printf 'a,\033[2J'); ln -sf /share/gpu_timing "$name"
           echo $$ >/tmp/load.pid; exec "$name" load"#,
    )?;
    let mut gpus = json!([]);
    wait_until("cnuassmi shows GPU 0 at work", || {
        gpus = guest.json("cnuassmi --json")?;
        let is_positive = |pointer| gpus.pointer(pointer).is_some_and(|it| it != 0);
        Ok(
            is_positive("/0/processes/0/memory_used_bytes")
                && is_positive("/0/utilization_percent"),
        )
    })?;
    let text = guest.run(
        r#"cnuassmi --query-compute-apps=pid,name,used_memory | sed "s/^$(cat /tmp/load.pid),/PID,/""#,
    )?;
    shows(&text, &[r"[MiB] PID, a\x2c\x1b[2J, 128 MiB"])?;
    ensure!(text.lines().count() == 2, "{text}");

    let id = gpus.pointer("/0/gpu_id");
    let same = json!({ "gpu_id": id, "memory_used_bytes": 128 << 20 });
    row_like(&lab.host().list("gpu list")?, &same)?;

    guest.run("kill $(cat /tmp/load.pid); rm /tmp/load.pid /tmp/a,*")?;
    load.finish()?;
    guest.wait_until("cnuassmi --query-gpu=memory.used -i 0 | grep -x '0 MiB'")
}
