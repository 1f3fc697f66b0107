// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A subnet of two switches, with two hosts on each and an uplink of a gigabit.

use std::collections::BTreeSet;

use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::streams::{utilisation, Streams};
use cnuas_wire::{Layer, Lid, Time};
use serde_json::json;

use crate::time_of;

const UPLINK: u64 = 1_000_000_000;

fn two_racks() -> Fabric {
    let mut fabric = Fabric::new(Layer::InfiniBand, &[2, 2]);
    let uplink = fabric.uplinks().next().unwrap();
    fabric.configure(uplink, json!({ "shaping": { "rate": UPLINK.to_string() } }));
    fabric
}

#[test]
fn the_subnet_comes_up_with_routes_to_every_lid() {
    let fabric = two_racks();
    println!("two racks are active after {:?}", fabric.now() - Time::ZERO);
    let hosts = fabric
        .hosts()
        .map(|host| host.driver.nic.summary().lid.unwrap());
    let lids: BTreeSet<Lid> = hosts
        .chain(fabric.switches().map(|it| it.agent().lid()))
        .collect();
    assert_eq!(lids.len(), 6);
    for switch in fabric.switches() {
        assert_eq!(
            BTreeSet::from_iter(switch.agent().forwarding().routes().map(|(lid, _)| lid)),
            lids
        );
    }
}

#[test]
fn virtual_lanes_share_the_uplink_without_loss() {
    let mut streams = Streams::on(two_racks());
    for (from, to, level) in [(0, 2, 0), (0, 3, 1), (1, 2, 4), (1, 3, 7)] {
        streams.add(from, to, level);
    }
    streams.measure(time_of(100, UPLINK));
    let rates = streams.measure(time_of(800, UPLINK));
    let shares = Vec::from_iter(rates.iter().map(|&rate| utilisation(&[rate], UPLINK)));
    println!("four lanes fill {shares:.3?} of the uplink");
    assert!(shares.iter().all(|share| (share - 0.25).abs() < 0.03));
    assert_eq!((streams.drops(), streams.retransmissions()), (0, 0));
    let uplink = streams
        .fabric
        .counters(streams.fabric.uplinks().next().unwrap());
    let busy = (0..8).filter(|&lane| uplink.priorities.0[lane].tx_frames > 0);
    assert_eq!(Vec::from_iter(busy), [0, 1, 4, 7]);
}

/// The fraction of the uplink that a stream at service `level` gets, while a very slow port backs
/// VL0 up.
fn share_beside_a_blocked_lane(level: u8) -> f64 {
    let mut streams = Streams::on(two_racks());
    streams.add(0, 2, 0);
    streams.add(0, 3, level);
    let crawling = streams.fabric.host_ports[2];
    streams
        .fabric
        .configure(crawling, json!({ "shaping": { "rate": "10Mbit" } }));
    streams.measure(time_of(600, UPLINK));
    let rates = streams.measure(time_of(600, UPLINK));
    assert_eq!(streams.drops(), 0);
    utilisation(&rates[1..], UPLINK)
}

#[test]
fn a_blocked_lane_holds_up_only_itself() {
    let [same, other] = [0, 1].map(share_beside_a_blocked_lane);
    println!("a stream gets {same:.3} of the uplink on the blocked lane, {other:.3} on another");
    assert!(same < 0.1 && other > 0.95);
}
