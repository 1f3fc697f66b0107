// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a master sets in each node. Only what differs from the manager's copy is sent, so a sweep
//! that finds no change sets nothing.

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

/// 4.096 µs times 2 to this power, about a second, is more than any packet needs.
const SUBNET_TIMEOUT: u8 = 18;
/// Each lane's turn is long enough for a full packet.
const LANE_WEIGHT: u8 = 64;
const LIDS_PER_LINEAR_BLOCK: u16 = 64;
const LIDS_PER_MULTICAST_BLOCK: u16 = 32;
const PORTS_PER_MASK: u8 = 16;

/// Sets a block of a table, unless the node has it already.
fn write<A: Attribute>(requests: &mut SmpQueue, node: &mut Node, modifier: u32, value: &A) {
    if !node.is_silent && node.keep(modifier, value) {
        let smp = Smp::set(modifier, value);
        // Joins change this table at any rate that the ports like.
        if A::ID == MulticastForwardingTable::ID {
            requests.supersede(node.guid(), &smp);
        }
        requests.push(SmpPurpose::Configure, node, smp);
    }
}

/// Changes a PortInfo. The copy is replaced by the answer, which has the port's new state.
fn write_port(requests: &mut SmpQueue, node: &Node, port: u8, change: impl FnOnce(&mut PortInfo)) {
    let present = node.port(port).unchanged();
    let mut wanted = present;
    change(&mut wanted);
    if !node.is_silent && wanted != present {
        requests.push(SmpPurpose::Configure, node, Smp::set(port.into(), &wanted));
    }
}

/// Gives each end port its P_Keys. Switches are in every partition, so that any port can reach
/// their agents and the administrator with the key at its index 0.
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

/// Fills the linear forwarding tables.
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

/// Gives each end port its addresses, and each link the MTU and the lanes that both ends have.
/// Partitions are left to the end ports to enforce, where a violation is counted for its victim.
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

/// Deals the service levels out to a port's lanes, and gives each lane an equal turn.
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

/// The ports that should carry data: both ends of their link have what they need.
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

/// Lets each port receive data, so that none is lost when its peer begins to send.
pub fn arm(subnet: &Subnet, requests: &mut SmpQueue) {
    for (node, port) in usable_ports(subnet) {
        if node.port(port).state == PortState::INIT {
            write_port(requests, node, port, |info| info.state = PortState::ARMED);
        }
    }
}

/// Lets each port send data, and has new ones tell the administrator of their groups.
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
