// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RDMA reads: their limits, their order among other requests, and their repair.

use crate::harness::Operation::{Acknowledge, Read, ReadResponse};
use crate::harness::Status::*;
use crate::harness::*;

fn read_request(psn: u32, range: Sge) -> Headers {
    Headers {
        reth: reth(range),
        ..packet(Read, Position::Only, psn)
    }
}

#[test]
fn no_more_reads_are_in_flight_than_allowed() {
    let mut sim = Sim::with(|path| (path.rd_atomic, path.dest_rd_atomic) = (2, 2));
    for _ in 0..5 {
        sim.read(300);
    }
    sim.run();
    let round_trips = [0, 0, 1, 1, 2].map(|n| Time::ZERO + 2 * n * LATENCY);
    assert_eq!(sim.sent_by_a(|seen| seen.time), round_trips);
    assert_eq!(sim.a.statuses(), [Success; 5]);
}

#[test]
fn read_depths_are_rounded_up_to_a_power_of_two() {
    for (asked, granted) in [(0, (1, 0)), (1, (1, 1)), (3, (4, 4)), (9, (16, 16))] {
        let sim = Sim::with(|path| (path.rd_atomic, path.dest_rd_atomic) = (asked, asked));
        let it = sim.a.transport.query_qp(QP).unwrap();
        assert_eq!((it.max_rd_atomic, it.max_dest_rd_atomic), granted);
    }
    for depths in [(4, 3), (0, 1)] {
        let mut sim = Sim::with(|path| (path.rd_atomic, path.dest_rd_atomic) = depths);
        for _ in 0..8 {
            sim.read(300);
        }
        sim.run();
        assert_eq!(sim.a.statuses(), [Success; 8]);
    }
}

#[test]
fn a_read_with_two_bad_keys_reports_the_remote_one() {
    let mut sim = Sim::connected();
    let (from, to) = (sim.b.filled(8), sim.a.zeroed(8));
    let request = read(with_key(Key(1), from), with_key(Key(1), to));
    assert_eq!(sim.outcome(request), RemoteAccess);
}

#[test]
fn a_read_with_a_bad_last_entry_stores_nothing() {
    let mut sim = Sim::connected();
    let (from, to) = (sim.b.filled(600), sim.a.zeroed(600));
    let list = [slice(to, 0, 512), with_key(Key(1), slice(to, 512, 88))];
    let request = request(SendOpcode::Read(remote(from)), &list);
    assert_eq!(sim.outcome(request), LocalProtection);
    assert!(sim.a.is_untouched(to));
}

#[test]
fn one_read_too_many_is_refused_after_the_others_are_answered() {
    let mut sim = Sim::with(|path| path.dest_rd_atomic = 2);
    for _ in 0..4 {
        sim.read(300);
    }
    sim.run();
    assert_eq!(
        sim.a.statuses(),
        [Success, Success, RemoteInvalidRequest, Flushed]
    );
    assert_eq!(sim.b.guest.events, [EventKind::AccessViolation]);
}

#[test]
fn a_fence_keeps_a_write_from_the_data_of_an_earlier_read() {
    let mut sim = Sim::connected();
    sim.rate = 1;
    let (shared, copy, zeros) = (sim.b.filled(2000), sim.a.zeroed(2000), sim.a.zeroed(8));
    sim.a.post(read(shared, copy));
    sim.a.post(with_flags(
        SendFlags::FENCE,
        write(zeros, slice(shared, 1992, 8)),
    ));
    sim.run();
    assert_eq!(sim.a.bytes(copy), pattern(2000));
    assert!(sim.b.is_untouched(slice(shared, 1992, 8)));
}

#[test]
fn an_ack_waits_behind_the_data_of_an_earlier_read() {
    let mut sim = Sim::connected();
    sim.write(1);
    sim.read(600);
    sim.write(1);
    sim.run();
    let answers = sim.sent_by_b(|seen| (seen.operation(), seen.psn()));
    let data = [1, 2, 3].map(|psn| (ReadResponse, psn));
    assert_eq!(answers, [&data[..], &[(Acknowledge, 4)]].concat());
    assert_eq!(sim.a.tags(), [0, 1, 2]);
}

#[test]
fn a_read_resumes_at_the_lost_response() {
    let mut sim = Sim::connected();
    sim.once(ReadResponse, 2, Fate::Drop);
    let to = sim.read(1200);
    sim.run();
    let requests = sim.sent_by_a(|seen| (seen.psn(), seen.headers.reth.length));
    assert_eq!(requests, [(0, 1200), (2, 688)]);
    let opcodes = sim.sent_by_b(|seen| seen.headers.bth.opcode.0);
    assert_eq!(opcodes, [13, 14, 14, 14, 15, 13, 14, 15]);
    assert_eq!(sim.a.bytes(to), pattern(1200));
    assert_eq!(
        (sim.a.counters().implied_naks, sim.a.counters().timeouts),
        (1, 0)
    );
}

#[test]
fn an_ack_past_missing_data_is_an_implied_nak() {
    let mut sim = Sim::connected();
    sim.once(ReadResponse, 0, Fate::Drop);
    let to = sim.read(10);
    sim.write(10);
    sim.run();
    assert_eq!(sim.sent_by_a(Seen::psn), [0, 1, 0, 1]);
    assert_eq!(sim.a.bytes(to), pattern(10));
    assert_eq!(sim.a.tags(), [0, 1]);
    assert_eq!(sim.a.counters().timeouts, 0);
}

#[test]
fn a_retry_replaces_the_responses_that_were_still_to_come() {
    let mut sim = Sim::connected();
    sim.rate = 1;
    sim.once(ReadResponse, 1, Fate::Drop);
    let to = sim.read(100 * 256);
    sim.run();
    assert_eq!(sim.a.bytes(to), pattern(100 * 256));
    assert_eq!(sim.b.counters().packets_sent, 103);
}

#[test]
fn old_copies_of_reads_are_bounded_and_crowd_out_no_new_one() {
    let mut sim = Sim::with(|path| (path.rd_atomic, path.dest_rd_atomic) = (1, 1));
    let (range, to) = (sim.b.filled(1), sim.a.zeroed(1));
    for _ in 0..10 {
        sim.a.post(read(range, to));
    }
    sim.run();
    sim.log.clear();
    for psn in 0..=10 {
        sim.inject_to_b(&read_request(psn, range), 0);
    }
    sim.run();
    assert_eq!(sim.sent_by_b(Seen::psn), [9, 10]);
    assert_eq!(sim.b.state(), QpState::ReadyToSend);
}

#[test]
fn a_late_copy_of_a_read_whose_key_is_gone_fails_nothing() {
    for later_reads in [0, 20] {
        let mut sim = Sim::connected();
        let (from, to) = (sim.b.filled(300), sim.a.zeroed(300));
        sim.a.post(read(from, to));
        for _ in 0..later_reads {
            sim.read(1);
        }
        sim.run();
        sim.b.transport.deregister(from.key).unwrap();
        sim.inject_to_b(&read_request(0, from), 0);
        sim.write(1);
        sim.run();
        assert_eq!(sim.a.statuses(), vec![Success; 2 + later_reads]);
        assert_eq!(sim.b.state(), QpState::ReadyToSend);
    }
}

#[test]
fn a_retried_read_whose_key_is_gone_fails() {
    let mut sim = Sim::connected();
    sim.once(ReadResponse, 0, Fate::Drop);
    let (from, to) = (sim.b.filled(1), sim.a.zeroed(1));
    sim.a.post(read(from, to));
    sim.run_for(5 * LATENCY);
    sim.b.transport.deregister(from.key).unwrap();
    sim.run();
    assert_eq!(sim.a.statuses(), [Status::RemoteAccess]);
}

#[test]
fn a_duplicate_cannot_try_other_keys() {
    let mut sim = Sim::connected();
    sim.read(1);
    sim.run();
    sim.log.clear();
    let other = sim.b.filled(1);
    sim.inject_to_b(&read_request(0, other), 0);
    sim.run();
    assert!(sim.log.is_empty());
}

#[test]
fn a_duplicate_that_reaches_past_the_expected_psn_is_dropped() {
    let mut sim = Sim::connected();
    let range = sim.b.filled(257);
    sim.inject_to_b(&read_request(0xff_ffff, range), 0);
    sim.run();
    assert_eq!((sim.log.len(), sim.b.counters().drops.malformed), (0, 1));
}

#[test]
fn the_longest_read_takes_half_of_all_psns() {
    let mut sim = Sim::connected();
    let from = sim.b.register(PD, ALL_RIGHTS, MAX_MESSAGE, pattern(4096));
    let to = sim.a.register(PD, ALL_RIGHTS, MAX_MESSAGE, vec![0; 4096]);
    sim.rate = 1;
    sim.once(ReadResponse, 0, Fate::Drop);
    sim.a.post(read(from, to));
    sim.read(1);
    sim.run_for(12 * LATENCY);
    // The next read has to wait until the first response frees a PSN.
    assert_eq!(sim.sent_by_a(Seen::psn), [0, 0, Psn::HALF]);
    assert_eq!(sim.b.counters().duplicates, 1);
    assert_eq!(sim.a.bytes(slice(to, 0, 1024)), pattern(1024));
}

/// Soft-RoCE resumes a read with a middle packet.
#[test]
fn a_resumed_read_may_start_with_a_first_or_a_middle_packet() {
    for position in [Position::First, Position::Middle] {
        let mut sim = Sim::connected();
        sim.set_fate(|_| Fate::Drop);
        sim.read(600);
        sim.run_for(LATENCY);
        sim.inject_to_a(&packet(ReadResponse, Position::First, 0), 256);
        sim.run_for(TIMEOUT + LATENCY);
        sim.inject_to_a(&packet(ReadResponse, position, 1), 256);
        sim.inject_to_a(&packet(ReadResponse, Position::Last, 2), 88);
        assert_eq!(sim.sent_by_a(Seen::psn), [0, 1]);
        assert_eq!(sim.a.statuses(), [Success]);
    }
}

#[test]
fn a_response_of_the_wrong_kind_or_length_fails_the_read() {
    for (operation, position, length, status) in [
        (ReadResponse, Position::Only, 256, LocalLength),
        (ReadResponse, Position::First, 252, LocalLength),
        (ReadResponse, Position::Middle, 256, BadResponse),
        (Operation::AtomicAcknowledge, Position::Only, 0, BadResponse),
    ] {
        let mut sim = Sim::connected();
        sim.set_fate(|_| Fate::Drop);
        let to = sim.read(300);
        sim.run_for(LATENCY);
        sim.inject_to_a(&packet(operation, position, 0), length);
        assert_eq!(sim.a.statuses(), [status]);
        assert!(sim.a.is_untouched(to));
    }
}

#[test]
fn read_data_cannot_land_in_the_buffer_of_a_send() {
    let mut sim = Sim::connected();
    sim.set_fate(|_| Fate::Drop);
    let from = sim.a.zeroed(8);
    sim.a.post(send(&[from]));
    sim.run_for(LATENCY);
    sim.inject_to_a(&packet(ReadResponse, Position::Only, 0), 8);
    assert_eq!(sim.a.statuses(), [BadResponse]);
    assert!(sim.a.is_untouched(from));
}
