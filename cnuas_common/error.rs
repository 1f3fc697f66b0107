// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The error codes that `kernel::error::code` lacks.

use kernel::{bindings, error::Error};

macro_rules! declare_errors {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        // SAFETY: An `Error` is its negative errno and no more. Its constructors are not `const`.
        pub const $name: Error = unsafe { core::mem::transmute(-(bindings::$name as i32)) };
    )*};
}

declare_errors! {
    /// Protocol error.
    EPROTO,
    /// Operation not supported. Unlike `ENOTSUPP`, user space knows it.
    EOPNOTSUPP,
}
