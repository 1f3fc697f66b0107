// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Seeded random runs. A failure prints its seed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;

use crate::datagrams;
use crate::harness::*;

fn for_each_seed(count: u64, run: fn(&mut Rng)) {
    for seed in 0..count {
        let outcome = std::panic::catch_unwind(|| run(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}

fn random_path(rng: &mut Rng) -> Path {
    let reads = rng.u8(1..=MAX_RD_ATOMIC);
    Path {
        gid_index: rng.u16(0..3),
        mtu: Mtu::ALL[rng.usize(0..2)],
        psn: 0xff_ffff - rng.u32(0..100),
        rd_atomic: reads,
        dest_rd_atomic: reads,
        rnr_timer: rng.u8(1..10),
        ..Path::default()
    }
}

fn faulty_link(mut rng: Rng) -> impl FnMut(&Seen) -> Fate {
    let odds = rng.u32(20..200);
    move |_| match rng.u32(0..odds) {
        0 => Fate::Drop,
        1 => Fate::Corrupt(rng.usize(0..40)),
        2 => Fate::Delay(rng.u32(1..30) * LATENCY),
        3 => Fate::Duplicate(rng.u32(0..300) * LATENCY),
        _ => Fate::Deliver,
    }
}

/// What one node must have seen by the end.
#[derive(Default)]
struct Expected {
    /// The queue pair, side, tag and length of each completion.
    completions: Vec<(Qpn, bool, u32, u32)>,
    memory: Vec<(Sge, Vec<u8>)>,
    /// The word that each queue pair's peer adds to, and its sum.
    counters: HashMap<Qpn, (Sge, u64)>,
    /// The receives that the node has yet to post, each with the length of its message.
    late: Vec<(Qpn, Vec<Sge>, u32)>,
}

impl Expected {
    fn post_receives(&mut self, node: &mut Node) {
        for (qpn, sges, length) in self.late.drain(..) {
            let tag = node.post_receive_on(qpn, &sges);
            self.completions.push((qpn, true, tag, length));
        }
    }

    fn check(mut self, node: &mut Node) {
        let mut seen = Vec::new();
        for done in node.poll() {
            assert_eq!(done.status, Status::Success);
            seen.push((done.qpn, done.opcode.is_receive(), done.tag, done.length));
        }
        // The sort is stable, so the order within each queue is compared.
        for completions in [&mut seen, &mut self.completions] {
            completions.sort_by_key(|&(qpn, is_receive, ..)| (qpn, is_receive));
        }
        assert_eq!(seen, self.completions);
        for (buffer, bytes) in self.memory {
            assert_eq!(node.bytes(buffer), bytes);
        }
        for (word, total) in self.counters.into_values() {
            assert_eq!(node.value(word), total);
        }
        assert_eq!(node.guest.events, []);
    }
}

fn split(rng: &mut Rng, buffer: Sge) -> Vec<Sge> {
    let cut = rng.u32(0..=buffer.length);
    vec![
        slice(buffer, 0, cut),
        slice(buffer, cut, buffer.length - cut),
    ]
}

type Side<'a> = (&'a mut Node, &'a mut Expected);

/// Posts an addition to the peer's counter, or a bind and perhaps an invalidation. Executing any of
/// these twice would show.
fn post_without_payload(rng: &mut Rng, qpn: Qpn, (node, own): Side, (peer, theirs): Side) {
    let buffer = node.zeroed(8);
    if rng.bool() {
        let (word, total) = theirs
            .counters
            .entry(qpn)
            .or_insert_with(|| (peer.word(0), 0));
        own.memory.push((buffer, total.to_le_bytes().into()));
        let add = rng.u64(..);
        *total = total.wrapping_add(add);
        let tag = node.post_on(qpn, fetch_add(*word, add, buffer));
        own.completions.push((qpn, false, tag, 8));
        return;
    }
    let window = Key(buffer.key.0 + 0x10_0000);
    node.transport
        .create_key(window, PD, KeyKind::Window2)
        .unwrap();
    let bind = KeyOperation::Bind(Bind {
        window,
        new_key: window,
        region: buffer.key,
        address: buffer.address,
        length: 8,
        access: Access::REMOTE_READ,
    });
    for operation in [bind, KeyOperation::Invalidate(window)]
        .into_iter()
        .take(rng.usize(1..=2))
    {
        let tag = node.post_on(qpn, local(operation));
        own.completions.push((qpn, false, tag, 0));
    }
}

fn post_random(rng: &mut Rng, qpn: Qpn, (node, own): Side, (peer, theirs): Side) {
    if rng.u8(0..4) == 0 {
        return post_without_payload(rng, qpn, (node, own), (peer, theirs));
    }
    let length = [0, rng.u32(1..64), 256 * rng.u32(1..4), rng.u32(1..3000)][rng.usize(0..4)];
    let mut bytes = vec![0; length as usize];
    rng.fill(&mut bytes);
    let immediate = rng.bool().then_some([1; 4]);
    let (opcode, local) = if rng.u8(0..3) == 0 {
        let (from, to) = (peer.buffer(bytes.clone()), node.zeroed(length));
        own.memory.push((to, bytes));
        (SendOpcode::Read(remote(from)), to)
    } else {
        let (from, to) = (node.buffer(bytes.clone()), peer.zeroed(length));
        theirs.memory.push((to, bytes));
        if rng.bool() {
            theirs.late.push((qpn, split(rng, to), length));
            (SendOpcode::Send(immediate), from)
        } else {
            theirs.late.extend(immediate.map(|_| (qpn, vec![], length)));
            (SendOpcode::Write(remote(to), immediate), from)
        }
    };
    let flags = SendFlags::from_bits_truncate(rng.u8(..) & rng.u8(..));
    let tag = node.post_on(qpn, with_flags(flags, request(opcode, &split(rng, local))));
    if flags.contains(SendFlags::SIGNALED) {
        own.completions.push((qpn, false, tag, length));
    }
}

/// Runs random requests in both directions on a faulty link, and checks all their effects.
///
/// `disturb` runs after each random step.
fn random_traffic(rng: &mut Rng, mut disturb: impl FnMut(&mut Rng, &mut Sim)) {
    let mut sim = Sim::new();
    let qpns: Vec<_> = (2..rng.u32(3..6)).map(Qpn::new).collect();
    for &qpn in &qpns {
        sim.connect(qpn, &random_path(rng));
    }
    sim.rate = rng.usize(1..10);
    sim.set_fate(faulty_link(rng.fork()));
    let (mut at_a, mut at_b) = (Expected::default(), Expected::default());
    for _ in 0..80 {
        let qpn = qpns[rng.usize(..qpns.len())];
        let (a, b) = ((&mut sim.a, &mut at_a), (&mut sim.b, &mut at_b));
        match rng.u8(0..12) {
            0..4 => post_random(rng, qpn, a, b),
            4..8 => post_random(rng, qpn, b, a),
            8 => at_a.post_receives(&mut sim.a),
            9 => at_b.post_receives(&mut sim.b),
            _ => drop(sim.run_for(rng.u32(0..30) * LATENCY)),
        }
        disturb(rng, &mut sim);
    }
    at_a.post_receives(&mut sim.a);
    at_b.post_receives(&mut sim.b);
    sim.a.page_in();
    sim.b.page_in();
    sim.run();
    at_a.check(&mut sim.a);
    at_b.check(&mut sim.b);
}

#[test]
fn random_traffic_on_a_faulty_link_arrives_once_and_in_order() {
    for_each_seed(100, |rng| random_traffic(rng, |_, _| {}));
}

/// Takes pages away, brings them back, or waits for longer than all retries would take.
fn page_at_random(rng: &mut Rng, sim: &mut Sim) {
    let node = if rng.bool() { &mut sim.a } else { &mut sim.b };
    match rng.u8(0..60) {
        0..40 => (0..3).for_each(|_| node.page_out_at_random(rng)),
        40..44 => node.page_in(),
        44..47 => node.transport.resume_parked(),
        47 => drop(sim.run_for(9 * TIMEOUT)),
        _ => {}
    }
}

#[test]
fn random_traffic_survives_pages_that_come_and_go() {
    static FAULTS: AtomicUsize = AtomicUsize::new(0);
    for_each_seed(60, |rng| {
        let mut faults = 0;
        random_traffic(rng, |rng, sim| {
            page_at_random(rng, sim);
            faults = sim.a.guest.page_faults + sim.b.guest.page_faults;
        });
        FAULTS.fetch_add(faults, Relaxed);
    });
    assert!(
        FAULTS.load(Relaxed) > 1000,
        "few accesses met an absent page"
    );
}

/// Sends numbered messages from `a` on each queue pair, to receives in `b`'s [`SRQ`].
///
/// Checks that every message that arrived is intact, and returns their numbers for each queue pair.
fn exchange(
    rng: &mut Rng,
    adjust: fn(&mut Path),
    count: u8,
    disturb: fn(&mut Rng, &mut Sim),
) -> [Vec<u8>; 3] {
    let (mut sim, qpns) = (Sim::new(), [2, 3, 4].map(Qpn::new));
    for qpn in qpns {
        let mut path = random_path(rng);
        adjust(&mut path);
        sim.connect(qpn, &path);
    }
    sim.b.create_shared_queue(SRQ, PD, Some(XRCD));
    sim.rate = rng.usize(1..10);
    sim.set_fate(faulty_link(rng.fork()));
    let (mut messages, mut buffers) = (HashMap::new(), HashMap::new());
    for (number, qpn) in (0..count).flat_map(|number| qpns.map(|qpn| (number, qpn))) {
        let mut bytes = vec![0; rng.usize(1..1500)];
        rng.fill(&mut bytes);
        let from = sim.a.buffer(bytes.clone());
        messages.insert((qpn, number), bytes);
        sim.a
            .post_on(qpn, request(SendOpcode::Send(Some([number; 4])), &[from]));
        sim.run_for(rng.u32(0..3) * LATENCY);
        let to = sim.b.zeroed(1500);
        buffers.insert(sim.b.post_shared_receive(SRQ, &split(rng, to)), to);
        disturb(rng, &mut sim);
    }
    sim.a.page_in();
    sim.b.page_in();
    sim.run();
    assert_eq!(sim.a.statuses(), vec![Status::Success; messages.len()]);
    let received = sim.b.poll();
    qpns.map(|qpn| {
        let check = |done: &Completion| {
            let (to, number) = (
                buffers.remove(&done.tag).unwrap(),
                done.immediate.unwrap()[0],
            );
            assert_eq!(
                sim.b.bytes(slice(to, 0, done.length)),
                messages[&(qpn, number)]
            );
            number
        };
        received
            .iter()
            .filter(|done| done.qpn == qpn)
            .map(check)
            .collect()
    })
}

#[test]
fn connections_that_share_a_queue_on_a_faulty_link_lose_and_mix_nothing() {
    for_each_seed(60, |rng| {
        let adjust =
            [Path::use_xrc, |path: &mut Path| path.config.srq = Some(SRQ)][rng.usize(0..2)];
        for numbers in exchange(rng, adjust, 15, |_, _| {}) {
            assert_eq!(numbers, Vec::from_iter(0..15));
        }
    });
}

#[test]
fn uc_on_a_faulty_link_delivers_whole_messages_or_nothing() {
    for_each_seed(60, |rng| {
        let adjust = |path: &mut Path| {
            path.use_uc();
            path.config.srq = Some(SRQ);
        };
        assert!(exchange(rng, adjust, 15, |_, _| {})
            .iter()
            .all(|numbers| !numbers.is_empty()));
    });
}

#[test]
fn shared_queues_and_uc_mix_nothing_while_pages_come_and_go() {
    for_each_seed(15, |rng| {
        for numbers in exchange(rng, Path::use_xrc, 15, page_at_random) {
            assert_eq!(numbers, Vec::from_iter(0..15));
        }
        let uc = |path: &mut Path| {
            path.use_uc();
            path.config.srq = Some(SRQ);
        };
        let arrived = exchange(rng, uc, 15, page_at_random);
        assert!(arrived.iter().any(|numbers| !numbers.is_empty()));
    });
}

/// Headers that are near enough to the right ones to get past the first checks.
fn random_headers(rng: &mut Rng, service: Service, target: Sge) -> Headers {
    let mut headers = packet(
        Operation::Send,
        Position::Only,
        rng.u32(0..14).wrapping_sub(2),
    );
    headers.bth.opcode = Opcode(match rng.u8(0..3) {
        0 => rng.u8(..),
        _ => service as u8 | rng.u8(0..24),
    });
    if rng.u8(0..8) == 0 {
        headers.bth.destination = Qpn::new(2);
        headers.bth.opcode = Opcode(rng.u8(0x62..0x68));
    }
    let length = [0, 8, 256, 520, MAX_MESSAGE, rng.u32(..)][rng.usize(0..6)];
    headers.reth = reth(slice(target, rng.u32(0..2) * rng.u32(0..1100), length));
    (headers.atomic_eth.address, headers.atomic_eth.key) = (headers.reth.address & !7, target.key);
    (headers.atomic_eth.swap_or_add, headers.invalidate) = (rng.u64(..), target.key);
    headers.deth.qkey = datagrams::QKEY;
    headers.aeth.syndrome = match rng.u8(0..8) {
        0 => Syndrome::RnrNak(rng.u8(0..32)),
        1 => Syndrome::SequenceError,
        2 => Syndrome::RemoteAccessError,
        _ => Syndrome::Ack,
    };
    headers
}

#[test]
fn random_packets_harm_no_other_memory_and_each_request_completes_once() {
    for_each_seed(1000, |rng| {
        let (kind, service) = match rng.u8(0..4) {
            0 => (QpKind::Uc, Service::Uc),
            _ => (QpKind::Rc, Service::Rc),
        };
        let mut sim = Sim::with(|path| path.config.kind = kind);
        sim.set_fate(|_| Fate::Drop);
        datagrams::create(&mut sim.a, Qpn::new(2));
        let target = sim.a.zeroed(1024);
        let private = sim.a.register(PD, Access::LOCAL_WRITE, 2048, vec![0; 2048]);
        for qpn in [QP, QP, Qpn::new(2)] {
            sim.a
                .post_receive_on(qpn, &[slice(private, 0, rng.u32(0..600))]);
            let local = slice(private, 0, [8, 264, 520][rng.usize(0..3)]);
            sim.a.post(match rng.u8(0..5) {
                0 => fetch_add(target, 1, slice(local, 0, 8)),
                1 | 2 => read(target, local),
                _ => send(&[local]),
            });
        }
        for _ in 0..30 {
            sim.run_for(rng.u32(0..2) * rng.u32(0..2000) * LATENCY);
            let named = if rng.u8(0..8) == 0 {
                slice(private, 600, 0)
            } else {
                target
            };
            let length = [0, 0, 8, 256, rng.u16(0..300)][rng.usize(0..5)];
            sim.inject_to_a(&random_headers(rng, service, named), length);
        }
        for qpn in [QP, Qpn::new(2)] {
            sim.a.modify(qpn, &to_state(QpState::Error)).unwrap();
        }
        sim.run();
        let mut tags = sim.a.tags();
        tags.sort_unstable();
        assert_eq!(tags, [0, 1, 2, 3, 4, 5]);
        assert!(sim.a.is_untouched(slice(private, 600, 1448)));
    });
}

#[test]
fn damaged_frames_never_deliver_wrong_data() {
    for_each_seed(30, |rng| {
        let mut sim = Sim::with(|path| path.gid_index = rng.u16(0..3));
        let to = sim.write(40);
        let frame = sim.a.transmit(Time::ZERO).unwrap();
        for _ in 0..300 {
            let mut damaged = frame.to_vec();
            for _ in 0..rng.u8(1..4) {
                damaged[rng.usize(..frame.len())] = rng.u8(..);
            }
            if rng.bool() {
                damaged.resize_with(rng.usize(0..200), || rng.u8(..));
            }
            sim.b.receive(&damaged, Time::ZERO);
            assert!(sim.b.is_untouched(to) || sim.b.bytes(to) == pattern(40));
        }
        sim.run();
        assert_eq!(sim.a.statuses(), [Status::Success]);
    });
}
