// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Compare-and-swap and fetch-and-add.

use crate::harness::Operation::{AtomicAcknowledge, FetchAdd, Read, ReadResponse, Write};
use crate::harness::Status::*;
use crate::harness::*;

#[test]
fn an_addition_wraps_and_returns_the_old_value() {
    let mut sim = Sim::connected();
    let word = sim.b.word(u64::MAX - 1);
    let result = sim.add(word, 0x0102);
    sim.run();
    let done = sim.a.poll_one();
    assert_eq!(
        (done.status, done.opcode, done.length),
        (Success, CompletionOpcode::FetchAdd, 8)
    );
    assert_eq!(
        (sim.a.value(result), sim.b.value(word)),
        (u64::MAX - 1, 0x0100)
    );
    assert_eq!(sim.sent_by_b(Seen::operation), [AtomicAcknowledge]);
    assert_eq!(sim.b.poll(), []);
}

#[test]
fn a_swap_happens_only_if_the_word_is_as_expected() {
    for (compare, after) in [(7, 9), (8, 7)] {
        let mut sim = Sim::connected();
        let (word, result) = (sim.b.word(7), sim.a.zeroed(8));
        let (remote, swap) = (remote(word), 9);
        let halves = [slice(result, 0, 3), slice(result, 3, 5)];
        sim.a.post(request(
            SendOpcode::CompareSwap {
                remote,
                compare,
                swap,
            },
            &halves,
        ));
        sim.run();
        assert_eq!(sim.a.opcodes(), [CompletionOpcode::CompareSwap]);
        assert_eq!((sim.a.value(result), sim.b.value(word)), (7, after));
    }
}

#[test]
fn a_lost_result_is_sent_again_and_not_worked_out_again() {
    for lost in 0..MAX_RD_ATOMIC.into() {
        let mut sim = Sim::with(|path| {
            (path.rd_atomic, path.dest_rd_atomic) = (MAX_RD_ATOMIC, MAX_RD_ATOMIC)
        });
        sim.once(AtomicAcknowledge, lost, Fate::Drop);
        let word = sim.b.word(0);
        let results = [(); MAX_RD_ATOMIC as usize].map(|()| sim.add(word, 1));
        sim.run();
        assert!((0..).zip(results).all(|(n, it)| sim.a.value(it) == n));
        assert_eq!(sim.a.statuses(), [Success; MAX_RD_ATOMIC as usize]);
        assert_eq!(sim.b.value(word), u64::from(MAX_RD_ATOMIC));
        assert!(sim.b.counters().duplicates > 0);
    }
}

#[test]
fn a_copy_that_has_outlived_its_result_is_ignored() {
    let mut sim = Sim::connected();
    sim.once(FetchAdd, 0, Fate::Duplicate(100 * LATENCY));
    let word = sim.b.word(0);
    for _ in 0..20 {
        sim.add(word, 1);
    }
    sim.run();
    assert_eq!((sim.b.value(word), sim.b.counters().duplicates), (20, 1));
    assert_eq!(sim.answers().len(), 20);
}

#[test]
fn an_ack_for_a_later_write_does_not_complete_an_atomic() {
    let mut sim = Sim::connected();
    sim.once(AtomicAcknowledge, 0, Fate::Drop);
    let word = sim.b.word(4);
    let result = sim.add(word, 1);
    sim.write(1);
    sim.run();
    assert_eq!((sim.a.value(result), sim.b.value(word)), (4, 5));
    assert_eq!(
        (sim.a.tags(), sim.a.counters().implied_naks),
        (vec![0, 1], 1)
    );
}

#[test]
fn atomics_and_reads_share_one_depth_and_one_order() {
    let mut sim = Sim::with(|path| (path.rd_atomic, path.dest_rd_atomic) = (2, 2));
    let word = sim.b.word(0);
    sim.read(300);
    sim.add(word, 1);
    sim.add(word, 1);
    sim.run_for(Duration::ZERO);
    assert_eq!(sim.sent_by_a(Seen::operation), [Read, FetchAdd]);
    sim.run();
    assert_eq!(
        sim.sent_by_b(|seen| (seen.psn(), seen.operation())),
        [
            (0, ReadResponse),
            (1, ReadResponse),
            (2, AtomicAcknowledge),
            (3, AtomicAcknowledge)
        ]
    );
    assert_eq!(sim.a.statuses(), [Success; 3]);
}

#[test]
fn a_fenced_write_carries_an_atomics_result() {
    let mut sim = Sim::connected();
    let (word, copy) = (sim.b.word(77), sim.b.zeroed(8));
    let result = sim.add(word, 1);
    sim.a
        .post(with_flags(SendFlags::FENCE, write(result, copy)));
    sim.run();
    assert_eq!(sim.sent_by_a(Seen::operation), [FetchAdd, Write]);
    assert_eq!(sim.b.value(copy), 77);
}

#[test]
fn one_atomic_too_many_is_not_executed() {
    let mut sim = Sim::with(|path| path.dest_rd_atomic = 1);
    let word = sim.b.word(0);
    sim.add(word, 1);
    sim.add(word, 1);
    sim.run();
    assert_eq!(sim.a.statuses(), [Success, RemoteInvalidRequest]);
    assert_eq!(sim.b.value(word), 1);
}

#[test]
fn the_responder_checks_alignment_bounds_and_rights() {
    use EventKind::{AccessViolation, InvalidRequest};
    let (all, others) = (ALL_RIGHTS, ALL_RIGHTS - Access::REMOTE_ATOMIC);
    for (of_qp, of_region, offset, status, event) in [
        (all, all, 4, RemoteInvalidRequest, AccessViolation),
        (all, all, 16, RemoteAccess, AccessViolation),
        (all, others, 0, RemoteAccess, AccessViolation),
        (others, all, 0, RemoteInvalidRequest, InvalidRequest),
    ] {
        let mut sim = Sim::with(|path| path.access = of_qp);
        let word = sim.b.word_with(PD, of_region, 0);
        sim.add(slice(word, offset, 8), 1);
        sim.run();
        assert_eq!(sim.a.statuses(), [status]);
        assert_eq!(sim.b.guest.events, [event]);
        assert!(sim.b.is_untouched(slice(word, 0, 16)));
    }
}

#[test]
fn the_requester_needs_eight_writable_bytes() {
    // A wrong length is found at once, and a wrong key only when the result arrives.
    for (access, length, status, sum) in [
        (ALL_RIGHTS, 4, LocalLength, 0),
        (ALL_RIGHTS, 16, LocalLength, 0),
        (Access::empty(), 8, LocalProtection, 1),
    ] {
        let mut sim = Sim::connected();
        let (word, result) = (
            sim.b.word(0),
            sim.a.register(PD, access, length, vec![0; 16]),
        );
        assert_eq!(sim.outcome(fetch_add(word, 1, result)), status);
        assert_eq!(sim.b.value(word), sum);
    }
}

#[test]
fn reads_and_atomics_do_not_take_each_others_responses() {
    for (response, length) in [(ReadResponse, 8), (AtomicAcknowledge, 0)] {
        let mut sim = Sim::connected();
        sim.set_fate(|_| Fate::Drop);
        let word = sim.b.word(0);
        let result = match response {
            ReadResponse => sim.add(word, 1),
            _ => sim.read(8),
        };
        sim.run_for(LATENCY);
        sim.inject_to_a(&packet(response, Position::Only, 0), length);
        assert_eq!(sim.a.statuses(), [BadResponse]);
        assert!(sim.a.is_untouched(result));
    }
}
