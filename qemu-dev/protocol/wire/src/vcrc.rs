// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The variant CRC (VCRC): a CRC-16 of a whole InfiniBand packet, which protects it on one link.
//!
//! Computing the VCRC separately would take a second pass over the payload, as costly as the
//! ICRC's. This module gets both from one pass. A CRC is the remainder of the message after
//! division by a polynomial. If we first divide by a common multiple of the ICRC's and the VCRC's
//! polynomials, the remainder still gives both CRCs. So one CRC-64 with such a multiple reduces the
//! payload to eight bytes, and each real CRC then runs over only those eight.
//!
//! All values here are bit-reflected: the lowest bit holds the highest power of x.

use crc32fast::Hasher;

use crate::long_crc::CRC_64;

/// A multiple of the ICRC's polynomial whose remainder by the VCRC's polynomial is x¹⁶. Adding it
/// to a CRC-64 register changes the VCRC, and leaves the ICRC as it is.
const VCRC_ONLY_TERM: u64 = 0xa722_0441_1d4a_u64.reverse_bits();

/// Below this length, computing the two CRCs separately is faster than the CRC-64.
const MIN_LEN_FOR_CRC_64: usize = 96;

/// A running VCRC: the contents of its shift register.
#[derive(Clone, Copy)]
pub(crate) struct Vcrc(pub(crate) u16);

impl Vcrc {
    pub(crate) const START: Self = Self(!0);

    /// Returns the running VCRC after `bytes`. This is meant for short inputs, such as headers.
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

    /// Feeds `bytes` to both this VCRC and the running `icrc`, in one pass. Returns the running
    /// VCRC and the finished ICRC.
    #[inline]
    pub(crate) fn alongside(self, mut icrc: Hasher, bytes: &[u8]) -> (Self, u32) {
        match bytes.split_last_chunk() {
            Some((bulk, last)) if bulk.len() >= MIN_LEN_FOR_CRC_64 => {
                let register = self.joined_with(!icrc.finalize());
                let residue = CRC_64.shift(register, bulk) ^ u64::from_le_bytes(*last);
                // A `Hasher` inverts its register at the start and the end, so `!0` starts it at
                // zero. Eight leading zero bytes leave that register as it is, and bring the input
                // to 16 bytes: below that, `crc32fast` uses lookup tables.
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

    /// Returns the finished VCRC, in its byte order on the wire.
    #[inline]
    pub(crate) fn finish(self) -> [u8; 2] {
        (!self.0).to_le_bytes()
    }

    /// Returns the running VCRC after the low `bits` bits of `word`. It uses shifts, because each
    /// payload would push lookup tables out of the CPU's cache.
    ///
    /// In reflected form, dividing by x¹⁶ + x¹² + x³ + x + 1 is multiplying by 1 / (1 + a), where
    /// `a` is the sum of the shifts by 4, 13, 15 and 16. Within 64 bits, 1 / (1 + a) equals (1 +
    /// a)(1 + a²)(1 + a⁴)(1 + a⁸). Squaring `a` just doubles each shift, which gives the four steps
    /// that compute the quotient `q`.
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

    /// Returns a CRC-64 register that represents both this VCRC and the ICRC register `icrc`.
    ///
    /// The result starts as `icrc`, which is right for the ICRC and wrong for the VCRC by
    /// `lacking`. Multiples of [`VCRC_ONLY_TERM`] then correct the VCRC without affecting the ICRC.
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
