// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which links flows take: ECMP, weights, link aggregation and failures.

use crate::simulator::{assert_near, number, Simulator};

/// 1,024 flows from one leaf to the other.
const CROSSING: &str = "
    cable = { rate = '100Gbit', delay = '1us' }
    switch = [{ name = 'leaf[1-2]' }, { name = 'spine[1-2]' }]
    host = [{ name = 'a[1-16]', switch = 'leaf1' }, { name = 'b[1-16]', switch = 'leaf2' }]
    port.all.pfc = [0]
    workload = [{ pattern = 'flow', from = 'a[1-16]', to = 'b[1-16]', parallel = 64, size = 4096 }]
";
/// Each of those flows is one packet.
const PACKET: f64 = 4096.0 + 78.0;
const ALL: f64 = 1024.0 * PACKET;

fn crossing(rest: &str) -> Simulator {
    Simulator::of(&format!("{CROSSING}{rest}"))
}

#[test]
fn weights_divide_the_flows_and_the_counters_agree_with_the_paths() {
    let uplinks = "uplink = [{ between = ['leaf[1-2]', 'spine1'], weight = 3 }, { between = ['leaf[1-2]', 'spine2'] }]";
    let results = crossing(uplinks).run("").all_finished();
    for (spine, share) in [("spine1", 0.75), ("spine2", 0.25)] {
        let flows = results
            .paths()
            .iter()
            .filter(|path| **path == ["leaf1", spine, "leaf2"])
            .count();
        assert_near(
            results.bytes_sent(["leaf1", spine]),
            flows as f64 * PACKET,
            0.1,
        );
        assert_near(flows as f64 / 1024.0, share, 12.0);
    }
}

#[test]
fn aggregated_cables_share_the_flows_whether_routed_or_bridged() {
    let simulator = crossing("uplink = [{ between = ['leaf1', 'leaf2'], cables = 4 }]");
    let one_down = "--set 'port.leaf2:9.fault.down=true'";
    for routing in [true, false] {
        for (option, ports) in [("", &[8, 9, 10, 11][..]), (one_down, &[8, 10, 11])] {
            let results = simulator
                .run(&format!("--set routing={routing} {option}"))
                .all_finished();
            assert_eq!(results.total("retransmissions"), 0);
            assert_near(results.bytes_sent(["leaf1", "leaf2"]), ALL, 0.1);
            for port in ports {
                assert_near(
                    results.bytes_sent([&format!("leaf1:{port}"), "leaf2"]),
                    ALL / ports.len() as f64,
                    20.0,
                );
            }
        }
    }
}

#[test]
fn without_routing_a_spanning_tree_leaves_one_spine_idle() {
    let results = crossing("routing = false\nuplink = [{ between = ['leaf[1-2]', 'spine[1-2]'] }]")
        .run("")
        .all_finished();
    assert_near(results.bytes_sent(["spine1", "leaf2"]), ALL, 0.1);
    assert!(results.bytes_sent(["spine2", ""]) < 1.0);
}

#[test]
fn the_tiers_of_a_fat_tree_hash_independently() {
    let results = Simulator::generated("fat-tree --k 6 --simulated --size 1")
        .run("")
        .all_finished();
    let paths = Vec::from_iter(results.paths().into_iter().filter(|path| path.len() == 5));
    for core in 1..=9 {
        let flows = paths
            .iter()
            .filter(|path| path[2] == format!("core{core}"))
            .count();
        assert_near(flows as f64, paths.len() as f64 / 9.0, 20.0);
    }
}

#[test]
fn infiniband_gives_a_shift_across_a_fat_tree_its_full_rate() {
    let simulator = Simulator::generated("fat-tree --simulated --link ib --workload flow");
    let results = simulator
        .run("--set 'workload.from=host[1-16]' --set 'workload.to=host[6-16,1-5]'")
        .all_finished();
    let times = &results.summary["workloads"][0]["fct_us"];
    assert_near(number(&times["max"]), number(&times["min"]), 2.0);
}

#[test]
fn traffic_leaves_a_failed_spine_and_comes_back() {
    let results = Simulator::of_example("failing-spine")
        .run("")
        .all_finished();
    let busy = |from, to| results.bits(["spine1", ""], "tx_gbps", from, to) > 1e6;
    assert_eq!(
        [busy(0.0, 1.9), busy(2.1, 3.9), busy(4.1, 6.0)],
        [true, false, true]
    );
    assert!(results.total("drops") > 0 && results.total("retransmissions") > 0);
    assert!(results.bits(["spine2:8", ""], "tx_gbps", 6.1, 9.1) / 3e6 <= 25.1);
}

#[test]
fn infiniband_routes_round_a_failed_spine_too() {
    let simulator = crossing(
        "link = 'ib'\nuplink = [{ between = ['leaf[1-2]', 'spine[1-2]'] }]
        event = [{ at = '20us', port = 'spine1:all', fault.down = true }]",
    );
    assert!(simulator.run("").all_finished().total("retransmissions") > 0);
}

#[test]
fn flows_survive_every_fault_of_a_cable_and_fail_once_it_is_cut() {
    let simulator = crossing(
        "uplink = [{ between = ['leaf1', 'leaf2'] }]
        port.'leaf1:8'.fault = { loss = '1%', duplicate = '1%', reorder = '1%', corrupt = '1%' }",
    );
    for layer in ["roce", "ib"] {
        let results = simulator
            .run(&format!("--set link={layer} --set workload.mtu=1024"))
            .all_finished();
        assert!(results.total("retransmissions") > 0);
    }
    let results =
        simulator.run("--set \"event=[{ at = '0', port = 'leaf1:8', fault.down = true }]\"");
    assert_eq!(results.summary["workloads"][0]["failed"], 1024);
    assert_eq!(results.summary["workloads"][0]["failure"], "retry exceeded");
}
