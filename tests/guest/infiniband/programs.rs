// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs on InfiniBand, addressed by LID and with a GRH, in stock programs and in the scenarios
//! of `tests/verbs`.

use anyhow::Result;
use cnuas_tests::perftest::Column;
use cnuas_tests::{Guest, Lab};

use super::Checks;
use crate::stock_programs::{
    atomic_bandwidth, bandwidth, latency, mckey, measures, pingpong, rping,
    rping_is_rejected_without_a_listener, xrc_pingpong, Addressing,
};
use crate::verbs::{self, End};

const BY_LID: Addressing = |_: Guest| Ok(String::new());
const WITH_GRH: Addressing = |_: Guest| Ok("-g 0".to_owned());

/// Scenarios with two ends. They check every byte.
const ACROSS: &[&str] = &[
    "send_sizes",
    "write_sizes",
    "read_sizes",
    "write_large",
    "immediate_data",
    "receiver_not_ready",
    "silent_peer",
    "write_target",
    "atomic_values",
    "unreliable_messages",
    "send_with_invalidate",
    "wrong_qkey",
    "datagram_over_the_mtu",
    "joins_through_rdma_cm",
];

/// Scenarios with one end. The adapter loops their packets back.
const ALONE: &[&str] = &[
    "queue_pairs_share_receives",
    "every_operation_reaches_its_queue",
    "window_of_type_2",
];

pub fn add_checks(checks: &mut Checks) {
    checks.add("data_by_lid", |lab| data(lab, End::ipv4));
    checks.add("data_with_a_grh", |lab| data(lab, End::ipv6));
    for scenario in ACROSS {
        checks.add(&format!("slow::{scenario}"), |lab| {
            verbs::across(scenario, lab)
        });
    }
    for scenario in ALONE {
        checks.add(&format!("slow::{scenario}"), |lab| {
            verbs::alone(scenario, lab.a())
        });
    }
    add_pingpongs(checks);
    add_perftest(checks);
    checks.add("mckey", mckey);
    checks.add("rping", |lab| rping(lab.a(), lab.b(), &lab.b().ipv4()));
    checks.add("slow::rping_over_ipv6", |lab| {
        rping(lab.b(), lab.a(), &lab.a().ipv6())
    });
    checks.add("slow::rping_in_loopback", |lab| {
        rping(lab.a(), lab.a(), &lab.a().ipv4())
    });
    checks.add(
        "slow::rping_is_rejected",
        rping_is_rejected_without_a_listener,
    );
}

/// `end` chooses the addressing: the scenarios use a GRH if their control connection is IPv6.
fn data<'a>(lab: &'a Lab, end: fn(Guest<'a>) -> End<'a>) -> Result<()> {
    let mut scenarios = ["traffic", "datagram_sizes", "infiniband_addresses"].iter();
    scenarios.try_for_each(|scenario| verbs::between(scenario, &end(lab.a()), &end(lab.b())))
}

fn add_pingpongs(checks: &mut Checks) {
    for (way, addressing) in [("by_lid", BY_LID), ("with_a_grh", WITH_GRH)] {
        for service in ["rc", "uc", "ud", "srq"] {
            let program = format!("ibv_{service}_pingpong");
            let is_core = (service, way) == ("rc", "by_lid");
            let name = format!("{}{program}_{way}", if is_core { "" } else { "slow::" });
            checks.add(&name, move |lab| pingpong(lab, &program, addressing));
        }
        checks.add(&format!("slow::ibv_xsrq_pingpong_{way}"), move |lab| {
            xrc_pingpong(lab, "ibv_xsrq_pingpong", addressing)
        });
    }
}

/// perftest addresses by LID, unless `-x` names a GID.
fn add_perftest(checks: &mut Checks) {
    let mut add = |command: &'static str, test: fn(&Lab, &str) -> Result<()>| {
        let name = format!("slow::{}", command.replace(" -", "_"));
        checks.add(&name, move |lab| test(lab, command));
    };
    for command in [
        "ib_send_bw",
        "ib_write_bw",
        "ib_read_bw",
        "ib_send_bw -cUC",
        "ib_write_bw -cUC",
        "ib_write_bw -x0",
        "ib_write_bw -R",
    ] {
        add(command, bandwidth);
    }
    for command in [
        "ib_send_lat",
        "ib_write_lat",
        "ib_read_lat",
        "ib_send_lat -cUD",
    ] {
        add(command, latency);
    }
    add("ib_send_bw -cUD -s4096 -r1000", |lab, command| {
        measures(lab, command, 4096, Column::BANDWIDTH)
    });
    add("ib_atomic_bw -AFETCH_AND_ADD", atomic_bandwidth);
    add("ib_atomic_bw -ACMP_AND_SWAP", atomic_bandwidth);
}
