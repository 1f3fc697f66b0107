// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ICMP and ICMPv6 messages that a router sends (RFC 792 and RFC 4443).

use std::net::IpAddr;

use zerocopy::IntoBytes;

use crate::checksum::sum;
use crate::forwarding::IpPacket;
use crate::internet::{Ipv4Header, Ipv6Header};
use crate::{EtherType, EthernetHeader, Frame, MacAddr};

const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
/// Neighbour discovery accepts no other hop limit.
const HOP_LIMIT: u8 = 255;
/// How much of a packet an error quotes. The whole error then fits into IPv4's 576 bytes.
const QUOTED: usize = 548;

/// The addresses from which a station answers.
#[derive(Clone, Copy, Debug)]
pub struct Station {
    /// The MAC address.
    pub mac: MacAddr,
    /// The IP address, of the same version as the packet that is answered.
    pub address: IpAddr,
}

/// Why a packet was not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IcmpError {
    /// Its hop limit ran out.
    TimeExceeded,
    /// No route leads to its destination.
    NoRoute,
    /// It was for the router itself, where nothing listens.
    PortUnreachable,
}

/// Returns the reply to `frame`, if that holds an intact echo request.
pub fn echo_reply(frame: &[u8], station: Station) -> Option<Frame> {
    let (ethernet, bytes) = EthernetHeader::parse(frame)?;
    let packet = IpPacket::parse(ethernet.ether_type, bytes)?;
    let (kind, body) = match (packet.source, message_of(&packet)?) {
        (IpAddr::V4(_), [8, 0, _, _, body @ ..]) => (0, body),
        (IpAddr::V6(_), [128, 0, _, _, body @ ..]) => (129, body),
        _ => return None,
    };
    reply(&ethernet, station, packet.source, [kind, 0], body)
}

/// Returns the message that tells the sender of `frame` about `error`.
///
/// No error answers another ICMP error, or a packet whose source is no single host. Two routers
/// could otherwise answer each other for ever.
pub fn error_reply(frame: &[u8], station: Station, error: IcmpError) -> Option<Frame> {
    let (ethernet, bytes) = EthernetHeader::parse(frame)?;
    let packet = IpPacket::parse(ethernet.ether_type, bytes)?;
    let may_answer = match (packet.protocol, packet.payload.first()) {
        (ICMP, kind) => matches!(kind, Some(0 | 8)),
        (ICMPV6, kind) => matches!(kind, Some(128 | 129)),
        _ => true,
    };
    if !may_answer || packet.source.is_multicast() || packet.source.is_unspecified() {
        return None;
    }
    let kind_and_code = match (packet.source, error) {
        (IpAddr::V4(_), IcmpError::TimeExceeded) => [11, 0],
        (IpAddr::V4(_), IcmpError::NoRoute) => [3, 1],
        (IpAddr::V4(_), IcmpError::PortUnreachable) => [3, 3],
        (IpAddr::V6(_), IcmpError::TimeExceeded) => [3, 0],
        (IpAddr::V6(_), IcmpError::NoRoute) => [1, 0],
        (IpAddr::V6(_), IcmpError::PortUnreachable) => [1, 4],
    };
    let body = [&[0; 4], bytes.get(..QUOTED).unwrap_or(bytes)].concat();
    reply(&ethernet, station, packet.source, kind_and_code, &body)
}

/// The ICMP message in `packet`, if it has one with a correct checksum.
pub(crate) fn message_of<'a>(packet: &IpPacket<'a>) -> Option<&'a [u8]> {
    let protocol = if packet.source.is_ipv4() {
        ICMP
    } else {
        ICMPV6
    };
    let is_intact = || checksum(packet.source, packet.destination, packet.payload) == Some(0);
    (packet.protocol == protocol && is_intact()).then_some(packet.payload)
}

/// Builds an ICMP message to `destination`, for the station that sent the Ethernet header `asked`.
pub(crate) fn reply(
    asked: &EthernetHeader,
    station: Station,
    destination: IpAddr,
    [kind, code]: [u8; 2],
    body: &[u8],
) -> Option<Frame> {
    let mut message = [&[kind, code, 0, 0], body].concat();
    let checksum = checksum(station.address, destination, &message)?;
    message.splice(2..4, checksum.to_be_bytes());
    let len = u16::try_from(message.len()).ok()?;
    let (ether_type, ip) = match (station.address, destination) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            let mut ip = Ipv4Header {
                version_and_len: 0x45,
                traffic_class: 0,
                total_len: len.checked_add(20)?.into(),
                identification: 0.into(),
                flags_and_fragment_offset: 0x4000.into(),
                time_to_live: HOP_LIMIT,
                protocol: ICMP,
                checksum: 0.into(),
                source: source.octets(),
                destination: destination.octets(),
            };
            ip.checksum = (!sum(ip.as_bytes())).into();
            (EtherType::IPV4, ip.as_bytes().to_vec())
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            let ip = Ipv6Header {
                version_class_and_flow: (6 << 28).into(),
                payload_len: len.into(),
                next_header: ICMPV6,
                hop_limit: HOP_LIMIT,
                source: source.octets(),
                destination: destination.octets(),
            };
            (EtherType::IPV6, ip.as_bytes().to_vec())
        }
        _ => return None,
    };
    let header = EthernetHeader {
        destination: asked.source,
        source: station.mac,
        vlan: asked.vlan,
        ether_type,
    };
    header.frame(&[ip, message].concat())
}

/// The checksum of a message. ICMPv6's also covers the addresses, the length and the protocol.
fn checksum(source: IpAddr, destination: IpAddr, message: &[u8]) -> Option<u16> {
    let (IpAddr::V6(source), IpAddr::V6(destination)) = (source, destination) else {
        return Some(!sum(message));
    };
    let [high, low] = u16::try_from(message.len()).ok()?.to_be_bytes();
    let pseudo_header: [&[u8]; 3] = [
        &source.octets(),
        &destination.octets(),
        &[high, low, 0, ICMPV6],
    ];
    Some(!sum(&[&pseudo_header.concat(), message].concat()))
}
