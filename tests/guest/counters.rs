// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Each counter of `rdma statistic` grows when its event happens, and the others do not change.

use anyhow::{ensure, Context, Result};
use cnuas_tests::{wait_until, Guest, Lab};
use serde_json::Value;

use crate::checks::growth;
use crate::suite::{Setup, Suite};
use crate::verbs;

/// The counters that any traffic changes.
const TRAFFIC: &[&str] = &[
    "sent_packets",
    "sent_bytes",
    "received_packets",
    "received_bytes",
];

/// Scenarios with one end, each with the counters that it must change besides [`TRAFFIC`].
const ALONE: &[(&str, &[&str])] = &[
    ("duplicate_executes_once", &["duplicates"]),
    (
        "unreliable_drops",
        &["drop_refused", "drop_no_receive", "drop_out_of_sequence"],
    ),
    (
        "gap_in_the_sequence",
        &[
            "drop_wrong_state",
            "drop_out_of_sequence",
            "sequence_naks_sent",
            "sequence_naks_received",
            "retransmissions",
        ],
    ),
];

/// Scenarios with two ends, each with the counters that it must change at the requester and at the
/// responder.
const ACROSS: &[(&str, [&[&str]; 2])] = &[
    ("traffic", [&[], &[]]),
    (
        "receiver_not_ready",
        [
            &["rnr_naks_received", "retransmissions"],
            &["rnr_naks_sent"],
        ],
    ),
    ("wrong_qkey", [&[], &["drop_wrong_qkey"]]),
    ("datagram_over_the_mtu", [&[], &[]]),
    (
        "silent_peer",
        [&["timeouts", "retransmissions"], &["drop_wrong_state"]],
    ),
];

pub fn add(suite: &mut Suite) {
    let name = |scenario| format!("counters::{scenario}");
    for &(scenario, moving) in ALONE {
        suite.add_named(Setup::Plain, &name(scenario), move |lab| {
            check(lab, [moving, &[]], || verbs::alone(scenario, lab.a()))
        });
    }
    for &(scenario, moving) in ACROSS {
        suite.add_named(Setup::Plain, &name(scenario), move |lab| {
            check(lab, moving, || verbs::across(scenario, lab))
        });
    }
    suite.add(Setup::Plain, damaged_packets);
    suite.add(Setup::Plain, sysfs_has_the_standard_counters_on_roce);
}

/// The hardware counters of the guest's first adapter.
pub fn of(guest: Guest) -> Result<Value> {
    let ports = guest.json("rdma --json statistic show link cnuas0/1")?;
    ports.get(0).cloned().context("there is no port")
}

/// Runs `work`. Apart from [`TRAFFIC`], exactly the counters in `moving` must change: the first
/// list in `vm-a`, and the second in `vm-b`.
fn check(lab: &Lab, moving: [&[&str]; 2], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = [of(lab.a())?, of(lab.b())?];
    work()?;
    for ((guest, before), moving) in lab.guests().zip(before).zip(moving) {
        let after = of(guest)?;
        let names = after.as_object().context("no counters")?.keys();
        let has_moved =
            |name: &&str| before.get(name) != after.get(name) && !TRAFFIC.contains(name);
        let moved: Vec<_> = names.map(String::as_str).filter(has_moved).collect();
        ensure!(
            moved.len() == moving.len() && moving.iter().all(|name| moved.contains(name)),
            "in {}, {moved:?} moved, and not {moving:?}",
            guest.name()
        );
    }
    Ok(())
}

/// A plain UDP socket sends two bad packets: an RC send with a wrong ICRC, and a truncated BTH.
fn damaged_packets(lab: &Lab) -> Result<()> {
    const HEADERS: u64 = 14 + 20 + 8;
    let send = r"\x04\0\xff\xff\0\0\0\x09\0\0\0\0datacrc!";
    for (packet, length, counter) in [(send, 20, "icrc_errors"), ("bth", 3, "drop_malformed")] {
        let before = of(lab.b())?;
        check(lab, [&[], &[counter]], || {
            lab.a().run(&format!(
                r#"bash -c 'printf "{packet}" >/dev/udp/vm-b/4791'"#
            ))?;
            wait_until("it has arrived", || Ok(of(lab.b())? != before))
        })?;
        let after = of(lab.b())?;
        ensure!(growth(&before, &after, "/received_packets")? == 1);
        ensure!(growth(&before, &after, "/received_bytes")? == HEADERS + length);
    }
    Ok(())
}

fn sysfs_has_the_standard_counters_on_roce(lab: &Lab) -> Result<()> {
    let read = |guest: Guest, direction: &str| -> Result<[u64; 3]> {
        let counter = |name: String| -> Result<u64> {
            Ok(guest
                .port_attribute(&format!("counters/{name}"))?
                .trim()
                .parse()?)
        };
        Ok([
            counter(format!("port_{direction}_packets"))?,
            counter(format!("unicast_{direction}_packets"))?,
            counter(format!("port_{direction}_data"))?,
        ])
    };
    let ends = [(lab.a(), "xmit", "/sent"), (lab.b(), "rcv", "/received")];
    let before =
        ends.map(|(guest, direction, _)| anyhow::Ok((read(guest, direction)?, of(guest)?)));
    verbs::across("traffic", lab)?;
    for ((guest, direction, prefix), before) in ends.into_iter().zip(before) {
        let (([packets, unicast, words], own), now) = (before?, read(guest, direction)?);
        let grown = |unit| growth(&own, &of(guest)?, &format!("{prefix}_{unit}"));
        let (own_packets, own_bytes) = (grown("packets")?, grown("bytes")?);
        ensure!(own_packets > 0 && [now[0] - packets, now[1] - unicast] == [own_packets; 2]);
        // A RoCEv2 frame is two bytes longer than a whole number of 4-byte words.
        ensure!(4 * (now[2] - words) + 2 * own_packets == own_bytes);
    }
    Ok(())
}
