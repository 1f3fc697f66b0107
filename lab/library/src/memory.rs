// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether the host has the memory for a lab.
//!
//! A guest takes its RAM from the host page by page, as it first touches it. So a lab that is too
//! large starts well, and later has a process killed with no word of why.

use std::path::{Path, PathBuf};

use anyhow::{ensure, Result};

use crate::files::read_lossy;
use crate::listing;
use crate::plan::Plan;

/// Less than any guest takes from the host as it boots, QEMU included.
const BOOT_MIB: u64 = 128;
/// A guest's kernel also fills in 64 bytes for each page of 4 KiB that it has.
const RAM_PER_BOOKKEEPING: u64 = 64;

/// Refuses a lab that cannot boot in this host's memory, and warns of one that can outgrow it.
pub fn check(plan: &Plan) -> Result<()> {
    let Some((limit, holder)) = limit() else {
        return Ok(());
    };
    let sizes = || plan.guests.iter().map(|guest| guest.memory_mib);
    let boot: u64 = sizes()
        .map(|mib| BOOT_MIB + mib / RAM_PER_BOOKKEEPING)
        .sum();
    ensure!(
        boot <= limit,
        "the guests need over {boot} MiB of memory to boot, and {holder} has {limit} MiB; \
         start fewer, or give them less with --memory"
    );
    let total: u64 = sizes().sum();
    if total > limit {
        listing::note(format_args!(
            "warning: the guests have {total} MiB of memory, and {holder} only {limit} MiB; \
             a guest will be killed if they use it all"
        ));
    }
    Ok(())
}

/// How many processes the host's kernel has killed for want of memory, in any cgroup.
pub fn kills() -> u64 {
    figure("/proc/vmstat", "oom_kill").unwrap_or_default()
}

/// The tightest limit on our memory in MiB, and whose it is.
fn limit() -> Option<(u64, &'static str)> {
    let host = figure("/proc/meminfo", "MemTotal:").map(|kib| (kib >> 10, "this host"));
    let files = limit_files(&read_lossy(Path::new("/proc/self/cgroup")));
    // A cgroup without a limit says "max".
    let bytes = |file: &PathBuf| read_lossy(file).trim().parse::<u64>().ok();
    let cgroups = files.iter().filter_map(bytes);
    let cgroups = cgroups.map(|bytes| (bytes >> 20, "this process's cgroup"));
    cgroups.chain(host).min()
}

/// Where the limits of these `cgroups` and of all above them are, in either version's layout.
fn limit_files(cgroups: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in cgroups.lines() {
        let (root, path, name) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("/sys/fs/cgroup", path, "memory.max"),
            [_, "memory", path] => ("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes"),
            _ => continue,
        };
        let levels = Path::new(path.trim_start_matches('/')).ancestors();
        files.extend(levels.map(|level| Path::new(root).join(level).join(name)));
    }
    files
}

/// The number that follows `name` in a table of /proc.
fn figure(table: &str, name: &str) -> Option<u64> {
    let text = read_lossy(Path::new(table));
    let mut words = text.split_whitespace().skip_while(|&word| word != name);
    words.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_may_be_at_any_level_of_either_kind_of_cgroup() {
        let files = limit_files("5:pids:/x\n4:memory:/ci\nnonsense\n0::/user.slice/a:b\n");
        let expected = [
            "memory/ci/memory.limit_in_bytes",
            "memory/memory.limit_in_bytes",
            "user.slice/a:b/memory.max",
            "user.slice/memory.max",
            "memory.max",
        ];
        assert_eq!(
            files,
            expected.map(|it| Path::new("/sys/fs/cgroup").join(it))
        );
    }
}
