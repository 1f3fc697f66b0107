// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A host that is short of disk or memory.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rustix::mount::mount_bind;

use crate::install::{crash, eventually, Install, HANGS};
use crate::mounts::{in_namespace, mount_tmpfs, SmallDisk};

const FULL: [&str; 2] = ["is full", "CNUAS_RUN_DIR"];

#[test]
fn a_start_names_a_full_disk_at_whichever_write_meets_it() -> Result<()> {
    in_namespace(1, |disk| {
        // QEMU says nothing when it cannot write a guest's serial output.
        let cnuas = Install::new(&[("qemu", HANGS)]).with_labs_in(&disk.path());
        for kib in (0..=52).step_by(4) {
            disk.leave(kib)?;
            cnuas.fails("lab up UP --nodes 1", 1, &FULL);
            cnuas.assert_nothing_left();
        }
        let cause = "vm-a did not come up: it cannot report its progress";
        cnuas.fails("lab up UP --nodes 1", 1, &[cause]);
        Ok(())
    })
}

#[test]
fn a_lab_whose_disk_fills_up_says_so_and_can_be_used_and_removed() -> Result<()> {
    in_namespace(1, |disk| {
        let cnuas = Install::new(&[]).with_labs_in(&disk.path());
        cnuas.ok("lab up UP");
        cnuas.ok("vm down vm-b");
        disk.leave(0)?;
        assert_eq!(cnuas.ok("vm exec vm-a -- echo here"), "here\n");
        assert!(cnuas.run("system health").stdout.contains("is full"));
        cnuas.fails("vm up vm-b", 1, &FULL);
        assert_eq!(cnuas.column("vm list", "state"), ["up", "down"]);

        disk.leave(512)?;
        cnuas.ok("vm up vm-b");
        disk.leave(0)?;
        cnuas.ok("lab down");
        cnuas.assert_nothing_left();
        Ok(())
    })
}

/// Hides one of the kernel's tables behind a file, which can then be written.
fn cover(disk: &SmallDisk, table: &str) -> Result<()> {
    let file = disk.path().join("table");
    fs::write(&file, "")?;
    Ok(mount_bind(file, table)?)
}

#[test]
fn a_lab_too_large_to_boot_is_refused_and_one_that_may_outgrow_the_host_is_warned() -> Result<()> {
    in_namespace(1, |disk| {
        let cgroups = Path::new("/sys/fs/cgroup");
        mount_tmpfs(cgroups, 1)?;
        fs::create_dir(cgroups.join("memory"))?;
        let meminfo = fs::read_to_string("/proc/meminfo")?;
        let (_, other_lines) = meminfo.split_once('\n').unwrap();
        cover(disk, "/proc/meminfo")?;

        let cnuas = Install::new(&[]);
        let half_a_gib = "536870912\n";
        for (options, host_mib, limit, code, phrase) in [
            ("", 2048, "max\n", 0, "is up"),
            ("", 2047, "max\n", 0, "and this host only 2047 MiB"),
            ("", 4096, half_a_gib, 0, "cgroup only 512 MiB"),
            ("--nodes 8", 4096, half_a_gib, 1, "cgroup has 512 MiB"),
            ("--memory 1T", 4096, "max\n", 1, "this host has 4096 MiB"),
        ] {
            fs::write(
                "/proc/meminfo",
                format!("MemTotal: {} kB\n{other_lines}", host_mib << 10),
            )?;
            for file in ["memory.max", "memory/memory.limit_in_bytes"] {
                fs::write(cgroups.join(file), limit)?;
            }
            let outcome = cnuas.run(&format!("lab run UP {options} -- true"));
            let first_line = outcome.stderr.lines().next().unwrap();
            assert!(first_line.contains(phrase), "{}", outcome.stderr);
            assert_eq!(outcome.code, Some(code), "{}", outcome.stderr);
            cnuas.assert_nothing_left();
        }
        Ok(())
    })
}

#[test]
fn memory_is_blamed_only_if_the_host_has_killed_for_it() -> Result<()> {
    in_namespace(1, |disk| {
        cover(disk, "/proc/vmstat")?;
        let count = |kills| fs::write("/proc/vmstat", format!("pgfault 9\noom_kill {kills}\n"));
        let blame = "the host ran out of memory";
        for (program, kills) in [("qemu", 3), ("qemu", 4), ("switch", 4)] {
            count(3)?;
            let dies = format!("echo oom_kill {kills} >/proc/vmstat; kill -KILL $$");
            let cnuas = Install::new(&[(program, &dies)]);
            let said = cnuas.run("lab up UP --nodes 1").stderr;
            assert_eq!(said.contains(blame), kills > 3, "{said}");
            cnuas.assert_nothing_left();
        }

        let cnuas = Install::new(&[]);
        cnuas.ok("lab up UP --nodes 1");
        count(5)?;
        assert!(!cnuas.run("system health").stdout.contains(blame));
        crash(&cnuas.column("vm list", "pid")[0]);
        eventually(|| cnuas.run("system health").stdout.contains(blame));
        cnuas.fails("vm exec vm-a -- true", 1, &["QEMU ended", blame]);
        Ok(())
    })
}
