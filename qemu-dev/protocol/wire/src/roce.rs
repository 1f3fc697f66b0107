// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RoCEv2: a transport packet in UDP, IP and Ethernet, closed by the ICRC.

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
/// The length of a CNP's payload, which is all zero.
pub const CNP_PAYLOAD_LEN: u16 = 16;

const UDP_LEN: usize = size_of::<UdpHeader>();

/// All that takes a packet from one port to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The sending port.
    pub source_mac: MacAddr,
    /// The next hop.
    pub destination_mac: MacAddr,
    /// The VLAN and priority.
    pub vlan: Option<VlanTag>,
    /// The addresses and what else IP carries.
    pub ip: IpHeader,
    /// The UDP source port, which only spreads flows over paths.
    pub source_port: u16,
}

impl Draft {
    /// Starts a RoCEv2 frame with room for `payload_len` bytes.
    ///
    /// Returns `None` if it would be too long, or the route mixes IPv4 and IPv6.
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

/// A frame for the RoCEv2 port. Its addresses are known, and its contents not yet checked.
pub struct Envelope<'a> {
    /// How it came.
    pub route: Route,
    /// Its IP version.
    pub network: IpVersion,
    /// From the IP header to the end of the frame.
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
            bytes,
            udp_len: (udp.len.get() == udp_len).then_some(udp_len),
        })
    }

    /// Checks lengths and ICRC, and parses the packet inside.
    #[inline]
    pub fn open(&self) -> Result<Packet<'a>, Damage> {
        let (bytes, start) = self.extent().ok_or(Damage::Malformed)?;
        icrc::open(self.network.into(), bytes, start)
    }

    /// Parses the packet inside as a switch may, without checking it.
    pub fn peek(&self) -> Option<Packet<'a>> {
        let (bytes, start) = self.extent()?;
        Packet::parse(bytes.split_last_chunk::<ICRC_LEN>()?.0.get(start..)?)
    }

    /// The bytes from the IP header to the ICRC, and where the BTH is in them. Ethernet may have
    /// padded the frame, so only the headers say where the packet ends.
    #[inline]
    fn extent(&self) -> Option<(&'a [u8], usize)> {
        let header_len = usize::from(self.network.header_len());
        let bytes = self.bytes.get(..header_len + usize::from(self.udp_len?))?;
        Some((bytes, header_len + UDP_LEN))
    }

    /// The IP header as a datagram's receiver sees it: IPv4 fills only the last 20 bytes.
    pub fn grh(&self) -> [u8; GRH_LEN] {
        let mut grh = [0; GRH_LEN];
        let unused = GRH_LEN - usize::from(self.network.header_len());
        for (to, from) in grh.iter_mut().skip(unused).zip(self.bytes) {
            *to = *from;
        }
        grh
    }
}
