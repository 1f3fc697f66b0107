// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Raw packet queue pairs and flow steering. Most checks are in `tests/verbs`.

use anyhow::{ensure, Result};
use cnuas_tests::perftest::{Column, Report};
use cnuas_tests::Lab;

use crate::checks::growth;
use crate::counters;
use crate::suite::{Setup, Suite};
use crate::verbs;

const ALONE: &[&str] = &[
    "raw_packets::each_field_selects",
    "raw_packets::rules_go_in_order",
    "raw_packets::raw_misuse",
    "raw_packets::hash_chooses_the_work_queue",
];

const ACROSS: &[&str] = &[
    "raw_packets::no_rule_no_traffic",
    "raw_packets::default_rule_takes_the_rest",
];

pub fn add(suite: &mut Suite) {
    verbs::add_alone(suite, Setup::Plain, ALONE);
    verbs::add_across(suite, ACROSS);
    suite.add(Setup::Plain, raw_ethernet_bw);
}

/// The server's receive queue has room for all frames, so none is lost however slow the server is.
fn raw_ethernet_bw(lab: &Lab) -> Result<()> {
    const FRAMES: u32 = 1000;
    let (a, b) = (lab.a(), lab.b());
    let command = format!("stdbuf -oL raw_ethernet_bw -F -s 1024 -n {FRAMES} -r 1024");
    let before = counters::of(b)?;
    let mut server = b.start(&format!("{command} --server -B {} -E {}", b.mac(), a.mac()))?;
    server.wait_for("#bytes")?;
    let client = a.start(&format!("{command} --client -B {} -E {}", a.mac(), b.mac()))?;
    for output in client.succeed_with(server)? {
        let iterations = Report::parse(&output.text()).map(|it| it.get(Column::ITERATIONS));
        ensure!(iterations.transpose()? == Some(FRAMES.into()), "{output}");
    }
    ensure!(growth(&before, &counters::of(b)?, "/raw_frames_received")? >= FRAMES.into());
    Ok(())
}
