// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The contracts between provider, kernel and device, for Rust in user space.

#![no_std]

use zerocopy::{FromBytes, Immutable, IntoBytes};

mod flags;
mod layout;
#[path = "../ring/mod.rs"]
pub mod ring;

pub use flags::{Access, Capabilities, CqeFlags, SendFlags};

/// All of `cnuas-abi.h` and `cnuas-hw.h`, which document it.
#[allow(missing_docs, non_camel_case_types, clippy::indexing_slicing)]
pub mod abi {
    include!(concat!(env!("OUT_DIR"), "/abi.rs"));
}

layout::check!("../abi-1.record");

/// A type that can be copied to and from shared memory: it has no padding, and any bytes are a
/// valid value.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy {}

impl<T: FromBytes + IntoBytes + Immutable + Copy> Plain for T {}
