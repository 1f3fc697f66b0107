// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Results that can be worked out by hand.

use std::collections::BTreeSet;

use crate::simulator::{assert_near, number, Simulator};

/// The bytes of a data packet apart from its payload, and those of an acknowledgement.
const LAYERS: [(&str, f64, f64); 2] = [("roce", 58.0, 62.0), ("ib", 26.0, 30.0)];

#[test]
fn one_flow_takes_its_serialisation_and_its_delays() {
    let simulator = Simulator::of(
        "cable = { rate = '40Gbit', delay = '500ns' }
        switch = [{ name = 's[1-3]' }]
        uplink = [{ between = ['s1', 's2'] }, { between = ['s2', 's3'] }]
        host = [{ switch = 's1' }, { switch = 's3' }]
        workload = [{ pattern = 'flow' }]",
    );
    let (links, delay, microseconds) = (4.0, 0.5, |bytes: f64| bytes * 8.0 / 40e3);
    for (layer, headers, acknowledgement) in LAYERS {
        for (size, mtu) in [(64.0, 1024.0), (65_536.0, 1024.0), (8_388_608.0, 4096.0)] {
            let options =
                format!("--set link={layer} --set workload.size={size} --set workload.mtu={mtu}");
            let results = simulator.run(&options).all_finished();
            // The first link carries all packets, and each later one adds the time of one more. A
            // write's first packet has 16 more bytes, and the flow's last has 4.
            let all = size + f64::ceil(size / mtu) * headers + 20.0;
            let one = f64::min(size, mtu) + headers + 20.0;
            let delivery = microseconds(all + (links - 1.0) * one) + links * delay;
            assert_near(number(&results.flows[0]["delivery_us"]), delivery, 1.0);
            let completion = delivery + links * (microseconds(acknowledgement) + delay);
            assert_near(number(&results.flows[0]["fct_us"]), completion, 1.0);
        }
    }
}

#[test]
fn a_ring_allreduce_is_close_to_its_bound() {
    let (hosts, vector) = (16.0, f64::from(64 << 20));
    // Each host sends 2(n - 1) parts of the vector, and the bound counts only their payload.
    let bound = 2.0 * (hosts - 1.0) * (vector / hosts) * 8.0 / 100e3;
    for (layer, ..) in LAYERS {
        let words =
            format!("fat-tree --simulated --link {layer} --workload ring-allreduce --size 64MiB");
        let results = Simulator::generated(&words).run("").all_finished();
        let time = number(&results.summary["workloads"][0]["elapsed_us"]);
        assert!(time > bound);
        assert_near(time, bound, 5.0);
    }
}

#[test]
fn ecmp_collides_as_often_as_throwing_flows_at_spines_would() {
    // The chances that eight throws at eight spines hit up to 4 of them, 5, 6, or more.
    let ways = [
        8.0 + 7112.0 + 324_576.0 + 2_857_680.0,
        7_056_000.0,
        5_362_560.0,
        1_128_960.0 + 40_320.0,
    ];
    let example = std::fs::read_to_string(cnuas_tests::checkout("examples/ecmp.toml")).unwrap();
    let workload = &example[example.find("[[workload]]").unwrap()..];
    let simulator = Simulator::of(&(example.clone() + &workload.repeat(199)));
    let mut seen = [0.0; 4];
    for seed in 0..10 {
        for paths in simulator
            .run(&format!("--seed {seed} --set workload.size=1"))
            .paths()
            .chunks(8)
        {
            let spines = BTreeSet::from_iter(paths.iter().map(|path| path[1])).len();
            seen[spines.clamp(4, 7) - 4] += 1.0;
        }
    }
    let expected = ways.map(|ways: f64| 2000.0 * ways / 8_f64.powi(8));
    let chi_squared: f64 = seen
        .iter()
        .zip(expected)
        .map(|(seen, expected)| (seen - expected).powi(2) / expected)
        .sum();
    println!("{seen:?} against {expected:.0?}: χ² = {chi_squared:.2}");
    // With 3 degrees of freedom, a true hash exceeds this for one set of seeds in a hundred.
    assert!(chi_squared < 11.34);
}

#[test]
fn flows_that_share_a_spine_share_its_rate() {
    let results = Simulator::of_example("ecmp").run("").all_finished();
    let (paths, alone) = (results.paths(), f64::from(2048 * 4154) * 8.0 / 100e3);
    let sharers = Vec::from_iter(
        paths
            .iter()
            .map(|own| paths.iter().filter(|&it| it == own).count()),
    );
    assert!(sharers.contains(&1) && sharers.contains(&2));
    for (flow, sharers) in results.flows.iter().zip(sharers) {
        assert_near(number(&flow["fct_us"]), sharers as f64 * alone, 2.0);
    }
}

#[test]
fn random_flows_have_the_load_and_the_sizes_that_were_asked_for() {
    let results = Simulator::of_example("failing-spine")
        .run("--set 'event=[]'")
        .all_finished();
    let sizes = Vec::from_iter(results.flows.iter().map(|it| number(&it["bytes"])));
    assert_near(
        sizes.iter().sum::<f64>() * 8.0 / 10e-3,
        32.0 * 0.25 * 100e9,
        10.0,
    );
    for (size, share) in [(4000.0, 0.5), (32_000.0, 0.8), (256_000.0, 0.95)] {
        let smaller = sizes.iter().filter(|&&it| it <= size).count();
        assert_near(smaller as f64 / sizes.len() as f64, share, 3.0);
    }
}
