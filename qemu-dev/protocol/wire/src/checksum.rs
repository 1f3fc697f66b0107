// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The Internet checksum.

use crate::bytes::Writer;

/// The ones' complement sum of `bytes` as big-endian words. It is all ones over a header or a
/// segment that holds the right checksum.
#[inline]
pub fn sum(bytes: &[u8]) -> u16 {
    // Swapping the bytes of the sum does as well as swapping those of each word.
    let word = |bytes: &[u8]| {
        let mut word = [0; 4];
        word.iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
        u64::from(u32::from_le_bytes(word))
    };
    let words = bytes.chunks_exact(4);
    fold(word(words.remainder()) + words.map(word).sum::<u64>()).swap_bytes()
}

/// Turns the pseudo-header's sum, at `field` in a TCP or UDP `datagram`, into the checksum.
pub fn complete(datagram: &mut [u8], field: usize) -> Option<()> {
    // To UDP, zero means that there is no checksum.
    let checksum = match !sum(datagram) {
        0 => u16::MAX,
        other => other,
    };
    Writer(datagram.get_mut(field..)?).u16(checksum)
}

/// Adds the carries back in.
#[inline]
pub(crate) fn fold(sum: u64) -> u16 {
    let once = |sum: u64| (sum & 0xffff) + (sum >> 16);
    (once(once(once((sum & 0xffff_ffff) + (sum >> 32)))) & 0xffff) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_1071_has_its_sum() {
        let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(sum(&bytes), 0xddf2);
        assert_eq!(sum(&bytes[..7]), 0xddf2 - 0xf7);
        assert_eq!(sum(&[0xff; 9000]), 0xffff);
    }

    #[test]
    fn a_checksum_is_never_zero_and_never_outside_its_datagram() {
        let mut datagram = [0xff, 0xff, 0, 0];
        assert_eq!(complete(&mut datagram, 3), None);
        assert_eq!(complete(&mut datagram, 2), Some(()));
        assert_eq!(datagram, [0xff; 4]);
    }
}
