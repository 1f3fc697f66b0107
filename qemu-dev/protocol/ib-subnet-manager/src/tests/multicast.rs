// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of joining and leaving multicast groups, and of the routes that result.

use cnuas_ib_mad::{Method, Status};
use cnuas_wire::{Gid, Lid, Pkey, Qkey};

use super::client::{member, mgid, request_like, CREATE, JOIN};
use super::network::{gid, off, partitioned, priority, Network};
use crate::administrator::format::{status, McMemberRecord, SaMad};

const FULL: u8 = 1;
const NON_MEMBER: u8 = 2;
const SEND_ONLY: u8 = 4;
const SEND_ONLY_FULL: u8 = 8;

fn join(network: &mut Network, node: usize, state: u8) -> Result<Lid, Status> {
    let record = member(node, mgid("ff12::1"), state);
    Ok(network.ask(node, Method::SET, CREATE, &record)?.mlid)
}

fn leave(network: &mut Network, node: usize, state: u8) -> Result<u8, Status> {
    let record = member(node, mgid("ff12::1"), state);
    Ok(network
        .ask(node, Method::DELETE, JOIN, &record)?
        .join_state
        .0)
}

fn receivers(network: &Network, sender: usize, mlid: Lid) -> Vec<usize> {
    let reached = network.trace(sender, mlid).into_iter();
    reached.map(|(node, _)| node).collect()
}

#[test]
fn ipoib_learns_its_link_from_the_broadcast_group_of_its_partition() {
    let mut network = Network::star(2, partitioned(&[("5", &[], &[1])]));
    let mut join = |node| {
        let record = McMemberRecord {
            pkey: Pkey(0x8005),
            ..member(node, mgid("ff12:401b:8005::ffff:ffff"), FULL)
        };
        network.ask(node, Method::SET, JOIN, &record)
    };
    let group = join(1).unwrap();
    assert_eq!(
        (group.qkey, group.mtu.value, group.rate.value),
        (Qkey(0xb1b), 5, 16)
    );
    assert_eq!(
        (group.port_gid, group.mlid, group.scope),
        (gid(1), Lid(0xc001), 2)
    );
    assert_eq!(join(2), Err(status::REQUEST_INVALID));
}

#[test]
fn each_receiver_in_a_ring_gets_one_copy() {
    let mut network = Network::chain(&[priority(1), off(), off(), off()]);
    network.connect((3, 1), (0, 2));
    network.run(200);
    let mlid = join(&mut network, 6, FULL).unwrap();
    for (node, state) in [(4, SEND_ONLY), (5, SEND_ONLY_FULL), (7, NON_MEMBER)] {
        assert_eq!(join(&mut network, node, state), Ok(mlid));
    }
    let all = |network: &Network| [4, 5, 6, 7].map(|node| receivers(network, node, mlid));
    let expected = [vec![6, 7], vec![6, 7], vec![7], vec![6]];
    assert_eq!(all(&network), expected);
    network.disconnect((0, 1));
    network.run(200);
    assert_eq!(all(&network), expected);
}

#[test]
fn a_group_reaches_ports_past_the_first_mask() {
    let mut network = Network::new();
    network.add_switch(17, priority(1));
    network.add_adapter((0, 15));
    network.add_adapter((0, 16));
    network.run(100);
    let mlid = join(&mut network, 1, FULL).and(join(&mut network, 2, FULL));
    assert_eq!(
        [1, 2].map(|node| receivers(&network, node, mlid.unwrap())),
        [[2], [1]]
    );
}

#[test]
fn a_group_lasts_as_long_as_a_full_member() {
    let mut network = Network::star(2, priority(1));
    assert_eq!(
        join(&mut network, 1, NON_MEMBER),
        Err(status::REQUEST_INVALID)
    );
    let mlid = join(&mut network, 1, FULL | SEND_ONLY).unwrap();
    join(&mut network, 2, NON_MEMBER).unwrap();
    assert_eq!(leave(&mut network, 2, FULL), Err(status::REQUEST_INVALID));
    assert_eq!(leave(&mut network, 1, SEND_ONLY), Ok(SEND_ONLY));
    assert_eq!(receivers(&network, 1, mlid), [2]);
    assert_eq!(leave(&mut network, 1, FULL), Ok(FULL));
    assert!(receivers(&network, 1, mlid).is_empty());
    assert_eq!(network.report(0).groups.len(), 1);
}

#[test]
fn a_flap_ends_a_membership_and_a_sweep_does_not() {
    let mut network = Network::star(3, priority(1));
    let mlid = join(&mut network, 1, FULL).and(join(&mut network, 2, FULL));
    network.disconnect((0, 2));
    network.connect((0, 2), (2, 1));
    network.run(100);
    assert_eq!(receivers(&network, 3, mlid.unwrap()), [1]);
}

#[test]
fn a_new_master_clears_the_groups_of_the_old() {
    let mut network = Network::star(2, priority(1));
    let mlid = join(&mut network, 1, FULL).unwrap();
    network.configure(0, off());
    network.configure(0, priority(1));
    network.run(100);
    assert!(receivers(&network, 2, mlid).is_empty());
}

#[test]
fn each_bad_join_gets_its_status() {
    let mut network = Network::star(2, priority(1));
    let good = member(1, mgid("ff12::1"), FULL);
    let mut refusal = |mask, record| network.ask(1, Method::SET, mask, &record).err();
    assert_eq!(refusal(JOIN, good), Some(status::INSUFFICIENT_COMPONENTS));
    assert_eq!(
        refusal(CREATE, member(2, good.mgid, FULL)),
        Some(status::REQUEST_DENIED)
    );
    assert_eq!(
        refusal(CREATE, member(9, good.mgid, FULL)),
        Some(status::INVALID_GID)
    );
    assert_eq!(refusal(CREATE, good), None);
    let qkey = Qkey(1);
    for bad in [
        member(1, gid(1), FULL),
        member(1, good.mgid, 0),
        McMemberRecord { qkey, ..good },
    ] {
        assert_eq!(refusal(CREATE, bad), Some(status::REQUEST_INVALID));
    }
}

#[test]
fn only_the_key_shows_who_is_in_a_group() {
    let mut network = Network::star(2, priority(1));
    join(&mut network, 1, FULL)
        .and(join(&mut network, 2, FULL))
        .unwrap();
    let request = request_like(Method::GET_TABLE, 1, &member(1, mgid("ff12::1"), 0));
    let mut ports = |sm_key| {
        let records: Vec<McMemberRecord> = network.records(1, SaMad { sm_key, ..request });
        Vec::from_iter(records.iter().map(|record| record.port_gid))
    };
    assert_eq!(ports(0), [Gid::default()]);
    assert_eq!(ports(1), [gid(1), gid(2)]);
}

#[test]
fn one_port_cannot_take_all_groups() {
    let mut network = Network::star(2, priority(1));
    let mut create = |node| {
        network.ask(
            node,
            Method::SET,
            CREATE,
            &member(node, Gid::default(), FULL),
        )
    };
    assert_eq!(create(1).unwrap().mgid, mgid("ff12:a01b:fe80::c001"));
    assert!((1..256).all(|_| create(1).is_ok()));
    assert_eq!(create(1), Err(status::NO_RESOURCES));
    assert!(create(2).is_ok());
}
