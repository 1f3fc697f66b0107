// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads and writes the IP header of a RoCEv2 packet, and InfiniBand's global route header (GRH),
//! which has the layout of an IPv6 header.
//!
//! Only the plain forms that RoCEv2 allows are accepted: no IPv4 options, no fragments and no IPv6
//! extension headers.

use std::net::IpAddr;

use zerocopy::{FromBytes, IntoBytes};

use crate::bytes::Writer;
use crate::checksum::sum;
use crate::internet::{Ipv4Header, Ipv6Header};
use crate::{EtherType, Gid};

const UDP: u8 = 17;
/// The first byte of an IPv4 header without options: version 4, and a length of five words.
const VERSION_4: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
/// The "more fragments" flag and the fragment offset.
pub(crate) const FRAGMENT_MASK: u16 = 0x3fff;
const FLOW_LABEL_MASK: u32 = 0xf_ffff;

/// The version of an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpVersion {
    /// IPv4.
    Ipv4,
    /// IPv6.
    Ipv6,
}

impl IpVersion {
    /// Returns IPv4 if `gid` is an IPv4-mapped address, and otherwise IPv6.
    #[inline]
    pub fn of(gid: Gid) -> Self {
        match gid.ip() {
            IpAddr::V4(_) => Self::Ipv4,
            IpAddr::V6(_) => Self::Ipv6,
        }
    }

    pub(crate) const fn header_len(self) -> u16 {
        match self {
            Self::Ipv4 => 20,
            Self::Ipv6 => 40,
        }
    }

    pub(crate) const fn ether_type(self) -> EtherType {
        match self {
            Self::Ipv4 => EtherType::IPV4,
            Self::Ipv6 => EtherType::IPV6,
        }
    }
}

/// The fields that a sender chooses in an IPv4 header, an IPv6 header or a GRH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The sender's address.
    pub source: Gid,
    /// The receiver's address.
    pub destination: Gid,
    /// The DSCP and ECN bits.
    pub traffic_class: u8,
    /// The 20-bit flow label. IPv4 has none, so it reads as 0 there.
    pub flow_label: u32,
    /// The hop limit, which IPv4 calls the time to live.
    pub hop_limit: u8,
}

impl IpHeader {
    /// Parses the IP header at the start of `bytes`, and returns it with the length of the UDP
    /// datagram that follows. Returns `None` if the header is invalid, if the packet is a fragment,
    /// or if it does not carry UDP.
    #[inline]
    pub(crate) fn parse(network: IpVersion, bytes: &[u8]) -> Option<(Self, u16)> {
        match network {
            IpVersion::Ipv4 => Self::parse_v4(bytes),
            IpVersion::Ipv6 => Self::parse_v6(bytes),
        }
    }

    #[inline]
    fn parse_v4(bytes: &[u8]) -> Option<(Self, u16)> {
        let (ip, _) = Ipv4Header::ref_from_prefix(bytes).ok()?;
        let udp_len = ip
            .total_len
            .get()
            .checked_sub(IpVersion::Ipv4.header_len())?;
        let header = Self {
            source: IpAddr::from(ip.source).into(),
            destination: IpAddr::from(ip.destination).into(),
            traffic_class: ip.traffic_class,
            flow_label: 0,
            hop_limit: ip.time_to_live,
        };
        let is_valid = ip.version_and_len == VERSION_4
            && ip.flags_and_fragment_offset.get() & FRAGMENT_MASK == 0
            && ip.protocol == UDP
            && sum(ip.as_bytes()) == !0;
        is_valid.then_some((header, udp_len))
    }

    #[inline]
    fn parse_v6(bytes: &[u8]) -> Option<(Self, u16)> {
        // Refuse IPv4-mapped addresses. They give the same GID as the IPv4 address itself, so an
        // IPv6 packet could pose as coming from an IPv4 peer.
        Self::parse_global(bytes, UDP)
            .filter(|(header, _)| header.source.ip().is_ipv6() && header.destination.ip().is_ipv6())
    }

    /// Parses an IPv6 header or a GRH, and returns it with its payload length. Returns `None`
    /// unless the version is 6 and the next header is `next`.
    #[inline]
    pub(crate) fn parse_global(bytes: &[u8], next: u8) -> Option<(Self, u16)> {
        let (ip, _) = Ipv6Header::ref_from_prefix(bytes).ok()?;
        let first_word = ip.version_class_and_flow.get();
        let header = Self {
            source: Gid(ip.source),
            destination: Gid(ip.destination),
            traffic_class: ip.traffic_class(),
            flow_label: first_word & FLOW_LABEL_MASK,
            hop_limit: ip.hop_limit,
        };
        (first_word >> 28 == 6 && ip.next_header == next).then_some((header, ip.payload_len.get()))
    }

    /// Writes the IP header for a UDP datagram of `udp_len` bytes. Returns `None` if one address is
    /// IPv4 and the other IPv6.
    #[inline]
    pub(crate) fn write(&self, writer: &mut Writer, udp_len: u16) -> Option<()> {
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut ip = Ipv4Header {
                    version_and_len: VERSION_4,
                    traffic_class: self.traffic_class,
                    total_len: udp_len.checked_add(IpVersion::Ipv4.header_len())?.into(),
                    identification: 0.into(),
                    flags_and_fragment_offset: DONT_FRAGMENT.into(),
                    time_to_live: self.hop_limit,
                    protocol: UDP,
                    checksum: 0.into(),
                    source: source.octets(),
                    destination: destination.octets(),
                };
                ip.checksum = (!sum(ip.as_bytes())).into();
                writer.header(&ip)
            }
            (IpAddr::V6(_), IpAddr::V6(_)) => self.write_global(writer, UDP, udp_len),
            _ => None,
        }
    }

    /// Writes an IPv6 header or a GRH, for `payload_len` bytes of the protocol `next`.
    #[inline]
    pub(crate) fn write_global(
        &self,
        writer: &mut Writer,
        next: u8,
        payload_len: u16,
    ) -> Option<()> {
        let traffic_class = u32::from(self.traffic_class) << Ipv6Header::CLASS_SHIFT;
        let first_word = (6 << 28) | traffic_class | (self.flow_label & FLOW_LABEL_MASK);
        writer.header(&Ipv6Header {
            version_class_and_flow: first_word.into(),
            payload_len: payload_len.into(),
            next_header: next,
            hop_limit: self.hop_limit,
            source: self.source.0,
            destination: self.destination.0,
        })
    }
}
