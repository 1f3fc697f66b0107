// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CRCs of long inputs, such as payloads, by the `crc_fast` crate. That is the faster library for
//! long inputs, while `crc32fast` is faster for the few bytes of a header.

use std::sync::LazyLock;

use crc_fast::{checksum_with_params, CrcParams};

/// A reflected CRC (lowest bit first) that inverts neither its initial value nor its result.
pub(crate) struct LongCrc(LazyLock<CrcParams>);

/// The CRC with the ICRC's polynomial.
pub(crate) static CRC_32: LongCrc = LongCrc(LazyLock::new(|| params(32, 0x04c1_1db7)));

/// The CRC whose polynomial is the ICRC's times the square of the VCRC's. The `vcrc` module uses it
/// to get both CRCs from one pass.
pub(crate) static CRC_64: LongCrc = LongCrc(LazyLock::new(|| params(64, 0x05c5_dcee_9082_06ab)));

impl LongCrc {
    /// Feeds `bytes` to a CRC whose shift register holds `register`, and returns the new contents.
    #[inline]
    pub(crate) fn shift(&self, register: u64, bytes: &[u8]) -> u64 {
        let params = CrcParams {
            init: register,
            init_algorithm: register,
            ..*self.0
        };
        checksum_with_params(params, bytes)
    }
}

fn params(width: u8, polynomial: u64) -> CrcParams {
    CrcParams::new("", width, polynomial, 0, true, 0, 0)
}
