// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rate and delay.

use std::time::Duration;

use cnuas_switch::{DropReason, PortId, CATCH_UP, STALL_TIMEOUT, TICK};
use cnuas_wire::Layer;
use serde_json::json;

use crate::net::{assert_near, Net, MS};

const LAYERS: [Layer; 2] = [Layer::Ethernet, Layer::InfiniBand];

/// The Mbit/s that reach port 1 from a host that sends all the time.
fn measure(net: &mut Net, time: Duration) -> u64 {
    net.flood(0, 1, 0);
    let before = net.counters(1).tx_bytes;
    net.run(time);
    (net.counters(1).tx_bytes - before) * 8 / u64::try_from(time.as_micros()).unwrap()
}

#[test]
fn a_rate_holds_in_each_direction_on_both_layers() {
    for (layer, port) in LAYERS.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        for (rate, time) in [(1, 5000 * MS), (100, 50 * MS), (10_000, 3 * MS)] {
            let mut net = Net::star(layer, 2);
            net.shape(port, json!({"rate": format!("{rate}Mbit")}));
            net.flood(0, 1, 0);
            let before = net.counters(1).tx_bytes;
            net.run(time);
            let micros = u64::try_from(time.as_micros()).unwrap();
            assert_near((net.counters(1).tx_bytes - before) * 8, rate * micros, 4);
            assert_eq!(net.all_drops(), 0);
        }
    }
}

#[test]
fn a_rate_holds_although_wakes_are_late() {
    for port in [0, 1] {
        let mut net = Net::star(Layer::Ethernet, 2);
        net.shape(port, json!({"rate": "500Mbit"}));
        net.lateness = [MS / 50; 40].into();
        net.lateness.extend([12 * MS, MS / 50, 3 * MS]);
        assert_near(measure(&mut net, 400 * MS), 500, 3);
    }
}

#[test]
fn a_silence_earns_no_burst() {
    for port in [0, 1] {
        let mut net = Net::star(Layer::Ethernet, 2);
        net.shape(port, json!({"rate": "1Gbit"}));
        net.lateness = [20 * MS].into();
        net.send(0, 1, 2);
        net.run(2 * CATCH_UP);
        net.lateness.clear();
        assert_near(measure(&mut net, 4 * MS), 1000, 3);
    }
}

#[test]
fn a_fast_stream_is_moved_in_batches_and_an_idle_link_sleeps() {
    let mut net = Net::star(Layer::Ethernet, 2);
    net.shape(1, json!({"rate": "10Gbit", "delay": "1ms"}));
    net.turns = 0;
    measure(&mut net, 50 * TICK);
    assert!(net.turns < 60, "{} turns", net.turns);
    net.host_mut(0).endless = None;
    net.run(5 * MS);
    assert_eq!(net.deadline(), None);
}

#[test]
fn a_frame_takes_its_length_and_the_delay_in_each_direction() {
    for (layer, (from, to)) in LAYERS
        .into_iter()
        .flat_map(|it| [(it, (0, 1)), (it, (1, 0))])
    {
        let mut net = Net::star(layer, 2);
        net.shape(0, json!({"rate": "8Mbit", "delay": "2ms"}));
        let start = net.now;
        net.send(from, to, 1);
        net.run(10 * MS);
        let (time, frame) = &net.host(to).inbox[0];
        assert_eq!(
            *time - start,
            2 * MS + Duration::from_micros(frame.len() as u64)
        );
    }
}

#[test]
fn a_delay_does_not_lower_the_rate() {
    let mut net = Net::star(Layer::Ethernet, 2);
    for port in [0, 1] {
        net.shape(port, json!({"rate": "1Gbit", "delay": "10ms"}));
    }
    measure(&mut net, 21 * MS);
    assert_near(measure(&mut net, 10 * MS), 1000, 3);
}

#[test]
fn a_late_wake_fills_no_buffer_that_the_link_would_have_emptied() {
    for delay in [None, Some("5ms"), Some("80ms")] {
        let mut net = Net::star(Layer::Ethernet, 2);
        net.shape(0, json!({"rate": "500Mbit", "delay": delay}));
        net.shape(1, json!({"rate": "1Gbit", "buffer": "16KiB"}));
        net.lateness = [MS / 50, MS / 50, 4 * MS].into();
        net.send(0, 1, 200);
        net.run(120 * MS);
        assert_eq!(net.host_mut(1).serials(), Vec::from_iter(0..200));
    }
}

#[test]
fn clearing_a_link_loses_and_reorders_nothing() {
    let mut net = Net::star(Layer::Ethernet, 2);
    for port in [0, 1] {
        net.shape(port, json!({"rate": "100Mbit", "delay": "2ms"}));
    }
    net.send(0, 1, 200);
    net.run(6 * MS);
    (0..2).for_each(|port| net.shape(port, json!({})));
    net.run(6 * MS);
    assert_eq!(net.host_mut(1).serials(), Vec::from_iter(0..200));
}

#[test]
fn a_slow_link_is_no_stall_but_a_peer_that_stops_reading_is() {
    let mut net = Net::star(Layer::Ethernet, 2);
    net.shape(1, json!({"rate": "1Mbit", "delay": "1s"}));
    measure(&mut net, 3000 * MS);
    assert_eq!(net.all_drops(), 0);

    net.host_mut(1).is_reading = false;
    net.host_mut(0).endless = None;
    net.run(STALL_TIMEOUT + 40 * MS);
    assert!(net.switch(0).status(PortId(1)).stalled);
    assert!(net.drops(1, DropReason::Stalled) > 64);
    assert!(net.switch(0).can_receive(PortId(0)));
    assert_eq!(net.deadline(), None);

    net.host_mut(1).is_reading = true;
    net.send(0, 1, 1);
    net.run(1100 * MS);
    assert_eq!(net.host_mut(1).serials(), [0]);
}
