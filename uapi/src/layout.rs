// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks user space's bindings of a header against the record of its ABI. Any difference fails the
//! build.
//!
//! The kernel can use no crates, so `uapi/record.rs` does the same for its bindings.

/// Checks the caller's module `abi` against the record in the file `$record`.
macro_rules! check {
    ($record:literal) => {
        use layout::record;
        include!($record);
    };
}

macro_rules! record {
    (
        constants { $($constant:ident = $value:literal,)* }
        $($name:ident: $size:literal { $($field:ident: $offset:literal + $length:literal,)* })*
    ) => {
        $(static_assertions::const_assert_eq!(abi::$constant, $value);)*
        $(
            static_assertions::const_assert_eq!(size_of::<abi::$name>(), $size);
            $(
                static_assertions::const_assert_eq!(
                    memoffset::offset_of!(abi::$name, $field),
                    $offset
                );
                static_assertions::const_assert_eq!(
                    layout::field_size(|it: abi::$name| it.$field),
                    $length
                );
            )*
        )*
    };
}

pub(crate) use {check, record};

#[allow(dead_code, reason = "the compiler overlooks uses in unnamed constants")]
pub(crate) const fn field_size<Structure, Field>(_: fn(Structure) -> Field) -> usize {
    size_of::<Field>()
}
