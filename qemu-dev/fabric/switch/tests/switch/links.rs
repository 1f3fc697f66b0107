// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Modes, link changes, settings and the tap.

use std::cell::RefCell;
use std::iter;
use std::rc::Rc;

use cnuas_switch::{DropReason, FrameDirection, LinkPeer, PeerKind, PortId, Switch};
use cnuas_wire::{Kind, Layer, Time};
use serde_json::{from_value, json, Value};

use crate::frames::serial_of;
use crate::net::{Net, MS};

const PORT: PortId = PortId(0);

fn configure(switch: &mut Switch, settings: Value) {
    switch
        .configure(PORT, &from_value(settings).unwrap(), Time::ZERO)
        .unwrap();
}

/// The `up` and `enabled` of each link change that the switch reports.
fn changes(switch: &mut Switch) -> Vec<(bool, bool)> {
    let changes = iter::from_fn(|| switch.next_link_change());
    changes.map(|(_, link)| (link.up, link.enabled)).collect()
}

#[test]
fn the_layer_is_the_modes_or_else_the_peers() {
    let (eth, ib) = (Layer::Ethernet, Layer::InfiniBand);
    for (mode, announces, layer, up) in [
        ("AUTO", None, eth, true),
        ("AUTO", Some(ib), ib, true),
        ("STRICT_IB", None, ib, true),
        ("STRICT_IB", Some(eth), ib, false),
        ("STRICT_ETH", Some(ib), eth, false),
    ] {
        let (mut switch, kind) = (Switch::new(1), PeerKind::Switch);
        configure(&mut switch, json!({ "mode": mode }));
        switch.set_peer(
            PORT,
            Some(LinkPeer {
                announces,
                ..kind.into()
            }),
            Time::ZERO,
        );
        let link = switch.link(PORT);
        assert_eq!(
            (link.layer, link.up, switch.status(PORT).mismatched),
            (layer, up, !up)
        );
    }
}

#[test]
fn the_peer_hears_of_every_outage_and_whose_doing_it_was() {
    let mut switch = Switch::new(1);
    switch.set_link(PORT, true);
    assert_eq!(changes(&mut switch), [(true, true)]);
    switch.set_link(PORT, true);
    configure(&mut switch, json!({"mode": "AUTO", "pfc": [1]}));
    assert_eq!(changes(&mut switch), []);

    for down in [true, false, true, false] {
        configure(&mut switch, json!({"fault": {"down": down}}));
    }
    assert_eq!(changes(&mut switch), [(false, false), (true, true)]);
    switch.set_link(PORT, false);
    switch.set_link(PORT, true);
    assert_eq!(changes(&mut switch), [(false, true), (true, true)]);
    configure(&mut switch, json!({"mode": "STRICT_IB"}));
    assert_eq!(changes(&mut switch), [(false, true), (true, true)]);

    configure(&mut switch, json!({"shaping": {"rate": "1Gbit"}}));
    assert_eq!(
        switch.next_link_change().unwrap().1.rate(),
        Some(1_000_000_000)
    );
}

#[test]
fn a_pulled_cable_loses_what_was_on_it() {
    let mut net = Net::star(Layer::Ethernet, 2);
    net.shape(1, json!({"delay": "5ms"}));
    net.send(0, 1, 3);
    net.send(1, 0, 2);
    net.run(MS);
    net.configure(1, json!({"fault": {"down": true}}));
    net.configure(1, json!({"fault": {}}));
    net.run(10 * MS);
    assert_eq!(net.drops(1, DropReason::LinkDown), 5);
    assert!(net.hosts().all(|host| net.host(host).inbox.is_empty()));
}

#[test]
fn settings_change_by_the_group_or_not_at_all() {
    let mut switch = Switch::new(1);
    configure(
        &mut switch,
        json!({"pfc": [3], "shaping": {"rate": "1Gbit"}}),
    );
    configure(&mut switch, json!({"shaping": {"delay": "1ms"}}));
    let settings = switch.settings(PORT);
    let report = serde_json::to_value(&settings).unwrap();
    assert_eq!(report["pfc"], json!([3]));
    assert_eq!(
        report["shaping"],
        json!({"rate": null, "delay": "1ms", "buffer": null})
    );

    let wrong = from_value(json!({"pfc": [], "ets": {"weights": [1]}})).unwrap();
    assert!(switch.configure(PORT, &wrong, Time::ZERO).is_err());
    assert!(switch.configure(PortId(1), &settings, Time::ZERO).is_err());
    assert_eq!(switch.settings(PORT), settings);
}

#[test]
fn the_tap_sees_frames_at_the_switchs_end_of_each_cable() {
    let mut net = Net::star(Layer::Ethernet, 2);
    (0..2).for_each(|port| net.shape(port, json!({"delay": "1ms"})));
    let (seen, start) = (Rc::new(RefCell::new(Vec::new())), net.now);
    let log = seen.clone();
    net.switch_mut(0).set_tap(Some(Box::new(move |it| {
        log.borrow_mut()
            .push((it.time - start, it.port, it.way, serial_of(it.frame)));
    })));
    net.lateness = [MS / 2].into();
    net.send(0, 1, 1);
    net.run(5 * MS);
    let sighting = |port, way| (MS, Some(PortId(port)), way, Some(0));
    assert_eq!(
        *seen.borrow(),
        [
            sighting(0, FrameDirection::In),
            sighting(1, FrameDirection::Out)
        ]
    );
}

#[test]
fn the_tap_sees_the_manager_ask_its_own_switch() {
    let mut net = Net::star(Layer::InfiniBand, 1);
    let seen = Rc::new(RefCell::new(Vec::new()));
    let log = seen.clone();
    net.switch_mut(0).set_tap(Some(Box::new(move |it| {
        log.borrow_mut().push((it.port, it.way, it.frame.kind()));
    })));
    net.manager_mut().sweep();
    net.run(100 * MS);
    let own = |way| (None, way, Kind::InfiniBand);
    assert_eq!(
        seen.borrow()[..2],
        [own(FrameDirection::In), own(FrameDirection::Out)]
    );
    assert!(seen
        .borrow()
        .contains(&(Some(PORT), FrameDirection::Out, Kind::InfiniBand)));
}
