// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The variant CRC: a CRC-16 of the whole InfiniBand packet, which holds for one link.
//!
//! Tables alone would cost more than all else that happens to a packet. But the polynomial divides
//! x⁴⁶⁹ + x⁹³ + 1, and so also that trinomial's eighth power, in which each step is a byte. Adding a
//! multiple of the polynomial changes no remainder, so a byte can be cleared by adding it to those
//! [`NEAR`] and [`FAR`] places later. The compiler does that a vector at a time, and only the
//! packet's end is left for the tables.

use crc::{Algorithm, Crc, Table};

use crate::infiniband::MAX_PACKET;

const NEAR: usize = 469 - 93;
const FAR: usize = 469;
/// How many bytes are cleared at once. At most [`NEAR`], so that none depends on another.
const BLOCK: usize = 128;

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
    let folded = (bytes.len() >= FAR + BLOCK).then(|| fold(bytes)).flatten();
    folded.unwrap_or_else(|| CRC.checksum(bytes)).to_le_bytes()
}

/// Returns `None` for what is longer than a packet.
fn fold(bytes: &[u8]) -> Option<u16> {
    let (head, end) = bytes.split_last_chunk::<FAR>()?;
    // The bytes of `head` as they are when their turn comes, with zeroes before and after.
    let mut cleared = [0; FAR + MAX_PACKET];

    // Nothing precedes the first, uneven block. The CRC's initial ones go into the first bytes.
    let (first, blocks) = head.split_at_checked((head.len() - 2) % BLOCK + 2)?;
    let mut at = FAR + first.len();
    let copy = cleared.get_mut(FAR..at)?;
    copy.copy_from_slice(first);
    copy.iter_mut().take(2).for_each(|byte| *byte = !*byte);

    for block in blocks.chunks_exact(BLOCK) {
        let (before, after) = cleared.split_at_mut_checked(at)?;
        let (near, far) = (before.get(at - NEAR..)?, before.get(at - FAR..)?);
        add::<BLOCK>(after.first_chunk_mut()?, block, near, far)?;
        at += BLOCK;
    }

    let mut rest = [0; FAR];
    let (near, far) = (cleared.get(at - NEAR..)?, cleared.get(at - FAR..)?);
    add(&mut rest, end, near, far)?;
    let mut digest = CRC.digest_with_initial(0);
    digest.update(&rest);
    Some(digest.finalize())
}

#[inline(always)]
fn add<const N: usize>(sum: &mut [u8; N], a: &[u8], b: &[u8], c: &[u8]) -> Option<()> {
    let (a, b, c) = (
        a.first_chunk::<N>()?,
        b.first_chunk::<N>()?,
        c.first_chunk::<N>()?,
    );
    for (((sum, a), b), c) in sum.iter_mut().zip(a).zip(b).zip(c) {
        *sum = a ^ b ^ c;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_agrees_with_the_tables_at_every_length() {
        let noise = (1..).map(|n: u64| n.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let bytes: Vec<u8> = noise.flat_map(u64::to_le_bytes).take(5000).collect();
        let uneven = (FAR + BLOCK)..(2 * FAR + BLOCK);
        for len in uneven.chain([2048, 4122, MAX_PACKET]) {
            let bytes = &bytes[..len];
            assert_eq!(fold(bytes), Some(CRC.checksum(bytes)), "{len}");
        }
        assert_eq!(vcrc(&bytes), CRC.checksum(&bytes).to_le_bytes());
    }
}
