// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! RoCEv2: a transport packet in UDP, IP and Ethernet, closed by the ICRC.

use crate::bytes::{Reader, Writer};
use crate::icrc::icrc;
pub use crate::ip::{IpHeader, Network};
use crate::packet::{Headers, Packet};
use crate::{EtherType, EthernetHeader, Frame, MacAddr, VlanTag};

/// The UDP destination port of RoCEv2.
pub const UDP_PORT: u16 = 4791;
/// The length of a global route header, which precedes each datagram in its receive buffer.
pub const GRH_LEN: usize = 40;

const UDP_LEN: usize = 8;
const ICRC_LEN: usize = 4;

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

/// A frame whose headers are written, and whose payload and ICRC are not.
pub struct Draft {
    frame: Frame,
    network: Network,
    ip_start: usize,
    payload: std::ops::Range<usize>,
}

impl Draft {
    /// Starts a frame with room for `payload_len` bytes.
    ///
    /// Returns `None` if it would be too long, or the route mixes IPv4 and IPv6.
    #[inline]
    pub fn new(route: &Route, headers: &Headers, payload_len: u16) -> Option<Self> {
        let network = Network::of(route.ip.destination);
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
        writer.u16(route.source_port)?;
        writer.u16(UDP_PORT)?;
        writer.u16(udp_len)?;
        // The ICRC protects the packet, so RoCEv2 sends no UDP checksum.
        writer.u16(0)?;
        let len = headers.write(writer.0, payload_len)?.len();

        let start = frame.len() - ICRC_LEN - len.next_multiple_of(4);
        Some(Self {
            frame,
            network,
            ip_start,
            payload: start..start + len,
        })
    }

    /// The payload, every byte of which the caller must write.
    #[inline]
    pub fn payload(&mut self) -> &mut [u8] {
        self.frame.get_mut(self.payload.clone()).unwrap_or_default()
    }

    /// Adds the ICRC.
    #[inline]
    pub fn seal(mut self) -> Frame {
        let packet = self.frame.get_mut(self.ip_start..).unwrap_or_default();
        if let Some((covered, field)) = packet.split_last_chunk_mut() {
            *field = icrc(self.network, covered).unwrap_or_default();
        }
        self.frame
    }
}

/// Why a frame for the RoCEv2 port holds no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Its lengths disagree, or its transport headers cannot be read.
    Malformed,
    /// Its ICRC is wrong.
    Icrc,
}

/// A frame for the RoCEv2 port. Its addresses are known, and its contents not yet checked.
pub struct Envelope<'a> {
    /// How it came.
    pub route: Route,
    /// Its IP version.
    pub network: Network,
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
            EtherType::IPV4 => Network::Ipv4,
            EtherType::IPV6 => Network::Ipv6,
            _ => return None,
        };
        let (ip, udp_len) = IpHeader::parse(network, bytes)?;
        let mut udp = Reader(bytes.get(network.header_len().into()..)?);
        let source_port = udp.u16()?;
        (udp.u16()? == UDP_PORT).then(|| Self {
            route: Route {
                source_mac: ethernet.source,
                destination_mac: ethernet.destination,
                vlan: ethernet.vlan,
                ip,
                source_port,
            },
            network,
            bytes,
            udp_len: udp.u16().filter(|&len| len == udp_len),
        })
    }

    /// Checks lengths and ICRC, and parses the packet inside.
    #[inline]
    pub fn open(&self) -> Result<Packet<'a>, Damage> {
        let header_len = usize::from(self.network.header_len());
        // Ethernet may have padded the frame, so only the headers say where the packet ends.
        let (covered, found) = self
            .udp_len
            .and_then(|udp_len| self.bytes.get(..header_len + usize::from(udp_len)))
            .and_then(<[u8]>::split_last_chunk)
            .ok_or(Damage::Malformed)?;
        if icrc(self.network, covered).ok_or(Damage::Malformed)? != *found {
            return Err(Damage::Icrc);
        }
        let packet = covered.get(header_len + UDP_LEN..);
        packet.and_then(Packet::parse).ok_or(Damage::Malformed)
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
