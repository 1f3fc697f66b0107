// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Range checks for the figures that a device reports. The driver sizes and indexes by those
//! figures, so it cannot trust them.

use kernel::{device::Device, prelude::*};

/// How many entries of each object table programs cannot have. They are kept for the kernel's
/// consumers and for fixed numbers, such as those of QP0 and QP1.
pub(crate) const KERNEL_SHARE: u32 = 64;

/// A figure that the driver cannot work with.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BadFigure {
    /// The name of the field that holds the figure.
    pub(crate) name: &'static str,
    /// The value that the device reported.
    pub(crate) value: u64,
}

impl BadFigure {
    /// Names the figure in the kernel's log, and returns the error for the caller.
    pub(crate) fn log(self, device: &Device) -> Error {
        let Self { name, value } = self;
        dev_err!(device, "the device reports an impossible {name}: {value}\n");
        EIO
    }
}

/// Returns a [`BadFigure`] for the first of the listed fields whose value is outside its range.
macro_rules! check_ranges {
    ($report:ident: $($field:ident in $range:expr,)*) => {$(
        if !($range).contains(&$report.$field) {
            let (name, value) = (stringify!($field), $report.$field.into());
            return Err($crate::common::reports::BadFigure { name, value });
        }
    )*};
}
pub(crate) use check_ranges;

/// For each listed field and value, puts the value into a copy of the report `$sound`, and asserts
/// that `$check` names that field as bad.
#[cfg(CNUAS_KUNIT)]
macro_rules! assert_refused {
    ($check:expr, $sound:expr, $($($field:ident)|+ = $values:expr;)*) => {$($(
        for value in $values {
            let mut report = $sound;
            report.$field = value;
            let name = $check(&report).map_err(|figure| figure.name);
            assert_eq!(name, Err(stringify!($field)));
        }
    )+)*};
}
#[cfg(CNUAS_KUNIT)]
pub(crate) use assert_refused;
