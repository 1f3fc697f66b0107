// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The Internet checksum (RFC 1071), which IPv4, TCP and UDP use.

use crate::bytes::Writer;

/// Returns the ones' complement sum of `bytes`, read as big-endian 16-bit words. A header or
/// segment that holds a correct checksum sums to `0xffff`.
#[inline]
pub fn sum(bytes: &[u8]) -> u16 {
    // For speed, add little-endian words and swap the two bytes of the result. That gives the same
    // sum as swapping every word (RFC 1071, section 2).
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

/// Finishes the checksum of a TCP or UDP `datagram`, as transmit checksum offload does.
///
/// `field` is the offset of the checksum field, where the sender has left the sum of the
/// pseudo-header. Returns `None` if the field lies outside the datagram.
pub fn complete(datagram: &mut [u8], field: usize) -> Option<()> {
    // In UDP a checksum of 0 means "no checksum", so send the equivalent `0xffff` instead.
    let checksum = match !sum(datagram) {
        0 => u16::MAX,
        other => other,
    };
    Writer(datagram.get_mut(field..)?).u16(checksum)
}

/// Reduces a wide sum to a 16-bit ones' complement sum, by adding the carries back in.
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
