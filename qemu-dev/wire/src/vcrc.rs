// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The variant CRC: a CRC-16 of the whole InfiniBand packet, which holds for one link.
//!
//! A pass of its own over the payload would cost as much again as the ICRC's. But a CRC is a
//! remainder, and the remainder by a multiple of both polynomials contains both. So one CRC-64 boils
//! the payload down to eight bytes that either CRC takes for the whole of it.

use crc::{Algorithm, Crc, Table};

use crate::register::{crc32, crc64};

/// The multiple of the ICRC's polynomial that leaves x¹⁶ when divided by the VCRC's.
const BLIND_SPOT: u64 = 0xa722_0441_1d4a;

/// Fewer bytes than this are quicker without the CRC-64.
const WORTH_BOILING: usize = 96;

/// The VCRC without the inversions at its start and end.
static TABLES: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0,
    refin: true,
    refout: true,
    xorout: 0,
    check: 0xf09d,
    residue: 0,
});

/// A VCRC under way: the content of its shift register.
#[derive(Clone, Copy)]
pub(crate) struct Vcrc(u16);

impl Vcrc {
    pub(crate) const START: Self = Self(!0);

    /// Takes in a few bytes.
    #[inline]
    pub(crate) fn after(self, bytes: &[u8]) -> Self {
        let mut digest = TABLES.digest_with_initial(self.0.reverse_bits());
        digest.update(bytes);
        Self(digest.finalize())
    }

    /// Takes in `bytes` along with the ICRC, whose register is `icrc`, and returns both.
    #[inline]
    pub(crate) fn alongside(self, icrc: u32, bytes: &[u8]) -> (Self, u32) {
        match bytes.split_last_chunk() {
            Some((bulk, last)) if bulk.len() >= WORTH_BOILING => {
                let residue = crc64(self.joined_with(icrc), bulk) ^ u64::from_le_bytes(*last);
                Self(0).one_by_one(0, &residue.to_le_bytes())
            }
            _ => self.one_by_one(icrc, bytes),
        }
    }

    #[inline]
    fn one_by_one(self, icrc: u32, bytes: &[u8]) -> (Self, u32) {
        (self.after(bytes), crc32(icrc, bytes))
    }

    /// As it goes on the wire.
    #[inline]
    pub(crate) fn finish(self) -> [u8; 2] {
        (!self.0).to_le_bytes()
    }

    /// The CRC-64's register that stands for both this one and the ICRC's. It is the ICRC's, plus
    /// what the VCRC then still lacks, in a form that the ICRC cannot see.
    #[inline]
    fn joined_with(self, icrc: u32) -> u64 {
        let Self(lacking) = self.after(&icrc.to_le_bytes());
        // Registers hold the highest power in their lowest bit.
        let term =
            |bit: u32| u64::from((lacking >> bit) & 1) * (BLIND_SPOT.reverse_bits() >> (15 - bit));
        (0..16).map(term).fold(icrc.into(), |sum, term| sum ^ term)
    }
}

/// Returns the VCRC of `bytes`, as it goes on the wire.
#[inline]
pub(crate) fn vcrc(bytes: &[u8]) -> [u8; 2] {
    Vcrc::START.alongside(0, bytes).0.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pass_agrees_with_two_at_every_length() {
        let noise = (1..).map(|n: u64| n.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let noise: Vec<u8> = noise.flat_map(u64::to_le_bytes).take(5000).collect();
        let tables = Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
        for len in (0..700).chain([2048, 4120, 4900]) {
            let bytes = &noise[len % 100..][..len];
            let (head, rest) = bytes.split_at(len % 61);
            let (vcrc, icrc) = Vcrc::START.after(head).alongside(crc32(!0, head), rest);
            assert_eq!(vcrc.finish(), Vcrc::START.after(bytes).finish(), "{len}");
            assert_eq!(!icrc, tables.checksum(bytes), "{len}");
        }
    }
}
