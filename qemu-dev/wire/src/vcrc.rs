// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The variant CRC: a CRC-16 of the whole InfiniBand packet, which holds for one link.
//!
//! Tables alone would cost more than all else that happens to a packet. But squaring the polynomial
//! x¹⁶ + x¹² + x³ + x + 1 only doubles its exponents, so it has a multiple of the same shape in which
//! each step is a word of 16 bytes. Adding a multiple changes no remainder, so a word can be cleared
//! by adding it to those 4, 13, 15 and 16 places later. That is four vector operations,
//! and only the packet's last 16 words are left for the tables.

use crc::{Algorithm, Crc, Table};
use wide::u8x16;

const WORD: usize = 16;
const BLOCK: usize = 16 * WORD;

/// The last 16 words as they were when they were cleared, each at its place in its block.
type Cleared = [u8x16; 16];

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0x556f,
});

/// Returns the VCRC of `bytes`, as it goes on the wire.
#[inline]
pub(crate) fn vcrc(bytes: &[u8]) -> [u8; 2] {
    let folded = (bytes.len() >= 2 * BLOCK).then(|| fold(bytes)).flatten();
    folded.unwrap_or_else(|| CRC.checksum(bytes)).to_le_bytes()
}

/// Returns `None` for less than a block, or for a length that no packet has.
fn fold(bytes: &[u8]) -> Option<u16> {
    let (head, last) = bytes.split_last_chunk::<BLOCK>()?;
    let (first, blocks) = head.split_at_checked(head.len().checked_sub(1)? % BLOCK + 1)?;

    // Zeroes fill the first block from the front. The CRC's initial ones go into the first bytes.
    let mut start = [0; BLOCK];
    let copy = start.get_mut(BLOCK - first.len()..)?;
    copy.copy_from_slice(first);
    let [a, b] = copy.first_chunk_mut()?;
    (*a, *b) = (!*a, !*b);

    let mut cleared = Cleared::default();
    clear(&mut cleared, &start);
    for block in blocks.chunks_exact(BLOCK) {
        clear(&mut cleared, block.first_chunk()?);
    }

    // The last block is not cleared, so it adds nothing to itself.
    let mut rest = [[0; WORD]; 16];
    for (at, word) in rest.iter_mut().enumerate() {
        *word = sum(&cleared, last, at).to_array();
        *cleared.get_mut(at)? = u8x16::default();
    }
    let mut digest = CRC.digest_with_initial(0);
    digest.update(rest.as_flattened());
    Some(digest.finalize())
}

/// Replaces each word of `cleared` by its successor in `block`.
#[inline(always)]
fn clear(cleared: &mut Cleared, block: &[u8; BLOCK]) {
    // The words stay in registers only if each place is a constant.
    macro_rules! unrolled {
        ($($at:literal)*) => { $(cleared[$at] = sum(cleared, block, $at);)* };
    }
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// The word `at` this place in `block`, with those added in that were cleared before it.
#[inline(always)]
#[expect(clippy::indexing_slicing, reason = "each place is below 16")]
fn sum(cleared: &Cleared, block: &[u8; BLOCK], at: usize) -> u8x16 {
    let earlier = |back: usize| cleared[(at + 16 - back) % 16];
    let own = block[at % 16 * WORD..].first_chunk().copied();
    u8x16::new(own.unwrap_or_default()) ^ earlier(16) ^ earlier(15) ^ earlier(13) ^ earlier(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_agrees_with_the_tables_at_every_length() {
        let noise = (1..).map(|n: u64| n.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let bytes: Vec<u8> = noise.flat_map(u64::to_le_bytes).take(5000).collect();
        for len in (2 * BLOCK - 1..3 * BLOCK + 2).chain([2048, 4120, 5000]) {
            let bytes = &bytes[..len];
            assert_eq!(vcrc(bytes), CRC.checksum(bytes).to_le_bytes(), "{len}");
            assert_eq!(fold(bytes).is_some(), len % BLOCK != 1, "{len}");
        }
    }
}
