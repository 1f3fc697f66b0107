// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The layouts that the driver shares with the device and with user space.

use kernel::transmute::{AsBytes, FromBytes};

/// A type that can be copied to and from memory that the device or a program controls: it has no
/// padding, and any bytes are a valid value.
pub(crate) trait Plain: AsBytes + FromBytes + Copy + Default {}

impl<T: AsBytes + FromBytes + Copy + Default> Plain for T {}

/// Bindgen's output for the module's headers in `uapi`, which have the documentation.
///
/// `module.mk` implements [`AsBytes`] and [`FromBytes`] for each structure. That is sound because
/// the structures hold only integers and have no padding. The crates in `uapi` derive zerocopy's
/// traits for the same structures, so they would not compile otherwise.
#[allow(
    clippy::undocumented_unsafe_blocks,
    dead_code,
    non_camel_case_types,
    unreachable_pub
)]
pub(crate) mod abi {
    use super::{AsBytes, FromBytes};

    include!(concat!(env!("CNUAS_GENERATED"), "/abi_generated.rs"));
}
