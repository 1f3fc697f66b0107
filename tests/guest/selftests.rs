// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The tests in the kernel's own forms: the collection in `tests/kselftest`, and the KUnit suites.

use anyhow::{ensure, Result};
use cnuas_tests::{kernel_log, Lab};

use crate::checks::shows;
use crate::suite::{Setup, Suite};

const KUNIT: &str = "kunit.enable=1 kunit.autorun=1 kunit.filter_glob=cnuas*";
const LAB: Setup = Setup::With(1, &["--kernel-arguments", KUNIT, "--gpus", "1"]);
const RUN: &str = "CNUAS_MODULES=/usr/lib/cnuas /share/kselftest/run_kselftest.sh";
/// `run_kselftest.sh` writes this to the kernel's log at the warning level.
const ANNOUNCEMENT: &str = "kselftest: Running tests in cnuas";
const TESTS: [&str; 6] = [
    "uverbs",
    "bad_input",
    "gpu",
    "netdev.sh",
    "load_unload.sh",
    "gpu_load_unload.sh",
];

pub fn add(suite: &mut Suite) {
    suite.add(LAB, the_collection_passes);
    suite.add(LAB, the_collection_skips_without_the_device);
    suite.add(LAB, the_kunit_suites_pass);
}

/// Checks that the runner's output has an `ok` line for each test, followed by `remark`.
fn check_verdicts(tap: &str, remark: &str) -> Result<()> {
    for (number, name) in (1..).zip(TESTS) {
        let verdict = format!("ok {number} selftests: cnuas: {name}{remark}");
        ensure!(tap.lines().any(|line| line == verdict), "{tap}");
    }
    Ok(())
}

fn the_collection_passes(lab: &Lab) -> Result<()> {
    check_verdicts(&lab.a().run(RUN)?, "")?;
    lab.a().excuse_faults(ANNOUNCEMENT)?;
    lab.a().run("cnuas-load").map(drop)
}

fn the_collection_skips_without_the_device(lab: &Lab) -> Result<()> {
    let remove =
        "echo 1 | tee /sys/class/net/eth0/device/remove >/sys/class/misc/cnuasgpu0/device/remove";
    check_verdicts(&lab.a().run(&format!("{remove}; {RUN}"))?, " # SKIP")?;
    lab.a().excuse_faults(ANNOUNCEMENT)?;
    let restore = "echo 1 >/sys/bus/pci/rescan; cnuas-load";
    lab.a().run(restore).map(drop)
}

fn the_kunit_suites_pass(lab: &Lab) -> Result<()> {
    let log = lab.a().run(&format!(
        "rmmod cnuasgpu cnuas_ib cnuas_net
         for module in cnuas_net cnuas_ib cnuasgpu; do insmod /share/kunit/$module.ko; done
         rmmod cnuasgpu cnuas_ib cnuas_net; cnuas-load; {}",
        kernel_log::TAKE.join(" ")
    ))?;
    ensure!(kernel_log::faults(&log).is_empty(), "{log}");
    let totals = [
        "cnuas_net_commands: pass:9 fail:0 skip:0",
        "cnuas_ib_numbers: pass:5 fail:0 skip:0",
        "cnuasgpu_numbers: pass:2 fail:0 skip:0",
        "cnuasgpu_ranges: pass:5 fail:0 skip:0",
        "cnuasgpu_reports: pass:2 fail:0 skip:0",
        "ok 1 each_impossible_limit_is_named",
        "ok 1 each_impossible_field_of_a_port_is_named",
        "ok 1 a_message_that_no_receive_could_hold_is_a_failure",
    ];
    shows(&log, &totals)
}
