// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! On-demand paging. The checks themselves are in `tests/verbs`.

use anyhow::{ensure, Result};
use cnuas_tests::Lab;

use crate::checks::growth;
use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};
use crate::{counters, stock_programs};

const ALONE: &[&str] = &[
    "paging::paged_connections",
    "paging::paged_datagrams",
    "paging::paged_atomics_and_windows",
    "paging::paged_holes",
    "paging::pages_become_writable_in_place",
    "paging::prefetch_and_counters",
];

pub fn add(suite: &mut Suite) {
    verbs::add_alone(suite, Setup::Plain, ALONE);
    verbs::add_alone(
        suite,
        Setup::INFINIBAND,
        &["paging::infiniband::paged_datagrams"],
    );
    verbs::add_across(suite, &["paging::sparse_region", "paging::paging_churn"]);
    suite.add(Setup::TwoCpus, churn_on_two_cpus);
    suite.add(Setup::Plain, perftest_with_odp);
}

fn perftest_with_odp(lab: &Lab) -> Result<()> {
    let before = counters::of(lab.b())?;
    stock_programs::bandwidth(lab, "ib_write_bw --odp")?;
    ensure!(growth(&before, &counters::of(lab.b())?, "/page_faults")? > 0);
    Ok(())
}

fn churn_on_two_cpus(lab: &Lab) -> Result<()> {
    let end = End::ipv4(lab.a());
    verbs::between("paging_churn", &end, &end)
}
