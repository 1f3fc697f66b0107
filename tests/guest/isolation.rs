// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An unprivileged user must not be able to harm the guest's other users, or to read the kernel's
//! memory. The scenarios are in `tests/verbs/isolation`.

use anyhow::Result;
use cnuas_tests::Lab;

use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};

/// A lab whose kernels do not clear new pages, and fill each slab allocation with a poison value.
/// Memory that leaks to a program can then be recognised.
const POISONED: Setup = Setup::With(2, &["--kernel-arguments", "init_on_alloc=0 slab_debug=P"]);

/// The scenarios in which an intruder runs beside a victim. The first [`QUICK`] of them also run in
/// `make test`.
const INTRUSIONS: &[&str] = &[
    "forged_keys",
    "forged_numbers",
    "forged_handles",
    "forged_mappings",
    "reserved_request_fields",
    "reserved_command_fields",
    "impossible_indexes",
    "garbage",
    "failure_storm",
    "completion_storm",
];
const QUICK: usize = 2;

const ALONE: &[&str] = &[
    "isolation::locked_memory",
    "isolation::rdma_cgroup",
    "isolation::raw_packets_need_a_capability",
    "isolation::device_memory_belongs_to_its_context",
    "isolation::implicit_region_keeps_to_its_process",
];

pub fn add(suite: &mut Suite) {
    for &scenario in INTRUSIONS.iter().take(QUICK) {
        let name = format!("isolation::{scenario}");
        suite.add_named(Setup::Plain, &name, |lab| intrude(lab, scenario));
    }
    verbs::add_alone(suite, Setup::Plain, ALONE);

    for (setup, lab) in [(POISONED, "poisoned"), (Setup::INFINIBAND, "infiniband")] {
        let name = |scenario| format!("isolation::slow::{lab}::{scenario}");
        for &scenario in INTRUSIONS {
            suite.add_named(setup, &name(scenario), |lab| intrude(lab, scenario));
        }
        suite.add_named(setup, &name("clean_completions"), |lab| {
            verbs::alone("clean_completions", lab.a())
        });
    }
    suite.add(POISONED, slow::mapped_pages_are_clean);
}

fn intrude(lab: &Lab, scenario: &str) -> Result<()> {
    let [output, _] = verbs::outputs(scenario, &End::ipv4(lab.a()), &End::ipv4(lab.b()))?;
    print!("{}", output.text());
    Ok(())
}

mod slow {
    use super::{verbs, Lab, Result};

    /// Reloads the driver after soiling free memory, because the driver allocates its status page
    /// when it loads.
    pub fn mapped_pages_are_clean(lab: &Lab) -> Result<()> {
        verbs::alone("soiling_free_memory", lab.a())?;
        lab.a().run("rmmod cnuas_ib; cnuas-load")?;
        verbs::alone("clean_pages", lab.a())
    }
}
