// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Request windows, fairness, and the bounds on the work of one call.

use crate::harness::Status::Success;
use crate::harness::*;

/// Connects `count` queue pairs, none of which may ever retry.
fn impatient(count: u32, timeout: u8) -> (Sim, Vec<Qpn>) {
    let (mut sim, mut path) = (Sim::new(), Path::default());
    (path.timeout, path.retry_count) = (timeout, 0);
    let qpns: Vec<_> = (2..2 + count).map(Qpn::new).collect();
    for &qpn in &qpns {
        sim.connect(qpn, &path);
    }
    sim.rate = 1;
    (sim, qpns)
}

#[test]
fn a_silent_peer_gets_one_window_of_packets() {
    let mut sim = Sim::connected();
    sim.set_fate(|_| Fate::Drop);
    sim.write(1000 * 256);
    sim.run_for(10 * LATENCY);
    assert_eq!(sim.log.len(), 256);
    assert!(!sim.a.has_work());
}

#[test]
fn a_long_message_never_waits_for_its_window() {
    let mut sim = Sim::connected();
    sim.rate = 1;
    let to = sim.write(600 * 256);
    sim.run();
    let times = sim.sent_by_a(|seen| seen.time);
    assert_eq!(times.last(), Some(&(Time::ZERO + 599 * LATENCY)));
    assert_eq!(sim.b.counters().packets_sent, 10);
    assert_eq!(sim.b.bytes(to), pattern(600 * 256));
}

#[test]
fn a_deep_queue_stays_in_the_guests_ring() {
    let mut sim = Sim::connected();
    for _ in 0..1000 {
        sim.write(1);
    }
    sim.run_for(Duration::ZERO);
    assert_eq!(sim.a.queues(QP).sends.len(), 1000 - 64);
    sim.run();
    assert!(sim.a.tags().into_iter().eq(0..1000));
}

#[test]
fn a_short_message_does_not_wait_for_a_long_one() {
    let (mut sim, qpns) = impatient(2, 10);
    let (from, to) = (sim.a.filled(100 * 256), sim.b.zeroed(100 * 256));
    sim.a.post_on(qpns[0], write(from, to));
    let short = sim.a.post_on(qpns[1], write(slice(from, 0, 1), to));
    sim.run_for(12 * LATENCY);
    assert_eq!(sim.a.tags(), [short]);
}

#[test]
fn requests_and_read_responses_share_the_link() {
    let mut sim = Sim::connected();
    sim.rate = 1;
    sim.read(100 * 256);
    let (from, to) = (sim.b.filled(100 * 256), sim.a.zeroed(100 * 256));
    sim.b.post(write(from, to));
    sim.run_for(39 * LATENCY);
    let is_response = sim.sent_by_b(|seen| seen.operation() == Operation::ReadResponse);
    assert_eq!(is_response.iter().filter(|&&it| it).count(), 20);
}

#[test]
fn a_crowd_causes_no_timeout() {
    // One round of all these queue pairs takes a hundred times their timeout of 16 µs.
    let (mut sim, qpns) = impatient(200, 2);
    let (in_a, in_b) = (sim.a.filled(20 * 256), sim.b.filled(20 * 256));
    for &qpn in &qpns {
        sim.a.post_on(qpn, write(in_a, in_b));
        sim.b.post_on(qpn, write(in_b, in_a));
    }
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 200]);
    assert_eq!(sim.b.statuses(), [Success; 200]);
}

#[test]
fn a_reader_waits_for_one_packet_of_each_other_reader() {
    // The timeout is 131 µs, and a packet takes 1 µs.
    let (mut sim, qpns) = impatient(100, 5);
    let (from, to) = (sim.b.filled(20 * 256), sim.a.zeroed(20 * 256));
    for &qpn in &qpns {
        sim.a.post_on(qpn, read(from, to));
    }
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 100]);
}

#[test]
fn one_call_flushes_a_bounded_amount() {
    let mut a = Sim::connected().a;
    for _ in 0..1000 {
        a.post_receive(&[]);
    }
    a.modify(QP, &to_state(QpState::Error)).unwrap();
    a.transport.flush(&mut a.guest);
    assert!((1..=64).contains(&a.poll().len()) && a.has_work());
}
