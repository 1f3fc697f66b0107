// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The basic verbs, with every byte and status checked. The checks themselves are in `tests/verbs`.

use anyhow::{ensure, Context, Result};
use cnuas_tests::{Guest, Lab};

use crate::checks::{growth, switch_port};
use crate::suite::{Setup, Suite};
use crate::verbs::{self, End};

/// The scenarios with two ends, as `FILE::SCENARIO`.
const ACROSS: &[&str] = &[
    "data::send_sizes",
    "data::write_sizes",
    "data::read_sizes",
    "data::send_large",
    "data::write_large",
    "data::read_large",
    "requests::immediate_data",
    "requests::inline_data",
    "requests::unsignalled_sends",
    "requests::fence",
    "requests::silent_peer",
    "protection::write_target",
    "protection::read_source",
    "protection::read_target",
    "protection::send_and_write_source",
    "protection::receive_buffer",
    "protection::receive_too_short",
    "protection::queue_pair_rights",
    "datagrams::datagram_sizes",
    "datagrams::wrong_qkey",
    "events::one_event_for_each_arming",
    "events::solicited_only",
    "flushing::behind_a_failed_request",
    "flushing::reset_and_reuse",
];

/// The scenarios with one end.
const ALONE: &[&str] = &[
    "objects::queries",
    "objects::misuse",
    "objects::unsupported_verbs",
];

const THREADED: &[&str] = &["threads::shared_queues", "threads::shared_context"];

pub fn add(suite: &mut Suite) {
    verbs::add_across(suite, ACROSS);
    verbs::add_alone(suite, Setup::Plain, ALONE);
    verbs::add_alone(suite, Setup::TwoCpus, THREADED);
    suite.add(
        Setup::With(2, &["--adapter-threads", "--poll"]),
        with_threads_and_polling,
    );
    suite.add(Setup::Plain, over_ipv6);
    suite.add(Setup::Plain, loopback_stays_in_the_adapter);
    suite.add(Setup::Plain, no_system_call_in_100_000_requests);
}

fn over_ipv6(lab: &Lab) -> Result<()> {
    let (a, b) = (End::ipv6(lab.a()), End::ipv6(lab.b()));
    verbs::between("traffic", &a, &b)?;
    verbs::between("datagram_sizes", &a, &b)
}

fn loopback_stays_in_the_adapter(lab: &Lab) -> Result<()> {
    let before = switch_port(lab, 0)?;
    for end in [End::ipv4(lab.a()), End::ipv6(lab.a())] {
        verbs::between("traffic", &end, &end)?;
        verbs::between("datagram_sizes", &end, &end)?;
    }
    let after = switch_port(lab, 0)?;
    // The scenarios have moved megabytes. Allow for a few frames from the netdev, such as IPv6's
    // neighbour discovery.
    let escaped = growth(&before, &after, "/counters/rx_bytes")?;
    ensure!(escaped < 4096, "{escaped} bytes reached the switch");
    Ok(())
}

fn no_system_call_in_100_000_requests(lab: &Lab) -> Result<()> {
    let [a, b] = [lab.a(), lab.b()].map(|guest| End::ipv4(guest).under("strace --follow-forks"));
    for end in verbs::outputs("marked_data_path", &a, &b)? {
        let trace = String::from_utf8_lossy(&end.stderr);
        let calls = calls_during("data path", &trace)?;
        ensure!(calls.is_empty(), "the data path made calls: {calls:#?}");
        let control = calls_during("control", &trace)?;
        ensure!(control.len() == 1, "a query made these calls: {control:#?}");
    }
    Ok(())
}

/// The lines of strace's output between the markers `begin PHASE` and `end PHASE`.
fn calls_during<'a>(phase: &str, trace: &'a str) -> Result<Vec<&'a str>> {
    let lines: Vec<_> = trace.lines().collect();
    let marker = |word| {
        let text = format!("\"{word} {phase}\"");
        let found = lines.iter().position(|line| line.contains(&text));
        found.with_context(|| format!("the trace has no marker {text}"))
    };
    let calls = lines.get(marker("begin")? + 1..marker("end")?);
    Ok(calls.context("the markers are out of order")?.to_vec())
}

fn with_threads_and_polling(lab: &Lab) -> Result<()> {
    verbs::across("traffic", lab)?;
    lab.host().run("switch set-mode all STRICT_IB")?;
    lab.guests().try_for_each(Guest::wait_for_infiniband)?;
    verbs::across("traffic", lab)
}
