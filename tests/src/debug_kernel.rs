// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What differs when `make test-debug` runs the tests on the kernel with run-time checks.

use std::env;
use std::sync::{Mutex, PoisonError};

use anyhow::{Error, Result};

/// The options that a lab gets on the debug kernel, unless its test sets them itself.
const LAB_OPTIONS: &[[&str; 2]] = &[
    ["--cpus", "2"],
    // KASAN and kmemleak take about a third of the guest's memory.
    ["--memory", "2G"],
];

/// The RCU stall timeout is long because a busy host can deschedule a guest, which looks like a
/// stall. A real stall still fails the test, by missing a command's deadline.
const KERNEL_ARGUMENTS: &str = "kasan_multi_shot log_buf_len=4M rcupdate.rcu_cpu_stall_timeout=300";

/// The first audit failure that no test has reported yet. A lab is audited in its `drop`, which
/// cannot return an error, so the error waits here for [`take_audits`].
static FAILED_AUDIT: Mutex<Option<Error>> = Mutex::new(None);

/// Whether guests boot the debug kernel.
pub fn is_in_use() -> bool {
    env::var_os("CNUAS_TEST_KERNEL").is_some_and(|name| name == "debug")
}

/// The options for `cnuas lab up`: those that the test `asked` for, and on the debug kernel also
/// that kernel's defaults.
pub(crate) fn lab_options(asked: &[&str]) -> Vec<String> {
    let mut options: Vec<_> = asked.iter().map(ToString::to_string).collect();
    if is_in_use() {
        let more = LAB_OPTIONS.iter().filter(|[name, _]| !asked.contains(name));
        options.extend(more.flatten().map(ToString::to_string));
        let option = asked.iter().position(|&it| it == "--kernel-arguments");
        match option.and_then(|index| options.get_mut(index + 1)) {
            Some(arguments) => *arguments = format!("{KERNEL_ARGUMENTS} {arguments}"),
            None => options.extend(["--kernel-arguments".into(), KERNEL_ARGUMENTS.into()]),
        }
    }
    options
}

pub(crate) fn note_audit(verdict: Result<()>) {
    let mut failed = FAILED_AUDIT.lock().unwrap_or_else(PoisonError::into_inner);
    *failed = failed.take().or(verdict.err());
}

/// Fails if an audit has failed since the last call.
pub fn take_audits() -> Result<()> {
    let mut failed = FAILED_AUDIT.lock().unwrap_or_else(PoisonError::into_inner);
    failed.take().map_or(Ok(()), Err)
}
