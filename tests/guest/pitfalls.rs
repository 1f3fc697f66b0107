// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Behaviours that users have reported as missing or broken in other software RDMA devices.

use anyhow::Result;
use cnuas_tests::Lab;

use crate::checks::shows;
use crate::suite::{Setup, Suite};
use crate::verbs;

/// Each behaviour, with the scenario that shows it.
const ALONE: &[(&str, &str)] = &[
    ("a_failed_queue_pair_on_an_srq_says_so", "last_wqe_reached"),
    (
        "a_cq_resizes_with_entries_waiting",
        "resize_with_entries_waiting",
    ),
    (
        "the_timer_does_not_cut_an_rnr_wait_short",
        "rnr_wait_outlasts_the_timeout",
    ),
];

const ACROSS: &[(&str, &str)] = &[
    ("work_posted_after_an_error_is_flushed", "error_state"),
    ("depth_and_load_exceed_no_retries", "deep_queues"),
    ("a_flood_does_not_lock_the_kernel_up", "work_under_a_flood"),
    ("a_late_receive_gets_its_message", "receiver_not_ready"),
];

pub fn add(suite: &mut Suite) {
    let name = |behaviour| format!("pitfalls::{behaviour}");
    for &(behaviour, scenario) in ALONE {
        suite.add_named(Setup::Plain, &name(behaviour), |lab| {
            verbs::alone(scenario, lab.a())
        });
    }
    for &(behaviour, scenario) in ACROSS {
        suite.add_named(Setup::Plain, &name(behaviour), |lab| {
            verbs::across(scenario, lab)
        });
    }
    suite.add(
        Setup::Plain,
        topology_discovery_finds_a_pci_parent_and_speeds,
    );
}

fn topology_discovery_finds_a_pci_parent_and_speeds(lab: &Lab) -> Result<()> {
    let facts = lab.a().run(
        "cd /sys/class/infiniband/cnuas0
         realpath device device/subsystem
         grep . device/vendor device/*_link_* device/../*_link_* ports/1/rate",
    )?;
    shows(
        &facts,
        &[
            "/sys/devices/pci0000:00/",
            "/sys/bus/pci",
            "device/vendor:0x1af4",
            "device/current_link_speed:32.0 GT/s",
            "device/current_link_width:16",
            "device/max_link_speed:32.0 GT/s",
            "device/../max_link_speed:32.0 GT/s",
            "device/../max_link_width:16",
            "ports/1/rate:100 Gb/sec",
        ],
    )
}
