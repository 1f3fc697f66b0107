// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A packet's CRCs in one pass, on a processor that multiplies polynomials 512 bits at a time.
//!
//! A CRC is the remainder of a message's polynomial, so any part of the message may be replaced by
//! one with the same remainder. *Folding* multiplies a block of 64 bytes by a power of x, and adds
//! it to a later block, until one block is left. That happens modulo the product of the ICRC's and
//! the VCRC's polynomials, so the last block still has both remainders.
//!
//! All values are bit-reflected. A product of two such words comes out multiplied by x, so each
//! factor here has one power of x less than its purpose suggests.

use std::arch::x86_64::*;

use zerocopy::transmute;

use crate::polynomial::Polynomial;

const BLOCK: usize = 64;
/// How many blocks are folded side by side, to keep the multiplier busy.
const WAYS: usize = 4;

const ICRC: Polynomial = Polynomial(0x1_04c1_1db7);
const VCRC: Polynomial = Polynomial(0x1_100b);
const BOTH: Polynomial = ICRC.times(VCRC);

/// What the two words of each 128-bit lane are multiplied by.
type Factors = [u64; 8];

const ONE_BLOCK_ON: Factors = factors(Polynomial::power_of_x(512, BOTH));
const ALL_WAYS_ON: Factors = factors(Polynomial::power_of_x(2048, BOTH));
/// This factor is 1 for the ICRC and 0 for the VCRC. The ICRC's polynomial is irreducible, so the
/// power is an inverse.
const ICRC_ONLY: Factors = factors(VCRC.times(VCRC.power(u32::MAX - 1, ICRC)));

static ICRC_REDUCTION: Reduction = Reduction::new(ICRC);
static VCRC_REDUCTION: Reduction = Reduction::new(VCRC);

/// The factors that multiply each lane by `factor`.
const fn factors(factor: Polynomial) -> Factors {
    let first = factor.times(Polynomial::power_of_x(63, BOTH));
    let second = factor.times(Polynomial::power_of_x(-1, BOTH));
    let (a, b) = (
        first.modulo(BOTH).reflected(),
        second.modulo(BOTH).reflected(),
    );
    [a, b, a, b, a, b, a, b]
}

/// The constants that turn the last block into one CRC's shift register. A polynomial of less than
/// 64 bits is moved up to that width, which leaves the register in the low bits of a word.
#[repr(align(64))]
struct Reduction {
    /// For each number of zero bytes that fill up the last block: the factors that take those off
    /// again, and bring all words to one place.
    by_padding: [Factors; BLOCK],
    /// The polynomial, and x¹²⁸ divided by it, each without its highest term.
    polynomial: u64,
    reciprocal: u64,
}

impl Reduction {
    #[expect(clippy::indexing_slicing, reason = "this runs only in the compiler")]
    const fn new(polynomial: Polynomial) -> Self {
        let (width, mut by_padding) = (polynomial.degree(), [[0; 8]; BLOCK]);
        let byte_back = Polynomial::power_of_x(-8, polynomial);
        let mut word = 0_u32;
        while word < 8 {
            let exponent = (64 * (7 - word) + width - 1).cast_signed();
            let (mut factor, mut padding) = (Polynomial::power_of_x(exponent, polynomial), 0);
            while padding < BLOCK {
                by_padding[padding][word as usize] = factor.reflected() >> (64 - width);
                (factor, padding) = (factor.times(byte_back).modulo(polynomial), padding + 1);
            }
            word += 1;
        }
        let widened = Polynomial(polynomial.0 << (64 - width));
        Self {
            by_padding,
            polynomial: widened.reflected(),
            reciprocal: Polynomial(widened.0 << 64)
                .divided_by(widened)
                .0
                .reflected(),
        }
    }

    /// Returns the register for a message of `len` bytes, by Barrett's reduction.
    #[inline]
    #[target_feature(enable = "avx512bw,vpclmulqdq")]
    fn register(&self, folded: __m512i, len: usize) -> u64 {
        let factors = self.by_padding.get(len.wrapping_neg() % BLOCK);
        let products = fold(folded, *factors.unwrap_or(&[0; 8]), _mm512_setzero_si512());
        let halves = _mm256_xor_si256(
            _mm512_castsi512_si256(products),
            _mm512_extracti64x4_epi64::<1>(products),
        );
        let sum = _mm_xor_si128(
            _mm256_castsi256_si128(halves),
            _mm256_extracti128_si256::<1>(halves),
        );
        let constants: __m128i = transmute!([self.reciprocal, self.polynomial]);
        let estimate = _mm_slli_epi64::<1>(_mm_clmulepi64_si128::<0x00>(sum, constants));
        let quotient = _mm_xor_si128(sum, estimate);
        let [low, high]: [u64; 2] = transmute!(_mm_clmulepi64_si128::<0x10>(quotient, constants));
        _mm_extract_epi64::<1>(sum).cast_unsigned() ^ (high << 1) ^ (low >> 63)
    }
}

/// How the ICRC sees the start of a packet.
#[repr(align(64))]
pub(crate) struct IcrcStart {
    /// A one for each bit that counts as one. The packet must have all of these.
    pub variant_bits: [u8; BLOCK],
    /// The shift register before the packet's first byte.
    pub register: u32,
}

/// Proof that the processor has the instructions.
#[derive(Clone, Copy)]
pub(crate) struct WideCrc(());

#[allow(unsafe_code)]
impl WideCrc {
    #[inline]
    pub fn detect() -> Option<Self> {
        let is_there =
            is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("vpclmulqdq");
        is_there.then_some(Self(()))
    }

    /// Returns the ICRC's register after `bytes`.
    #[inline]
    pub fn icrc(self, start: &IcrcStart, bytes: &[u8]) -> u32 {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe { icrc(start, bytes) }
    }

    /// Returns the registers of the ICRC and the VCRC after `bytes`.
    #[inline]
    pub fn icrc_and_vcrc(self, start: &IcrcStart, bytes: &[u8]) -> (u32, u16) {
        // SAFETY: As above.
        unsafe { icrc_and_vcrc(start, bytes) }
    }
}

#[target_feature(enable = "avx512bw,vpclmulqdq")]
fn icrc(start: &IcrcStart, bytes: &[u8]) -> u32 {
    let folded = fold_all(for_icrc(start, load(bytes)), bytes);
    (ICRC_REDUCTION.register(folded, bytes.len()) & 0xffff_ffff) as u32
}

#[target_feature(enable = "avx512bw,vpclmulqdq")]
fn icrc_and_vcrc(start: &IcrcStart, bytes: &[u8]) -> (u32, u16) {
    // The two CRCs see the first block differently. This one has the remainder that each expects.
    let for_vcrc = with_register(load(bytes), u16::MAX.into());
    let difference = _mm512_xor_si512(for_icrc(start, load(bytes)), for_vcrc);
    let folded = fold_all(fold(difference, ICRC_ONLY, for_vcrc), bytes);
    (
        (ICRC_REDUCTION.register(folded, bytes.len()) & 0xffff_ffff) as u32,
        (VCRC_REDUCTION.register(folded, bytes.len()) & 0xffff) as u16,
    )
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn for_icrc(start: &IcrcStart, first: __m512i) -> __m512i {
    with_register(
        _mm512_or_si512(first, load(&start.variant_bits)),
        start.register,
    )
}

#[inline]
#[target_feature(enable = "avx512bw")]
fn with_register(first: __m512i, register: u32) -> __m512i {
    _mm512_xor_si512(first, _mm512_maskz_set1_epi32(1, register.cast_signed()))
}

/// Folds `bytes`, filled up with zeros to whole blocks. `first` takes the place of the first block.
#[inline]
#[target_feature(enable = "avx512bw,vpclmulqdq")]
fn fold_all(first: __m512i, bytes: &[u8]) -> __m512i {
    let (blocks, tail) = bytes.get(BLOCK..).unwrap_or_default().as_chunks::<BLOCK>();
    let (mut folded, mut singles) = (first, blocks);
    if let Some(([second, third, fourth], rest)) = blocks.split_first_chunk() {
        let mut ways = [first, load(second), load(third), load(fourth)];
        let groups;
        (groups, singles) = rest.as_chunks::<WAYS>();
        for group in groups {
            for (way, block) in ways.iter_mut().zip(group) {
                *way = fold(*way, ALL_WAYS_ON, load(block));
            }
        }
        let [first, others @ ..] = ways;
        folded = others
            .into_iter()
            .fold(first, |sum, way| fold(sum, ONE_BLOCK_ON, way));
    }
    for block in singles {
        folded = fold(folded, ONE_BLOCK_ON, load(block));
    }
    match tail.is_empty() {
        true => folded,
        false => fold(folded, ONE_BLOCK_ON, load(tail)),
    }
}

/// Returns `block` times `factors`, plus `next`.
#[inline]
#[target_feature(enable = "avx512bw,vpclmulqdq")]
fn fold(block: __m512i, factors: Factors, next: __m512i) -> __m512i {
    const XOR_OF_THREE: i32 = 0x96;
    let factors: __m512i = transmute!(factors);
    let first = _mm512_clmulepi64_epi128::<0x00>(block, factors);
    let second = _mm512_clmulepi64_epi128::<0x11>(block, factors);
    _mm512_ternarylogic_epi64::<XOR_OF_THREE>(first, second, next)
}

/// Returns the first block of `bytes`, filled up with zeros.
#[inline]
#[target_feature(enable = "avx512bw")]
#[allow(unsafe_code)]
fn load(bytes: &[u8]) -> __m512i {
    match bytes.first_chunk::<BLOCK>() {
        Some(&block) => transmute!(block),
        // SAFETY: The instruction reads only the bytes whose bits are set, which the slice has.
        None => unsafe { _mm512_maskz_loadu_epi8((1 << bytes.len()) - 1, bytes.as_ptr().cast()) },
    }
}
