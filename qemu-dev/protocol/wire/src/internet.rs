// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The IPv4, IPv6, UDP and TCP headers, as structs that have their exact layout on the wire.
//!
//! `zerocopy` lets other modules read and edit these headers in place in a frame. Any bytes make a
//! valid struct, so each user checks the fields that it relies on.

use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// An IPv4 header without its options (RFC 791).
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Ipv4Header {
    /// The version in the high 4 bits, and the header's length in 32-bit words in the low 4.
    pub version_and_len: u8,
    pub traffic_class: u8,
    pub total_len: U16,
    pub identification: U16,
    pub flags_and_fragment_offset: U16,
    pub time_to_live: u8,
    pub protocol: u8,
    pub checksum: U16,
    pub source: [u8; 4],
    pub destination: [u8; 4],
}

/// An IPv6 header (RFC 8200). InfiniBand's global route header has the same layout.
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Ipv6Header {
    /// From the top: 4 bits of version, 8 of traffic class and 20 of flow label.
    pub version_class_and_flow: U32,
    pub payload_len: U16,
    pub next_header: u8,
    pub hop_limit: u8,
    pub source: [u8; 16],
    pub destination: [u8; 16],
}

impl Ipv6Header {
    /// The position of the traffic class in `version_class_and_flow`.
    pub const CLASS_SHIFT: u32 = 20;

    #[inline]
    pub fn traffic_class(&self) -> u8 {
        ((self.version_class_and_flow.get() >> Self::CLASS_SHIFT) & 0xff) as u8
    }
}

/// A UDP header (RFC 768).
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct UdpHeader {
    pub source_port: U16,
    pub destination_port: U16,
    /// The length of the header and the payload together.
    pub len: U16,
    pub checksum: U16,
}

/// A TCP header without its options (RFC 9293).
#[derive(FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct TcpHeader {
    pub source_port: U16,
    pub destination_port: U16,
    pub sequence: U32,
    pub acknowledgement: U32,
    pub data_offset: u8,
    pub flags: u8,
    pub window: U16,
    pub checksum: U16,
    pub urgent_pointer: U16,
}
