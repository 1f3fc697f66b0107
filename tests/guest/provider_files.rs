// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The provider's files must load under the old glibc of a user's own root. This needs no guest.

use std::process::Command;

use anyhow::{ensure, Result};
use cnuas_tests::{built, Process};

use crate::suite::Suite;

const OLDEST_GLIBC: (u32, u32) = (2, 17);
const GLIBC_PARTS: [&str; 4] = [
    "libc.so.6",
    "libdl.so.2",
    "libpthread.so.0",
    "ld-linux-x86-64.so.2",
];

pub fn add(suite: &mut Suite) {
    suite.add_alone(need_only_glibc_2_17);
}

fn objdump(option: &str, file: &str) -> Result<String> {
    Process::start(Command::new("objdump").args([option, file]))?.succeed()
}

/// Reads the end of a line of `objdump -T`, such as `(GLIBC_2.2.5) dlsym`.
fn version_and_name(line: &str) -> Option<((u32, u32), &str)> {
    let (version, name) = line.split_once("GLIBC_")?.1.split_once(' ')?;
    let mut numbers = version.trim_end_matches(')').split('.');
    let mut number = || numbers.next()?.parse().ok();
    Some(((number()?, number()?), name.trim()))
}

fn need_only_glibc_2_17() -> Result<()> {
    // glibc keeps each symbol's first version, which says since when the symbol has existed.
    let mut glibc = String::new();
    for part in GLIBC_PARTS {
        glibc += &objdump("-T", &format!("/usr/lib/x86_64-linux-gnu/{part}"))?;
    }
    let is_old = |symbol: &str| {
        let mut versions = glibc.lines().filter_map(version_and_name);
        versions.any(|(version, name)| name == symbol && version <= OLDEST_GLIBC)
    };
    for file in ["libcnuas.so", "list-devices"] {
        let path = built("guest/usr/lib/cnuas/provider").join(file);
        let path = path.to_string_lossy();
        let headers = objdump("-p", &path)?;
        let needed = headers.lines().filter_map(|it| it.split_once("NEEDED"));
        let needed: Vec<_> = needed.map(|(_, name)| name.trim()).collect();
        ensure!(needed == GLIBC_PARTS, "{file} needs {needed:?}");
        ensure!(!headers.contains("GLIBC_"), "{file} needs:\n{headers}");

        let table = objdump("-T", &path)?;
        let is_required = |line: &&str| line.contains("*UND*") && !line.contains(" w ");
        let required = table.lines().filter(is_required);
        let symbols: Vec<_> = required.filter_map(|it| it.rsplit(' ').next()).collect();
        ensure!(symbols.contains(&"dlsym"), "cannot read:\n{table}");
        let newer: Vec<_> = symbols.into_iter().filter(|it| !is_old(it)).collect();
        ensure!(newer.is_empty(), "{file} needs {newer:?}");
    }
    Ok(())
}
