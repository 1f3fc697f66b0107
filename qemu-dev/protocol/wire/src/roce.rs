// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RoCEv2: an InfiniBand transport packet inside UDP, IP and Ethernet, followed by the ICRC.

use zerocopy::FromBytes;

use crate::bytes::Writer;
pub use crate::draft::{Damage, Draft};
use crate::icrc::{self, ICRC_LEN};
pub use crate::infiniband::GRH_LEN;
use crate::internet::UdpHeader;
pub use crate::ip::{IpHeader, IpVersion};
use crate::packet::{Headers, Packet};
use crate::{EtherType, EthernetHeader, Frame, MacAddr, VlanTag};

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;
/// The length of the all-zero payload of a congestion notification packet (CNP).
pub const CNP_PAYLOAD_LEN: u16 = 16;

const UDP_LEN: usize = size_of::<UdpHeader>();

/// The Ethernet, IP and UDP fields that address a RoCEv2 packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The MAC address of the sending port.
    pub source_mac: MacAddr,
    /// The MAC address of the next hop.
    pub destination_mac: MacAddr,
    /// The VLAN and priority, if the frame is tagged.
    pub vlan: Option<VlanTag>,
    /// The IP addresses, traffic class, flow label and hop limit.
    pub ip: IpHeader,
    /// The UDP source port. Its only use is to let a network spread flows over several paths.
    pub source_port: u16,
}

impl Draft {
    /// Starts a RoCEv2 frame: writes all headers, and leaves room for `payload_len` bytes.
    ///
    /// Returns `None` if the frame would be too long, or if `route` mixes IPv4 and IPv6.
    #[inline]
    pub fn new(route: &Route, headers: &Headers, payload_len: u16) -> Option<Self> {
        let network = IpVersion::of(route.ip.destination);
        let ethernet = EthernetHeader {
            destination: route.destination_mac,
            source: route.source_mac,
            vlan: route.vlan,
            ether_type: network.ether_type(),
        };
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

/// A received frame that is addressed to RoCEv2's UDP port. The headers up to UDP are parsed, but
/// the transport packet inside is unchecked until [`Self::open`].
pub struct Envelope<'a> {
    /// The frame's addresses.
    pub route: Route,
    /// The frame's IP version.
    pub network: IpVersion,
    /// The whole frame.
    pub frame: &'a [u8],
    /// The bytes from the IP header to the end of the frame.
    bytes: &'a [u8],
    /// The UDP datagram's length, if the IP and UDP headers agree on it.
    udp_len: Option<u16>,
}

impl<'a> Envelope<'a> {
    /// Returns `None` unless `frame` is an unfragmented UDP datagram for [`UDP_PORT`].
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let (ethernet, bytes) = EthernetHeader::parse(frame)?;
        let network = match ethernet.ether_type {
            EtherType::IPV4 => IpVersion::Ipv4,
            EtherType::IPV6 => IpVersion::Ipv6,
            _ => return None,
        };
        let (ip, udp_len) = IpHeader::parse(network, bytes)?;
        let (udp, _) =
            UdpHeader::ref_from_prefix(bytes.get(network.header_len().into()..)?).ok()?;
        (udp.destination_port.get() == UDP_PORT).then(|| Self {
            route: Route {
                source_mac: ethernet.source,
                destination_mac: ethernet.destination,
                vlan: ethernet.vlan,
                ip,
                source_port: udp.source_port.get(),
            },
            network,
            frame,
            bytes,
            udp_len: (udp.len.get() == udp_len).then_some(udp_len),
        })
    }

    /// Checks the lengths and the ICRC, and parses the transport packet.
    #[inline]
    pub fn open(&self) -> Result<Packet<'a>, Damage> {
        let (bytes, start) = self.extent().ok_or(Damage::Malformed)?;
        icrc::open(self.network.into(), bytes, start)
    }

    /// Parses the transport packet without checking the ICRC. A switch uses this to see a packet's
    /// opcode.
    pub fn peek(&self) -> Option<Packet<'a>> {
        let (bytes, start) = self.extent()?;
        Packet::parse(bytes.split_last_chunk::<ICRC_LEN>()?.0.get(start..)?)
    }

    /// Returns the bytes from the IP header to the end of the ICRC, and the offset of the BTH in
    /// them. The end comes from the UDP length, because Ethernet may have padded the frame.
    #[inline]
    fn extent(&self) -> Option<(&'a [u8], usize)> {
        let header_len = usize::from(self.network.header_len());
        let bytes = self.bytes.get(..header_len + usize::from(self.udp_len?))?;
        Some((bytes, header_len + UDP_LEN))
    }

    /// Returns the 40 bytes that the receiver of an unreliable datagram finds in place of a GRH at
    /// the start of its buffer: the IPv6 header, or 20 zeros and then the IPv4 header.
    pub fn grh(&self) -> [u8; GRH_LEN] {
        let mut grh = [0; GRH_LEN];
        let unused = GRH_LEN - usize::from(self.network.header_len());
        for (to, from) in grh.iter_mut().skip(unused).zip(self.bytes) {
            *to = *from;
        }
        grh
    }
}
