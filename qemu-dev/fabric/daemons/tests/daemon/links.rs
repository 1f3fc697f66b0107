// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Announcements, cables between switches, and bare frames.

use cnuas_management_protocol::{
    Layer, LinearEntry, LinkPeer, LinkState, ManagerState, PortAttachment, PortState,
};
use cnuas_wire::infiniband::FlowControl;
use serde_json::json;

use crate::{assert_joined, frame, wait_until, Daemon, BROADCAST};

const UPLINK: u8 = 8;

fn two_switches() -> [Daemon; 2] {
    let [a, b] = [Daemon::start(), Daemon::start()];
    a.client
        .connect(UPLINK, &b.dir.port_socket(UPLINK))
        .unwrap();
    wait_for_uplink([&a, &b], LinkState::Up, Layer::Ethernet);
    [a, b]
}

#[track_caller]
fn wait_for_uplink(switches: [&Daemon; 2], link: LinkState, layer: Layer) {
    for switch in switches {
        switch.wait_for_link(UPLINK, link, layer);
        wait_until(|| switch.port(UPLINK).peer == Some(LinkPeer::Switch));
    }
}

#[test]
fn announcements_are_as_the_manual_has_them() {
    let daemon = Daemon::start();
    daemon.configure(0, json!({"shaping": {"rate": "1Gbit"}}));
    let cable = daemon.dial(0);
    let announcement = |side: [u8; 4], restarts: u32, rate: u64| {
        let header = [1, 4, 0, 0];
        [
            &header,
            &side,
            &restarts.to_be_bytes(),
            &rate.to_be_bytes()[..],
        ]
        .concat()
    };
    let wait_for_credits = || {
        let message = cable.receive_message().unwrap();
        let credits = message.strip_prefix(&[1, 3, 0, 0]);
        credits.is_some_and(|it| FlowControl::parse(it).unwrap().init)
    };

    cable.send_message(&announcement([0, 2, 1, 0], 0, 0));
    let answer = cable.receive_message().unwrap();
    assert_eq!(answer, announcement([1, 0, 1, 0], 0, 1_000_000_000));
    assert!((0..8).all(|_| wait_for_credits()));
    let port = daemon.port(0);
    assert_eq!(
        (port.layer, port.peer),
        (Layer::InfiniBand, Some(LinkPeer::Adapter))
    );

    // The peer has restarted the link so briefly that only its count of restarts shows it.
    cable.send_message(&announcement([0, 2, 1, 0], 1, 0));
    while !wait_for_credits() {}

    daemon.configure(0, json!({"fault": {"down": true}}));
    while !cable
        .receive_message()
        .unwrap()
        .starts_with(&[1, 4, 0, 0, 1, 0, 0])
    {}
}

#[test]
fn a_cable_comes_back_when_the_other_switch_does() {
    let [a, mut b] = two_switches();
    let station = a.plug(0);
    assert_joined(&station, &b.plug(0));
    assert_eq!(a.port(UPLINK).holds, PortAttachment::Cable);

    b.restart(&["--ports", "1"]);
    a.wait_for_link(UPLINK, LinkState::Down, Layer::Ethernet);
    a.wait_for_problem("No such file");
    b.restart(&[]);
    wait_for_uplink([&a, &b], LinkState::Up, Layer::Ethernet);
    assert_joined(&station, &b.plug(0));
    assert_eq!(a.client.status().unwrap().problems, []);

    a.client.detach(UPLINK).unwrap();
    b.wait_for_link(UPLINK, LinkState::Down, Layer::Ethernet);
    a.plug(UPLINK);
}

#[test]
fn either_end_of_a_cable_sets_its_layer_and_its_state() {
    let [a, b] = two_switches();
    for (one, other) in [(&a, &b), (&b, &a)] {
        one.configure(UPLINK, json!({"fault": {"down": true}}));
        wait_for_uplink([&a, &b], LinkState::Down, Layer::Ethernet);
        one.configure(UPLINK, json!({"fault": {}, "mode": "STRICT_IB"}));
        wait_for_uplink([&a, &b], LinkState::Up, Layer::InfiniBand);

        other.configure(UPLINK, json!({"mode": "STRICT_ETH"}));
        for switch in [one, other] {
            switch.wait_for_problem("insists on Ethernet");
            assert_eq!(switch.port(UPLINK).link, LinkState::Down);
        }
        for switch in [one, other] {
            switch.configure(UPLINK, json!({"mode": "AUTO"}));
        }
        wait_for_uplink([&a, &b], LinkState::Up, Layer::Ethernet);
    }
    assert_joined(&a.plug(0), &b.plug(0));
    a.wait_for_state('S');
}

#[test]
fn two_managers_elect_a_master_over_a_cable_and_it_routes_to_both_switches() {
    let [a, b] = two_switches();
    let settings = |value| serde_json::from_value(value).unwrap();
    b.client
        .configure_manager(&settings(json!({"priority": 9})))
        .unwrap();
    a.configure(UPLINK, json!({"mode": "STRICT_IB"}));
    let states = || [&a, &b].map(|switch| switch.client.manager().unwrap().state);
    wait_until(|| states() == [ManagerState::Standby, ManagerState::Master]);
    wait_until(|| a.port(UPLINK).infiniband.unwrap().state == PortState::Active);
    wait_until(|| a.client.lft().unwrap().linear.len() == 2);

    let [near, far] = [&a, &b].map(|switch| switch.client.lft().unwrap());
    for (to, ib_port) in [(&near, 0), (&far, UPLINK + 1)] {
        let lid = to.lid.unwrap();
        assert!(near.linear.contains(&LinearEntry { lid, ib_port }));
    }
    let before = b.client.manager().unwrap();
    assert_eq!(before.master_lid, far.lid);
    b.client.sweep().unwrap();
    wait_until(|| b.client.manager().unwrap().sweeps > before.sweeps);
    assert_eq!(b.client.manager().unwrap().switches, 2);

    b.client
        .configure_manager(&settings(json!({"enabled": false})))
        .unwrap();
    assert!(b
        .client
        .sweep()
        .unwrap_err()
        .to_string()
        .contains("turned off"));
    assert_eq!(states()[1], ManagerState::Off);
}

#[test]
fn a_second_cable_is_blocked_and_a_broadcast_arrives_once() {
    let [a, b] = two_switches();
    b.client.connect(9, &a.dir.port_socket(9)).unwrap();
    wait_until(|| {
        let ports = [&a, &b].map(|switch| switch.client.ports().unwrap());
        ports.iter().flatten().any(|port| port.blocked)
    });
    let stations = [a.plug(0), b.plug(0)];
    let frames = [b"first", b"later"].map(|payload| frame(0, BROADCAST, payload));
    for frame in &frames {
        stations[0].send(frame);
        assert_eq!(&stations[1].receive().unwrap(), frame);
    }
}

#[test]
fn a_bare_port_has_no_header() {
    let daemon = Daemon::start();
    let socket = daemon.client.bare(0).unwrap().socket;
    assert_eq!(socket, daemon.dir.port_socket(0));
    let (bare, framed) = (daemon.plug(0), daemon.plug(1));
    bare.send_message(&frame(0, 1, &[0; 9203]));
    bare.send_message(&frame(0, 1, b"there"));
    assert_eq!(framed.receive().unwrap(), frame(0, 1, b"there"));
    assert_eq!(daemon.drops(0, "too_long"), 1);
    framed.send(&frame(1, 0, b"back"));
    assert_eq!(bare.receive_message().unwrap(), frame(1, 0, b"back"));

    daemon.client.detach(0).unwrap();
    assert_eq!(bare.receive_message(), None);
    assert_joined(&daemon.plug(0), &framed);
}

#[test]
fn a_bare_infiniband_port_needs_no_credits() {
    let daemon = Daemon::start();
    daemon.client.bare(0).unwrap();
    daemon.configure(0, json!({"mode": "STRICT_IB"}));
    let bare = daemon.plug(0);
    // The subnet manager's first request: 256 bytes on VL15, plus headers and CRCs.
    let question = bare.receive_message().unwrap();
    assert_eq!((question[0], question.len()), (0xf0, 290));
    bare.send_message(&question);
    wait_until(|| daemon.port(0).counters.rx_frames == 1);
    assert_eq!(daemon.drops(0, "wrong_layer"), 0);
}
