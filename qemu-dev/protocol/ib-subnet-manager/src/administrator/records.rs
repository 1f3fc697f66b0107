// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Answers queries for the records that describe the topology, such as NodeRecord and LinkRecord.
//!
//! Most of these records have three parts: the node's LID, a few bytes that identify the port or
//! block, and the manager's copy of an SMP's attribute.

use cnuas_ib_mad::{
    Attribute, AttributeId, Field, GuidInfo, LinearForwardingTable, MulticastForwardingTable,
    NodeDescription, PkeyTable, PortInfo, SlToVlTable, SmInfo, Status, SwitchInfo,
    VlArbitrationTable,
};

use super::format::LinkRecord;
use super::query::{bytes_of, Query, RecordTable};
use crate::topology::Node;

const NODE: AttributeId = AttributeId(0x11);
const PORT_INFO: AttributeId = AttributeId(0x12);
const SL_TO_VL: AttributeId = AttributeId(0x13);
const SWITCH_INFO: AttributeId = AttributeId(0x14);
const LINEAR_FORWARDING: AttributeId = AttributeId(0x15);
const MULTICAST_FORWARDING: AttributeId = AttributeId(0x17);
const SM_INFO: AttributeId = AttributeId(0x18);
const GUID_INFO: AttributeId = AttributeId(0x30);
const SERVICE: AttributeId = AttributeId(0x31);
const PKEY_TABLE: AttributeId = AttributeId(0x33);
const VL_ARBITRATION: AttributeId = AttributeId(0x36);
const INFORM_INFO: AttributeId = AttributeId(0xf3);

// The width in bits of each component of a record, in the order of the component mask.
const NODE_WIDTHS: &[usize] = &[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512];
const PORT_INFO_WIDTHS: &[usize] = &[
    16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8, 8,
    8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4, 16, 8, 24, 16, 4, 4, 3, 5,
];
const SWITCH_INFO_WIDTHS: &[usize] = &[16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16];
const GUID_INFO_WIDTHS: &[usize] = &[16, 8, 8, 32, 64, 64, 64, 64, 64, 64, 64, 64];

pub fn find(query: &Query<'_>) -> Result<RecordTable, Status> {
    match query.request.attribute {
        NODE => table(query, NODE_WIDTHS, node_record),
        LinkRecord::ID => table(query, &[16, 8, 8, 16], |node| link_records(query, node)),
        PORT_INFO => port_info_records(query),
        SWITCH_INFO => table(query, SWITCH_INFO_WIDTHS, |node| {
            copies::<SwitchInfo, 2>(node, |_| [0, 0])
        }),
        SM_INFO => table(query, &[16, 16, 64, 64, 32, 4, 4], |node| {
            copies::<SmInfo, 2>(node, |_| [0, 0])
        }),
        SL_TO_VL => table(query, &[16, 8, 8], |node| {
            copies::<SlToVlTable, 6>(node, |[.., input, output]| [input, output, 0, 0, 0, 0])
        }),
        LINEAR_FORWARDING => table(query, &[16, 16], |node| {
            copies::<LinearForwardingTable, 6>(node, |[.., high, low]| [high, low, 0, 0, 0, 0])
        }),
        MULTICAST_FORWARDING => table(query, &[16, 4, 3, 9], |node| {
            copies::<MulticastForwardingTable, 6>(node, |[position, _, high, low]| {
                [position | high, low, 0, 0, 0, 0]
            })
        }),
        GUID_INFO => table(query, GUID_INFO_WIDTHS, |node| {
            copies::<GuidInfo, 6>(node, |[.., block]| [block, 0, 0, 0, 0, 0])
        }),
        PKEY_TABLE => table(query, &[16, 16, 8], |node| {
            copies::<PkeyTable, 6>(node, |[.., block]| [0, block, node.end_port(), 0, 0, 0])
        }),
        VL_ARBITRATION => table(query, &[16, 8, 8], |node| {
            copies::<VlArbitrationTable, 6>(node, |[_, block, _, port]| {
                [port.max(node.end_port()), block, 0, 0, 0, 0]
            })
        }),
        // No port can register a service or subscribe to notices, so there are none.
        SERVICE | INFORM_INFO => Ok(RecordTable::default()),
        _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
    }
}

/// Collects the records of every node that the requester may see, and keeps those that match the
/// request.
fn table(
    query: &Query<'_>,
    widths: &[usize],
    records_of: impl Fn(&Node) -> Vec<Vec<u8>>,
) -> Result<RecordTable, Status> {
    let records = query.visible_nodes().into_iter().flat_map(records_of);
    RecordTable::of_bytes(records.filter(|record| query.matches(widths, 0, record)))
}

/// Builds a record from each of the node's copies of the attribute `A`. `identify` turns the copy's
/// modifier, as big-endian bytes, into the bytes between the LID and the attribute.
fn copies<A: Attribute, const N: usize>(
    node: &Node,
    identify: impl Fn([u8; 4]) -> [u8; N],
) -> Vec<Vec<u8>> {
    let record = |(modifier, bytes): (u32, &[u8; 64])| {
        let (lid, rest) = (node.lid.0.to_be_bytes(), identify(modifier.to_be_bytes()));
        [&lid, rest.as_slice(), bytes.get(..A::LEN).unwrap_or(bytes)].concat()
    };
    node.copies(A::ID).map(record).collect()
}

fn node_record(node: &Node) -> Vec<Vec<u8>> {
    let description: NodeDescription = node.get(0).unwrap_or_default();
    let (lid, info) = (node.lid.0.to_be_bytes(), bytes_of(&node.info));
    vec![[&lid, &[0, 0], info.as_slice(), &description.text].concat()]
}

fn link_records(query: &Query<'_>, node: &Node) -> Vec<Vec<u8>> {
    let records = node.links.iter().filter_map(|(&from_port, end)| {
        let peer = query.subnet.nodes.get(&end.node)?;
        query.can_see(peer).then_some(LinkRecord {
            from_lid: node.lid,
            from_port,
            to_port: end.port,
            to_lid: peer.lid,
        })
    });
    records.map(|record| bytes_of(&record)).collect()
}

/// Answers a query for PortInfoRecords. If the top bit of the modifier is set, a port matches when
/// it has at least the requested capabilities. Otherwise the capability masks must be equal.
fn port_info_records(query: &Query<'_>) -> Result<RecordTable, Status> {
    let (options, capability_mask) = (1 << 2, 1 << 7);
    let capabilities = |record: &[u8]| PortInfo::get(record, 32, 0).capabilities;
    let at_least = query.given(capability_mask, capabilities(&query.request.data));
    let at_least = at_least.filter(|_| query.request.modifier >> 31 == 1);
    let ignored = options | at_least.map_or(0, |_| capability_mask);

    let nodes = query.visible_nodes().into_iter();
    let records = nodes.flat_map(|node| copies::<PortInfo, 2>(node, |[.., port]| [port, 0]));
    RecordTable::of_bytes(records.filter(|record| {
        query.matches(PORT_INFO_WIDTHS, ignored, record)
            && at_least.is_none_or(|wanted| capabilities(record).contains(wanted))
    }))
}
