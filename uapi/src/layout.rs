// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks user space's bindings of `cnuas-abi.h` against the record of ABI 1. Any difference fails
//! the build.
//!
//! The kernel can use no crates, so `uapi/record.rs` does the same for its bindings.

use memoffset::offset_of;
use static_assertions::const_assert_eq;

use crate::abi;

#[allow(dead_code, reason = "the compiler overlooks uses in unnamed constants")]
const fn field_size<Structure, Field>(_: fn(Structure) -> Field) -> usize {
    size_of::<Field>()
}

macro_rules! record {
    (
        constants { $($constant:ident = $value:literal,)* }
        $($name:ident: $size:literal { $($field:ident: $offset:literal + $length:literal,)* })*
    ) => {
        $(const_assert_eq!(abi::$constant, $value);)*
        $(
            const_assert_eq!(size_of::<abi::$name>(), $size);
            $(
                const_assert_eq!(offset_of!(abi::$name, $field), $offset);
                const_assert_eq!(field_size(|it: abi::$name| it.$field), $length);
            )*
        )*
    };
}

include!("../abi-1.record");
