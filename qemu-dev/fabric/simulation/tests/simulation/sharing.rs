// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rate limits, and how priorities share a link.

use std::time::Duration;

use cnuas_simulation::addressing::Addressing;
use cnuas_simulation::connection::Path;
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::streams::{utilisation, Streams};
use cnuas_simulation::verbs::{sge, wqe, OK};
use cnuas_uapi::abi::*;
use cnuas_wire::{Layer, Service};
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
            fabric.configure(fabric.host_ports[limited], json!({ "shaping": shaping }));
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

/// Posts `count` writes of 16 KiB towards a port of `rate`. Returns the first error or `OK`, and how many packets were sent
/// again.
fn write_slowly(layer: Layer, rate: &str, timeout: u8, count: u32) -> (u32, u64) {
    let mut fabric = Fabric::new(layer, &[2]);
    fabric.configure(fabric.host_ports[1], json!({ "shaping": { "rate": rate } }));
    let mut path = Path::new(Addressing::on(layer)[0]);
    path.attributes.timeout = timeout;
    let [mut qp, _] = fabric.connect([0, 1], Service::Rc, &path);
    for _ in 0..count {
        fabric
            .host_mut(0)
            .send(&mut qp, 0, wqe(CNUAS_WR_RDMA_WRITE), &[sge(0, 16 << 10)]);
    }
    let has_ended = |fabric: &mut Fabric| fabric.host(0).cq.pending() == count;
    assert!(fabric.run_until(Duration::from_secs(60), has_ended));
    let mut completions = fabric.host_mut(0).poll(&mut qp).into_iter();
    let status = completions.find(|it| it.1 != OK).map_or(OK, |it| it.1);
    let streams = Streams::on(fabric);
    assert_eq!(streams.drops(), 0);
    (status, streams.retransmissions())
}

/// The timer runs from when a packet leaves its adapter, so time in the switch's queue counts.
#[test]
fn a_slow_lossless_link_causes_retries_unless_the_timeout_outlasts_its_queue() {
    for layer in LAYERS {
        // One write takes 133 ms at 1 Mbit/s. Timeouts of 14 and 18 are 67 ms and 1.07 s.
        let (status, retransmissions) = write_slowly(layer, "1Mbit", 14, 1);
        assert!(status == OK && retransmissions > 0);
        let (status, _) = write_slowly(layer, "1Mbit", 14, 32);
        assert_eq!(status, CNUAS_WC_RETRY_EXC_ERR);
        assert_eq!(write_slowly(layer, "1Mbit", 18, 32), (OK, 0));
        assert_eq!(write_slowly(layer, "10Mbit", 14, 32), (OK, 0));
    }
}

#[test]
fn a_switch_port_splits_its_rate_by_its_weights() {
    let mut fabric = Fabric::new(Layer::Ethernet, &[3]);
    let settings = json!({ "shaping": { "rate": "1Gbit" }, "ets": { "weights": [70, 0, 0, 30] } });
    fabric.configure(fabric.host_ports[0], settings);
    check_split(fabric, [1, 2]);
}

#[test]
fn an_adapter_splits_its_link_by_its_weights() {
    let mut fabric = Fabric::new(Layer::Ethernet, &[2]);
    fabric.configure(
        fabric.host_ports[1],
        json!({ "shaping": { "rate": "1Gbit" } }),
    );
    let ets = cnuas_ets {
        priority_class: [0, 1, 2, 3, 4, 5, 6, 7],
        algorithm: [CNUAS_ETS_SHARED as u8; 8],
        bandwidth: [70, 0, 0, 30, 0, 0, 0, 0],
    };
    fabric
        .host_mut(1)
        .driver
        .run(CNUAS_CMD_SET_ETS, ets)
        .unwrap();
    check_split(fabric, [1, 1]);
}
