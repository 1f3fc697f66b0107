// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The GPU's limits. Beside its own memory, a GPU that reaches them all takes under 256 MiB of the
//! host's.

use std::ops::RangeInclusive;

/// The sizes that the GPU's memory can have.
pub const MEMORY: RangeInclusive<u64> = 64 << 20..=64 << 30;
/// How many kernels run at once.
pub const SM_COUNT: u32 = 4;
/// Contexts.
pub const CONTEXTS: usize = 256;
/// Buffers.
pub const BUFFERS: usize = 65_536;
/// Mappings of both kinds, in all contexts together.
pub const MAPPINGS: usize = 131_072;
/// Streams, in all contexts together.
pub const STREAMS: usize = 4096;
/// Entries of each of a stream's rings.
pub const STREAM_ENTRIES: u32 = 4096;
/// Pages of host memory, in all lists together: 64 GiB of 4 KiB.
pub const PAGES: usize = 1 << 24;
/// Page lists that are loaded, and that no object has taken yet.
pub const UNCLAIMED_PAGE_LISTS: usize = 4096;
/// Modules, in all contexts together. Each has a process of its own, which that figure leaves out.
pub const MODULES: usize = 32;
/// The most memory that the process of one module takes, beside the GPU's own.
pub const MODULE_MEMORY: u64 = 512 << 20;
/// The most processor time that compiling one module takes, in seconds.
pub const COMPILE_SECONDS: u64 = 30;
/// Ranges that are exported to other GPUs, in all contexts together.
pub const LINK_EXPORTS: usize = 4096;
