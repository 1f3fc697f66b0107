// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of the administrator's answers about paths and the topology.

use cnuas_ib_mad::{AttributeId, Capabilities, ClassPortInfo, Layout, Method, NodeInfo, PortInfo};
use cnuas_wire::infiniband::Sl;
use cnuas_wire::{Lid, Pkey};

use super::client::{mgid, request, request_like, NODE_RECORD};
use super::network::{gid, guid, partitioned, priority, Network};
use crate::administrator::format::{status, LinkRecord, PathRecord, SaMad, SelectorAndValue};

const GIDS: u64 = 0b1100;
const PKEY: u64 = 1 << 13;

fn between(source: usize, destination: usize) -> PathRecord {
    PathRecord {
        sgid: gid(source),
        dgid: gid(destination),
        ..PathRecord::default()
    }
}

#[test]
fn a_path_has_the_bytes_that_linux_reads() {
    let mut network = Network::star(2, priority(1));
    let example = PathRecord {
        service_id: 0x0106_0000_1c06,
        pkey: Pkey::DEFAULT,
        sl: Sl(3),
        ..between(1, 2)
    };
    // The component mask that rdma_cm uses, plus the service level.
    let path = network.ask(1, Method::GET, 0xf80f, &example).unwrap();
    let bytes: [u8; 64] = path.padded();
    assert_eq!(bytes[..40], example.padded::<40>());
    let rest = [
        0, 3, 0, 2, 0, 0, 0, 0, 0, 0x80, 0xff, 0xff, 0, 3, 0x85, 0x90, 0x90, 0,
    ];
    assert_eq!(bytes[40..58], rest);
}

#[test]
fn selectors_lower_a_path_but_cannot_raise_it() {
    let mut network = Network::star(2, priority(1));
    let mut ask = |mtu: u8, rate: u8| {
        let example = PathRecord {
            mtu: SelectorAndValue::read(&[mtu]),
            rate: SelectorAndValue::read(&[rate]),
            ..between(1, 2)
        };
        let path = network.ask(1, Method::GET, GIDS | 0xf_0000, &example);
        path.map(|path| (path.mtu.value, path.rate.value))
    };
    assert_eq!(ask(0xc0, 0xc0), Ok((5, 16)));
    assert_eq!(ask(0x44, 0x50), Ok((3, 9)));
    assert_eq!(ask(0x82, 0x07), Ok((2, 16)));
    assert_eq!(ask(0x05, 0xc0), Err(status::NO_RECORDS));
    assert_eq!(ask(0xc0, 0x0a), Err(status::NO_RECORDS));
}

#[test]
fn a_get_needs_exactly_one_path() {
    let mut network = Network::star(2, priority(1));
    let mut ask = |mask, example| network.ask(1, Method::GET, mask, &example);
    let to_lid = |lid| PathRecord {
        dlid: Lid(lid),
        ..between(1, 0)
    };
    assert_eq!(ask(GIDS, between(1, 9)), Err(status::INVALID_GID));
    assert_eq!(ask(0b1_1000, to_lid(9)), Err(status::NO_RECORDS));
    assert_eq!(ask(0b1_1000, to_lid(3)).unwrap().dgid, gid(2));
    assert_eq!(ask(0b1000, between(1, 2)), Err(status::TOO_MANY_RECORDS));
    let broadcast = mgid("ff12:401b:ffff::ffff:ffff");
    assert_eq!(ask(0b1_1000, to_lid(0xc000)).unwrap().dgid, broadcast);
}

#[test]
fn partitions_hide_ports_and_their_paths() {
    let settings = partitioned(&[("1", &[1], &[2, 3]), ("2", &[4], &[])]);
    let mut network = Network::star(4, settings);
    let mut pkey = |from, to, mask, pkey| {
        let example = PathRecord {
            pkey: Pkey(pkey),
            ..between(from, to)
        };
        let path = network.ask(from, Method::GET, mask, &example);
        path.ok().map(|path| path.pkey.0)
    };
    assert_eq!(pkey(1, 2, GIDS, 0), Some(0x8001));
    assert_eq!(pkey(2, 1, GIDS | PKEY, 0x8001), Some(0x8001));
    assert_eq!(pkey(1, 2, GIDS | PKEY, 0xffff), None);
    assert_eq!(pkey(2, 3, GIDS, 0), None);
    assert_eq!(pkey(1, 4, GIDS, 0), None);

    let all = request(Method::GET_TABLE, NODE_RECORD, 0, &[]);
    let lids = |table: Vec<Vec<u8>>| table.iter().map(|record| record[1]).collect::<Vec<_>>();
    assert_eq!(lids(network.table(2, all)), [1, 2, 3]);
    let trusted = SaMad { sm_key: 1, ..all };
    assert_eq!(lids(network.table(2, trusted)), [1, 2, 3, 4, 5]);
}

#[test]
fn a_node_is_found_by_its_guid_or_its_description() {
    let mut network = Network::star(2, priority(1));
    let all = network.table(1, request(Method::GET_TABLE, NODE_RECORD, 0, &[]));
    assert_eq!(NodeInfo::read(&all[2][4..]).port_guid, guid(2));
    assert!(all[0][44..].starts_with(b"switch\0") && all[0].len() == 112);
    let mut like = |mask| network.table(1, request(Method::GET_TABLE, NODE_RECORD, mask, &all[2]));
    assert_eq!(like(1 << 8), all[2..]);
    assert_eq!(like(1 << 14), all[1..]);
}

#[test]
fn ports_are_found_by_a_capability() {
    let mut network = Network::star(2, priority(1));
    let info = PortInfo {
        capabilities: Capabilities::IS_SM,
        ..PortInfo::default()
    };
    let example = [&[0; 4], &info.padded::<64>()[..]].concat();
    let exact = request(Method::GET_TABLE, AttributeId(0x12), 1 << 7, &example);
    assert!(network.table(1, exact).is_empty());
    let modifier = 1 << 31;
    let managers = network.table(1, SaMad { modifier, ..exact });
    assert!(managers.len() == 1 && managers[0].starts_with(&[0, 1, 0]));
}

#[test]
fn the_other_records_describe_the_switch() {
    let mut network = Network::star(2, priority(1));
    let mut of_switch = |id| {
        let request = request(Method::GET_TABLE, AttributeId(id), 1, &[0, 1]);
        network.table(1, request)
    };
    assert_eq!(of_switch(0x12).len(), 4);
    assert_eq!(of_switch(0x13)[0][8..], [0x01, 0x23, 0x45, 0x67].repeat(2));
    assert_eq!(of_switch(0x14)[0][10..12], [0, 3]);
    assert_eq!(of_switch(0x15)[0][8..13], [0xff, 0, 1, 2, 0xff]);
    assert_eq!(of_switch(0x17).len(), 32);
    assert_eq!(of_switch(0x18)[0][24], 0x13);
    assert_eq!(of_switch(0x30)[0][8..16], guid(0).0.to_be_bytes());
    assert_eq!(of_switch(0x33)[0][8..12], [0xff, 0xff, 0, 0]);

    let all = request_like(Method::GET_TABLE, 0, &LinkRecord::default());
    let links = network.records(1, all).into_iter();
    let links = links.map(|link: LinkRecord| (link.from_lid.0, link.from_port, link.to_lid.0));
    assert!(links.eq([(1, 1, 2), (1, 2, 3), (2, 1, 1), (3, 1, 1)]));
    let class = network.ask(1, Method::GET, 0, &ClassPortInfo::default());
    assert_eq!(class.unwrap().class_version, 2);
}
