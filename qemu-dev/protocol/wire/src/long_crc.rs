// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CRCs of payloads. `crc_fast` is the quicker library over a long run of bytes, and `crc32fast` over
//! the few of a header.

use std::sync::LazyLock;

use crc_fast::{checksum_with_params, CrcParams};

/// A CRC that takes each byte's lowest bit first, and inverts nothing.
pub(crate) struct LongCrc(LazyLock<CrcParams>);

/// With the ICRC's polynomial.
pub(crate) static CRC_32: LongCrc = LongCrc(LazyLock::new(|| params(32, 0x04c1_1db7)));

/// With the ICRC's polynomial times the square of the VCRC's.
pub(crate) static CRC_64: LongCrc = LongCrc(LazyLock::new(|| params(64, 0x05c5_dcee_9082_06ab)));

impl LongCrc {
    /// Returns what `bytes` make of the shift `register`.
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
