// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The IPv4 and IPv6 headers of a UDP datagram, in the plain forms that RoCEv2 allows, and the
//! global route header, which has the layout of IPv6's.

use std::net::{IpAddr, Ipv4Addr};

use crate::bytes::{Reader, Writer};
use crate::checksum::sum;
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
            IpVersion::Ipv4 => Self::parse_v4(bytes.first_chunk()?),
            IpVersion::Ipv6 => Self::parse_v6(bytes),
        }
    }

    #[inline]
    fn parse_v4(bytes: &[u8; 20]) -> Option<(Self, u16)> {
        let mut reader = Reader(bytes);
        let [version, traffic_class] = reader.array()?;
        let udp_len = reader.u16()?.checked_sub(IpVersion::Ipv4.header_len())?;
        let _identification = reader.u16()?;
        let is_whole = reader.u16()? & FRAGMENT_MASK == 0;
        let [hop_limit, protocol, _, _] = reader.array()?;
        let header = Self {
            source: IpAddr::from(Ipv4Addr::from(reader.u32()?)).into(),
            destination: IpAddr::from(Ipv4Addr::from(reader.u32()?)).into(),
            traffic_class,
            flow_label: 0,
            hop_limit,
        };
        let is_valid = version == VERSION_4 && is_whole && protocol == UDP && sum(bytes) == !0;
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
        let mut reader = Reader(bytes);
        let first_word = reader.u32()?;
        let payload_len = reader.u16()?;
        let [next_header, hop_limit] = reader.array()?;
        let header = Self {
            source: Gid(reader.array()?),
            destination: Gid(reader.array()?),
            traffic_class: ((first_word >> 20) & 0xff) as u8,
            flow_label: first_word & FLOW_LABEL_MASK,
            hop_limit,
        };
        (first_word >> 28 == 6 && next_header == next).then_some((header, payload_len))
    }

    /// Writes the header of a UDP datagram, unless the addresses are of different versions.
    #[inline]
    pub(crate) fn write(&self, writer: &mut Writer, udp_len: u16) -> Option<()> {
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut bytes = [0; 20];
                let mut fields = Writer(&mut bytes);
                fields.array([VERSION_4, self.traffic_class])?;
                fields.u16(udp_len.checked_add(IpVersion::Ipv4.header_len())?)?;
                fields.u16(0)?;
                fields.u16(DONT_FRAGMENT)?;
                fields.array([self.hop_limit, UDP, 0, 0])?;
                fields.array(source.octets())?;
                fields.array(destination.octets())?;
                [bytes[10], bytes[11]] = (!sum(&bytes)).to_be_bytes();
                writer.array(bytes)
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
        let traffic_class = u32::from(self.traffic_class) << 20;
        writer.u32((6 << 28) | traffic_class | (self.flow_label & FLOW_LABEL_MASK))?;
        writer.u16(payload_len)?;
        writer.array([next, self.hop_limit])?;
        writer.array(self.source.0)?;
        writer.array(self.destination.0)
    }
}
