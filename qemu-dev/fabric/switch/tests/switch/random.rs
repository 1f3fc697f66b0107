// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Seeded trials of everything at once.

use std::time::Duration;

use cnuas_switch::{DropReason, PeerKind, PortId, INGRESS_FRAMES, PROBE_INTERVAL};
use cnuas_wire::infiniband::FlowControl;
use cnuas_wire::{Frame, Kind, Layer};
use fastrand::Rng;
use serde_json::{json, Value};

use crate::net::{Net, MS};

const HOSTS: u8 = 3;

fn pick<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).unwrap()
}

/// A change under which nothing may be lost.
fn harmless(random: &mut Rng) -> Value {
    let rate = pick(random, [None, Some("200Mbit"), Some("5Gbit")]);
    let delay = pick(random, [None, Some("10us"), Some("1ms")]);
    let changes = [
        json!({"shaping": {"rate": rate, "delay": delay}}),
        json!({"pfc": pick(random, [vec![], vec![0], vec![0, 1]])}),
        json!({"ets": {"weights": pick(random, [vec![], vec![100], vec![10, 90]])}}),
        json!({"ecn": {"priorities": [0, 1], "min": "0"}}),
    ];
    pick(random, changes)
}

fn harmful(random: &mut Rng) -> Value {
    let chance = pick(random, ["0%", "30%", "100%"]);
    let changes = [
        json!({"fault": {"loss": chance, "reorder": "20%"}}),
        json!({"fault": {"duplicate": chance, "corrupt": "20%"}}),
        json!({"fault": {"down": random.bool()}}),
        json!({"shaping": {"rate": "100Mbit", "buffer": "9KiB"}}),
        json!({"vlans": {"untagged": 5}}),
        harmless(random),
    ];
    pick(random, changes)
}

/// Each host sends to the next two, while `change` is made to random ports.
fn trial(seed: u64, change: fn(&mut Rng) -> Value) -> (Net, u32) {
    let mut random = Rng::with_seed(seed);
    let layer = [Layer::Ethernet, Layer::InfiniBand][usize::from(seed % 2 == 1)];
    let mut net = Net::star(layer, HOSTS);
    net.lateness = (0..7)
        .map(|_| Duration::from_micros(random.u64(..400)))
        .collect();
    let mut serial = 0;
    for _ in 0..30 {
        net.configure(random.u8(..HOSTS), change(&mut random));
        let from = random.u8(..HOSTS);
        let flow = net
            .flow(from, (from + random.u8(1..HOSTS)) % HOSTS)
            .on(from % 2);
        let flow = flow.sized(pick(&mut random, [0, 256, 1024]));
        let serials = serial..serial + random.u32(..50);
        serial = serials.end;
        let frames = serials.map(|it| flow.frame((u32::from(from) << 16) | it));
        net.host_mut(from).outbox.extend(frames);
        net.run(Duration::from_micros(random.u64(..1500)));
    }
    net.run(400 * MS);
    (net, serial)
}

#[test]
fn shaping_that_changes_under_load_loses_nothing_and_keeps_the_order() {
    for seed in 0..12 {
        let (mut net, sent) = trial(seed, harmless);
        let mut all = Vec::new();
        for host in net.hosts() {
            let serials = net.host_mut(host).serials();
            for from in 0..HOSTS {
                let from_one = serials.iter().filter(|&it| it >> 16 == u32::from(from));
                assert!(from_one.is_sorted(), "seed {seed}");
            }
            all.extend(serials.iter().map(|it| it & 0xffff));
        }
        all.sort_unstable();
        assert!(all.into_iter().eq(0..sent), "seed {seed}");
    }
}

#[test]
fn a_switch_recovers_from_any_faults() {
    for seed in 0..12 {
        let (mut net, _) = trial(seed, harmful);
        for port in 0..HOSTS {
            net.configure(
                port,
                json!({"fault": {}, "shaping": {}, "vlans": {}, "pfc": []}),
            );
        }
        net.run(12_000 * MS);
        net.settle();
        for from in 0..HOSTS {
            let to = (from + 1) % HOSTS;
            net.send(from, to, 2 * u32::try_from(INGRESS_FRAMES).unwrap());
            net.run(MS);
            let arrived = net.host_mut(to).serials().len();
            assert_eq!(arrived, 2 * INGRESS_FRAMES, "seed {seed}");
        }
    }
}

#[test]
fn random_and_mutated_frames_harm_no_other_port() {
    for (seed, layer) in [(1, Layer::Ethernet), (2, Layer::InfiniBand)] {
        let mut random = Rng::with_seed(seed);
        let mut net = Net::star(layer, 2);
        let mut samples = vec![net.flow(0, 1).sized(8).frame(0)];
        for port in [8, 9] {
            net.plug_in((0, port), PeerKind::Switch, layer);
        }
        net.configure(8, json!({"pfc": [0], "vlans": {"untagged": 5}}));
        let now = net.now;
        samples.extend((0..3).filter_map(|_| net.switch_mut(0).transmit(PortId(9), now)));
        assert!(samples.len() > 2, "probes or credits are among the samples");

        for _ in 0..5000 {
            let mut frame = samples[random.usize(..samples.len())].clone();
            match random.u8(..4) {
                0 => random.fill(&mut frame),
                1 => frame.truncate(random.usize(..frame.len())),
                _ => {
                    let place = random.usize(..frame.len());
                    frame[place] = random.u8(..);
                }
            }
            net.inject(8, mended(frame, &mut random));
        }
        let counters = net.counters(8);
        let reasons = DropReason::ALL.map(|it| counters.drops(it));
        assert!(reasons.iter().filter(|&&it| it > 0).count() >= 3);

        net.run(4 * PROBE_INTERVAL);
        net.settle();
        net.send(0, 1, 200);
        net.run(MS);
        assert_eq!(net.host_mut(1).serials().len(), 200);
    }
}

/// Replaces some flow control packets by random ones with a valid CRC, so that they reach the code
/// behind that check.
fn mended(frame: Frame, random: &mut Rng) -> Frame {
    let packet = FlowControl {
        init: random.bool(),
        vl: cnuas_wire::infiniband::Vl(random.u8(..16)),
        total_sent: random.u16(..),
        credit_limit: random.u16(..),
    };
    match frame.kind() {
        Kind::FlowControl if random.bool() => packet.frame().unwrap(),
        _ => frame,
    }
}
