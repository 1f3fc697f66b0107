// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The IPv4 and IPv6 headers of a UDP datagram, in the plain forms that RoCEv2 allows, and the
//! global route header, which has the layout of IPv6's.

use std::net::IpAddr;

use zerocopy::{FromBytes, IntoBytes};

use crate::bytes::Writer;
use crate::checksum::sum;
use crate::internet::{Ipv4Header, Ipv6Header};
use crate::{EtherType, Gid};

const UDP: u8 = 17;
/// Version 4, and five words of header: no options.
const VERSION_4: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
/// The "more fragments" flag and the fragment offset.
const FRAGMENT_MASK: u16 = 0x3fff;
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
    /// Returns the version that carries packets to or from `gid`.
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

/// The fields of an IP header, or of a GRH, that a sender chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    /// The sender.
    pub source: Gid,
    /// The receiver.
    pub destination: Gid,
    /// The DSCP and ECN bits.
    pub traffic_class: u8,
    /// 20 bits, which only IPv6 carries.
    pub flow_label: u32,
    /// IPv4's time to live.
    pub hop_limit: u8,
}

impl IpHeader {
    /// Reads the header of a whole UDP datagram, and returns it with the datagram's length.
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
        // A mapped address would let an IPv6 packet pass for one from an IPv4 peer.
        Self::parse_global(bytes, UDP)
            .filter(|(header, _)| header.source.ip().is_ipv6() && header.destination.ip().is_ipv6())
    }

    /// Reads a header in IPv6's layout that precedes `next`, and the length of what follows it.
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

    /// Writes the header of a UDP datagram, unless the addresses are of different versions.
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

    /// Writes a header in IPv6's layout for `payload_len` bytes of the protocol `next`.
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
