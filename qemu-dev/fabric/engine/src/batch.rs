// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How many frames the engine takes from one sender before it delivers them.

/// A batch has at most this many short frames. One ACK answers them all.
const SHORT_FRAMES: usize = 16;
/// The length of the longest frame that counts as short.
const SHORT: usize = 256;
/// A batch has at most this many long frames. Four frames of 4 KiB stay in the first-level cache
/// between the sender's copy and the receiver's.
pub const LONG_FRAMES: usize = 4;

/// The size of a batch so far. A long frame counts as four short ones.
#[derive(Default)]
pub struct Batch(usize);

impl Batch {
    /// Whether the sender may add another frame.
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
