// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a GPU and the runner of one module say to each other.
//!
//! The runner's standard input is the GPU's memory, and its standard output is a socket. The GPU
//! sends [`Request`]s there. The runner answers each but [`MAP`] with a `cnuasgpu_completion`, and
//! touches the GPU's memory only while it owes such an answer.

use cnuasgpu_uapi::abi::CNUASGPU_KERNEL_ADDRESS_BITS;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The addresses at which kernels can reach device memory.
pub const DEVICE_ADDRESSES: std::ops::Range<u64> =
    1 << (CNUASGPU_KERNEL_ADDRESS_BITS - 1)..1 << CNUASGPU_KERNEL_ADDRESS_BITS;

/// The first request. Its body is the object.
pub const LOAD: u64 = 1;
/// The body has a [`DeviceRange`] for all that kernels may reach from now on, in rising order.
pub const MAP: u64 = 2;
/// The body is a `cnuasgpu_grid`. A launch that is paused is given up.
pub const LAUNCH: u64 = 3;
/// Goes on with the launch that is paused.
pub const RESUME: u64 = 4;

/// The status of an answer that means that the launch has had its step, and is not done.
pub const PAUSED: u32 = u32::MAX;

/// The start of a request.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Request {
    /// One of the constants above.
    pub operation: u64,
    /// The length of the body that follows.
    pub length: u64,
}

/// Whole pages of the GPU's memory, within [`DEVICE_ADDRESSES`].
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DeviceRange {
    /// Where kernels have the pages.
    pub address: u64,
    /// Where the pages are in the GPU's memory.
    pub offset: u64,
    /// In bytes.
    pub length: u64,
}
