// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What both kernel modules need. Rust symbols cannot cross modules, so each includes this folder
//! with `#[path]` and gets its own copy.

// Each module uses a part, and the ring code is also a library's public interface.
#![allow(dead_code, unused_imports, unreachable_pub)]

#[allow(unsafe_code)]
pub mod client;
pub mod command;
#[allow(unsafe_code)]
pub mod dma;
#[allow(unsafe_code)]
pub mod error;
#[allow(unsafe_code)]
pub mod link;
pub mod page_list;
#[allow(unsafe_code)]
mod plain;
#[path = "../uapi/record.rs"]
mod record;
pub mod reports;
#[path = "../uapi/ring/mod.rs"]
pub mod ring;
#[allow(unsafe_code)]
pub mod spinlock;

pub use plain::{abi, Plain};

/// What the including module's abstractions ask bindgen for.
#[allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unsafe_code,
    unsafe_op_in_unsafe_fn
)]
#[cfg_attr(CONFIG_RUSTC_HAS_UNNECESSARY_TRANSMUTES, allow(unnecessary_transmutes))]
pub mod bindings {
    // The kernel's parameters leave these three to be defined by hand.
    type __kernel_size_t = usize;
    type __kernel_ssize_t = isize;
    type __kernel_ptrdiff_t = isize;

    include!(concat!(env!("CNUAS_GENERATED"), "/bindings_generated.rs"));
}

/// The `struct device` behind `device`, as these bindings name it.
pub fn raw_device<Ctx: kernel::device::DeviceContext>(
    device: &kernel::device::Device<Ctx>,
) -> *mut bindings::device {
    // `Device` is a transparent wrapper.
    core::ptr::from_ref(device).cast_mut().cast()
}
