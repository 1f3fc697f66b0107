// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The provider under other people's builds of libibverbs, and what `cnuas system health` says when
//! a program would see no device. `make test-libibverbs` downloads the builds, and runs these tests.

mod health;
mod releases;
mod wheels;

use std::fs::File;
use std::path::Path;

use anyhow::{ensure, Result};
use cnuas_tests::Guest;

fn main() -> std::process::ExitCode {
    let mut suite = cnuas_tests::suite::Suite::default();
    releases::add(&mut suite);
    wheels::add(&mut suite);
    health::add(&mut suite);
    suite.run()
}

/// Copies a program to the guest's `/tmp`, because `/share` holds only the downloads.
fn install(program: &Path, guest: Guest) -> Result<()> {
    let script = r#"copy=/tmp/${0##*/}; cat >"$copy" && chmod +x "$copy""#;
    let mut command = guest.exec(&["sh", "-c", script]);
    let status = command.arg(program).stdin(File::open(program)?).status()?;
    ensure!(status.success(), "cannot copy {program:?}: {status}");
    Ok(())
}
