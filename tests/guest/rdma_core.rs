// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! rdma-core's own test suite, as Debian's python3-pyverbs has it, less the vendors' files.
//!
//! A test skips when a feature is missing, so a list for each link layer pins those that must pass.

use std::collections::BTreeSet;

use anyhow::{ensure, Context, Result};
use cnuas_tests::{Guest, Lab, Process};

use crate::suite::{Setup, Suite};

const TOTAL: usize = 181;

/// Python takes seconds to start, so each guest runs half of the files in one process. These are
/// `vm-a`'s, and take about as long as all others together.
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

/// It needs a lab with `python3-pyverbs`.
pub fn on_infiniband(lab: &Lab) -> Result<()> {
    check(lab, [0, 0], include_str!("infiniband/rdma_core.passing"))
}

/// Each guest uses its GID with that index.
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

/// Starts the files that `grep` picks by [`FIRST_HALF`] with this option.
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
/// An entry starts with `NAME (tests.FILE.CLASS.NAME)`. Its verdict ends a line, but not always
/// that one: the test's description and Python's warnings may come between.
fn outcomes(report: &str) -> Vec<(&str, bool)> {
    let entries = report.split(" (tests.").skip(1);
    let is_pass = |line: &str| line == "ok" || line.ends_with(" ... ok");
    entries
        .filter_map(|entry| entry.split_once(')'))
        .map(|(name, rest)| (name, rest.lines().any(is_pass)))
        .collect()
}
