// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks the kernel's bindings of `cnuas-abi.h` or `cnuasgpu-abi.h` against the record of that
//! ABI. Any difference fails the build.
//!
//! Each kernel module includes this file beside its module `abi`. `src/layout.rs` does the same
//! check for user space.

use super::abi;
use core::mem::{offset_of, size_of};

#[allow(dead_code, reason = "the compiler overlooks uses in unnamed constants")]
const fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

macro_rules! record {
    (
        constants { $($constant:ident = $value:literal,)* }
        $($name:ident: $size:literal { $($field:ident: $offset:literal + $length:literal,)* })*
    ) => {
        $(const _: [(); $value] = [(); abi::$constant as usize];)*
        $(
            const _: [(); $size] = [(); size_of::<abi::$name>()];
            $(
                const _: [(); $offset] = [(); offset_of!(abi::$name, $field)];
                const _: [(); $length] = [(); size_of_field(|it: &abi::$name| &it.$field)];
            )*
        )*
    };
}

// `cnuas_common/module.mk` names the record.
include!(env!("CNUAS_RECORD"));
