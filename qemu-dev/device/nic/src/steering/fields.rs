// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads the header fields of a frame that rules match and that receive-side scaling hashes.

use cnuas_uapi::abi::{self, cnuas_flow_fields};
use cnuas_wire::{EtherType, EthernetHeader};

const TCP: u8 = 6;
const UDP: u8 = 17;
/// In an IPv4 header: the flag for more fragments, and the fragment's offset.
const FRAGMENT_MASK: u16 = 0x3fff;

/// A frame's fields. A header that is cut short counts as absent, and so do all after it.
pub fn fields_of(ethernet: &EthernetHeader, payload: &[u8]) -> cnuas_flow_fields {
    let mut fields = cnuas_flow_fields {
        destination_mac: ethernet.destination.0,
        source_mac: ethernet.source.0,
        ether_type: ethernet.ether_type.0.to_be_bytes(),
        ..cnuas_flow_fields::default()
    };
    if let Some(tag) = ethernet.vlan {
        fields.vlan_tag = tag.0.to_be_bytes();
        add_header(&mut fields, abi::CNUAS_HEADER_VLAN);
    }
    let segment = match ethernet.ether_type {
        EtherType::IPV4 => read_ipv4(payload, &mut fields),
        EtherType::IPV6 => read_ipv6(payload, &mut fields),
        _ => None,
    };
    let (header, length) = match fields.protocol {
        TCP => (abi::CNUAS_HEADER_TCP, 20),
        UDP => (abi::CNUAS_HEADER_UDP, 8),
        _ => return fields,
    };
    if let Some(&[a, b, c, d, ..]) = segment.filter(|it| it.len() >= length) {
        (fields.source_port, fields.destination_port) = ([a, b], [c, d]);
        add_header(&mut fields, header);
    }
    fields
}

fn add_header(fields: &mut cnuas_flow_fields, header: u32) {
    fields.headers |= u8::try_from(header).unwrap_or_default();
}

/// Returns what follows the header, unless the packet is a fragment.
fn read_ipv4<'a>(packet: &'a [u8], fields: &mut cnuas_flow_fields) -> Option<&'a [u8]> {
    let header: &[u8; 20] = packet.first_chunk()?;
    let (version, length) = (header[0] >> 4, usize::from(header[0] & 0xf) * 4);
    let rest = packet
        .get(length..)
        .filter(|_| version == 4 && length >= header.len())?;
    (fields.traffic_class, fields.hop_limit, fields.protocol) = (header[1], header[8], header[9]);
    fields.source_ip[..4].copy_from_slice(&header[12..16]);
    fields.destination_ip[..4].copy_from_slice(&header[16..]);
    add_header(fields, abi::CNUAS_HEADER_IPV4);
    (u16::from_be_bytes([header[6], header[7]]) & FRAGMENT_MASK == 0).then_some(rest)
}

/// Returns what follows the fixed header. The protocol of a packet with extension headers is the
/// first of those.
fn read_ipv6<'a>(packet: &'a [u8], fields: &mut cnuas_flow_fields) -> Option<&'a [u8]> {
    let (header, rest) = packet
        .split_first_chunk::<40>()
        .filter(|(it, _)| it[0] >> 4 == 6)?;
    fields.traffic_class = (header[0] << 4) | (header[1] >> 4);
    fields.flow_label = [0, header[1] & 0xf, header[2], header[3]];
    (fields.protocol, fields.hop_limit) = (header[6], header[7]);
    fields.source_ip.copy_from_slice(&header[8..24]);
    fields.destination_ip.copy_from_slice(&header[24..]);
    add_header(fields, abi::CNUAS_HEADER_IPV6);
    Some(rest)
}
