// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! DCQCN, PFC and deadlocks.

use serde_json::json;

use crate::simulator::{assert_near, number, Results, Simulator};

/// Checks that `senders` have shared the port evenly, and filled it, between two times in ms.
fn assert_equal_shares(results: &Results, senders: u8, from: f64, to: f64) {
    assert_eq!(
        [results.total("drops"), results.total("retransmissions")],
        [0, 0]
    );
    let rate = |peer: &str, column| results.bits(["", peer], column, from, to) / (to - from) / 1e6;
    assert_near(rate("receiver", "tx_gbps"), 40.0, 3.0);
    for sender in 1..=senders {
        assert_near(
            rate(&format!("sender{sender}"), "rx_gbps"),
            40.0 / f64::from(senders),
            10.0,
        );
    }
}

#[test]
fn two_senders_converge_to_equal_shares_without_pfc() {
    // The second sender finds the first at the full rate.
    let flows =
        "{ pattern = 'flow', from = 'sender1', to = 'receiver', mtu = 1024, duration = '500ms' }, \
                 { pattern = 'flow', from = 'sender2', to = 'receiver', mtu = 1024, \
                 duration = '480ms', start = '20ms' }";
    let results = Simulator::of_example("dcqcn")
        .run(&format!(
            "--set cable.buffer=256KiB --set \"workload=[{flows}]\""
        ))
        .all_finished();
    assert_equal_shares(&results, 2, 100.0, 500.0);
    assert!(results.total("pauses") == 0 && results.total("cnps") > 0);
}

#[test]
fn eight_senders_converge_to_equal_shares_with_pfc() {
    let options = "--set 'workload.from=sender[1-8]' --set workload.duration=500ms --set \
         cable.buffer=1MiB --set 'port.all.pfc=[0]'";
    let results = Simulator::of_example("dcqcn").run(options).all_finished();
    assert_equal_shares(&results, 8, 100.0, 500.0);
    // They all start at the full rate, so the buffer needs PFC until the first CNPs come.
    let lossy = format!("{options} --set 'port.all.pfc=[]' --set simulation.duration=1ms");
    assert!(
        results.total("pauses") > 0
            && Simulator::of_example("dcqcn").run(&lossy).total("drops") > 0
    );
}

#[test]
fn with_dcqcn_off_the_queue_overflows_and_nobody_answers_the_marks() {
    let options =
        "--set port.all.dcqcn.mode=off --set cable.buffer=256KiB --set simulation.duration=1ms";
    let results = Simulator::of_example("dcqcn").run(options);
    assert!(results.total("drops") > 0 && results.total("marks") > 0);
    assert_eq!(results.total("cnps"), 0);
}

#[test]
fn a_pfc_deadlock_is_seen_and_the_watchdog_breaks_it() {
    let results = Simulator::of_example("deadlock").run("").all_finished();
    let first = &results.summary["deadlocks"][0];
    assert_eq!(
        first["cycle"],
        json!(["ring1:8", "ring2:9", "ring3:9", "ring4:9", "ring5:9"])
    );
    assert_near(
        number(&first["broken_us"]) - number(&first["seen_us"]),
        100_000.0,
        5.0,
    );
    assert!(results.bits(["", ""], "tx_gbps", 10.0, 100.0) < 1.0);
    assert!(results.total("watchdog_timeouts") > 0);
}

#[test]
fn without_the_watchdog_the_deadlock_stays() {
    let results = Simulator::of_example("deadlock")
        .run("--set port.all.watchdog.timeout=60s --set simulation.duration=10s");
    assert!(results.flows.iter().all(|it| it["state"] == "unfinished"));
    assert_eq!(results.summary["deadlocks"][0]["broken_us"], json!(null));
    assert_eq!(results.total("drops"), 0);
}

#[test]
fn the_same_ring_has_no_deadlock_on_infiniband() {
    let results = Simulator::of_example("deadlock")
        .run("--set link=ib --set workload.size=16MiB")
        .all_finished();
    assert_eq!(
        ["drops", "watchdog_timeouts"].map(|it| results.total(it)),
        [0, 0]
    );
}
