// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The check of the kernel's log, which every test runs under, really catches a warning and a
//! panic.

use anyhow::{Context, Result};
use cnuas_tests::{wait_until, Lab};

use crate::checks::shows;
use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(a_warning_or_a_panic_fails_a_passing_test);
}

fn a_warning_or_a_panic_fails_a_passing_test() -> Result<()> {
    let lab = Lab::up(1, &[])?;
    let log = |line| lab.watch(|lab| lab.a().run(&format!("echo '{line}' >/dev/kmsg")));

    log("<6>only a notice")?;
    let failure = log("<4>WARNING: a drill").err().context("it was missed")?;
    shows(
        &format!("{failure:#}"),
        &["vm-a's kernel logged", "a drill"],
    )?;
    log("<6>the warning is not blamed on the next test")?;

    // A panic loses the log, and the guest reboots with a clean one. The check must notice the new
    // boot.
    let verdict = lab.watch(|lab| {
        let _crash = lab.a().start("echo c >/proc/sysrq-trigger")?;
        wait_until("the guest has rebooted", || {
            let console = lab.host().run("vm console vm-a")?;
            let up = || lab.a().attempt("true").map(|it| it.exited_with(0).is_ok());
            Ok(console.contains("Kernel panic") && up()?)
        })
    });
    let failure = verdict.err().context("the panic was missed")?;
    shows(&format!("{failure:#}"), &["Linux version", "Kernel panic"])
}
