// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tests of NodeInfo, the forwarding tables and the lane tables, and of what the data plane reads
//! from them.

use cnuas_flow_control::Shares;
use cnuas_wire::{PerPriority, Priorities, Priority};

use super::*;

#[test]
fn a_node_says_what_it_is() {
    for (mut agent, node_type, ports, name) in [
        (adapter(), NodeType::ADAPTER, 1, "CnuasNIC"),
        (switch(), NodeType::SWITCH, 20, "spine"),
    ] {
        let info: NodeInfo = get(&mut agent, 0);
        assert_eq!(
            (info.node_type, info.ports, info.local_port),
            (node_type, ports, 1)
        );
        assert_eq!(get::<NodeDescription>(&mut agent, 0).to_string(), name);
        assert_eq!(set(&mut agent, 0, &GuidInfo::default()), Status::OK);
        assert_eq!(get::<GuidInfo>(&mut agent, 0).guids[0], info.port_guid);
    }
    assert_eq!(Agent::switch(Guid(1), "", 255).node_info(0).ports, 254);
}

#[test]
fn a_switch_routes_the_lids_up_to_its_top() {
    let mut agent = switch();
    let mut table: LinearForwardingTable = get(&mut agent, 2);
    (table.ports[1], table.ports[3]) = (7, 0);
    assert_eq!(set(&mut agent, 2, &table), Status::OK);
    let routes = |agent: &Agent| agent.forwarding().routes().collect::<Vec<_>>();
    for (top, status, expected) in [
        (130, Status::OK, &[(Lid(129), 7)][..]),
        (0xc000, Status::INVALID_VALUE, &[(Lid(129), 7)]),
        (0xbfff, Status::OK, &[(Lid(129), 7), (Lid(131), 0)]),
    ] {
        let mut info: SwitchInfo = get(&mut agent, 0);
        info.linear_fdb_top = Lid(top);
        assert_eq!(set(&mut agent, 0, &info), status);
        assert_eq!(routes(&agent), expected);
    }
    assert_eq!(set(&mut agent, 767, &table), Status::OK);
    assert_eq!(set(&mut agent, 768, &table), Status::INVALID_VALUE);
}

#[test]
fn a_group_has_only_ports_that_exist() {
    let mut agent = switch();
    let mut table = MulticastForwardingTable::default();
    table.masks[2] = 0x8011;
    assert_eq!(set(&mut agent, 1, &table), Status::OK);
    assert_eq!(set(&mut agent, (1 << 28) | 1, &table), Status::OK);
    assert_eq!(
        set(&mut agent, (2 << 28) | 1, &table),
        Status::INVALID_VALUE
    );
    assert_eq!(set(&mut agent, 32, &table), Status::INVALID_VALUE);
    assert_eq!(get::<MulticastForwardingTable>(&mut agent, 1), table);
    let ports = agent.forwarding().ports(Lid(0xc022));
    assert_eq!(ports.collect::<Vec<_>>(), [0, 4, 15, 16, 20]);
    assert!(agent.forwarding().groups().eq([(Lid(0xc022), ports)]));
    assert_eq!(agent.forwarding().ports(Lid(0x22)).count(), 0);
}

#[test]
fn each_pair_of_ports_maps_service_levels_to_operational_lanes() {
    let mut agent = switch();
    let mut table = SlToVlTable::default();
    (table.lanes[1], table.lanes[2]) = (Vl(3), Vl::MANAGEMENT);
    assert_eq!(set(&mut agent, (4 << 8) | 5, &table), Status::OK);
    assert_eq!(
        set(&mut agent, (21 << 8) | 5, &table),
        Status::INVALID_VALUE
    );
    let lanes =
        |agent: &Agent, input| [1, 2, 9].map(|sl| agent.lane(input, 5, Sl(sl)).map(Priority::get));
    assert_eq!(lanes(&agent, 4), [Some(3), None, Some(0)]);
    assert_eq!(lanes(&agent, 3), [Some(1), Some(2), Some(1)]);
    change_port(&mut agent, 5, |it| it.operational_vls = 2);
    assert_eq!(lanes(&agent, 3), [Some(1), None, Some(1)]);

    let mut agent = adapter();
    assert_eq!(set(&mut agent, 0, &table), Status::OK);
    assert_eq!(agent.lane(0, ADAPTER_PORT, Sl(1)), Priority::new(3));
}

#[test]
fn the_arbitration_tables_become_shares() {
    let table = |turns: &[(u8, u8)]| {
        let mut table = VlArbitrationTable::default();
        for (entry, &(vl, weight)) in table.entries.iter_mut().zip(turns) {
            *entry = VlWeight { vl: Vl(vl), weight };
        }
        table
    };
    let mut agent = adapter();
    let low = table(&[(0, 10), (1, 10), (0, 30), (15, 200)]);
    assert_eq!(set(&mut agent, 1 << 16, &low), Status::OK);
    assert_eq!(set(&mut agent, 3 << 16, &table(&[(2, 1)])), Status::OK);
    assert_eq!(set(&mut agent, 2 << 16, &low), Status::INVALID_VALUE);
    assert_eq!(get::<VlArbitrationTable>(&mut agent, 1 << 16), low);
    for (limit, strict, weight) in [(0, 0, 255), (254, 0, 254 * 255), (255, 0b100, 0)] {
        change_port(&mut agent, 1, |it| it.vl_high_limit = limit);
        assert_eq!(changes(&mut agent), [(1, PortChanges::LANES)]);
        let expected = Shares {
            strict: Priorities(strict),
            weights: PerPriority([204, 51, weight, 0, 0, 0, 0, 0]),
        };
        assert_eq!(agent.end_port().shares(), expected);
    }
}
