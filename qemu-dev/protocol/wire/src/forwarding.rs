// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a router reads and changes in an IP packet that it forwards.

use std::net::IpAddr;

use zerocopy::{FromBytes, IntoBytes};

use crate::bytes::Writer;
use crate::checksum::{fold, sum};
use crate::internet::{Ipv4Header, Ipv6Header};
use crate::ip::FRAGMENT_MASK;
use crate::{EtherType, EthernetHeader, MacAddr};

const TCP: u8 = 6;
const UDP: u8 = 17;

/// The header of an IPv4 or IPv6 packet of any protocol.
#[derive(Clone, Copy, Debug)]
pub struct IpPacket<'a> {
    /// The sender's address.
    pub source: IpAddr,
    /// The receiver's address.
    pub destination: IpAddr,
    /// The hop limit, which IPv4 calls the time to live.
    pub hop_limit: u8,
    /// IPv4's protocol, or IPv6's next header.
    pub protocol: u8,
    /// What follows the header, without Ethernet's padding. It is empty for an IPv4 fragment.
    pub payload: &'a [u8],
}

impl<'a> IpPacket<'a> {
    /// Parses what follows an Ethernet header. Returns `None` unless that is an IP header with a
    /// correct checksum.
    #[inline]
    pub fn parse(ether_type: EtherType, bytes: &'a [u8]) -> Option<Self> {
        let at_most = |bytes: &'a [u8], len: usize| bytes.get(..len).unwrap_or(bytes);
        match ether_type {
            EtherType::IPV4 => {
                let (ip, options) = Ipv4Header::ref_from_prefix(bytes).ok()?;
                let options_len = 4 * usize::from(ip.version_and_len & 0xf).checked_sub(5)?;
                let (options, payload) = options.split_at_checked(options_len)?;
                let header_len = size_of::<Ipv4Header>() + options_len;
                let payload_len = usize::from(ip.total_len.get()).checked_sub(header_len)?;
                let is_fragment = ip.flags_and_fragment_offset.get() & FRAGMENT_MASK != 0;
                let total = match options {
                    [] => sum(ip.as_bytes()),
                    _ => sum(bytes.get(..header_len)?),
                };
                (ip.version_and_len >> 4 == 4 && total == !0).then_some(Self {
                    source: ip.source.into(),
                    destination: ip.destination.into(),
                    hop_limit: ip.time_to_live,
                    protocol: ip.protocol,
                    payload: at_most(payload, if is_fragment { 0 } else { payload_len }),
                })
            }
            EtherType::IPV6 => {
                let (ip, payload) = Ipv6Header::ref_from_prefix(bytes).ok()?;
                (ip.version_class_and_flow.get() >> 28 == 6).then_some(Self {
                    source: ip.source.into(),
                    destination: ip.destination.into(),
                    hop_limit: ip.hop_limit,
                    protocol: ip.next_header,
                    payload: at_most(payload, ip.payload_len.get().into()),
                })
            }
            _ => None,
        }
    }

    /// A number that is the same for all packets of a flow. It depends on both addresses, the
    /// protocol, and TCP's or UDP's ports. Each `seed` gives an independent hash function.
    #[inline]
    pub fn flow_hash(&self, seed: u64) -> u64 {
        let ports = match (self.protocol, self.payload.first_chunk()) {
            (TCP | UDP, Some(&ports)) => u32::from_be_bytes(ports),
            _ => 0,
        };
        let word = |address| match address {
            IpAddr::V4(it) => u64::from(it.to_bits()),
            IpAddr::V6(it) => {
                let ([high, low], _) =
                    <[u64; 2]>::read_from_prefix(&it.octets()).unwrap_or_default();
                mix(high) ^ low
            }
        };
        let addresses = word(self.source).rotate_left(32) ^ word(self.destination);
        mix(mix(seed ^ addresses) ^ (u64::from(ports) << 8) ^ u64::from(self.protocol))
    }
}

/// Makes each bit of the result depend on every bit of `number`. This is SplitMix64's output
/// function.
#[inline]
pub fn mix(mut number: u64) -> u64 {
    number = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

/// Prepares an IP packet for its next link: replaces both MAC addresses of `frame`, whose header is
/// `ethernet`, and takes one from its hop limit.
#[inline]
pub fn take_hop(
    frame: &mut [u8],
    ethernet: &EthernetHeader,
    source: MacAddr,
    destination: MacAddr,
) -> Option<()> {
    let (header, packet) = frame.split_at_mut_checked(ethernet.wire_len())?;
    if ethernet.ether_type == EtherType::IPV4 {
        let (ip, _) = Ipv4Header::mut_from_prefix(packet).ok()?;
        ip.time_to_live = ip.time_to_live.checked_sub(1)?;
        // The time to live is the high byte of its word, so add the complement of 0x100 (RFC 1624).
        ip.checksum
            .set(!fold(u64::from(!ip.checksum.get()) + 0xfeff));
    } else {
        let (ip, _) = Ipv6Header::mut_from_prefix(packet).ok()?;
        ip.hop_limit = ip.hop_limit.checked_sub(1)?;
    }
    let mut writer = Writer(header);
    writer.array(destination.0)?;
    writer.array(source.0)
}
