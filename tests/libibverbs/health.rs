// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What `cnuas system health` says about a guest that is broken as a user might break it.

use std::fs;

use anyhow::{ensure, Result};
use cnuas_tests::checks::shows;
use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::{Lab, Process};

use crate::install;

/// A guest without the downloads, some of which would be findings.
const BARE: Setup = Setup::With(1, &[]);
const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/libibverbs.so.1";
/// A server that opens the device, and then waits for a client.
const WAITER: &str = "ibv_rc_pingpong --gid-idx 0 --size 1 --rx-depth 1";

pub fn add(suite: &mut Suite) {
    suite.add(BARE, faults_of_the_driver);
    suite.add(BARE, faults_of_the_library);
    suite.add(BARE, a_static_program);
    suite.add(BARE, faults_of_a_process);
    suite.add(Setup::Libibverbs, environments_in_the_share_are_tried);
    suite.add(
        Setup::Libibverbs,
        a_cleared_environment_hides_the_provider_from_conda,
    );
}

fn report(lab: &Lab) -> Result<String> {
    Ok(lab.host().attempt("system health")?.exited_with(1)?.text())
}

/// Checks that `damage` causes a fault with these phrases, and that `repair` ends it.
fn check(lab: &Lab, damage: &str, phrases: &[&str], repair: &str) -> Result<()> {
    lab.a().run(damage)?;
    shows(&report(lab)?, phrases)?;
    lab.a().run(repair)?;
    let report = lab.host().run("system health")?;
    ensure!(report.ends_with(" up\n"), "{report}");
    Ok(())
}

/// The report while `program` is running, once that has loaded a libibverbs.
fn report_during(lab: &Lab, program: &str) -> Result<String> {
    let start = format!("{program} >/tmp/waiter.log 2>&1 & echo $! >/tmp/waiter.pid");
    lab.a().run(&start)?;
    lab.a()
        .wait_until("grep libibverbs /proc/$(cat /tmp/waiter.pid)/maps")?;
    let report = report(lab);
    lab.a().run("kill $(cat /tmp/waiter.pid)")?;
    lab.a()
        .wait_until("! grep -s libibverbs /proc/$(cat /tmp/waiter.pid)/maps")?;
    report
}

fn faults_of_the_driver(lab: &Lab) -> Result<()> {
    let phrases = ["cnuas_ib is not loaded; run `cnuas-load`"];
    check(lab, "rmmod cnuas_ib", &phrases, "cnuas-load")?;
    let node = "/dev/infiniband/uverbs0";
    let (hide, restore) = (format!("mv {node} /dev"), format!("mv /dev/uverbs0 {node}"));
    check(lab, &hide, &["uverbs0 is missing"], &restore)?;
    let remedy = "chmod 666 /dev/infiniband/uverbs* /dev/infiniband/rdma_cm";
    let phrases = ["users cannot open /dev/infiniband/rdma_cm", remedy];
    check(lab, "chmod 600 /dev/infiniband/rdma_cm", &phrases, remedy)
}

fn faults_of_the_library(lab: &Lab) -> Result<()> {
    let (hide, restore) = (
        format!("mv {LIBRARY} /tmp"),
        format!("mv /tmp/libibverbs.so.1 {LIBRARY}"),
    );
    check(lab, &hide, &["it has no libibverbs; install"], &restore)?;

    let own = "/usr/local/lib/libibverbs.so.1";
    let remove = format!("rm {own}");
    let needing = |name| format!("sed 's/libnl-route-3.so.200/{name}/' {LIBRARY} >{own}");
    let phrases = ["cannot be used", own, "libnl-other-3.so.200: cannot open"];
    check(lab, &needing("libnl-other-3.so.200"), &phrases, &remove)?;
    let phrases = [own, "belongs to musl"];
    check(lab, &needing("libc.musl-x86.so.200"), &phrases, &remove)?;

    let provider = "/usr/lib/cnuas/provider/libcnuas.so";
    check(
        lab,
        &format!("mv {provider} /tmp"),
        &["the provider is not loaded by /usr/lib/", "No such file"],
        &format!("mv /tmp/libcnuas.so {provider}"),
    )
}

fn a_static_program(lab: &Lab) -> Result<()> {
    let folder = lab.host().scratch("static")?;
    let source =
        "#include <infiniband/verbs.h>\nint main(void) { return !*ibv_get_device_list(0); }";
    fs::write(folder.join("mine.c"), source)?;
    let mut compiler = lab.host().command("cc");
    let arguments = "-o mine mine.c -l:libibverbs.a -lnl-route-3 -lnl-3".split(' ');
    Process::start(compiler.current_dir(&folder).args(arguments))?.succeed()?;
    install(&folder.join("mine"), lab.a())?;
    lab.a().attempt("/tmp/mine")?.exited_with(1)?;
    let phrases = ["/root/mine has libibverbs linked in"];
    check(lab, "mv /tmp/mine /root", &phrases, "rm /root/mine")
}

fn faults_of_a_process(lab: &Lab) -> Result<()> {
    let limited = "prlimit --memlock=8388608 setpriv --reuid=65534";
    let report = report_during(lab, &format!("{limited} {WAITER}"))?;
    shows(&report, &["may lock only 8192 KiB", "ulimit -l unlimited"])?;

    let script = "mkdir -p /tmp/root; mount --rbind / /tmp/root
        mount -t tmpfs none /tmp/root/usr/lib/cnuas
        exec chroot /tmp/root env LD_PRELOAD=libibverbs.so.1 sleep 600";
    let report = report_during(lab, &format!("unshare --mount sh -ec '{script}'"))?;
    shows(&report, &["container that lacks the provider"])
}

/// Only release 28.9 is at fault. The others, and the copy in NIXL's wheel, work.
fn environments_in_the_share_are_tried(lab: &Lab) -> Result<()> {
    let report = report(lab)?;
    let phrases = [
        "vm-a FAULT up, but the provider does not know the rdma-core release of /share/conda-28.9/",
        "vm-a ok up; a wheel bundles /share/python/lib/python3.12/site-packages/nixl_cu12.libs/",
    ];
    shows(&report, &phrases)?;
    ensure!(report.matches("FAULT").count() == 2, "{report}");
    Ok(())
}

fn a_cleared_environment_hides_the_provider_from_conda(lab: &Lab) -> Result<()> {
    let script = "import ctypes, signal
ctypes.CDLL(\"/share/conda-65.0/lib/libibverbs.so.1\").ibv_get_device_list(None)
signal.pause()";
    let program = format!("env -i /share/python/bin/python -B -c '{script}'");
    let phrases = [
        "was started without a variable",
        "pass RDMAV_DRIVERS=/usr/lib",
    ];
    shows(&report_during(lab, &program)?, &phrases)
}
