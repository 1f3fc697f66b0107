// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Picks out the lines of a guest's kernel log that should fail a test.

/// The command that reads and clears the log. Each line starts with its facility and level.
pub const TAKE: &[&str] = &["dmesg", "--syslog", "--read-clear", "--decode"];

/// The levels below a warning. An oops, a `WARN` and a Rust panic all print at higher levels.
const CALM_LEVELS: &[&str] = &["notice", "info", "debug"];

/// Warnings that are not faults of Cnuas.
const HARMLESS: &[&str] = &[
    "loading out-of-tree module taints kernel",
    // A guest's clocks jump whenever a busy host deschedules the guest.
    "hrtimer: interrupt took",
    "clocksource: ",
    "tsc: ",
    "sched: DL replenish lagged",
    "TSC found unstable",
    // Linux's NVMe target prints this for every subsystem that could have several ports.
    "Please enable CONFIG_NVME_MULTIPATH",
    // IPoIB keeps polling after it has rescheduled its own NAPI poll. A burst of packets can then
    // use up the poll's budget, and Linux warns.
    "ib0: Budget exhausted after napi rescheduled",
];

/// The markers that begin and end the report of a `WARN`.
const WARN_BEGINS: &str = "[ cut here ]";
const WARN_ENDS: &str = "[ end trace ";

/// A `WARN` that contains both of these strings is excused. DMA debugging warns, once, when more
/// than eight mappings cover one page. But Linux maps a page once for each memory region that
/// covers it, with any driver, and a program may register thousands of regions.
const MANY_REGIONS: [&str; 2] = ["DMA-API: exceeded 7 overlapping mappings", " ib_umem_get+"];

/// Parts of the first line of every boot, and of the last line before user space starts.
const BOOT_BEGINS: &str = "Linux version ";
const BOOT_ENDS: &str = " as init process";

/// The lines of `log` that fail a test. The start of a boot is one of them, because a guest reboots
/// after a panic.
pub fn faults(log: &str) -> Vec<&str> {
    let is_fault = |line: &&str| {
        let level = line.split(':').nth(1).unwrap_or_default().trim();
        let harmless = HARMLESS.iter().any(|text| line.contains(text));
        line.contains(BOOT_BEGINS) || !(CALM_LEVELS.contains(&level) || harmless)
    };
    let lines: Vec<_> = log.lines().filter(is_fault).collect();
    let is_edge = |a: &&str, b: &&str| a.contains(WARN_ENDS) || b.contains(WARN_BEGINS);
    let is_excused = |report: &&[&str]| {
        let text = report.concat();
        text.contains(WARN_ENDS) && MANY_REGIONS.iter().all(|sign| text.contains(sign))
    };
    let reports = lines.chunk_by(|a, b| !is_edge(a, b));
    reports
        .filter(|it| !is_excused(it))
        .flatten()
        .copied()
        .collect()
}

/// The part of a boot's log that is worth checking, or `None` if the log holds no boot.
///
/// That is everything from the start of init, since our modules cannot run earlier. The lines
/// before init are mostly remarks on the processor and firmware, so of those only `BUG` and DMA
/// debugging reports are kept.
pub fn since_init(log: &str) -> Option<String> {
    let (early, rest) = log.split_once(BOOT_ENDS)?;
    let reports = early.split_inclusive('\n');
    let reports = reports.filter(|line| line.contains("] BUG: ") || line.contains("DMA-API"));
    Some(reports.chain([rest.trim_start()]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grave_lines_and_reboots_are_faults() {
        for line in [
            "kern  :warn  : [  9.1] WARNING: drivers/infiniband/core/cq.c:322",
            "kern  :alert : [  9.1] BUG: kernel NULL pointer dereference",
            "kern  :emerg : [  9.1] rust_kernel: panicked at cnuas_ib/cq.rs:1:1:",
            "kern  :err   : [  9.1] INFO: task rmmod:99 blocked for more than 120 seconds.",
            "kern  :notice: [  0.0] Linux version 6.19.14-cnuas",
        ] {
            assert_eq!(
                faults(&format!("kern  :info  : [  9.0] fine\n{line}\n")),
                [line]
            );
        }
    }

    #[test]
    fn notices_and_the_taint_are_not() {
        let log = "kern  :notice: [ 1.0] a notice\nuser  :info  : [ 1.0] from user space\n\
                   kern  :warn  : [ 1.0] cnuas_net: loading out-of-tree module taints kernel.\n";
        assert!(faults(log).is_empty());
    }

    #[test]
    fn only_regions_may_overlap_many_times() {
        let log = |caller| {
            let trace = ["[ cut here ]", MANY_REGIONS[0], caller, "[ end trace 0 ]"];
            let lines = ["before"].iter().chain(&trace).chain(&["after"]);
            lines.fold(String::new(), |log, it| log + "kern  :warn  : " + it + "\n")
        };
        assert_eq!(faults(&log(" ib_umem_get+0x10/0x20")).len(), 2);
        assert_eq!(faults(&log(" start_xmit+0x10/0x20")).len(), 6);
    }

    #[test]
    fn a_boot_counts_from_init_on() {
        let log = "kern  :notice: [0] Linux version 6\n\
                   kern  :warn  : [0] odd firmware\n\
                   kern  :err   : [0] BUG: KASAN: early\n\
                   kern  :info  : [1] Run /bin/sh as init process\n\
                   kern  :err   : [2] cnuas_net: no answer\n";
        assert_eq!(
            faults(&since_init(log).unwrap()),
            [
                "kern  :err   : [0] BUG: KASAN: early",
                "kern  :err   : [2] cnuas_net: no answer"
            ]
        );
    }
}
