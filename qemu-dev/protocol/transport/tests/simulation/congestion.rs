// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Marks, CNPs and pacing. The fabric's simulation shows how senders share a link.

use crate::harness::*;

const LINE_RATE: u64 = 1_000_000_000;

fn rate(node: &Node) -> Option<u64> {
    node.transport.queue_pairs(0).next().unwrap().rate
}

/// Returns a connection whose packets were marked until DCQCN had slowed `a` down.
fn throttled(adjust: fn(&mut Path)) -> Sim {
    let mut sim = Sim::with(adjust);
    sim.a.transport.set_line_rate(LINE_RATE);
    sim.set_fate(|_| Fate::Mark);
    for _ in 0..10 {
        sim.write(256);
        let next = sim.now + Duration::from_micros(300);
        sim.run_for(next - sim.now);
        sim.now = next;
    }
    sim.run();
    sim.set_fate(|_| Fate::Deliver);
    sim
}

#[test]
fn a_marked_request_is_answered_with_a_cnp_and_a_marked_ack_is_not() {
    for adjust in [|_: &mut Path| {}, Path::use_uc] {
        let sim = throttled(adjust);
        let (a, b) = (sim.a.counters(), sim.b.counters());
        assert_eq!(
            (b.marks_received, b.cnps_sent, a.cnps_received),
            (10, 10, 10)
        );
        assert_eq!((a.cnps_sent, rate(&sim.b)), (0, None));
        assert!(rate(&sim.a).unwrap() < LINE_RATE / 2);
        let cnp = sim
            .log
            .iter()
            .find(|it| it.headers.bth.opcode == Opcode::CNP)
            .unwrap();
        assert_eq!((cnp.headers.bth.destination, cnp.length), (QP, 16));
    }
}

#[test]
fn a_throttled_sender_keeps_to_its_rate_without_a_timeout_and_recovers() {
    let mut sim = throttled(|_| {});
    sim.log.clear();
    let to = sim.write(3000 * 256);
    sim.run_for(Duration::from_micros(500));
    let allowed = rate(&sim.a).unwrap() * 600 / 1_000_000 / (8 * 256);
    assert!((1..=allowed + 1).contains(&(sim.sent_by_a(Seen::psn).len() as u64)));
    sim.run();
    assert_eq!(sim.b.bytes(to), pattern(3000 * 256));
    assert_eq!(sim.a.counters().timeouts, 0);

    for _ in 0..5 {
        sim.write(1000 * 256);
        sim.run();
    }
    assert_eq!(rate(&sim.a), None);
}

#[test]
fn a_stall_does_not_raise_the_rate_and_a_long_silence_lifts_the_limit() {
    let mut sim = throttled(|_| {});
    let before = rate(&sim.a).unwrap();
    sim.now += Duration::from_millis(100);
    sim.write(1);
    sim.run();
    assert!(rate(&sim.a).unwrap() < 2 * before);
    sim.now += Duration::from_secs(2);
    sim.write(1);
    sim.run();
    assert_eq!(rate(&sim.a), None);
}

#[test]
fn marked_read_responses_slow_the_responder() {
    let mut sim = Sim::connected();
    sim.rate = 1;
    sim.set_fate(|seen| {
        if seen.is_from_a {
            Fate::Deliver
        } else {
            Fate::Mark
        }
    });
    let to = sim.read(100 * 256);
    sim.run();
    assert_eq!(sim.a.bytes(to), pattern(100 * 256));
    assert!(rate(&sim.a).is_none() && rate(&sim.b).unwrap() < NOMINAL_RATE);
}

#[test]
fn a_datagram_invites_no_mark() {
    let mut sim = crate::datagrams::pair();
    sim.set_fate(|_| Fate::Mark);
    crate::datagrams::post(&mut sim, 8, |_| {});
    assert_eq!(
        (
            sim.b.counters().packets_received,
            sim.b.counters().marks_received
        ),
        (1, 0)
    );
}
