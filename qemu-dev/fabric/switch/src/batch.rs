// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How many frames a switch's driver takes from one port before it delivers them.

/// So many short frames make a batch. One ACK answers them all.
const SHORT_FRAMES: usize = 16;
/// The length of the longest frame that counts as short.
const SHORT: usize = 256;
/// Four frames of 4 KiB stay in the first-level cache between the sender's copy and the receiver's.
const LONG_FRAMES: usize = 4;

/// The frames that a port has sent since the last delivery, counted in short ones.
#[derive(Default)]
pub struct Batch(usize);

impl Batch {
    /// Whether the port may send another.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.0 < SHORT_FRAMES
    }

    /// Counts a frame of `len` bytes.
    #[inline]
    pub fn add(&mut self, len: usize) {
        self.0 += match len {
            ..=SHORT => 1,
            _ => SHORT_FRAMES / LONG_FRAMES,
        };
    }
}
