// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Whether the host has the memory for a lab.
//!
//! A guest takes its RAM from the host page by page, as it first touches it. Without this check, a
//! lab that is too large would start well, and the host's OOM killer would later end one of its
//! processes with no explanation.

use std::path::{Path, PathBuf};

use fs_err as fs;
use procfs::process::Process;
use procfs::{Current, Meminfo, ProcessCGroup};

use crate::{Plan, Progress, ProgressSink, Result};

/// A lower bound on the memory that a guest and its QEMU take from the host to boot.
const BOOT_MIB: u64 = 128;
/// At boot, a guest's kernel also writes a `struct page` of 64 bytes for each 4 KiB of its RAM.
const RAM_PER_BOOKKEEPING: u64 = 64;

/// Refuses a lab that cannot boot in this host's memory, and warns of one that can outgrow it.
pub fn check(plan: &Plan, progress: ProgressSink) -> Result<()> {
    let Some((limit, holder)) = limit() else {
        return Ok(());
    };
    let sizes = || plan.guests.iter().map(|guest| guest.memory_mib);
    let boot: u64 = sizes()
        .map(|mib| BOOT_MIB + mib / RAM_PER_BOOKKEEPING)
        .sum();
    ensure!(
        boot <= limit,
        OutOfResources,
        "the guests need over {boot} MiB of memory to boot, and {holder} has {limit} MiB; \
         start fewer, or give them less with --memory"
    );
    let total: u64 = sizes().sum();
    if total > limit {
        progress(Progress::Warning(format!(
            "the guests have {total} MiB of memory, and {holder} only {limit} MiB; \
             a guest will be killed if they use it all"
        )));
    }
    Ok(())
}

/// How many processes the host's kernel has killed for want of memory, in any cgroup.
pub fn oom_kills() -> u64 {
    let counters = procfs::vmstat().unwrap_or_default();
    counters
        .get("oom_kill")
        .map_or(0, |kills| kills.unsigned_abs())
}

/// The tightest limit on our memory in MiB, and whose limit it is.
fn limit() -> Option<(u64, &'static str)> {
    let host = Meminfo::current()
        .ok()
        .map(|it| (it.mem_total >> 20, "this host"));
    let cgroups = Process::myself().and_then(|process| process.cgroups());
    let files = limit_files(&cgroups.map(|it| it.0).unwrap_or_default());
    // The file of a cgroup without a limit holds "max", which does not parse.
    let bytes = |file: &PathBuf| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok();
    let cgroups = files.iter().filter_map(bytes);
    let cgroups = cgroups.map(|bytes| (bytes >> 20, "this process's cgroup"));
    cgroups.chain(host).min()
}

/// The files that hold the memory limits of `cgroups` and of their ancestors, in cgroup v1 or v2.
fn limit_files(cgroups: &[ProcessCGroup]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for cgroup in cgroups {
        let (root, name) = match cgroup.controllers.as_slice() {
            [] => ("/sys/fs/cgroup", "memory.max"),
            [only] if only == "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        let levels = Path::new(cgroup.pathname.trim_start_matches('/')).ancestors();
        files.extend(levels.map(|level| Path::new(root).join(level).join(name)));
    }
    files
}

#[cfg(test)]
mod tests {
    use procfs::{FromRead, ProcessCGroups};

    use super::*;

    #[test]
    fn a_limit_may_be_at_any_level_of_either_kind_of_cgroup() {
        let table = "5:pids:/x\n4:memory:/ci\n0::/user.slice/a:b\n";
        let files = limit_files(&ProcessCGroups::from_read(table.as_bytes()).unwrap().0);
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
