// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The invariant CRC (ICRC): a CRC-32 that protects a packet from end to end.
//!
//! Switches and routers may change some header fields on the way, such as the hop limit. The ICRC
//! treats those variant fields as all ones, so it stays valid when they change.

use crc32fast::Hasher;

use crate::draft::Damage;
use crate::infiniband::LRH_LEN;
use crate::ip::IpVersion;
use crate::long_crc::CRC_32;
use crate::packet::Packet;
use crate::vcrc::Vcrc;
use crate::wide_crc::{IcrcStart, WideCrc};

pub(crate) const ICRC_LEN: usize = 4;

/// From this length on, [`CRC_32`] is faster than `crc32fast`.
const LONG: usize = 2048;

/// Which headers come before the BTH. Each combination has its own variant fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RoutingHeaders {
    /// IPv4 and UDP.
    Ipv4,
    /// IPv6 and UDP.
    Ipv6,
    /// A GRH alone, as in RoCEv1.
    Grh,
    /// An InfiniBand LRH alone.
    Local,
    /// An InfiniBand LRH and GRH.
    Global,
}

impl From<IpVersion> for RoutingHeaders {
    #[inline]
    fn from(network: IpVersion) -> Self {
        match network {
            IpVersion::Ipv4 => Self::Ipv4,
            IpVersion::Ipv6 => Self::Ipv6,
        }
    }
}

/// A one for each variant bit, from the IPv4 header to the end of the BTH.
#[rustfmt::skip]
const IPV4_MASK: [u8; 40] = [
    0, 0xff, 0, 0,  0, 0, 0, 0,  0xff, 0, 0xff, 0xff, // type of service, time to live, checksum
    0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0xff, 0xff,                    // UDP checksum
    0, 0, 0, 0,  0xff, 0, 0, 0,  0, 0, 0, 0,          // the BTH's congestion bits
];

/// The variant bits from the IPv6 header to the end of the BTH.
#[rustfmt::skip]
const IPV6_MASK: [u8; 60] = [
    0x0f, 0xff, 0xff, 0xff,  0, 0, 0, 0xff,           // traffic class, flow label, hop limit
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0xff, 0xff,                    // UDP checksum
    0, 0, 0, 0,  0xff, 0, 0, 0,  0, 0, 0, 0,          // the BTH's congestion bits
];

/// The variant bits from RoCEv1's GRH to the end of the BTH.
#[rustfmt::skip]
const GRH_MASK: [u8; 52] = [
    0x0f, 0xff, 0xff, 0xff,  0, 0, 0, 0xff,           // traffic class, flow label, hop limit
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0xff, 0, 0, 0,  0, 0, 0, 0,          // the BTH's congestion bits
];

/// The variant bits of an InfiniBand packet without a GRH, which stays in its subnet.
#[rustfmt::skip]
const LOCAL_MASK: [u8; 20] = [
    0xf0, 0, 0, 0,  0, 0, 0, 0,                       // virtual lane
    0, 0, 0, 0,  0xff, 0, 0, 0,  0, 0, 0, 0,          // the BTH's congestion bits
];

/// The variant bits of an InfiniBand packet with a GRH. A router replaces the whole LRH.
#[rustfmt::skip]
const GLOBAL_MASK: [u8; 60] = [
    0xff, 0xff, 0xff, 0xff,  0xff, 0xff, 0xff, 0xff,  // the whole LRH
    0x0f, 0xff, 0xff, 0xff,  0, 0, 0, 0xff,           // traffic class, flow label, hop limit
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,  0, 0, 0, 0,
    0, 0, 0, 0,  0xff, 0, 0, 0,  0, 0, 0, 0,          // the BTH's congestion bits
];

/// The shift register after the 8 bytes of ones that take the LRH's place in RoCE's ICRC.
const AFTER_NO_LRH: u32 = 0xdebb_20e3;

/// Returns how the ICRC sees the start of `bytes`, or `None` if they end before the BTH does.
#[inline]
fn start(routing: RoutingHeaders, bytes: &[u8]) -> Option<&'static IcrcStart> {
    const fn new(register: u32, mask: &[u8]) -> (usize, IcrcStart) {
        let mut variant_bits = [0; _];
        variant_bits
            .split_at_mut(mask.len())
            .0
            .copy_from_slice(mask);
        (
            mask.len(),
            IcrcStart {
                variant_bits,
                register,
            },
        )
    }
    let (len, start) = match routing {
        RoutingHeaders::Ipv4 => &const { new(AFTER_NO_LRH, &IPV4_MASK) },
        RoutingHeaders::Ipv6 => &const { new(AFTER_NO_LRH, &IPV6_MASK) },
        RoutingHeaders::Grh => &const { new(AFTER_NO_LRH, &GRH_MASK) },
        RoutingHeaders::Local => &const { new(!0, &LOCAL_MASK) },
        RoutingHeaders::Global => &const { new(!0, &GLOBAL_MASK) },
    };
    (bytes.len() >= *len).then_some(start)
}

/// Returns the ICRC of `bytes`, which run from the LRH or IP header to the end of the pad. Returns
/// `None` if they end before the BTH does.
#[inline]
pub(crate) fn icrc(routing: RoutingHeaders, bytes: &[u8]) -> Option<[u8; ICRC_LEN]> {
    match WideCrc::detect() {
        Some(wide) => Some((!wide.icrc(start(routing, bytes)?, bytes)).to_le_bytes()),
        None => portable_icrc(routing, bytes),
    }
}

#[inline(never)]
fn portable_icrc(routing: RoutingHeaders, bytes: &[u8]) -> Option<[u8; ICRC_LEN]> {
    let (mut crc, _, rest) = begin(routing, bytes)?;
    if rest.len() < LONG {
        crc.update(rest);
        return Some(crc.finalize().to_le_bytes());
    }
    let register = CRC_32.shift((!crc.finalize()).into(), rest);
    (!register).to_le_bytes().first_chunk().copied()
}

/// Computes the ICRC and the VCRC of `bytes` in one pass. The VCRC also covers the ICRC field, so
/// the caller must still add that field to it.
#[inline]
pub(crate) fn icrc_and_vcrc(
    routing: RoutingHeaders,
    bytes: &[u8],
) -> Option<([u8; ICRC_LEN], Vcrc)> {
    let Some(wide) = WideCrc::detect() else {
        return portable_icrc_and_vcrc(routing, bytes);
    };
    let (icrc, vcrc) = wide.icrc_and_vcrc(start(routing, bytes)?, bytes);
    Some(((!icrc).to_le_bytes(), Vcrc(vcrc)))
}

#[inline(never)]
fn portable_icrc_and_vcrc(routing: RoutingHeaders, bytes: &[u8]) -> Option<([u8; ICRC_LEN], Vcrc)> {
    let (crc, headers, rest) = begin(routing, bytes)?;
    let (vcrc, icrc) = Vcrc::START.after(headers).alongside(crc, rest);
    Some((icrc.to_le_bytes(), vcrc))
}

/// Checks the ICRC at the end of `bytes`, and parses the packet whose BTH is at `start`.
#[inline]
pub(crate) fn open(
    routing: RoutingHeaders,
    bytes: &[u8],
    start: usize,
) -> Result<Packet<'_>, Damage> {
    let (covered, found) = bytes.split_last_chunk().ok_or(Damage::Malformed)?;
    let icrc = icrc(routing, covered).ok_or(Damage::Malformed)?;
    parse_if(icrc == *found, covered, start)
}

/// Parses the packet whose BTH is at offset `start`. If `is_right` is false, the caller has found
/// the ICRC wrong, and the result is [`Damage::Icrc`].
#[inline]
pub(crate) fn parse_if(is_right: bool, covered: &[u8], start: usize) -> Result<Packet<'_>, Damage> {
    let covered = is_right.then_some(covered).ok_or(Damage::Icrc)?;
    let packet = covered.get(start..);
    packet.and_then(Packet::parse).ok_or(Damage::Malformed)
}

/// Starts an ICRC over the headers up to the end of the BTH, with their variant bits masked.
/// Returns the running CRC, those headers unmasked, and the bytes after them.
#[inline]
fn begin(routing: RoutingHeaders, bytes: &[u8]) -> Option<(Hasher, &[u8], &[u8])> {
    match routing {
        // RoCE has no LRH. Its ICRC starts with 8 bytes of ones in the LRH's place.
        RoutingHeaders::Ipv4 => begin_masked(LRH_LEN, &IPV4_MASK, bytes),
        RoutingHeaders::Ipv6 => begin_masked(LRH_LEN, &IPV6_MASK, bytes),
        RoutingHeaders::Grh => begin_masked(LRH_LEN, &GRH_MASK, bytes),
        RoutingHeaders::Local => begin_masked(0, &LOCAL_MASK, bytes),
        RoutingHeaders::Global => begin_masked(0, &GLOBAL_MASK, bytes),
    }
}

#[inline]
fn begin_masked<'a, const N: usize>(
    ones: usize,
    mask: &[u8; N],
    bytes: &'a [u8],
) -> Option<(Hasher, &'a [u8], &'a [u8])> {
    let (headers, rest) = bytes.split_first_chunk::<N>()?;
    let mut buffer = [0xff; LRH_LEN + IPV6_MASK.len()];
    let masked = buffer.get_mut(..ones + N)?;
    let (_ones, after_ones) = masked.split_last_chunk_mut::<N>()?;
    for ((masked, byte), mask) in after_ones.iter_mut().zip(headers).zip(mask) {
        *masked = byte | mask;
    }
    let mut crc = Hasher::new();
    crc.update(masked);
    Some((crc, headers, rest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vcrc::vcrc;

    #[test]
    fn every_way_gives_the_same_crcs_at_every_length() {
        use RoutingHeaders::{Global, Grh, Ipv4, Ipv6, Local};
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..700).chain(LONG..LONG + 200).chain([4136, 9000]) {
            let bytes = Vec::from_iter((0..len).map(|_| random.u8(..)));
            for routing in [Ipv4, Ipv6, Grh, Local, Global] {
                let expected = begin(routing, &bytes).map(|(mut crc, _, rest)| {
                    crc.update(rest);
                    crc.finalize().to_le_bytes()
                });
                assert_eq!(icrc(routing, &bytes), expected, "{len}");
                assert_eq!(portable_icrc(routing, &bytes), expected, "{len}");
                let expected = expected.map(|icrc| (icrc, Vcrc::START.after(&bytes).0));
                for both in [icrc_and_vcrc, portable_icrc_and_vcrc] {
                    let found = both(routing, &bytes).map(|(icrc, vcrc)| (icrc, vcrc.0));
                    assert_eq!(found, expected, "{len}");
                }
            }
        }
    }

    /// The example in section 7.8.4 of the InfiniBand Architecture Specification, volume 1. The
    /// "next header" field of its GRH does not name a BTH, so `Envelope::parse` would refuse the
    /// packet, and this test calls the CRC functions directly.
    #[test]
    fn the_specifications_global_packet_has_its_crcs() {
        let packet = "7013375c001817d2600000000030001000000000000001250000000000000026\
            000000000000011700000000000000960a2024870087b1b3000dec2a01710a1c015d4002\
            38f27a050000000ebb884d85fd5cfba4728bc0690ed40000b67d1ed1";
        let packet = hex::decode(packet).unwrap();
        assert!(open(RoutingHeaders::Global, &packet, 48).is_ok());
        assert_eq!(vcrc(&packet), [0xb1, 0x48]);
        let (covered, found) = packet.split_last_chunk().unwrap();
        let (icrc, vcrc) = icrc_and_vcrc(RoutingHeaders::Global, covered).unwrap();
        assert_eq!((&icrc, vcrc.after(found).finish()), (found, [0xb1, 0x48]));
    }
}
