// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fast registration, invalidation and re-registration.

use crate::harness::Status::*;
use crate::harness::*;

/// The key of the fast region that each node has, before and after it is registered.
const FREE: Key = Key(0x9900);
const FAST: Key = Key(0x9901);
/// The whole fast region, which holds a pattern.
const RANGE: Sge = Sge {
    address: 0x5000,
    length: 600,
    key: FAST,
};
const REGISTRATION: FastRegistration = FastRegistration {
    key: FAST,
    access: ALL_RIGHTS,
    iova: RANGE.address,
    length: RANGE.length as u64,
    pages: PageTable {
        address: 0,
        count: 1,
        page_shift: 12,
        offset: 0,
    },
};

fn kernels() -> Sim {
    let mut sim = Sim::with(|path| path.config.privileged = true);
    for node in [&mut sim.a, &mut sim.b] {
        node.guest.bus.replace(pattern(RANGE.length));
        node.transport
            .create_key(FREE, PD, KeyKind::FastRegion)
            .unwrap();
    }
    sim
}

fn register(registration: FastRegistration) -> SendRequest {
    local(KeyOperation::FastRegister(registration))
}

fn invalidate(key: Key) -> SendRequest {
    local(KeyOperation::Invalidate(key))
}

/// [`kernels`], after `b` has registered its region with these rights.
fn registered_in_b(access: Access) -> Sim {
    let mut sim = kernels();
    sim.b.post(register(FastRegistration {
        access,
        ..REGISTRATION
    }));
    sim.run();
    assert_eq!(sim.b.statuses(), [Success]);
    sim
}

#[test]
fn a_chain_of_registrations_and_sends_runs_once_and_in_order_whatever_is_lost() {
    use CompletionOpcode::{FastRegister, LocalInvalidate, Write};
    for (operation, psn) in [
        (Operation::Write, 0),
        (Operation::Write, 5),
        (Operation::Acknowledge, 2),
    ] {
        let mut sim = kernels();
        sim.once(operation, psn, Fate::Drop);
        let targets = [FAST, Key(FAST.0 + 1)].map(|key| {
            let to = sim.b.zeroed(RANGE.length);
            sim.a.post(register(FastRegistration {
                key,
                ..REGISTRATION
            }));
            sim.a.post(write(with_key(key, RANGE), to));
            sim.a.post(invalidate(key));
            to
        });
        sim.run();
        assert_eq!(
            sim.a.opcodes(),
            [FastRegister, Write, LocalInvalidate].repeat(2)
        );
        assert_eq!(
            targets.map(|to| sim.b.bytes(to)),
            [pattern(600), pattern(600)]
        );
        assert!(sim.a.counters().retransmissions > 0);
    }
}

#[test]
fn a_registration_behind_a_lost_packet_neither_waits_nor_repeats() {
    use CompletionOpcode::{FastRegister, Write};
    let mut sim = kernels();
    sim.once(Operation::Write, 0, Fate::Drop);
    let to = sim.b.zeroed(RANGE.length);
    sim.write(1);
    sim.a.post(register(REGISTRATION));
    sim.a.post(write(RANGE, to));
    sim.run_for(Duration::ZERO);
    assert_eq!(
        (sim.sent_by_a(Seen::psn), sim.a.poll()),
        (vec![0, 1, 2, 3], vec![])
    );
    sim.run();
    assert_eq!(sim.a.opcodes(), [Write, FastRegister, Write]);
}

#[test]
fn a_free_or_invalidated_key_allows_nothing() {
    for (key, earlier) in [
        (FREE, vec![]),
        (FAST, vec![register(REGISTRATION), invalidate(FAST)]),
    ] {
        let mut sim = kernels();
        for request in earlier {
            assert_eq!(sim.outcome(request), Success);
        }
        assert_eq!(sim.outcome(invalidate(key)), Success);
        assert_eq!(sim.outcome(send(&[with_key(key, RANGE)])), LocalProtection);
    }
}

#[test]
fn only_a_privileged_queue_pair_registers() {
    let mut sim = Sim::connected();
    sim.a
        .transport
        .create_key(FREE, PD, KeyKind::FastRegion)
        .unwrap();
    assert_eq!(sim.outcome(register(REGISTRATION)), LocalQpOperation);
}

#[test]
fn a_bad_registration_fails_in_its_turn() {
    let cases: [fn(&mut Node, &mut FastRegistration); 7] = [
        |_, it| it.key = Key(0x9800),
        |node, it| it.key = node.zeroed(8).key,
        |_, it| it.access = Access::REMOTE_WRITE,
        |_, it| it.iova = u64::MAX,
        |_, it| it.pages.address = 1 << 20,
        |node, it| {
            it.key = Key(0x9800);
            node.transport
                .create_key(it.key, Pd(9), KeyKind::FastRegion)
                .unwrap();
        },
        |node, it| _ = node.post(with_flags(SendFlags::empty(), register(*it))),
    ];
    for spoil in cases {
        let (mut sim, mut registration) = (kernels(), REGISTRATION);
        sim.write(1);
        spoil(&mut sim.a, &mut registration);
        sim.a.post(register(registration));
        sim.write(1);
        sim.run();
        assert_eq!(sim.a.statuses(), [Success, MemoryManagement, Flushed]);
        assert_eq!(sim.sent_by_a(Seen::psn), [0]);
    }
}

#[test]
fn an_ordinary_region_or_a_wrong_tag_cannot_be_invalidated() {
    for is_ordinary in [true, false] {
        let mut sim = kernels();
        assert_eq!(sim.outcome(register(REGISTRATION)), Success);
        let key = if is_ordinary {
            sim.a.zeroed(8).key
        } else {
            FREE
        };
        assert_eq!(sim.outcome(invalidate(key)), MemoryManagement);
    }
}

#[test]
fn a_send_invalidates_once_and_the_completion_names_the_key() {
    for length in [0, 600] {
        let mut sim = registered_in_b(ALL_RIGHTS);
        let (buffer, to) = (sim.a.zeroed(600), sim.receive(length));
        assert_eq!(sim.outcome(read(RANGE, buffer)), Success);
        sim.once(
            Operation::Send,
            2 + Mtu::B256.packets(length),
            Fate::Duplicate(LATENCY),
        );
        let message = request(
            SendOpcode::SendInvalidate(FAST),
            &[slice(buffer, 0, length)],
        );
        assert_eq!(sim.outcome(message), Success);
        let done = sim.b.poll_one();
        assert_eq!(
            (done.status, done.invalidated, done.immediate),
            (Success, Some(FAST), None)
        );
        assert_eq!(sim.b.bytes(to), pattern(length));
        assert_eq!(sim.outcome(read(RANGE, buffer)), RemoteAccess);
    }
}

#[test]
fn a_peer_invalidates_only_a_fast_region_that_it_could_use() {
    type Case = (Access, fn(Sge) -> Key);
    let cases: [Case; 3] = [
        (ALL_RIGHTS, |_| FREE),
        (ALL_RIGHTS, |ordinary| ordinary.key),
        (Access::LOCAL_WRITE, |_| FAST),
    ];
    for (access, key) in cases {
        let mut sim = registered_in_b(access);
        let key = key(sim.receive(8));
        assert_eq!(
            sim.outcome(request(SendOpcode::SendInvalidate(key), &[])),
            RemoteAccess
        );
        assert_eq!(sim.b.statuses(), [LocalAccess]);
    }
}

#[test]
fn a_key_is_destroyed_whatever_its_tag() {
    let mut sim = registered_in_b(ALL_RIGHTS);
    assert_eq!(sim.b.transport.deregister(FREE), Ok(()));
    let buffer = sim.a.zeroed(600);
    assert_eq!(sim.outcome(read(RANGE, buffer)), RemoteAccess);
}

#[test]
fn a_region_takes_another_domain_or_other_rights() {
    for (pd, access, status) in [
        (PD, ALL_RIGHTS, Success),
        (Pd(9), ALL_RIGHTS, RemoteAccess),
        (PD, Access::LOCAL_WRITE, RemoteAccess),
    ] {
        let mut sim = Sim::connected();
        let (from, to) = (
            sim.a.filled(8),
            sim.b.register(Pd(8), Access::empty(), 8, vec![0; 8]),
        );
        sim.b
            .transport
            .modify_region(to.key, pd, access, None)
            .unwrap();
        assert_eq!(sim.outcome(write(from, to)), status);
    }
}

#[test]
fn a_region_takes_other_memory_at_another_address() {
    for (access, address) in [(ALL_RIGHTS, 0x1004), (Access::all(), 4)] {
        let mut sim = Sim::connected();
        let (from, old, pages) = (
            sim.a.filled(4),
            sim.b.zeroed(4),
            Pages::new(vec![0; 8].into()),
        );
        let translation = RegionTranslation {
            iova: 0x1000,
            length: 8,
            pages: pages.clone(),
        };
        sim.b
            .transport
            .modify_region(old.key, PD, access, Some(translation))
            .unwrap();
        assert_eq!(sim.outcome(write(from, Sge { address, ..old })), Success);
        assert_eq!(*pages.borrow(), [0, 0, 0, 0, 1, 2, 3, 4]);
        assert_eq!(sim.outcome(write(from, old)), RemoteAccess);
    }
}

#[test]
fn a_refused_change_leaves_the_region_as_it_was() {
    let mut sim = kernels();
    let (from, to) = (sim.a.filled(8), sim.b.zeroed(8));
    for (key, access, error) in [
        (to.key, Access::REMOTE_WRITE, Error::Invalid),
        (Key(to.key.0 + 1), ALL_RIGHTS, Error::NotFound),
        (FREE, ALL_RIGHTS, Error::Invalid),
    ] {
        assert_eq!(
            sim.b.transport.modify_region(key, Pd(9), access, None),
            Err(error)
        );
    }
    assert_eq!(sim.outcome(write(from, to)), Success);
}
