// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The addresses, keys and sequence numbers that packets carry. Each has its own type, so that they
//! cannot be mixed up.

use std::fmt;
use std::net::IpAddr;
use std::num::ParseIntError;
use std::ops::Add;
use std::str::FromStr;

use crate::MacAddr;

const LOW_24_BITS: u32 = 0xff_ffff;

macro_rules! number_of_24_bits {
    ($(#[$doc:meta])* $name:ident $(, $derive:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash $(, $derive)*)]
        pub struct $name(u32);

        impl $name {
            /// Takes the low 24 bits of `value`.
            pub const fn new(value: u32) -> Self {
                Self(value & LOW_24_BITS)
            }

            /// Returns the number, which is below 2²⁴.
            pub const fn get(self) -> u32 {
                self.0
            }
        }
    };
}

number_of_24_bits! {
    /// A queue pair number.
    Qpn, PartialOrd, Ord
}

impl Qpn {
    /// QP0, the subnet management interface.
    pub const SMI: Self = Self(0);
    /// QP1, the general services interface. It carries all other management, such as setting up
    /// connections.
    pub const GSI: Self = Self(1);
    /// The destination queue pair of every multicast datagram.
    pub const MULTICAST: Self = Self(LOW_24_BITS);
}

number_of_24_bits! {
    /// The number of a shared receive queue.
    Srqn
}

number_of_24_bits! {
    /// A packet sequence number. PSNs wrap at 24 bits, so the type is not `Ord`: compare two of
    /// them with [`Psn::since`] or [`Psn::precedes`].
    Psn
}

impl Psn {
    /// Half of the sequence space: the most PSNs that may be outstanding.
    pub const HALF: u32 = 1 << 23;

    /// Returns `self - earlier`, modulo 2²⁴.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & LOW_24_BITS
    }

    /// Whether this PSN comes before `other`, by at most [`Self::HALF`].
    pub const fn precedes(self, other: Self) -> bool {
        matches!(other.since(self), 1..=Self::HALF)
    }

    /// Returns the PSN before this one.
    pub const fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }
}

number_of_24_bits! {
    /// A message sequence number: how many messages a responder has completed.
    Msn
}

impl Msn {
    /// Returns the MSN after this one.
    pub const fn next(self) -> Self {
        Self::new(self.0 + 1)
    }
}

/// A local key (L_Key) or remote key (R_Key), which names registered memory and grants access to
/// it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(pub u32);

/// A Q_Key. A queue pair accepts a datagram only if the datagram's Q_Key equals its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qkey(pub u32);

impl Qkey {
    /// The Q_Key of every [`Qpn::GSI`].
    pub const GSI: Self = Self(0x8001_0000);

    /// Whether the top bit is set. Only privileged software may choose such a key.
    pub const fn is_controlled(self) -> bool {
        self.0 >> 31 != 0
    }
}

/// A partition key (P_Key). Bits 0 to 14 are the partition's number. Bit 15 is set for a full
/// member, and clear for a limited member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pkey(pub u16);

impl Pkey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition's number, without the membership bit.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether this is a full member's key.
    pub const fn is_full(self) -> bool {
        self.0 >> 15 != 0
    }

    /// The key of a full member of this partition.
    pub const fn full(self) -> Self {
        Self(self.0 | 0x8000)
    }

    /// Whether holders of the two keys may talk to each other: both name the same partition, that
    /// partition is not 0, and at least one is a full member.
    pub const fn matches(self, other: Self) -> bool {
        let partition = self.partition();
        partition != 0 && partition == other.partition() && (self.is_full() || other.is_full())
    }
}

/// A local identifier (LID): the address of a port, or of a multicast group, within its subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(pub u16);

impl Lid {
    /// The lowest LID of a multicast group.
    pub const FIRST_MULTICAST: Self = Self(0xc000);
    /// The permissive LID, which every port accepts. Directed-route packets use it, because they
    /// must reach ports that have no LID yet.
    pub const PERMISSIVE: Self = Self(0xffff);

    /// Whether a port can have this LID.
    pub const fn is_unicast(self) -> bool {
        self.0 != 0 && self.0 < Self::FIRST_MULTICAST.0
    }

    /// Whether a multicast group can have this LID.
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self.0 != Self::PERMISSIVE.0
    }
}

/// A globally unique identifier: the EUI-64 of a node or a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

impl From<MacAddr> for Guid {
    /// Derives the modified EUI-64, as IPv6 does: inserts `ff:fe` in the middle, and flips the
    /// universal/local bit.
    fn from(MacAddr([a, b, c, d, e, f]): MacAddr) -> Self {
        Self(u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]))
    }
}

impl FromStr for Guid {
    type Err = ParseIntError;

    /// Reads hexadecimal digits, as `ibstat` or `ibv_devinfo` prints them.
    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let digits = text.trim().to_lowercase().replace(':', "");
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).map(Self)
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#018x}", self.0)
    }
}

/// A global identifier (GID). On InfiniBand, it is a 64-bit subnet prefix followed by a port's
/// GUID. On RoCEv2, it is an IPv6 address or an IPv4-mapped IPv6 address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The link-local prefix `fe80::`, for a subnet that no router reaches.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// Returns the GID of the port `guid` in the subnet `prefix`.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self((((prefix as u128) << 64) | guid.0 as u128).to_be_bytes())
    }

    /// The subnet prefix: the upper 64 bits.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The port's GUID: the lower 64 bits.
    pub const fn guid(self) -> Guid {
        let [.., a, b, c, d, e, f, g, h] = self.0;
        Guid(u64::from_be_bytes([a, b, c, d, e, f, g, h]))
    }

    /// Returns the IP address that this GID stands for.
    #[inline]
    pub fn ip(self) -> IpAddr {
        // `Ipv6Addr::to_canonical` gives the same result, but compares byte by byte. That is too
        // slow for a function that runs several times for each packet.
        let [prefix @ .., a, b, c, d] = self.0;
        if prefix == [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff] {
            IpAddr::from([a, b, c, d])
        } else {
            IpAddr::from(self.0)
        }
    }

    /// Returns the Ethernet multicast address for this GID, or `None` if the GID is not an IP
    /// multicast address.
    #[inline]
    pub fn group_mac(self) -> Option<MacAddr> {
        let ([.., a, b, c, d], ip) = (self.0, self.ip());
        ip.is_multicast().then_some(MacAddr(match ip {
            IpAddr::V4(_) => [0x01, 0x00, 0x5e, b & 0x7f, c, d],
            IpAddr::V6(_) => [0x33, 0x33, a, b, c, d],
        }))
    }
}

impl From<IpAddr> for Gid {
    #[inline]
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }
}

/// An InfiniBand MTU: the most payload that one packet may carry, not counting headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mtu {
    /// 256 bytes.
    #[default]
    B256 = 1,
    /// 512 bytes.
    B512,
    /// 1,024 bytes.
    B1024,
    /// 2,048 bytes.
    B2048,
    /// 4,096 bytes.
    B4096,
}

impl Mtu {
    /// Every MTU, from the smallest.
    pub const ALL: [Self; 5] = [
        Self::B256,
        Self::B512,
        Self::B1024,
        Self::B2048,
        Self::B4096,
    ];

    /// Decodes an MTU code, from 1 for 256 bytes to 5 for 4,096. The specification and the verbs
    /// API use the same codes.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.code() == code)
    }

    /// The code of this MTU, from 1 to 5.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }

    /// How many packets carry a message of `length` bytes. An empty message takes one.
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.bytes().trailing_zeros()) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn psns_are_ordered_across_the_wrap() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last + 3, Psn::new(2));
        assert_eq!(Psn::new(0).previous(), last);
        assert_eq!(Psn::new(2).since(last), 3);
        assert!(last.precedes(last + 1) && last.precedes(last + Psn::HALF));
        assert!(!last.precedes(last) && !last.precedes(last + Psn::HALF + 1));
    }

    #[test]
    fn two_limited_members_do_not_match() {
        assert!(Pkey::DEFAULT.matches(Pkey(0x7fff)));
        assert!(!Pkey(0x7fff).matches(Pkey(0x7fff)));
        assert!(!Pkey::DEFAULT.matches(Pkey(0x8001)));
        assert!(!Pkey(0x8000).matches(Pkey(0x8000)));
    }

    #[test]
    fn messages_are_counted_in_packets() {
        let packets = [0, 1, 256, 257, 1 << 31].map(|length| Mtu::B256.packets(length));
        assert_eq!(packets, [1, 1, 1, 2, Psn::HALF]);
        assert_eq!(Mtu::from_code(5).map(Mtu::bytes), Some(4096));
        assert_eq!(Mtu::from_code(0), None);
    }
}
