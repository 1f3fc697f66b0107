// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The variant CRC: a CRC-16 of the whole InfiniBand packet, which holds for one link.
//!
//! A pass of its own over the payload would cost as much again as the ICRC's. But a CRC is a
//! remainder, and the remainder by a multiple of both polynomials contains both. So one CRC-64 boils
//! the payload down to eight bytes that either CRC takes for the whole of it.
//!
//! Registers and words hold the highest power of x in their lowest bit.

use crc32fast::Hasher;

use crate::long_crc::CRC_64;

/// The multiple of the ICRC's polynomial that leaves x¹⁶ when divided by the VCRC's.
const VCRC_ONLY_TERM: u64 = 0xa722_0441_1d4a_u64.reverse_bits();

/// Fewer bytes than this are quicker without the CRC-64.
const MIN_LEN_FOR_CRC_64: usize = 96;

/// A VCRC under way: the content of its shift register.
#[derive(Clone, Copy)]
pub(crate) struct Vcrc(u16);

impl Vcrc {
    pub(crate) const START: Self = Self(!0);

    /// Takes in a few bytes.
    #[inline]
    pub(crate) fn after(mut self, mut bytes: &[u8]) -> Self {
        while let Some((word, rest)) = bytes.split_first_chunk() {
            (self, bytes) = (self.shift(u64::from_le_bytes(*word), 64), rest);
        }
        if let Some((word, rest)) = bytes.split_first_chunk() {
            (self, bytes) = (self.shift(u32::from_le_bytes(*word).into(), 32), rest);
        }
        let shift = |vcrc: Self, &byte: &u8| vcrc.shift(byte.into(), 8);
        bytes.iter().fold(self, shift)
    }

    /// Takes in `bytes` along with an ICRC under way, and returns both.
    #[inline]
    pub(crate) fn alongside(self, mut icrc: Hasher, bytes: &[u8]) -> (Self, u32) {
        match bytes.split_last_chunk() {
            Some((bulk, last)) if bulk.len() >= MIN_LEN_FOR_CRC_64 => {
                let register = self.joined_with(!icrc.finalize());
                let residue = CRC_64.shift(register, bulk) ^ u64::from_le_bytes(*last);
                // A `Hasher` inverts its register at both ends, and needs tables for under 16 bytes.
                let mut icrc = Hasher::new_with_initial(!0);
                icrc.update(&(u128::from(residue) << 64).to_le_bytes());
                (Self(0).shift(residue, 64), icrc.finalize())
            }
            _ => {
                icrc.update(bytes);
                (self.after(bytes), icrc.finalize())
            }
        }
    }

    /// As it goes on the wire.
    #[inline]
    pub(crate) fn finish(self) -> [u8; 2] {
        (!self.0).to_le_bytes()
    }

    /// Takes in a word of so many `bits`. Tables would not stay in the cache between two payloads.
    ///
    /// Dividing by x¹⁶ + x¹² + x³ + x + 1 is multiplying by 1 / (1 + a), where a shifts by 4, 13, 15
    /// and 16. That is (1 + a)(1 + a²)(1 + a⁴)(1 + a⁸), and squaring only doubles the shifts.
    #[inline]
    fn shift(self, word: u64, bits: u32) -> Self {
        let sum = word ^ u64::from(self.0);
        let mut q = sum << (64 - bits);
        q ^= (q << 4) ^ (q << 13) ^ (q << 15) ^ (q << 16);
        q ^= (q << 8) ^ (q << 26) ^ (q << 30) ^ (q << 32);
        q ^= (q << 16) ^ (q << 52) ^ (q << 60);
        q ^= q << 32;
        let remainder = (q >> 60) ^ (q >> 51) ^ (q >> 49) ^ (q >> 48);
        Self(((remainder ^ sum.checked_shr(bits).unwrap_or(0)) & 0xffff) as u16)
    }

    /// The CRC-64's register that stands for both this one and the ICRC's. It is the ICRC's, plus
    /// what the VCRC then still lacks, in a form that the ICRC cannot see.
    #[inline]
    fn joined_with(self, icrc: u32) -> u64 {
        let Self(lacking) = self.shift(icrc.into(), 32);
        let term = |bit: u32| u64::from((lacking >> bit) & 1) * (VCRC_ONLY_TERM >> (15 - bit));
        (0..16).map(term).fold(icrc.into(), |sum, term| sum ^ term)
    }
}

/// Returns the VCRC of `bytes`, as it goes on the wire.
#[inline]
pub(crate) fn vcrc(bytes: &[u8]) -> [u8; 2] {
    if bytes.len() < MIN_LEN_FOR_CRC_64 {
        return Vcrc::START.after(bytes).finish();
    }
    Vcrc::START.alongside(Hasher::new(), bytes).0.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bit_by_bit(bytes: &[u8]) -> [u8; 2] {
        let step =
            |register: u16, _| (register >> 1) ^ ((register & 1) * 0x100b_u16.reverse_bits());
        let byte = |register, &byte: &u8| (0..8).fold(register ^ u16::from(byte), step);
        (!bytes.iter().fold(!0, byte)).to_le_bytes()
    }

    #[test]
    fn one_pass_agrees_with_two_at_every_length() {
        let noise = (1..).map(|n: u64| n.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let noise: Vec<u8> = noise.flat_map(u64::to_le_bytes).take(5000).collect();
        for len in (0..700).chain([2048, 4120, 4900]) {
            let bytes = &noise[len % 100..][..len];
            let (head, rest) = bytes.split_at(len % 61);
            let icrc = Hasher::new_with_initial(crc32fast::hash(head));
            let (vcrc, icrc) = Vcrc::START.after(head).alongside(icrc, rest);
            assert_eq!(vcrc.finish(), bit_by_bit(bytes), "{len}");
            assert_eq!(icrc, crc32fast::hash(bytes), "{len}");
        }
    }
}
