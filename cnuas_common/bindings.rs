// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's C interfaces, which bindgen generates from the including module's `helpers.c`.

/// Bindgen's output.
#[allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
#[cfg_attr(CONFIG_RUSTC_HAS_UNNECESSARY_TRANSMUTES, allow(unnecessary_transmutes))]
mod generated {
    // The kernel's bindgen parameters leave these three types to be defined by hand.
    type __kernel_size_t = usize;
    type __kernel_ssize_t = isize;
    type __kernel_ptrdiff_t = isize;

    include!(concat!(env!("CNUAS_GENERATED"), "/bindings_generated.rs"));
}

pub(crate) use generated::*;

/// Returns the `struct device` behind `device`, as the type that these bindings use for it.
pub(crate) fn raw_device<Ctx: kernel::device::DeviceContext>(
    device: &kernel::device::Device<Ctx>,
) -> *mut generated::device {
    // `Device` is a transparent wrapper.
    core::ptr::from_ref(device).cast_mut().cast()
}
