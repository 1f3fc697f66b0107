// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Packets that are lost, damaged, late or doubled.

use crate::harness::Operation::{Acknowledge, Send, Write};
use crate::harness::Status::{Flushed, RetryExceeded, Success};
use crate::harness::Syndrome::{Ack, SequenceError};
use crate::harness::*;

#[test]
fn a_gap_gets_one_nak_and_is_resent_from_there() {
    for fate in [Fate::Drop, Fate::Corrupt(9)] {
        let mut sim = Sim::connected();
        sim.once(Write, 1, fate);
        let to = sim.write(1024);
        sim.run();
        assert_eq!(sim.sent_by_a(Seen::psn), [0, 1, 2, 3, 1, 2, 3]);
        assert_eq!(sim.answers(), [(1, SequenceError), (3, Ack)]);
        assert_eq!(sim.b.bytes(to), pattern(1024));
        let (a, b) = (sim.a.counters(), sim.b.counters());
        assert_eq!(
            (a.retransmissions, a.sequence_naks_received, a.timeouts),
            (3, 1, 0)
        );
        assert_eq!((b.sequence_naks_sent, b.drops.out_of_sequence), (1, 2));
        assert_eq!(b.icrc_errors, u64::from(matches!(fate, Fate::Corrupt(_))));
    }
}

#[test]
fn a_doubled_nak_costs_one_retry() {
    let mut sim = Sim::with(|path| path.retry_count = 1);
    sim.set_fate(|seen| match (seen.operation(), seen.psn(), seen.time) {
        (Write, 0, Time::ZERO) => Fate::Drop,
        (Acknowledge, 0, _) => Fate::Duplicate(Duration::ZERO),
        _ => Fate::Deliver,
    });
    sim.write(512);
    sim.run();
    assert_eq!(sim.a.statuses(), [Success]);
}

#[test]
fn a_lost_ack_brings_a_duplicate_that_is_not_executed() {
    let mut sim = Sim::connected();
    sim.once(Acknowledge, 0, Fate::Drop);
    sim.send(10);
    let (_, spare) = (sim.receive(10), sim.receive(10));
    sim.run();
    assert_eq!(sim.a.statuses(), [Success]);
    assert_eq!(sim.b.statuses(), [Success]);
    assert!(sim.b.is_untouched(spare));
    assert_eq!(sim.b.counters().duplicates, 1);
}

#[test]
fn a_late_copy_of_a_write_does_not_undo_the_next() {
    let mut sim = Sim::connected();
    sim.once(Write, 0, Fate::Duplicate(10 * LATENCY));
    let (to, zeros) = (sim.write(10), sim.a.zeroed(10));
    sim.a.post(write(zeros, to));
    sim.run();
    assert!(sim.b.is_untouched(to));
    assert_eq!(sim.answers(), [(1, Ack), (1, Ack)]);
    assert_eq!(sim.a.counters().drops.stale_response, 1);
}

#[test]
fn a_silent_peer_gets_exactly_the_retries_at_exactly_the_timeout() {
    for retry_count in [0, 1, 7] {
        let mut sim = Sim::with(|path| path.retry_count = retry_count);
        sim.set_fate(|_| Fate::Drop);
        sim.send(1);
        sim.run();
        let tries = (0..=retry_count.into()).map(|n: u32| Time::ZERO + n * TIMEOUT);
        assert_eq!(sim.sent_by_a(|seen| seen.time), tries.collect::<Vec<_>>());
        assert_eq!(sim.a.statuses(), [RetryExceeded]);
        assert_eq!(sim.a.state(), QpState::Error);
    }
}

#[test]
fn progress_renews_the_retries() {
    let mut sim = Sim::with(|path| path.retry_count = 1);
    for psn in 0..5 {
        sim.once(Write, psn, Fate::Drop);
        sim.write(1);
        sim.run();
    }
    assert_eq!(sim.a.statuses(), [Success; 5]);
}

#[test]
fn a_timeout_of_zero_waits_for_ever() {
    let mut sim = Sim::with(|path| path.timeout = 0);
    sim.set_fate(|_| Fate::Drop);
    sim.send(1);
    sim.run();
    assert_eq!((sim.log.len(), sim.a.state()), (1, QpState::ReadyToSend));
}

#[test]
fn a_held_packet_runs_no_timer() {
    let mut sim = Sim::with(|path| path.retry_count = 1);
    sim.once(Send, 0, Fate::Drop);
    sim.send(1);
    sim.receive(1);
    sim.run_for(LATENCY);
    sim.rate = 0;
    for _ in 0..10 {
        sim.now += 10 * TIMEOUT;
        sim.run_for(LATENCY);
    }
    sim.rate = 1;
    sim.run();
    assert_eq!(sim.a.statuses(), [Success]);
    assert_eq!(sim.a.counters().timeouts, 1);
}

#[test]
fn an_ack_that_overtakes_a_retry_ends_it() {
    let mut sim = Sim::connected();
    sim.rate = 1;
    sim.once(Acknowledge, 9, Fate::Drop);
    sim.write(2560);
    sim.run();
    assert_eq!(sim.a.statuses(), [Success]);
    assert_eq!(sim.a.counters().retransmissions, 2);
}

#[test]
fn a_connection_whose_source_address_is_gone_times_out() {
    let mut sim = Sim::connected();
    sim.a.transport.clear_gid(0).unwrap();
    sim.write(1);
    sim.write(1);
    sim.run();
    assert_eq!(sim.a.statuses(), [RetryExceeded, Flushed]);
    assert_eq!((sim.log.len(), sim.a.counters().drops.no_route), (0, 16));
}

#[test]
fn packets_that_asked_for_no_ack_run_no_timer() {
    let mut sim = Sim::with(|path| path.retry_count = 0);
    sim.rate = 1;
    sim.write(1);
    sim.write(2560);
    sim.run_for(LATENCY);
    sim.rate = 0;
    sim.run_for(2 * TIMEOUT);
    sim.rate = 1;
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 2]);
}
