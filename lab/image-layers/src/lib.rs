// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Merges the layers of an OCI image into one tarball, without unpacking them.
//!
//! A layer is a tarball of changes to the layers below it. [`FileTree::add_layer`] reads only a
//! layer's headers, and applies them to a tree in memory. [`FileTree::write`] then copies the content
//! of each file that is left. No name in a layer ever reaches the host's file system.

mod layer;
mod output;
#[cfg(test)]
mod tests;
mod tree;

pub use output::Footprint;
pub use tree::FileTree;

/// The most layers in an image. Docker stops at 128.
pub const MAX_LAYERS: usize = 256;
/// The most bytes in all of an image's layers, without their compression.
pub const MAX_BYTES: u64 = 64 << 30;
/// The most files, folders, links and whiteouts in all of an image's layers.
pub const MAX_ENTRIES: usize = 1_000_000;
/// The most bytes of headers, long names and extended attributes in all layers. They stay in memory.
const MAX_HEADER_BYTES: u64 = 2 << 30;
/// Linux's limits on a path or a link's target, and on one name in a path.
const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
