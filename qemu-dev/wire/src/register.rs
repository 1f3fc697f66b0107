// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The shift registers of the long CRCs, which the processor's carry-less multiplication drives.
//! Each holds its highest power of x in its lowest bit, and nothing here inverts it.

use std::sync::LazyLock;

use crc_fast::{checksum_with_params, CrcParams};

/// The ICRC's polynomial, without its x³².
const ICRC: u64 = 0x04c1_1db7;

/// That times the square of the VCRC's, without its x⁶⁴.
const MULTIPLE: u64 = 0x05c5_dcee_9082_06ab;

/// Returns the ICRC's `register` after `bytes`.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "it is 32 bits wide")]
pub(crate) fn crc32(register: u32, bytes: &[u8]) -> u32 {
    static PARAMS: LazyLock<CrcParams> = LazyLock::new(|| params(32, ICRC));
    shift(&PARAMS, register.into(), bytes) as u32
}

/// The same for a CRC whose polynomial both the ICRC's and the VCRC's divide.
#[inline]
pub(crate) fn crc64(register: u64, bytes: &[u8]) -> u64 {
    static PARAMS: LazyLock<CrcParams> = LazyLock::new(|| params(64, MULTIPLE));
    shift(&PARAMS, register, bytes)
}

fn params(width: u8, polynomial: u64) -> CrcParams {
    CrcParams::new("", width, polynomial, 0, true, 0, 0)
}

#[inline]
fn shift(params: &CrcParams, register: u64, bytes: &[u8]) -> u64 {
    let params = CrcParams {
        init: register,
        init_algorithm: register,
        ..*params
    };
    checksum_with_params(params, bytes)
}
