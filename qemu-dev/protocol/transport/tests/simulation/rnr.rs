// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Receives that are posted late, or never.

use crate::harness::Status::{RnrRetryExceeded, Success};
use crate::harness::Syndrome::{Ack, RnrNak};
use crate::harness::*;

#[test]
fn each_timer_code_gives_the_specified_wait() {
    let micros = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1_280, 1_920, 2_560,
        3_840, 5_120, 7_680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880,
        163_840, 245_760, 327_680, 491_520,
    ];
    // Many of these are longer than the transport timer and all its retries.
    for (code, micros) in (0..).zip(micros) {
        let mut sim = Sim::with(|path| (path.rnr_timer, path.rnr_retry) = (code, 1));
        sim.send(1);
        sim.run();
        let retry = Time::ZERO + 2 * LATENCY + Duration::from_micros(micros);
        assert_eq!(sim.sent_by_a(|seen| seen.time), [Time::ZERO, retry]);
    }
}

#[test]
fn the_rnr_retries_are_counted_exactly() {
    for rnr_retry in 0..7 {
        let mut sim = Sim::with(|path| (path.rnr_retry, path.retry_count) = (rnr_retry, 0));
        sim.set_fate(|seen| match seen.is_from_a {
            true => Fate::Deliver,
            false => Fate::Duplicate(LATENCY),
        });
        sim.send(1);
        sim.run();
        assert_eq!(sim.a.statuses(), [RnrRetryExceeded]);
        assert_eq!(sim.b.counters().rnr_naks_sent, u64::from(rnr_retry) + 1);
        assert_eq!(sim.b.state(), QpState::ReadyToSend);
    }
}

#[test]
fn seven_waits_for_ever_and_resends_one_packet_at_a_time() {
    let mut sim = Sim::connected();
    sim.send(1000);
    sim.run_for(Duration::from_millis(20));
    assert!(sim.a.counters().rnr_naks_received > 7);
    assert!(sim.sent_by_a(Seen::psn)[4..].iter().all(|&psn| psn == 0));
    let to = sim.receive(1000);
    sim.run();
    assert_eq!(sim.a.statuses(), [Success]);
    assert_eq!(sim.b.bytes(to), pattern(1000));
    assert_eq!(sim.b.counters().sequence_naks_sent, 0);
}

#[test]
fn a_write_with_immediate_data_waits_at_its_last_packet() {
    let mut sim = Sim::connected();
    let (from, to) = (sim.a.filled(600), sim.b.zeroed(600));
    sim.a.post(request(
        SendOpcode::Write(remote(to), Some([0; 4])),
        &[from],
    ));
    sim.run_for(10 * LATENCY);
    sim.b.post_receive(&[]);
    sim.run();
    assert_eq!(sim.sent_by_a(Seen::psn), [0, 1, 2, 2]);
    assert_eq!(sim.answers(), [(2, RnrNak(12)), (2, Ack)]);
    assert_eq!(sim.b.bytes(to), pattern(600));
    assert_eq!(sim.b.poll_one().length, 600);
}

#[test]
fn an_rnr_nak_acknowledges_what_came_before() {
    let mut sim = Sim::with(|path| path.rnr_retry = 0);
    sim.write(1);
    sim.send(1);
    sim.run();
    assert_eq!(sim.answers(), [(1, RnrNak(12))]);
    assert_eq!(sim.a.statuses(), [Success, RnrRetryExceeded]);
}

/// Soft-RoCE follows an RNR NAK with a sequence error for the next packet.
#[test]
fn a_sequence_nak_does_not_cut_the_wait_short() {
    let mut sim = Sim::with(|path| path.retry_count = 0);
    sim.send(300);
    sim.run_for(10 * LATENCY);
    let mut nak = packet(Operation::Acknowledge, Position::Only, 0);
    nak.aeth.syndrome = Syndrome::SequenceError;
    sim.inject_to_a(&nak, 0);
    sim.run_for(10 * LATENCY);
    assert_eq!(sim.sent_by_a(Seen::psn), [0, 1]);
    sim.receive(300);
    sim.run();
    assert_eq!(sim.a.statuses(), [Success]);
}

#[test]
fn losses_during_a_long_wait_do_not_add_up() {
    let mut sim = Sim::with(|path| path.retry_count = 1);
    let mut fates = [Fate::Deliver, Fate::Deliver, Fate::Drop]
        .into_iter()
        .cycle();
    sim.set_fate(move |_| fates.next().unwrap());
    sim.send(1);
    sim.run_for(10 * TIMEOUT);
    sim.receive(1);
    sim.run();
    assert!(sim.a.counters().timeouts > 1);
    assert_eq!(sim.a.statuses(), [Success]);
}
