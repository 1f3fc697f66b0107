// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Packets that no correct peer would send.

use cnuas_wire::roce::Route;
use cnuas_wire::{MacAddr, VlanTag};

use crate::harness::Operation::*;
use crate::harness::Position::*;
use crate::harness::*;

/// Sends `b` these packets with consecutive PSNs, and checks that the last is an invalid request.
fn assert_invalid(sim: &mut Sim, packets: &[(Headers, u16)]) {
    for (psn, &(mut headers, length)) in (0..).zip(packets) {
        headers.bth.psn = Psn::new(psn);
        sim.inject_to_b(&headers, length);
    }
    sim.run();
    let last = u32::try_from(packets.len()).unwrap() - 1;
    assert_eq!(sim.answers(), [(last, Syndrome::InvalidRequest)]);
    assert_eq!(sim.b.state(), QpState::Error);
}

#[test]
fn reserved_opcodes_are_invalid_requests() {
    for opcode in (0x18..=0x1b).chain([0x15, 0x1e, 0x1f]).map(Opcode) {
        let mut sim = Sim::connected();
        let mut headers = packet(Send, Only, 0);
        headers.bth.opcode = opcode;
        assert_invalid(&mut sim, &[(headers, 0)]);
        assert_eq!(sim.b.guest.events, [EventKind::InvalidRequest]);
    }
}

#[test]
fn a_message_cannot_start_in_the_middle() {
    for (operation, position) in [(Send, Middle), (Send, Last), (Write, Middle), (Write, Last)] {
        let mut sim = Sim::connected();
        assert_invalid(&mut sim, &[(packet(operation, position, 0), 256)]);
        assert_eq!(sim.b.guest.events, [EventKind::InvalidRequest]);
    }
}

#[test]
fn a_send_must_go_on_as_a_send_of_full_packets() {
    for (operation, position, length) in [
        (Send, First, 256),
        (Send, Only, 8),
        (Write, Last, 8),
        (Read, Only, 0),
        (Send, Middle, 252),
        (Send, Last, 0),
        (Send, Last, 260),
    ] {
        let mut sim = Sim::connected();
        sim.receive(1000);
        let second = (packet(operation, position, 0), length);
        assert_invalid(&mut sim, &[(packet(Send, First, 0), 256), second]);
        assert_eq!(sim.b.statuses(), [Status::RemoteInvalidRequest]);
    }
}

#[test]
fn rdma_must_be_as_long_as_it_says() {
    for (operation, position, claimed, length) in [
        (Write, Only, 8, 12),
        (Write, Only, 12, 8),
        (Write, Only, 0, 8),
        (Write, First, 256, 256),
        (Write, First, MAX_MESSAGE + 1, 256),
        (Read, Only, MAX_MESSAGE + 1, 0),
        (Read, Only, 8, 8),
    ] {
        let mut sim = Sim::connected();
        let region = sim.b.register(PD, ALL_RIGHTS, u32::MAX, vec![0; 512]);
        let mut headers = packet(operation, position, 0);
        headers.reth = reth(slice(region, 0, claimed));
        assert_invalid(&mut sim, &[(headers, length)]);
        assert!(sim.b.is_untouched(slice(region, 0, 512)));
        assert_eq!(sim.b.guest.events, [EventKind::AccessViolation]);
    }
}

#[test]
fn strangers_are_dropped_and_counted() {
    type Case = (fn(&mut Route, &mut Bth), fn(Drops) -> u64);
    let cases: [Case; 6] = [
        (|route, _| route.ip.source.0[15] = 9, |it| it.wrong_address),
        (
            |route, _| route.vlan = Some(VlanTag::new(42, 0)),
            |it| it.wrong_address,
        ),
        (|_, bth| bth.pkey = Pkey(0x8001), |it| it.wrong_pkey),
        (
            |_, bth| bth.destination = Qpn::new(0xff_ffff),
            |it| it.unknown_qp,
        ),
        (
            |_, bth| {
                bth.opcode = Opcode::new(Service::Ud, Operation::Send, Position::Only, Extra::None)
            },
            |it| it.wrong_service,
        ),
        (|_, bth| bth.opcode = Opcode(0x82), |it| it.wrong_service),
    ];
    for (change, counter) in cases {
        let mut sim = Sim::connected();
        sim.receive(8);
        let (mut route, mut headers) = (Sim::route(&sim.a, &sim.b), packet(Send, Only, 0));
        change(&mut route, &mut headers.bth);
        assert!(sim.inject(&route, &headers, 8));
        sim.run();
        assert_eq!(counter(sim.b.counters().drops), 1);
        assert!(sim.log.is_empty() && sim.b.poll().is_empty());
    }
}

#[test]
fn frames_for_other_addresses_are_left_to_the_caller() {
    let changes: [fn(&mut Route); 3] = [
        |route| route.ip.destination.0[15] = 9,
        |route| route.destination_mac = MacAddr::BROADCAST,
        |route| route.vlan = Some(VlanTag::new(7, 0)),
    ];
    let mut sim = Sim::connected();
    for change in changes {
        let mut route = Sim::route(&sim.a, &sim.b);
        change(&mut route);
        assert!(!sim.inject(&route, &packet(Send, Only, 0), 0));
    }
    assert_eq!(sim.b.counters(), Counters::default());
}

#[test]
fn a_priority_tag_and_a_limited_pkey_are_accepted() {
    let mut sim = Sim::connected();
    sim.receive(0);
    let (mut route, mut headers) = (Sim::route(&sim.a, &sim.b), packet(Send, Only, 0));
    route.vlan = Some(VlanTag::new(0, 5));
    headers.bth.pkey = Pkey(0x7fff);
    sim.inject(&route, &headers, 0);
    assert_eq!(sim.b.statuses(), [Status::Success]);
}

#[test]
fn responses_that_answer_nothing_change_nothing() {
    let mut sim = Sim::connected();
    sim.set_fate(|_| Fate::Drop);
    sim.write(1);
    sim.run_for(LATENCY);
    for (psn, syndrome, length) in [
        (1, Syndrome::Ack, 0),
        (0xff_ffff, Syndrome::RemoteAccessError, 0),
        (0, Syndrome::Reserved, 0),
        (0, Syndrome::Ack, 4),
    ] {
        let mut headers = packet(Acknowledge, Only, psn);
        headers.aeth.syndrome = syndrome;
        sim.inject_to_a(&headers, length);
    }
    let drops = sim.a.counters().drops;
    assert_eq!((drops.stale_response, drops.malformed), (2, 2));
    assert_eq!(
        (sim.a.poll(), sim.a.state()),
        (vec![], QpState::ReadyToSend)
    );
}
