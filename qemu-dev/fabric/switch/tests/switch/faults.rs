// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Loss, duplication, reordering and corruption.

use cnuas_switch::{DropReason, REORDER_TIMEOUT};
use cnuas_wire::{Frame, Layer, Opcode};
use serde_json::{json, Value};

use crate::frames::Flow;
use crate::net::{assert_near, Net, MS};

const COUNT: u32 = 1000;

/// The frames of host 0 that reach host 1, with `fault` on `port`.
fn survivors(layer: Layer, port: u8, fault: &Value) -> (Net, Vec<u32>) {
    let mut net = Net::star(layer, 2);
    net.configure(port, json!({ "fault": fault }));
    let flow = net.flow(0, 1).sized(512);
    net.host_mut(0).send(flow, COUNT);
    net.run(20 * MS);
    assert!(net.host_mut(0).outbox.is_empty(), "the sender is stuck");
    let serials = net.host_mut(1).serials();
    (net, serials)
}

fn on_each_link(fault: Value, check: impl Fn(&Net, u8, Vec<u32>)) {
    for layer in [Layer::Ethernet, Layer::InfiniBand] {
        for port in [0, 1] {
            let (net, serials) = survivors(layer, port, &fault);
            check(&net, port, serials);
        }
    }
}

#[test]
fn lost_frames_are_counted_and_cost_no_credit() {
    on_each_link(json!({"loss": "50%"}), |net, port, serials| {
        let lost = net.drops(port, DropReason::FaultLoss);
        assert_near(lost, 500, 10);
        assert_eq!(serials.len() as u64 + lost, u64::from(COUNT));
        assert!(serials.is_sorted());
    });
}

#[test]
fn duplicates_follow_their_originals_and_cost_no_credit() {
    on_each_link(json!({"duplicate": "50%"}), |net, port, mut serials| {
        let duplicated = net.counters(port).duplicated;
        assert_near(duplicated, 500, 10);
        assert_eq!(serials.len() as u64, u64::from(COUNT) + duplicated);
        serials.dedup();
        assert_eq!(serials, Vec::from_iter(0..COUNT));
    });
}

#[test]
fn a_reordered_frame_changes_places_with_the_next() {
    on_each_link(json!({"reorder": "10%"}), |net, port, mut serials| {
        let swaps = serials.windows(2).filter(|it| it[0] > it[1]).count() as u64;
        assert_near(swaps, 91, 25);
        assert_near(swaps, net.counters(port).reordered, 5);
        assert!(serials
            .iter()
            .zip(0..)
            .all(|(serial, place)| serial.abs_diff(place) <= 1));
        serials.sort_unstable();
        assert_eq!(serials, Vec::from_iter(0..COUNT));
    });
}

#[test]
fn a_frame_that_nothing_overtakes_is_only_late() {
    let mut net = Net::star(Layer::Ethernet, 2);
    net.configure(0, json!({"fault": {"reorder": "100%"}}));
    let start = net.now;
    net.send(0, 1, 1);
    net.run(10 * MS);
    assert_eq!(net.host(1).inbox[0].0 - start, REORDER_TIMEOUT);
}

#[test]
fn corrupted_frames_fail_their_checks() {
    on_each_link(json!({"corrupt": "50%"}), |net, port, serials| {
        let corrupted = net.counters(port).corrupted;
        assert_near(corrupted, 500, 10);
        // RoCE's ICRC leaves out a few bytes, which routers change.
        assert_near(u64::from(COUNT) - serials.len() as u64, corrupted, 3);
    });
    let (net, _) = survivors(Layer::InfiniBand, 0, &json!({"corrupt": "50%"}));
    assert_eq!(net.drops(0, DropReason::BadCrc), net.counters(0).corrupted);
}

#[test]
fn corruption_teaches_nobody_a_wrong_address() {
    let (mut net, _) = survivors(Layer::Ethernet, 0, &json!({"corrupt": "100%"}));
    let arp = [&[0xff; 6][..], &[2, 0, 0, 0, 0, 0, 8, 6], &[0; 46]].concat();
    net.host_mut(0).outbox.extend(Frame::from_slice(&arp));
    net.run(MS);
    assert_eq!(net.drops(0, DropReason::BadCrc), 1);
    assert_eq!(net.switch(0).fdb(net.now).count(), 2);
}

#[test]
fn the_nth_packet_of_an_opcode_is_dropped_once() {
    for layer in [Layer::Ethernet, Layer::InfiniBand] {
        let mut net = Net::star(layer, 2);
        let fault = json!({"fault": {"drop": {"opcode": "RC_SEND_MIDDLE", "nth": 2}}});
        for _ in 0..2 {
            net.configure(1, fault.clone());
            let flow = net.flow(0, 1);
            let frames = [0, 1, 2, 0, 1, 1, 2]
                .into_iter()
                .zip(0..)
                .map(|(opcode, serial)| {
                    let opcode = Opcode(opcode);
                    Flow { opcode, ..flow }.frame(serial)
                });
            net.host_mut(0).outbox.extend(frames);
            net.run(MS);
            assert_eq!(net.host_mut(1).serials(), [0, 1, 2, 3, 5, 6]);
        }
        assert_eq!(net.drops(1, DropReason::FaultDrop), 2);
    }
}

#[test]
fn a_fault_strikes_only_its_direction() {
    for (port, direction, left) in [
        (0, "in", 0),
        (0, "out", 1000),
        (1, "in", 1000),
        (1, "out", 0),
    ] {
        let fault = json!({"loss": "100%", "direction": direction});
        assert_eq!(survivors(Layer::InfiniBand, port, &fault).1.len(), left);
    }
}

#[test]
fn a_seed_repeats_a_run_whatever_goes_the_other_way() {
    let fault = |seed| json!({"loss": "5%", "duplicate": "5%", "corrupt": "5%", "seed": seed});
    let (mut net, first) = survivors(Layer::Ethernet, 0, &fault(7));
    assert_ne!(survivors(Layer::Ethernet, 0, &fault(8)).1, first);

    net.configure(0, json!({ "fault": fault(7) }));
    let flow = net.flow(0, 1).sized(512);
    net.host_mut(0).send(flow, COUNT);
    net.send(1, 0, 100);
    net.run(20 * MS);
    assert_eq!(net.host_mut(1).serials(), first);
}
