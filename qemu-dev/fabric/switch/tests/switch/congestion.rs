// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finite buffers, PFC, ETS and ECN.

use cnuas_flow_control::LONGEST_PAUSE;
use cnuas_switch::{DropReason, PortId, PAUSE_THRESHOLD};
use cnuas_switch_settings::Watchdog;
use cnuas_wire::dcb::{self, Pause};
use cnuas_wire::roce::Envelope;
use cnuas_wire::{Layer, PerPriority, Priorities};
use serde_json::{json, Value};

use crate::frames::{station, Flow};
use crate::net::{assert_near, Net, MS};

const LANE: u8 = 3;

/// Hosts 0 to 2 send to host 3 all the time.
fn incast(senders: &Value, receiver: Value) -> Net {
    let mut net = Net::star(Layer::Ethernet, 4);
    net.shape(3, receiver);
    for port in 0..3 {
        net.configure(port, senders.clone());
        net.flood(port, 3, LANE);
    }
    net
}

/// 50 ms of an incast with PFC, from senders whose links have this `shaping`.
fn paused_incast(shaping: &Value) -> Net {
    let senders = json!({"pfc": [LANE], "shaping": shaping});
    let mut net = incast(&senders, json!({"rate": "1Gbit", "buffer": "256KiB"}));
    net.run(50 * MS);
    net
}

fn pause(net: &mut Net, host: u8, quanta: u16) {
    let pause = Pause {
        priorities: Priorities(1 << LANE),
        quanta: PerPriority([quanta; 8]),
    };
    let frame = pause.frame(station(host)).unwrap();
    net.host_mut(host).outbox.push_back(frame);
    net.run(MS / 10);
}

#[test]
fn a_finite_buffer_drops_what_it_cannot_hold() {
    let senders = json!({"shaping": {"rate": "1Gbit"}});
    let mut net = incast(&senders, json!({"rate": "1Gbit", "buffer": "64KiB"}));
    net.run(10 * MS);
    let lane = net.lane(3, LANE);
    assert!((60 << 10..=64 << 10).contains(&lane.peak_queue_bytes));
    assert_near(lane.drops(DropReason::BufferFull), 2 * lane.tx_frames, 5);
    let received: u64 = (0..3).map(|it| net.lane(it, LANE).rx_frames).sum();
    assert_eq!(received, lane.tx_frames + lane.dropped + lane.queue_frames);
    assert_eq!(net.all_drops(), lane.dropped);
}

#[test]
fn pauses_keep_a_full_link_lossless() {
    for shaping in [json!({}), json!({"rate": "1Gbit", "delay": "100us"})] {
        let net = paused_incast(&shaping);
        assert_eq!(net.all_drops(), 0);
        assert_near(net.lane(3, LANE).tx_bytes, 50 * 125_000, 3);
        assert!((0..3).all(|port| net.lane(port, LANE).tx_pauses > 0));
        assert!(net.lane(3, LANE).peak_queue_bytes <= 256 << 10);
    }
}

/// PFC is not always this fair. With delays of about one `TICK` or less, a sender can fall into a
/// cycle in which it always resumes last, finds the buffer filling, and is paused again at once.
#[test]
fn paused_senders_share_a_link_evenly() {
    for shaping in [json!({}), json!({"rate": "1Gbit", "delay": "200us"})] {
        let net = paused_incast(&shaping);
        let sent = net.lane(3, LANE).tx_bytes;
        for port in 0..3 {
            assert_near(net.lane(port, LANE).rx_bytes, sent / 3, 20);
        }
    }
}

#[test]
fn headroom_covers_a_long_link_and_late_wakes() {
    for shaping in [
        json!({"delay": "1ms"}),
        json!({"rate": "2Gbit", "delay": "10ms"}),
    ] {
        let senders = json!({"pfc": [LANE], "shaping": shaping});
        let mut net = incast(&senders, json!({"rate": "100Mbit", "buffer": "9KiB"}));
        net.lateness = [MS / 50; 10].into();
        net.lateness.push_back(20 * MS);
        net.run(150 * MS);
        assert_eq!(net.all_drops(), 0);
        assert!(net.lane(3, LANE).peak_queue_bytes > 4 << 20);
    }
}

#[test]
fn pauses_spread_back_over_an_uplink() {
    let mut net = Net::of([1, 2]);
    net.add_host((0, 0), Layer::Ethernet);
    net.add_host((1, 0), Layer::Ethernet);
    net.join(&[(0, 8), (1, 8)], Layer::Ethernet);
    net.settle();
    for plug in [(0, 0), (0, 8), (1, 8)] {
        net.configure_at(plug, json!({"pfc": [LANE], "shaping": {"buffer": "32KiB"}}));
    }
    net.configure_at(
        (1, 0),
        json!({"shaping": {"rate": "100Mbit", "buffer": "32KiB"}}),
    );
    net.flood(0, 1, LANE);
    net.run(100 * MS);
    assert_eq!(net.all_drops(), 0);
    assert!(net.lane(8, LANE).rx_pauses > 0 && net.lane(0, LANE).tx_pauses > 0);
    assert_near(net.switch(1).counters(PortId(0)).tx_bytes, 1_250_000, 3);
}

#[test]
fn a_pause_is_renewed_while_it_is_needed_and_spares_other_priorities() {
    let mut net = Net::star(Layer::Ethernet, 3);
    net.configure(0, json!({"pfc": [LANE]}));
    net.shape(1, json!({"rate": "1Mbit"}));
    net.flood(0, 1, LANE);
    net.run(MS);
    let received = net.lane(0, LANE).rx_bytes;
    assert_near(received, PAUSE_THRESHOLD as u64, 20);
    net.run(10 * LONGEST_PAUSE);
    assert_eq!(net.lane(0, LANE).rx_bytes, received);
    assert_eq!(net.switch(0).status(PortId(0)).pausing.0, 1 << LANE);
    net.send(0, 2, 1);
    net.run(MS);
    assert_eq!(net.host_mut(2).serials(), [0]);

    net.host_mut(0).endless = None;
    net.configure(0, json!({"pfc": []}));
    net.run(MS);
    assert_eq!(net.host(0).pauses.open(), Priorities::ALL);
}

#[test]
fn a_sender_that_ignores_pauses_loses_frames() {
    let mut net = incast(
        &json!({"pfc": [LANE]}),
        json!({"rate": "1Gbit", "buffer": "64KiB"}),
    );
    net.host_mut(0).honours = Priorities::NONE;
    net.run(MS);
    assert!(net.drops(3, DropReason::BufferFull) > 0);
    assert!(net.lane(3, LANE).peak_queue_bytes < 1 << 20);
}

#[test]
fn a_peers_pause_holds_until_it_ends_or_runs_out() {
    let mut net = Net::star(Layer::Ethernet, 2);
    let flow = net.flow(0, 1).on(LANE);
    let passes = |net: &mut Net, time| {
        net.host_mut(0).send(flow, 1);
        net.run(time);
        net.host_mut(1).serials().len()
    };
    pause(&mut net, 1, u16::MAX);
    assert_eq!(passes(&mut net, MS), 1, "the port has no PFC");

    net.configure(1, json!({"pfc": [LANE]}));
    pause(&mut net, 1, u16::MAX);
    assert_eq!(passes(&mut net, LONGEST_PAUSE - MS), 0);
    assert_eq!(passes(&mut net, 2 * MS), 2);
    pause(&mut net, 1, u16::MAX);
    assert_eq!(passes(&mut net, MS), 0);
    pause(&mut net, 1, 0);
    assert_eq!(passes(&mut net, MS), 2);
    assert_eq!(net.lane(1, LANE).rx_pauses, 3);
}

#[test]
fn a_pause_without_end_holds_nobody_for_good() {
    let mut net = Net::star(Layer::Ethernet, 2);
    net.configure(1, json!({"pfc": [LANE]}));
    let (flow, start) = (net.flow(0, 1).on(LANE), net.now);
    pause(&mut net, 1, u16::MAX);
    net.host_mut(0).send(flow, 100);
    while net.all_drops() == 0 {
        pause(&mut net, 1, u16::MAX);
        net.run(30 * MS);
    }
    let timeout = Watchdog::default().timeout.get();
    assert!((timeout..timeout + 40 * MS).contains(&(net.now - start)));
    assert_eq!(net.lane(1, LANE).drops(DropReason::Stalled), 100);
    pause(&mut net, 1, 0);
    net.host_mut(0).send(flow, 1);
    net.run(MS);
    assert_eq!(net.host_mut(1).serials(), [0]);
}

#[test]
fn priorities_share_a_link_by_weight_after_the_strict_ones() {
    let mut net = Net::star(Layer::Ethernet, 4);
    net.shape(3, json!({"rate": "1Gbit"}));
    net.configure(
        3,
        json!({"ets": {"weights": [0, 70, 0, 30], "strict": [7]}}),
    );
    net.flood(0, 3, 1);
    net.flood(1, 3, 3);
    net.run(20 * MS);
    let sent = |net: &Net| [1, 3, 7].map(|lane| net.lane(3, lane).tx_bytes);
    let [first, second, _] = sent(&net);
    assert_near(first, (first + second) * 7 / 10, 1);

    net.flood(2, 3, 7);
    net.run(MS);
    let before = sent(&net);
    net.run(5 * MS);
    assert_eq!(sent(&net)[..2], before[..2]);
    assert_near(sent(&net)[2] - before[2], 5 * 125_000, 3);
}

#[test]
fn marks_grow_with_the_queue() {
    let marked = |ecn: Value, flow: fn(Flow) -> Flow| {
        let mut net = Net::star(Layer::Ethernet, 2);
        net.configure(1, json!({"ecn": ecn, "shaping": {"rate": "1Gbit"}}));
        let flow = flow(net.flow(0, 1).on(LANE).sized(964));
        net.host_mut(0).send(flow, 1000);
        net.run(10 * MS);
        let is_marked = |frame| {
            let envelope = Envelope::parse(frame).unwrap();
            assert!(envelope.open().is_ok());
            envelope.route.ip.traffic_class & dcb::ECN_MASK == dcb::ECN_MARKED
        };
        let count = net
            .host(1)
            .inbox
            .iter()
            .filter(|it| is_marked(&it.1))
            .count() as u64;
        assert_eq!(net.lane(1, LANE).marks, count);
        count
    };
    // The sender is held back at 64 frames, which is about 64 KiB.
    let ecn =
        |min, max| json!({"priorities": [LANE], "min": min, "max": max, "probability": "50%"});
    assert_eq!(marked(ecn("64KiB", "128KiB"), |it| it), 0);
    assert_near(marked(ecn("0", "116KiB"), |it| it), 250, 15);
    assert_near(marked(ecn("4KiB", "4KiB"), |it| it), 1000, 1);
    assert_eq!(marked(ecn("0", "0"), |it| it.on(0)), 0);
    let incapable = |flow| Flow {
        is_ecn_capable: false,
        ..flow
    };
    assert_eq!(marked(ecn("0", "0"), incapable), 0);
}
