// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Atomic write and flush.

use cnuas_wire::packet::Feth;

use crate::harness::Operation::ReadResponse;
use crate::harness::Status::*;
use crate::harness::*;

pub fn atomic_write(word: Sge, value: u64) -> SendRequest {
    let remote = remote(word);
    request(SendOpcode::AtomicWrite { remote, value }, &[])
}

fn flush(range: Sge, placement: u8, selectivity: u8) -> SendRequest {
    let (remote, length) = (remote(range), range.length);
    let feth = Feth {
        placement,
        selectivity,
    };
    request(
        SendOpcode::Flush {
            remote,
            length,
            feth,
        },
        &[],
    )
}

#[test]
fn both_are_answered_like_empty_reads() {
    let mut sim = Sim::connected();
    let word = sim.b.word(1);
    sim.a.post(atomic_write(word, 0x0102_0304_0506_0708));
    sim.a.post(flush(word, Feth::GLOBAL, Feth::RANGE));
    sim.run();
    assert_eq!(
        sim.a.opcodes(),
        [CompletionOpcode::AtomicWrite, CompletionOpcode::Flush]
    );
    assert_eq!(sim.b.value(word), 0x0102_0304_0506_0708);
    assert_eq!(sim.sent_by_b(Seen::operation), [ReadResponse; 2]);
}

#[test]
fn a_repeated_atomic_write_does_not_undo_a_later_change() {
    let mut sim = Sim::connected();
    sim.once(ReadResponse, 0, Fate::Drop);
    let word = sim.b.word(0);
    sim.a.post(atomic_write(word, 5));
    sim.add(word, 1);
    sim.run();
    assert_eq!(sim.a.statuses(), [Success; 2]);
    assert_eq!((sim.b.value(word), sim.b.counters().duplicates), (6, 2));
}

#[test]
fn an_atomic_write_needs_a_word_and_the_right_to_write() {
    let read_only = Access::LOCAL_WRITE | Access::REMOTE_ATOMIC;
    for (access, offset, status) in [
        (ALL_RIGHTS, 1, RemoteInvalidRequest),
        (read_only, 0, RemoteAccess),
    ] {
        let mut sim = Sim::connected();
        let word = sim.b.word_with(PD, access, 7);
        assert_eq!(sim.outcome(atomic_write(slice(word, offset, 7), 0)), status);
        assert_eq!(sim.b.value(word), 7);
    }
}

#[test]
fn a_flush_checks_its_key_and_promises_no_persistence() {
    let no_flush = ALL_RIGHTS - Access::FLUSH_GLOBAL;
    for (access, length, placement, selectivity, status) in [
        (ALL_RIGHTS, 8, Feth::GLOBAL, Feth::RANGE, Success),
        (ALL_RIGHTS, 9, Feth::GLOBAL, Feth::RANGE, RemoteAccess),
        (ALL_RIGHTS, 9, Feth::GLOBAL, Feth::REGION, Success),
        (no_flush, 0, Feth::GLOBAL, Feth::RANGE, RemoteAccess),
        (no_flush, 0, Feth::GLOBAL, Feth::REGION, RemoteAccess),
        (ALL_RIGHTS, 8, Feth::PERSISTENT, Feth::RANGE, RemoteAccess),
        (ALL_RIGHTS, 8, 0, Feth::RANGE, RemoteInvalidRequest),
        (ALL_RIGHTS, 8, Feth::GLOBAL, 2, RemoteInvalidRequest),
    ] {
        let mut sim = Sim::connected();
        let region = sim.b.register(PD, access, 8, vec![0; 8]);
        let request = flush(Sge { length, ..region }, placement, selectivity);
        assert_eq!(sim.outcome(request.clone()), status, "{request:?}");
    }
}
