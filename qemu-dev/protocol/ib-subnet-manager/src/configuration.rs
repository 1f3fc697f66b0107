// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes the master's configuration to the nodes: partitions, routes, addresses, lanes and port
//! states.
//!
//! The manager keeps a copy of each node's attributes, and sends a Set only where the wanted value
//! differs from the copy. So a sweep that finds no change writes nothing.

use std::array;
use std::collections::BTreeSet;

use cnuas_ib_mad::{
    Attribute, Capabilities, LinearForwardingTable, MulticastForwardingTable, PkeyTable, PortInfo,
    PortState, SlToVlTable, Smp, SwitchInfo, VlArbitrationTable, VlWeight,
};
use cnuas_switch_settings::{Partition, PartitionKey, Text};
use cnuas_wire::infiniband::{Sl, Vl};
use cnuas_wire::{Gid, Lid, Pkey};

use crate::groups::MulticastGroups;
use crate::requests::{SmpPurpose, SmpQueue};
use crate::routing::{self, SpanningTree};
use crate::topology::{Node, Subnet};

/// The SubnetTimeout that ports get: 4.096 µs × 2¹⁸, or about a second, which is more than any
/// packet needs.
const SUBNET_TIMEOUT: u8 = 18;
/// Each lane's arbitration weight, in units of 64 bytes: enough for a payload of 4,096 bytes.
const LANE_WEIGHT: u8 = 64;
const LIDS_PER_LINEAR_BLOCK: u16 = 64;
const LIDS_PER_MULTICAST_BLOCK: u16 = 32;
const PORTS_PER_MASK: u8 = 16;

/// Queues a Set of an attribute, unless the manager's copy shows that the node already has `value`.
fn write<A: Attribute>(requests: &mut SmpQueue, node: &mut Node, modifier: u32, value: &A) {
    if !node.is_silent && node.keep(modifier, value) {
        let smp = Smp::set(modifier, value);
        // Ports can join and leave groups at any rate, and each time this table changes. Drop older
        // Sets of the same block, so that the queue stays bounded.
        if A::ID == MulticastForwardingTable::ID {
            requests.supersede(node.guid(), &smp);
        }
        requests.push(SmpPurpose::Configure, node, smp);
    }
}

/// Queues a Set of a port's PortInfo, if `change` alters it. The manager's copy is updated only
/// when the answer arrives, because the answer has the port's resulting state.
fn write_port(requests: &mut SmpQueue, node: &Node, port: u8, change: impl FnOnce(&mut PortInfo)) {
    let present = node.port(port).unchanged();
    let mut wanted = present;
    change(&mut wanted);
    if !node.is_silent && wanted != present {
        requests.push(SmpPurpose::Configure, node, Smp::set(port.into(), &wanted));
    }
}

/// Writes each end port's P_Key table.
///
/// Switches are full members of every partition. So any port can reach a switch's agents and the
/// administrator with the P_Key at index 0 of its table.
pub fn set_partitions(subnet: &mut Subnet, partitions: &[Partition], requests: &mut SmpQueue) {
    let default = PartitionKey::DEFAULT;
    for node in subnet.nodes.values_mut() {
        let mut keys = Vec::new();
        if node.is_switch() {
            let others = partitions.iter().filter(|other| other.pkey != default);
            keys.push(default.full());
            keys.extend(others.map(|partition| partition.pkey.full()));
        } else {
            let port = Text(node.guid());
            for partition in partitions {
                let Partition {
                    pkey,
                    full,
                    limited,
                } = partition;
                keys.extend(full.contains(&port).then(|| pkey.full()));
                keys.extend(limited.contains(&port).then(|| pkey.limited()));
            }
            if keys.is_empty() {
                keys.push(default.full());
            } else if !keys.iter().any(|key| key.matches(Pkey::DEFAULT)) {
                keys.push(default.limited());
            }
        }
        let pkeys = array::from_fn(|index| keys.get(index).copied().unwrap_or_default());
        write(requests, node, 0, &PkeyTable { pkeys });
    }
}

/// Writes each switch's linear (unicast) forwarding table.
pub fn set_routes(subnet: &mut Subnet, requests: &mut SmpQueue) {
    let lids = subnet.nodes.values().map(|node| node.lid);
    let top = lids.max().unwrap_or_default();
    for (guid, routes) in routing::unicast(subnet) {
        let Some(switch) = subnet.nodes.get_mut(&guid) else {
            continue;
        };
        for block in 0..=top.0 / LIDS_PER_LINEAR_BLOCK {
            let mut ports = [LinearForwardingTable::NO_PORT; 64];
            for (port, lid) in ports.iter_mut().zip(block * LIDS_PER_LINEAR_BLOCK..) {
                *port = routes.get(&Lid(lid)).copied().unwrap_or(*port);
            }
            let table = LinearForwardingTable { ports };
            write(requests, switch, block.into(), &table);
        }
        let mut info: SwitchInfo = switch.get(0).unwrap_or_default();
        info.linear_fdb_top = top;
        info.port_state_change = false;
        write(requests, switch, 0, &info);
    }
}

/// Writes the blocks of the multicast forwarding tables that hold `mlids`.
pub fn set_multicast_routes(
    subnet: &mut Subnet,
    groups: &MulticastGroups,
    mlids: impl IntoIterator<Item = Lid>,
    requests: &mut SmpQueue,
) {
    let block_of = |mlid: Lid| (mlid.0 - Lid::FIRST_MULTICAST.0) / LIDS_PER_MULTICAST_BLOCK;
    let blocks: BTreeSet<_> = mlids.into_iter().map(block_of).collect();
    let tree = SpanningTree::new(subnet);
    for block in blocks {
        let first = Lid::FIRST_MULTICAST.0 + block * LIDS_PER_MULTICAST_BLOCK;
        let mlids = (first..first + LIDS_PER_MULTICAST_BLOCK).map(Lid);
        let routes = mlids.map(|mlid| tree.ports_to(&groups.receivers(mlid)));
        let routes: Vec<_> = routes.collect();
        for switch in subnet.nodes.values_mut().filter(|node| node.is_switch()) {
            for position in 0..=switch.info.ports / PORTS_PER_MASK {
                let mut table = MulticastForwardingTable::default();
                for (mask, route) in table.masks.iter_mut().zip(&routes) {
                    let ports = route.get(&switch.guid()).into_iter().flatten();
                    let ports = ports.filter(|&port| port / PORTS_PER_MASK == position);
                    *mask = ports.map(|port| 1 << (port % PORTS_PER_MASK)).sum();
                }
                let modifier = (u32::from(position) << 28) | u32::from(block);
                write(requests, switch, modifier, &table);
            }
        }
    }
}

/// Gives each end port its addresses, and each link the largest MTU and number of lanes that both
/// ends support.
///
/// Partition enforcement in the switches stays off. The receiving end port enforces partitions
/// instead, so a violation is counted at the port that the packet was aimed at.
pub fn set_ports(subnet: &mut Subnet, requests: &mut SmpQueue) {
    let master = subnet.own_lid();
    let mut lanes = Vec::new();
    for node in subnet.nodes.values().filter(|node| node.lid.is_unicast()) {
        for port in node.ports_in_use() {
            let own = node.port(port);
            let peer = subnet.peer_port(node, port).unwrap_or(own);
            let vls = own.vl_cap.min(peer.vl_cap);
            lanes.push((node.guid(), port, 1 << (vls.clamp(1, 4) - 1)));
            write_port(requests, node, port, |info| {
                info.neighbor_mtu = own.mtu_cap.min(peer.mtu_cap);
                info.operational_vls = vls;
                info.partition_enforcement_inbound = false;
                info.partition_enforcement_outbound = false;
                if port == node.end_port() {
                    info.gid_prefix = Gid::DEFAULT_PREFIX;
                    (info.lid, info.lmc) = (node.lid, 0);
                    (info.master_sm_lid, info.master_sm_sl) = (master, Sl(0));
                    info.subnet_timeout = SUBNET_TIMEOUT;
                }
            });
        }
    }
    for (guid, port, lanes) in lanes {
        if let Some(node) = subnet.nodes.get_mut(&guid) {
            set_lanes(node, port, lanes, requests);
        }
    }
}

/// Maps service level n to lane n modulo `lanes`, and gives every lane the same weight.
fn set_lanes(node: &mut Node, port: u8, lanes: u8, requests: &mut SmpQueue) {
    let mut map = SlToVlTable::default();
    for (vl, lane) in map.lanes.iter_mut().zip((0..lanes).cycle()) {
        *vl = Vl(lane);
    }
    let (inputs, output) = if node.is_switch() {
        (node.ports_in_use().collect(), u32::from(port))
    } else {
        (vec![0], 0)
    };
    for input in inputs {
        write(requests, node, (u32::from(input) << 8) | output, &map);
    }

    let info = node.port(port);
    let (mut low, high) = <(VlArbitrationTable, VlArbitrationTable)>::default();
    for (entry, vl) in low.entries.iter_mut().zip((0..lanes).map(Vl)) {
        let weight = LANE_WEIGHT;
        *entry = VlWeight { vl, weight };
    }
    for (block, table, capacity) in [
        (VlArbitrationTable::LOW, low, info.vl_arbitration_low_cap),
        (VlArbitrationTable::HIGH, high, info.vl_arbitration_high_cap),
    ] {
        if capacity > 0 {
            write(requests, node, (block << 16) | output, &table);
        }
    }
}

/// Returns the ports that should carry data: the nodes at both ends of their link have a LID, and
/// have answered every Set.
pub fn usable_ports(subnet: &Subnet) -> impl Iterator<Item = (&Node, u8)> {
    let is_ready = |node: &Node| node.lid.is_unicast() && !node.is_silent;
    let nodes = subnet.nodes.values().filter(move |node| is_ready(node));
    let ports = nodes.flat_map(|node| node.ports_in_use().map(move |port| (node, port)));
    ports.filter(move |(node, port)| {
        let peer = node.links.get(port);
        peer.and_then(|end| subnet.nodes.get(&end.node))
            .is_none_or(is_ready)
    })
}

/// Moves each usable port from Init to Armed, in which it receives data. All ports are armed before
/// any is activated, so that no packet is lost when a peer starts to send.
pub fn arm(subnet: &Subnet, requests: &mut SmpQueue) {
    for (node, port) in usable_ports(subnet) {
        if node.port(port).state == PortState::INIT {
            write_port(requests, node, port, |info| info.state = PortState::ARMED);
        }
    }
}

/// Moves each usable port from Armed to Active, in which it sends data. Also asks new adapters to
/// join their multicast groups again.
pub fn activate(subnet: &Subnet, requests: &mut SmpQueue) {
    for (node, port) in usable_ports(subnet) {
        write_port(requests, node, port, |info| {
            if node.port(port).state == PortState::ARMED {
                info.state = PortState::ACTIVE;
            }
            let is_able = (info.capabilities).contains(Capabilities::CLIENT_REREGISTRATION);
            info.client_reregister = node.is_new && is_able && !node.is_switch();
        });
    }
}
