// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The layouts that cross shared memory.

use core::{mem, ptr, slice};

/// A type that may be copied to and from memory that the device or a user controls.
///
/// # Safety
///
/// It has no padding, and any bytes are a value of it.
pub unsafe trait Plain: Copy {
    /// The value whose bytes are all zero.
    fn zeroed() -> Self {
        // SAFETY: Any bytes are a value.
        unsafe { mem::zeroed() }
    }

    /// The value's bytes.
    fn as_bytes(&self) -> &[u8] {
        // SAFETY: There is no padding, so all bytes are initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), mem::size_of::<Self>()) }
    }

    /// The value's bytes, to be overwritten.
    fn as_bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: All bytes are initialised, and whatever is written leaves a value.
        unsafe { slice::from_raw_parts_mut(ptr::from_mut(self).cast(), mem::size_of::<Self>()) }
    }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: The type is empty, an integer, or a structure of the headers. Those hold only
        // integers and have no padding, which the build of `cnuas-uapi` proves.
        unsafe impl $crate::common::Plain for $name {}
    )*};
}

plain!((), u8, u16, u32, u64);

// SAFETY: An array adds no padding to its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// All of `cnuas-abi.h` and `cnuas-hw.h`, which document it.
#[allow(clippy::undocumented_unsafe_blocks, missing_docs, non_camel_case_types)]
pub mod abi {
    include!(concat!(env!("CNUAS_GENERATED"), "/abi_generated.rs"));
}
