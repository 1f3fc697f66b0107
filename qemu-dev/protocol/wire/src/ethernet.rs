// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Ethernet addresses, and the header with its optional IEEE 802.1Q tag.

use std::fmt;
use std::str::FromStr;

use crate::bytes::{Reader, Writer};
use crate::Frame;

/// A MAC address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MacAddr(pub [u8; 6]);

impl MacAddr {
    /// The broadcast address.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// Whether this is a group address. The broadcast address counts as one.
    pub const fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }

    /// Whether this is [`Self::BROADCAST`].
    pub fn is_broadcast(self) -> bool {
        self == Self::BROADCAST
    }

    /// Whether an interface can have this address: it is neither a group address nor all zeros.
    pub fn is_unicast(self) -> bool {
        !self.is_multicast() && self != Self::default()
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for MacAddr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// The text was not a MAC address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseMacError;

impl fmt::Display for ParseMacError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a MAC address is six pairs of hexadecimal digits, like 02:00:5e:10:00:01")
    }
}

impl std::error::Error for ParseMacError {}

impl FromStr for MacAddr {
    type Err = ParseMacError;

    fn from_str(text: &str) -> Result<Self, ParseMacError> {
        let octet = |pair: &str| {
            let is_pair = pair.len() == 2 && !pair.starts_with('+');
            u8::from_str_radix(pair, 16).ok().filter(|_| is_pair)
        };
        let octets: Option<Vec<u8>> = text.trim().split([':', '-']).map(octet).collect();
        let octets = octets.and_then(|octets| octets.try_into().ok());
        octets.map(Self).ok_or(ParseMacError)
    }
}

/// The protocol of an Ethernet frame's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EtherType(pub u16);

impl EtherType {
    /// IPv4.
    pub const IPV4: Self = Self(0x0800);
    /// The Address Resolution Protocol.
    pub const ARP: Self = Self(0x0806);
    /// IPv6.
    pub const IPV6: Self = Self(0x86dd);
    /// [CnuasLink](crate::cnuaslink), which takes IEEE 802's second value for local experiments.
    pub const CNUASLINK: Self = Self(0x88b6);
    /// IEEE 802.3 MAC control, such as a pause.
    pub const MAC_CONTROL: Self = Self(0x8808);
    /// An IEEE 802.1Q tag follows.
    pub const VLAN: Self = Self(0x8100);
    /// RoCEv1: a GRH follows.
    pub const ROCE_V1: Self = Self(0x8915);
}

/// The control information of an IEEE 802.1Q tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VlanTag(pub u16);

impl VlanTag {
    /// Makes a tag of the low 12 bits of `id` and the low 3 of `priority`.
    pub const fn new(id: u16, priority: u8) -> Self {
        Self(((priority as u16) << 13) | (id & 0xfff))
    }

    /// The VLAN ID. It is 0 in a tag that only carries a priority.
    pub const fn id(self) -> u16 {
        self.0 & 0xfff
    }

    /// The priority code point.
    pub const fn priority(self) -> u8 {
        (self.0 >> 13) as u8
    }
}

/// An Ethernet II header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EthernetHeader {
    /// The receiver, or a group.
    pub destination: MacAddr,
    /// The sender.
    pub source: MacAddr,
    /// The VLAN tag, or the outermost one if the frame has several.
    pub vlan: Option<VlanTag>,
    /// The protocol of what follows the header and its tag.
    pub ether_type: EtherType,
}

impl EthernetHeader {
    /// The length of a header without a tag.
    pub const UNTAGGED_LEN: usize = 14;
    /// The length of a header with a tag.
    pub const TAGGED_LEN: usize = 18;

    /// Splits `frame` into its header and payload. Returns `None` if the frame is too short for the
    /// header.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(frame);
        let mut header = Self {
            destination: MacAddr(reader.array()?),
            source: MacAddr(reader.array()?),
            vlan: None,
            ether_type: EtherType(reader.u16()?),
        };
        if header.ether_type == EtherType::VLAN {
            header.vlan = Some(VlanTag(reader.u16()?));
            header.ether_type = EtherType(reader.u16()?);
        }
        Some((header, reader.0))
    }

    /// The length of this header in a frame.
    pub const fn wire_len(&self) -> usize {
        match self.vlan {
            Some(_) => Self::TAGGED_LEN,
            None => Self::UNTAGGED_LEN,
        }
    }

    /// Writes the header at the start of `frame`, and returns the rest of the frame. Returns `None`
    /// if the header does not fit.
    #[inline]
    pub fn write<'a>(&self, frame: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let mut writer = Writer(frame);
        writer.array(self.destination.0)?;
        writer.array(self.source.0)?;
        if let Some(tag) = self.vlan {
            writer.u16(EtherType::VLAN.0)?;
            writer.u16(tag.0)?;
        }
        writer.u16(self.ether_type.0)?;
        Some(writer.0)
    }

    /// Builds a frame of this header and `payload`, unless that would be too long.
    pub fn frame(&self, payload: &[u8]) -> Option<Frame> {
        let mut frame = Frame::unfilled(self.wire_len() + payload.len())?;
        self.write(&mut frame)?.copy_from_slice(payload);
        Some(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_type_them() {
        let mac: MacAddr = " 02-AB-5e-10-00-01\r\n".parse().unwrap();
        assert_eq!(mac.to_string(), "02:ab:5e:10:00:01");
        for bad in ["", "02:00:00:00:00", "02:00:00:00:00:+1", "2:0:0:0:0:1"] {
            assert_eq!(bad.parse::<MacAddr>(), Err(ParseMacError), "{bad}");
        }
    }

    #[test]
    fn groups_and_zero_are_not_stations() {
        assert!(MacAddr::BROADCAST.is_multicast());
        assert!(!MacAddr([1, 0, 0x5e, 0, 0, 1]).is_unicast());
        assert!(!MacAddr::default().is_unicast());
        assert!(MacAddr([2, 0, 0, 0, 0, 1]).is_unicast());
    }

    #[test]
    fn a_tagged_header_survives_a_round_trip() {
        let bytes = *b"\x02\0\0\0\0\x01\x02\0\0\0\0\x02\x81\0\x60\x2a\x08\0";
        let (header, payload) = EthernetHeader::parse(&bytes).unwrap();
        assert_eq!(header.vlan, Some(VlanTag::new(42, 3)));
        assert_eq!((header.ether_type, payload), (EtherType::IPV4, &[][..]));
        let mut written = [0; EthernetHeader::TAGGED_LEN];
        header.write(&mut written).unwrap();
        assert_eq!(written, bytes);
        assert_eq!(EthernetHeader::parse(&bytes[..17]), None);
    }
}
