// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! rdma-core's own test suite, from Debian's python3-pyverbs, without the vendor-specific files.
//!
//! A test in that suite skips if the device lacks a feature. So that a lost feature cannot go
//! unnoticed, a `rdma_core.passing` file for each link layer lists the tests that must pass.

use std::collections::BTreeSet;

use anyhow::{ensure, Context, Result};
use cnuas_tests::{Guest, Lab, Process};

use crate::suite::{Setup, Suite};

const TOTAL: usize = 181;

/// The test files that `vm-a` runs; `vm-b` runs all the others, which take about as long. Each
/// guest runs its share in one process, because Python takes seconds to start.
const FIRST_HALF: &str = "qpex|rdmacm|relaxed_ordering|shared_pd|srq";

pub fn add(suite: &mut Suite) {
    suite.add(Setup::Pyverbs, none_fails_and_the_pinned_tests_pass);
    let options = &["--link", "ib", "--packages", "python3-pyverbs"];
    suite.add_named(
        Setup::With(2, options),
        "rdma_core::slow::on_infiniband",
        on_infiniband,
    );
}

fn none_fails_and_the_pinned_tests_pass(lab: &Lab) -> Result<()> {
    let gid = |guest: Guest| guest.gid_index("cnuas0", &guest.ipv4());
    check(
        lab,
        [gid(lab.a())?, gid(lab.b())?],
        include_str!("rdma_core.passing"),
    )
}

/// Runs the suite on InfiniBand. The lab must have `python3-pyverbs`.
pub fn on_infiniband(lab: &Lab) -> Result<()> {
    // The suite takes its address from the adapter's first netdev in the order of the alphabet.
    let rename = |old, new| {
        let command = format!("ip link set {old} name {new}");
        lab.guests()
            .try_for_each(|guest| guest.run(&command).map(drop))
    };
    rename("eth0", "unused0")?;
    check(lab, [0, 0], include_str!("infiniband/rdma_core.passing"))?;
    rename("unused0", "eth0")
}

/// Runs the suite, and checks that exactly the `pinned` tests pass. `gids` has the GID index for
/// each guest.
fn check(lab: &Lab, gids: [u8; 2], pinned: &str) -> Result<()> {
    let first = start(lab.a(), gids[0], "")?;
    let second = start(lab.b(), gids[1], "--invert-match")?;
    let mut reports = String::new();
    for output in [first.finish()?, second.finish()?] {
        let report = String::from_utf8_lossy(&output.stderr);
        output.exited_with(0).with_context(|| report.to_string())?;
        reports += &report;
    }

    let outcomes = outcomes(&reports);
    ensure!(outcomes.len() == TOTAL, "{} tests ran", outcomes.len());
    let passes = outcomes.iter().filter(|(_, has_passed)| *has_passed);
    let passed: BTreeSet<_> = passes.map(|&(name, _)| name).collect();
    let pinned: BTreeSet<_> = pinned.lines().collect();
    ensure!(
        passed == pinned,
        "these skipped: {:#?}\nthese passed, and are not pinned yet: {:#?}",
        &pinned - &passed,
        &passed - &pinned
    );
    Ok(())
}

/// Starts the test files that match [`FIRST_HALF`], or all the others if `option` is
/// `--invert-match`.
fn start(guest: Guest, gid: u8, option: &str) -> Result<Process> {
    guest.start(&format!(
        "sysctl vm.nr_hugepages=8
         cp -r /usr/share/doc/rdma-core/tests /tmp
         cd /tmp/tests
         rm test_mlx5* test_efa* test_cuda*
         gunzip *.gz
         files=$(basename -s .py test_*.py | grep -Ex {option} 'test_({FIRST_HALF})')
         python3 run_tests.py --dev cnuas0 --gid {gid} --verbose $files"
    ))
}

/// The name of each test in unittest's report, and whether it passed.
///
/// An entry starts with `NAME (tests.FILE.CLASS.NAME)`. The verdict is at the end of that line or
/// of a later one, since the test's description and Python's warnings may come in between.
fn outcomes(report: &str) -> Vec<(&str, bool)> {
    let entries = report.split(" (tests.").skip(1);
    let is_pass = |line: &str| line == "ok" || line.ends_with(" ... ok");
    entries
        .filter_map(|entry| entry.split_once(')'))
        .map(|(name, rest)| (name, rest.lines().any(is_pass)))
        .collect()
}
