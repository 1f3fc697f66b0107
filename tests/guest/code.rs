// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Code that arrives by RDMA runs as it was sent. The checks are in `tests/verbs/code.c`.

use crate::suite::{Setup, Suite};
use crate::verbs;

pub const SCENARIOS: &[&str] = &[
    "code::code_by_each_operation",
    "code::code_behind_mprotect",
    "code::code_in_a_second_mapping",
    "code::code_across_a_page_boundary",
];

pub fn add(suite: &mut Suite) {
    verbs::add_alone(suite, Setup::Plain, SCENARIOS);
}
