// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `lab run` as a CI job uses it: start-up commands, the count of RDMA bytes, and artifacts.

use std::fs;

use anyhow::{ensure, Context, Result};
use cnuas_tests::{wait_until, Guest, Host, Listens, Process};

use crate::checks::shows;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(only_rdma_counts_and_the_evidence_is_kept);
    slow::add(suite);
}

/// The bytes that `guest` has received by RDMA.
fn received(host: &Host, guest: Guest) -> Result<u64> {
    let rows = host.list(&format!("vm counters {}", guest.name()))?;
    let count = rows
        .first()
        .and_then(|it| it["rdma_bytes_received"].as_u64());
    count.context("the counter is missing")
}

/// On InfiniBand even TCP travels in the adapter's queue pairs, so that is the harder case.
fn only_rdma_counts_and_the_evidence_is_kept() -> Result<()> {
    let host = Host::new()?;
    let folder = host.scratch("ci")?;
    let text = r#"
        link = "ib"
        startup = "echo common >>/order; sleep 600 &"
        [[guest]]
        startup = ["ssh -n vm-b 'echo vm-a >>/order'", "echo '<6>a remark' >/dev/kmsg"]
        [[guest]]
        startup = [["sh", "-c", "echo own >>/order"]]
    "#;
    fs::write(folder.join("lab.toml"), text)?;
    let mut run =
        host.cnuas("lab run --file lab.toml --keep --expect-rdma --artifacts out --capture --");
    run.args([
        "sh",
        "-c",
        "head -c 100000 /dev/zero | ssh vm-b 'wc -c; cat /order'",
    ]);
    let output = Process::start(run.current_dir(&folder))?.finish()?;
    output.exited_with(1)?.complained_of("--expect-rdma")?;
    ensure!(
        output.stderr.ends_with(b"\n0 bytes went by RDMA.\n"),
        "{output}"
    );
    ensure!(output.text() == "100000\nvm-a\ncommon\nown\n", "{output}");
    let kernel_log = fs::read_to_string(folder.join("out/vm-a.kernel.log"))?;
    shows(&kernel_log, &["[ 0.000000] Linux version", "] a remark"])?;
    let capture = fs::metadata(folder.join("out/switch.pcapng"))?;
    ensure!(
        capture.len() > 100_000,
        "the capture has {} bytes",
        capture.len()
    );

    // The client sends 10 messages of 1,000 bytes. The count outlives the driver and the guest.
    let (a, b) = (Guest::new(&host, 1), Guest::new(&host, 2));
    let pingpong = "ibv_rc_pingpong -s 1000 -n 10";
    let server = b.serve(Listens::Tcp(18515), pingpong)?;
    server.with_client(a, &format!("{pingpong} vm-b"))?;
    b.run("rmmod cnuas_ib")?;
    b.attempt("poweroff")?;
    wait_until("vm-b is off", || {
        Ok(host
            .list("vm list")?
            .get(1)
            .is_some_and(|it| it["pid"].is_null()))
    })?;
    let counts = [received(&host, a)?, received(&host, b)?];
    ensure!(counts == [10_000; 2], "the counts are {counts:?}");
    Ok(())
}

mod slow {
    use super::*;

    pub fn add(suite: &mut Suite) {
        suite.add_alone(a_start_up_command_that_fails_ends_the_start);
        suite.add_alone(a_hung_program_shows_its_queue_pairs_in_the_artifacts);
    }

    fn a_start_up_command_that_fails_ends_the_start() -> Result<()> {
        let host = Host::new()?;
        let folder = host.scratch("ci")?;
        let text = "[[guest]]\nstartup = ['echo fine', 'echo no such luck; exit 3']";
        fs::write(folder.join("lab.toml"), text)?;
        let mut run = host.cnuas("lab run --file lab.toml --artifacts out -- true");
        let output = Process::start(run.current_dir(&folder))?.finish()?;
        let message = "`echo no such luck; exit 3` failed in vm-a:\nno such luck\nexit status: 3";
        output.exited_with(1)?.complained_of(message)?;
        shows(
            &fs::read_to_string(folder.join("out/vm-a.kernel.log"))?,
            &["Linux version"],
        )?;
        ensure!(host.leftovers()?.is_empty(), "the lab is left");
        Ok(())
    }

    /// A signal ends the run as `--timeout` does, and can wait for a condition.
    fn a_hung_program_shows_its_queue_pairs_in_the_artifacts() -> Result<()> {
        let host = Host::new()?;
        let folder = host.scratch("ci")?;
        let mut run = host.cnuas("lab run --nodes 1 --artifacts out --");
        let script =
            "rping -s & until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
            rping -c -v -a vm-a | { head -n 3; cat >/dev/null; }";
        let mut run = Process::start(run.args(["sh", "-c", script]).current_dir(&folder))?;
        run.wait_for("rdma-ping-2")?;
        rustix::process::kill_process(run.pid(), rustix::process::Signal::TERM)?;
        let output = run.finish()?;
        let last = String::from_utf8_lossy(&output.stderr);
        let count = last
            .lines()
            .last()
            .and_then(|it| it.strip_suffix(" bytes went by RDMA."));
        ensure!(count.is_some_and(|it| it != "0"), "{output}");
        let queue_pairs = fs::read_to_string(folder.join("out/queue-pairs.json"))?;
        shows(&queue_pairs, &[r#""service": "RC""#, r#""state": "RTS""#])
    }
}
