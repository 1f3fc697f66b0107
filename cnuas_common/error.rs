// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The error code that `kernel::error::code` lacks.

use kernel::{bindings, error::Error};

/// Returns `EOPNOTSUPP`. The `kernel` crate has only `ENOTSUPP`, which user space does not know.
pub(crate) fn not_supported() -> Error {
    Error::from_errno(-(bindings::EOPNOTSUPP as i32))
}
