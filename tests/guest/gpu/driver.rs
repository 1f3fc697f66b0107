// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! `cnuasgpu.ko` keeps processes apart. The scenarios are in `tests/gpu-driver/isolation.c`; the
//! kselftest `gpu` has the checks of each ioctl's input.

use cnuas_tests::suite::{Setup, Suite};
use cnuas_tests::{Guest, Lab};

const SCENARIOS: [&str; 5] = [
    "another_process_cannot_reach_an_allocation",
    "old_contents_are_gone",
    "running_out_of_memory",
    "a_mapping_cannot_be_registered",
    "a_pid_namespace_hides_other_processes",
];

pub fn add(suite: &mut Suite) {
    for scenario in SCENARIOS {
        let test = move |lab: &Lab| lab.a().run(&command(scenario, lab.a())).map(drop);
        suite.add_named(Setup::GPUS, &format!("gpu::driver::{scenario}"), test);
    }
}

/// The command that runs a scenario of `tests/gpu-driver` in `guest`.
pub fn command(scenario: &str, guest: Guest) -> String {
    format!("/share/gpu_driver {scenario} cnuas0 {}", guest.ipv4())
}
