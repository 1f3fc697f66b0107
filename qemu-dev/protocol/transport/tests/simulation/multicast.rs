// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Datagrams for groups.

use std::net::IpAddr;

use cnuas_wire::{Gid, MacAddr, VlanTag};

use crate::datagrams;
use crate::harness::*;

const MEMBERS: [Qpn; 4] = [Qpn::new(10), Qpn::new(11), Qpn::new(12), Qpn::new(13)];

fn gid(text: &str) -> Gid {
    text.parse::<IpAddr>().unwrap().into()
}

/// Two nodes. `b` has the queue pairs [`MEMBERS`], each with a receive posted and not yet in any
/// group.
fn audience() -> Sim {
    let mut sim = datagrams::pair();
    for qpn in MEMBERS {
        datagrams::create(&mut sim.b, qpn);
        let buffer = sim.b.zeroed(48);
        sim.b.post_receive_on(qpn, &[buffer]);
    }
    sim
}

fn post(sim: &mut Sim, group: Gid, sgid_index: u16) {
    datagrams::post(sim, 8, |to| {
        (to.address.dgid, to.address.sgid_index) = (group, sgid_index);
        to.qpn = Qpn::MULTICAST;
    });
}

fn receivers(node: &mut Node) -> Vec<Qpn> {
    let received = node.poll().into_iter().filter(|done| done.length == 48);
    received.map(|done| done.qpn).collect()
}

#[test]
fn each_member_gets_one_copy_even_at_the_sender() {
    for (group, gid_index, mac) in [
        ("239.129.2.3", 0, "01:00:5e:01:02:03"),
        ("ff0e::8102:304", 1, "33:33:81:02:03:04"),
        ("224.0.0.9", 2, "01:00:5e:00:00:09"),
    ] {
        let (mut sim, group) = (audience(), gid(group));
        for qpn in [MEMBERS[0], MEMBERS[2], MEMBERS[0]] {
            sim.b.transport.attach_multicast(qpn, group).unwrap();
        }
        let own = sim.a.zeroed(48);
        sim.a.post_receive(&[own]);
        sim.a.transport.attach_multicast(QP, group).unwrap();
        post(&mut sim, group, gid_index);
        assert_eq!(receivers(&mut sim.b), [MEMBERS[0], MEMBERS[2]]);
        assert_eq!(sim.b.counters().drops, Drops::default());
        assert_eq!(sim.a.bytes(slice(own, 40, 8)), pattern(8));
        assert_eq!(
            sim.sent_by_a(|seen| seen.route.destination_mac),
            [mac.parse().unwrap()]
        );
    }
}

#[test]
fn a_member_without_a_receive_costs_the_others_nothing() {
    let (mut sim, group) = (audience(), gid("224.1.1.1"));
    for qpn in [QP, MEMBERS[0]] {
        sim.b.transport.attach_multicast(qpn, group).unwrap();
    }
    post(&mut sim, group, 0);
    assert_eq!(receivers(&mut sim.b), [MEMBERS[0]]);
    assert_eq!(sim.b.counters().drops.no_receive, 1);
}

#[test]
fn detaching_or_destroying_ends_a_membership() {
    let (mut sim, group) = (audience(), gid("224.1.1.1"));
    let [detached, destroyed, stays, _] = MEMBERS;
    for qpn in [detached, destroyed, stays] {
        sim.b.transport.attach_multicast(qpn, group).unwrap();
    }
    sim.b.transport.detach_multicast(detached, group).unwrap();
    assert_eq!(
        sim.b.transport.detach_multicast(detached, group),
        Err(Error::NotFound)
    );
    sim.b.transport.destroy_qp(destroyed).unwrap();
    datagrams::create(&mut sim.b, destroyed);
    post(&mut sim, group, 0);
    assert_eq!(receivers(&mut sim.b), [stays]);
    assert_eq!(sim.b.counters().drops, Drops::default());

    sim.b.transport.destroy_qp(stays).unwrap();
    post(&mut sim, group, 0);
    assert_eq!(sim.b.counters().packets_received, 1);
}

#[test]
fn a_frame_must_have_the_groups_mac_our_vlan_and_the_multicast_number() {
    let (mut sim, group) = (audience(), gid("224.1.1.1"));
    sim.b.transport.attach_multicast(MEMBERS[0], group).unwrap();
    post(&mut sim, group, 0);
    let Seen {
        route, mut headers, ..
    } = sim.log[0];
    let (mut unicast, mut elsewhere) = (route, route);
    unicast.destination_mac = MacAddr([2, 0, 0, 0, 0, 2]);
    elsewhere.vlan = Some(VlanTag::new(7, 0));
    assert!(!sim.inject(&unicast, &headers, 8) && !sim.inject(&elsewhere, &headers, 8));
    headers.bth.destination = MEMBERS[1];
    assert!(sim.inject(&route, &headers, 8));
    assert_eq!(receivers(&mut sim.b), [MEMBERS[0]]);
    assert_eq!(sim.b.counters().drops.unknown_qp, 1);
}

#[test]
fn attaching_is_checked_and_limited() {
    let mut transport = audience().b.transport;
    let [first, second, third] = ["224.0.0.1", "224.0.0.2", "ff02::1"].map(gid);
    for (qpn, group, outcome) in [
        (Qpn::new(99), first, Err(Error::NotFound)),
        (Qpn::GSI, first, Err(Error::Invalid)),
        (QP, gid("192.0.2.1"), Err(Error::Invalid)),
        (MEMBERS[0], first, Ok(())),
        (MEMBERS[1], first, Ok(())),
        (MEMBERS[2], first, Ok(())),
        (MEMBERS[3], first, Err(Error::NoResources)),
        (MEMBERS[2], first, Ok(())),
        (QP, second, Ok(())),
        (QP, third, Err(Error::NoResources)),
    ] {
        assert_eq!(transport.attach_multicast(qpn, group), outcome, "{qpn:?}");
    }
    transport.detach_multicast(QP, second).unwrap();
    assert_eq!(transport.attach_multicast(QP, third), Ok(()));
}
