// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests with invalid datagrams: specific mistakes, and random mutations.

use cnuas_ib_agents::Verdict;
use cnuas_ib_mad::{AttributeId, Datagram, Layout, Mad, Method, Notice, SmInfo, Smp, Status};
use cnuas_wire::Lid;

use super::client::{ack, member, mgid, request, request_like, Spoil, CREATE, JOIN, NODE_RECORD};
use super::network::{off, priority, Network};
use crate::administrator::format::{status, PathRecord};

#[test]
fn each_unknown_request_gets_its_status_or_is_counted() {
    let mut network = Network::star(1, priority(1));
    let cases: [(Option<Status>, Spoil); 7] = [
        (Some(Status::BAD_VERSION), |mad| mad.class_version = 1),
        (Some(Status::UNSUPPORTED_METHOD), |mad| mad.method.0 = 0x14),
        (Some(Status::UNSUPPORTED_ATTRIBUTE), |mad| {
            mad.method = Method::SET
        }),
        (Some(Status::UNSUPPORTED_ATTRIBUTE), |mad| {
            mad.attribute.0 = 0x99
        }),
        (Some(status::REQUEST_DENIED), |mad| mad.sm_key = 2),
        (None, |mad| mad.method = Method::GET_RESPONSE),
        (None, |mad| mad.method = Method::SEND),
    ];
    for (status, spoil) in cases {
        let mut mad = request(Method::GET, NODE_RECORD, 1, &[0, 1]);
        spoil(&mut mad);
        assert_eq!(
            network.exchange(1, mad).first().map(|answer| answer.status),
            status
        );
    }
    let counters = network.report(0).counters;
    assert_eq!((counters.refused, counters.dropped), (5, 2));
}

#[test]
fn answers_that_cannot_leave_are_bounded() {
    let mut network = Network::star(1, priority(1));
    let (now, get) = (
        network.now,
        Datagram::new(Lid(2), Lid(1), Smp::get::<SmInfo>(0)),
    );
    (0..300).for_each(|_| network.manager(0).receive(&get, now));
    assert_eq!(network.report(0).counters.dropped, 300 - 256);
}

#[test]
fn random_and_mutated_requests_leave_a_working_subnet() {
    let mut network = Network::star(2, priority(1));
    let group = member(1, mgid("ff12::1"), 1);
    let paths = request_like(Method::GET_TABLE, 0, &PathRecord::default());
    let mut seeds: Vec<Mad> = vec![
        paths.into(),
        ack(&network.exchange(1, paths)[0], 9).into(),
        request_like(Method::SET, CREATE, &group).into(),
        request_like(Method::DELETE, JOIN, &group).into(),
        request_like(Method::GET_TABLE, 0, &group).into(),
        Smp::set(1, &SmInfo::default()).into(),
        Smp::request(Method::TRAP, 0, &Notice::default()).into(),
    ];
    let tables = (0x11..=0x15).map(|id| request(Method::GET, AttributeId(id), 1, &[0, 1]));
    seeds.extend(tables.map(Mad::from));

    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..1000 {
        let mut bytes = random.choice(&seeds).unwrap().to_bytes();
        if random.u8(..8) == 0 {
            random.fill(&mut bytes[random.clone().usize(2..64)..]);
        }
        for _ in 0..random.u8(..4) {
            bytes[random.usize(..120)] = random.u8(..);
        }
        let datagram = Datagram::new(Lid(random.u16(1..5)), Lid(1), Mad::read(&bytes));
        let now = network.now;
        network.manager(0).receive(&datagram, now);
        network.run(5);
    }
    network.run(5000);
    network.assert_run_by(0);
    network.received(2);
    let nodes = network.table(2, request(Method::GET_TABLE, NODE_RECORD, 0, &[]));
    assert_eq!(nodes.len(), 3);
}

#[test]
fn mutated_answers_to_a_sweep_cause_no_panic_and_no_lasting_harm() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut network = Network::star(2, off());
    network.configure(0, priority(1));
    for _ in 0..1000 {
        let manager = network.manager(0);
        manager.link_changed();
        let now = manager.deadline().unwrap().max(network.now);
        network.now = now;
        network.manager(0).service(now);
        let Some(request) = network.manager(0).transmit() else {
            continue;
        };
        // Skip the network, and ask the node's agent directly. Turn each Set into a Get, so that
        // the confused manager cannot change the nodes.
        let smp = request.smp();
        let node = smp.path().first().map_or(0, |&port| usize::from(port) % 3);
        let get = Smp {
            method: Method::GET,
            ..smp
        };
        let Verdict::Reply(answer) = network
            .node_mut(node)
            .agent
            .process(&get.into(), Lid(1), now)
        else {
            continue;
        };
        let mut answer = Smp::from(answer);
        if random.u8(..4) == 0 {
            answer.data[random.usize(..48)] = random.u8(..);
        }
        network.manager(0).receive(&Datagram::directed(answer), now);
    }
    network.configure(0, off());
    network.configure(0, priority(1));
    network.run(1000);
    network.assert_run_by(0);
}
