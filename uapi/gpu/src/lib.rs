// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The contracts between the GPU's runtime, its driver and the device, for Rust in user space.

#![no_std]

#[path = "../../src/layout.rs"]
mod layout;

/// All of `cnuasgpu-abi.h` and `cnuasgpu-hw.h`, which document it.
#[allow(missing_docs, non_camel_case_types, clippy::indexing_slicing)]
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
pub mod abi {
    include!(concat!(env!("OUT_DIR"), "/abi.rs"));
}

layout::check!("../../cnuasgpu-abi-1.record");
