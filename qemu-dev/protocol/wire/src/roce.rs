// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RoCE: an InfiniBand transport packet on Ethernet, followed by the ICRC. RoCEv2 puts it inside
//! UDP and IP. RoCEv1 has a GRH in their place, and so cannot be routed.

use zerocopy::FromBytes;

use crate::bytes::Writer;
pub use crate::draft::{Damage, Draft};
use crate::icrc::{self, RoutingHeaders, ICRC_LEN};
pub use crate::infiniband::GRH_LEN;
use crate::infiniband::TRANSPORT;
use crate::internet::UdpHeader;
pub use crate::ip::{IpHeader, IpVersion};
use crate::packet::{Headers, Packet};
use crate::{EtherType, EthernetHeader, Frame, MacAddr, VlanTag};

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;
/// The length of the all-zero payload of a congestion notification packet (CNP).
pub const CNP_PAYLOAD_LEN: u16 = 16;

const UDP_LEN: usize = size_of::<UdpHeader>();

/// A version of RoCE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoceVersion {
    /// Directly on Ethernet.
    V1,
    /// Inside UDP.
    V2,
}

/// The Ethernet, IP and UDP fields that address a RoCE packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The version of RoCE.
    pub version: RoceVersion,
    /// The MAC address of the sending port.
    pub source_mac: MacAddr,
    /// The MAC address of the next hop.
    pub destination_mac: MacAddr,
    /// The VLAN and priority, if the frame is tagged.
    pub vlan: Option<VlanTag>,
    /// The IP addresses, traffic class, flow label and hop limit.
    pub ip: IpHeader,
    /// The UDP source port. Its only use is to let a network spread flows over several paths.
    /// RoCEv1 has none, so it reads as 0 there.
    pub source_port: u16,
}

impl Route {
    #[inline]
    fn ethernet_header(&self, ether_type: EtherType) -> EthernetHeader {
        EthernetHeader {
            destination: self.destination_mac,
            source: self.source_mac,
            vlan: self.vlan,
            ether_type,
        }
    }
}

impl Draft {
    /// Starts a RoCE frame: writes all headers, and leaves room for `payload_len` bytes.
    ///
    /// Returns `None` if the frame would be too long, or if a RoCEv2 `route` mixes IPv4 and IPv6.
    #[inline]
    pub fn new(route: &Route, headers: &Headers, payload_len: u16) -> Option<Self> {
        match route.version {
            RoceVersion::V1 => Self::roce_v1(route, headers, payload_len),
            RoceVersion::V2 => Self::roce_v2(route, headers, payload_len),
        }
    }

    fn roce_v1(route: &Route, headers: &Headers, payload_len: u16) -> Option<Self> {
        let ethernet = route.ethernet_header(EtherType::ROCE_V1);
        let grh_start = ethernet.wire_len();
        let after_grh = headers.packet_len(payload_len) + ICRC_LEN;
        let mut frame = Frame::unfilled(grh_start + GRH_LEN + after_grh)?;

        let mut writer = Writer(ethernet.write(&mut frame)?);
        route
            .ip
            .write_global(&mut writer, TRANSPORT, after_grh.try_into().ok()?)?;
        let len = headers.write(writer.0, payload_len)?.len();
        let covered = grh_start..frame.len() - ICRC_LEN;
        Some(Self::of(frame, RoutingHeaders::Grh, covered, len))
    }

    #[inline]
    fn roce_v2(route: &Route, headers: &Headers, payload_len: u16) -> Option<Self> {
        let network = IpVersion::of(route.ip.destination);
        let ethernet = route.ethernet_header(network.ether_type());
        let ip_start = ethernet.wire_len();
        let udp_len = UDP_LEN + headers.packet_len(payload_len) + ICRC_LEN;
        let mut frame = Frame::unfilled(ip_start + usize::from(network.header_len()) + udp_len)?;
        let udp_len = u16::try_from(udp_len).ok()?;

        let mut writer = Writer(ethernet.write(&mut frame)?);
        route.ip.write(&mut writer, udp_len)?;
        writer.header(&UdpHeader {
            source_port: route.source_port.into(),
            destination_port: UDP_PORT.into(),
            len: udp_len.into(),
            // The ICRC protects the packet, so RoCEv2 sends no UDP checksum.
            checksum: 0.into(),
        })?;
        let len = headers.write(writer.0, payload_len)?.len();
        let covered = ip_start..frame.len() - ICRC_LEN;
        Some(Self::of(frame, network.into(), covered, len))
    }
}

/// A received RoCE frame. The headers before the BTH are parsed, but the transport packet is
/// unchecked until [`Self::open`].
pub struct Envelope<'a> {
    /// The frame's addresses.
    pub route: Route,
    /// The frame's IP version. RoCEv1's GRH counts as IPv6, whose layout it has.
    pub network: IpVersion,
    /// The whole frame.
    pub frame: &'a [u8],
    /// The bytes from the IP header to the end of the frame.
    bytes: &'a [u8],
    /// How many bytes follow the IP header, unless the IP and UDP headers disagree on that.
    ip_payload_len: Option<u16>,
}

impl<'a> Envelope<'a> {
    /// Returns `None` unless `frame` is RoCEv1, or an unfragmented UDP datagram for [`UDP_PORT`].
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let (ethernet, bytes) = EthernetHeader::parse(frame)?;
        let route = |version, ip, source_port| Route {
            version,
            source_mac: ethernet.source,
            destination_mac: ethernet.destination,
            vlan: ethernet.vlan,
            ip,
            source_port,
        };
        let network = match ethernet.ether_type {
            EtherType::IPV4 => IpVersion::Ipv4,
            EtherType::IPV6 => IpVersion::Ipv6,
            EtherType::ROCE_V1 => {
                return IpHeader::parse_global(bytes, TRANSPORT).map(|(grh, len)| Self {
                    route: route(RoceVersion::V1, grh, 0),
                    network: IpVersion::Ipv6,
                    frame,
                    bytes,
                    ip_payload_len: Some(len),
                });
            }
            _ => return None,
        };
        let (ip, udp_len) = IpHeader::parse(network, bytes)?;
        let (udp, _) =
            UdpHeader::ref_from_prefix(bytes.get(network.header_len().into()..)?).ok()?;
        (udp.destination_port.get() == UDP_PORT).then(|| Self {
            route: route(RoceVersion::V2, ip, udp.source_port.get()),
            network,
            frame,
            bytes,
            ip_payload_len: (udp.len.get() == udp_len).then_some(udp_len),
        })
    }

    /// Checks the lengths and the ICRC, and parses the transport packet.
    #[inline]
    pub fn open(&self) -> Result<Packet<'a>, Damage> {
        let (bytes, start) = self.extent().ok_or(Damage::Malformed)?;
        let routing = match self.route.version {
            RoceVersion::V1 => RoutingHeaders::Grh,
            RoceVersion::V2 => self.network.into(),
        };
        icrc::open(routing, bytes, start)
    }

    /// Parses the transport packet without checking the ICRC. A switch uses this to see a packet's
    /// opcode.
    pub fn peek(&self) -> Option<Packet<'a>> {
        let (bytes, start) = self.extent()?;
        Packet::parse(bytes.split_last_chunk::<ICRC_LEN>()?.0.get(start..)?)
    }

    /// Returns the bytes from the IP header to the end of the ICRC, and the offset of the BTH in
    /// them. The end comes from the IP header, because Ethernet may have padded the frame.
    #[inline]
    fn extent(&self) -> Option<(&'a [u8], usize)> {
        let header_len = usize::from(self.network.header_len());
        let bytes = self
            .bytes
            .get(..header_len + usize::from(self.ip_payload_len?))?;
        Some(match self.route.version {
            RoceVersion::V1 => (bytes, header_len),
            RoceVersion::V2 => (bytes, header_len + UDP_LEN),
        })
    }

    /// Returns the 40 bytes that the receiver of an unreliable datagram finds at the start of its
    /// buffer: the GRH, the IPv6 header, or 20 zeros and then the IPv4 header.
    pub fn grh(&self) -> [u8; GRH_LEN] {
        let mut grh = [0; GRH_LEN];
        let unused = GRH_LEN - usize::from(self.network.header_len());
        for (to, from) in grh.iter_mut().skip(unused).zip(self.bytes) {
            *to = *from;
        }
        grh
    }
}
