// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Tells the faults in a guest's kernel log from its ordinary lines.

/// The level of `pr_warn`. An oops, a `WARN` and a Rust panic all print at it or at a graver one.
const WARNING: u32 = 4;

/// Warnings that say nothing about the product.
const HARMLESS: &[&str] = &[
    "loading out-of-tree module taints kernel",
    // A guest's clocks jump whenever a busy host sets it aside.
    "hrtimer: interrupt took",
    "clocksource: ",
    "tsc: ",
    "sched: DL replenish lagged",
    "TSC found unstable",
];

/// The first line of every boot, and the last before user space starts.
const BOOT_BEGINS: &str = "Linux version ";
const BOOT_ENDS: &str = " as init process";

/// The lines of `dmesg --raw` that fail a test. A boot is one: a guest reboots after a panic.
pub fn faults(log: &str) -> Vec<&str> {
    let is_fault = |line: &&str| {
        let harmless = HARMLESS.iter().any(|text| line.contains(text));
        line.contains(BOOT_BEGINS) || (level(line) <= Some(WARNING) && !harmless)
    };
    log.lines().filter(is_fault).collect()
}

/// The part of a boot's log in which our modules can have run. Before it, the kernel remarks on
/// whichever processor and firmware it finds.
pub fn since_init(log: &str) -> Option<&str> {
    let (_, rest) = log.split_once(BOOT_ENDS)?;
    Some(rest.trim_start())
}

/// The level in a line's `<N>`, which also holds a facility. A line without one counts as grave.
fn level(line: &str) -> Option<u32> {
    let (priority, _) = line.strip_prefix('<')?.split_once('>')?;
    Some(priority.parse::<u32>().ok()? % 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grave_lines_and_reboots_are_faults() {
        for line in [
            "<4>[  9.1] WARNING: drivers/infiniband/core/cq.c:322 at ib_free_cq+0x1/0x2",
            "<1>[  9.1] BUG: kernel NULL pointer dereference, address: 0000000000000000",
            "<0>[  9.1] rust_kernel: panicked at cnuas_ib/cq.rs:1:1:",
            "<3>[  9.1] INFO: task rmmod:99 blocked for more than 120 seconds.",
            "<5>[  0.0] Linux version 6.19.14-cnuas",
        ] {
            assert_eq!(faults(&format!("<6>[  9.0] fine\n{line}\n")), [line]);
        }
    }

    #[test]
    fn notices_and_the_taint_are_not() {
        let log = "<5>[ 1.0] a notice\n<14>[ 1.0] from user space\n\
                   <4>[ 1.0] cnuas_net: loading out-of-tree module taints kernel.\n";
        assert!(faults(log).is_empty());
    }

    #[test]
    fn a_boot_counts_from_init_on() {
        let log =
            "<5>[0] Linux version 6\n<4>[0] odd firmware\n<6>[1] Run /bin/sh as init process\n\
                   <3>[2] cnuas_net: no answer\n";
        let faults = faults(since_init(log).unwrap());
        assert_eq!(faults, ["<3>[2] cnuas_net: no answer"]);
    }
}
