// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rate limits, and how priorities share a link.

use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::streams::{utilisation, Streams};
use cnuas_uapi::abi::*;
use cnuas_wire::Layer;
use serde_json::json;

use crate::{time_of, LAYERS};

/// Two streams into host 0, at the priorities 0 and 3, should get 70% and 30% of a gigabit.
fn check_split(fabric: Fabric, senders: [usize; 2]) {
    const RATE: u64 = 1_000_000_000;
    let mut streams = Streams::on(fabric);
    streams.add(senders[0], 0, 0);
    streams.add(senders[1], 0, 3);
    streams.measure(time_of(100, RATE));
    let rates = streams.measure(time_of(800, RATE));
    let shares = [0, 1].map(|stream| 100.0 * utilisation(&rates[stream..=stream], RATE));
    println!("ETS from hosts {senders:?}: {shares:.1?}%");
    assert!((shares[0] - 70.0).abs() < 5.0 && (shares[1] - 30.0).abs() < 5.0);
}

#[test]
fn a_rate_limit_holds_in_each_direction() {
    for layer in LAYERS {
        for (rate, limited) in [
            (10_000_000, 0),
            (100_000_000, 1),
            (1_000_000_000, 0),
            (10_000_000_000, 1),
        ] {
            let mut fabric = Fabric::new(layer, &[2]);
            let shaping = json!({ "rate": u64::to_string(&rate) });
            fabric.configure(fabric.plugs[limited], json!({ "shaping": shaping }));
            let mut streams = Streams::on(fabric);
            streams.add(0, 1, 0);
            streams.measure(time_of(50, rate));
            let filled = utilisation(&streams.measure(time_of(400, rate)), rate);
            println!("{layer:?}, {rate} bit/s on port {limited}: {filled:.3} of that");
            assert!((filled - 1.0).abs() < 0.05);
            assert_eq!((streams.drops(), streams.retransmissions()), (0, 0));
        }
    }
}

#[test]
fn a_switch_port_splits_its_rate_by_its_weights() {
    let mut fabric = Fabric::new(Layer::Ethernet, &[3]);
    let settings = json!({ "shaping": { "rate": "1Gbit" }, "ets": { "weights": [70, 0, 0, 30] } });
    fabric.configure(fabric.plugs[0], settings);
    check_split(fabric, [1, 2]);
}

#[test]
fn an_adapter_splits_its_link_by_its_weights() {
    let mut fabric = Fabric::new(Layer::Ethernet, &[2]);
    fabric.configure(fabric.plugs[1], json!({ "shaping": { "rate": "1Gbit" } }));
    let ets = cnuas_ets {
        priority_class: [0, 1, 2, 3, 4, 5, 6, 7],
        algorithm: [CNUAS_ETS_SHARED as u8; 8],
        bandwidth: [70, 0, 0, 30, 0, 0, 0, 0],
    };
    fabric.hosts[1].driver.run(CNUAS_CMD_SET_ETS, ets).unwrap();
    check_split(fabric, [1, 1]);
}
