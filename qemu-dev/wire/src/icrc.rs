// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The invariant CRC: a CRC-32 of the packet with ones in place of all that a router may change.

use crate::ip::Network;

/// RoCE has no local route header, and counts ones in its place.
const LRH_LEN: usize = 8;

/// The variant bits from the IPv4 header to the end of the BTH.
#[rustfmt::skip]
const IPV4_MASK: [u8; 40] = [
    0, 0xff, 0, 0,  0, 0, 0, 0,  0xff, 0, 0xff, 0xff, // type of service, time to live, checksum
    0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0xff, 0xff,                    // UDP checksum
    0, 0, 0, 0,  0xff, 0, 0, 0,  0, 0, 0, 0,          // the BTH's congestion bits
];

/// The same for IPv6.
#[rustfmt::skip]
const IPV6_MASK: [u8; 60] = [
    0x0f, 0xff, 0xff, 0xff,  0, 0, 0, 0xff,           // traffic class, flow label, hop limit
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0xff, 0xff,                    // UDP checksum
    0, 0, 0, 0,  0xff, 0, 0, 0,  0, 0, 0, 0,          // the BTH's congestion bits
];

/// Returns the ICRC of the bytes from the IP header to the pad, unless they lack a whole BTH.
#[inline]
pub(crate) fn icrc(network: Network, bytes: &[u8]) -> Option<[u8; 4]> {
    match network {
        Network::Ipv4 => masked_crc(&IPV4_MASK, bytes),
        Network::Ipv6 => masked_crc(&IPV6_MASK, bytes),
    }
}

#[inline]
fn masked_crc<const N: usize>(mask: &[u8; N], bytes: &[u8]) -> Option<[u8; 4]> {
    let (headers, rest) = bytes.split_first_chunk::<N>()?;
    let mut buffer = [0xff; LRH_LEN + IPV6_MASK.len()];
    let masked = buffer.get_mut(..LRH_LEN + N)?;
    let (_lrh, after_lrh) = masked.split_last_chunk_mut::<N>()?;
    for ((masked, byte), mask) in after_lrh.iter_mut().zip(headers).zip(mask) {
        *masked = byte | mask;
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(masked);
    crc.update(rest);
    Some(crc.finalize().to_le_bytes())
}
