// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The buffer in which a frame moves between adapters and switches.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr;

use crate::cache::prefetch_at;

/// The length of the longest frame, from its destination address to the end of its payload.
pub const MAX_FRAME: usize = 9216;

/// How many free buffers a thread keeps for reuse. They take 4.5 MiB.
const MAX_SPARE: usize = 512;

/// The bytes that an [abridged](Frame::abridged) frame keeps from its start. They hold all headers.
const HEAD: usize = 110;
/// The bytes that an abridged frame keeps from its end. They hold the CRCs.
const TAIL: usize = 8;
/// The capacity of a small buffer, which then fills two cache lines.
const SMALL: usize = HEAD + TAIL;
/// How many free small buffers a thread keeps for reuse. They take 8 MiB.
const MAX_SMALL_SPARE: usize = 1 << 16;

thread_local! {
    /// This thread's free buffers. They form a stack, so that the next frame gets the buffer that
    /// is most likely to be in the CPU's cache.
    static SPARE: RefCell<Vec<Box<Buffer>>> = const { RefCell::new(Vec::new()) };
    static SMALL_SPARE: RefCell<Vec<Box<Buffer>>> = const { RefCell::new(Vec::new()) };
    /// With debug assertions, each new frame is filled with this byte, which then changes. If some
    /// code forgets to write a byte, two runs of one simulation differ, which exposes the bug.
    static POISON: Cell<u8> = const { Cell::new(0) };
}

/// A link layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layer {
    /// Ethernet, which carries RoCEv2.
    #[default]
    Ethernet,
    /// InfiniBand.
    InfiniBand,
}

/// The kind of a frame. The bytes do not reveal it, so it travels beside them. On a real cable, the
/// physical signalling would tell the kinds apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// An Ethernet frame without its FCS.
    #[default]
    Ethernet,
    /// An InfiniBand data packet, from its LRH to its VCRC.
    InfiniBand,
    /// An InfiniBand [flow control packet](crate::infiniband::FlowControl).
    FlowControl,
}

impl Kind {
    /// The link layer that carries frames of this kind.
    pub const fn layer(self) -> Layer {
        match self {
            Self::Ethernet => Layer::Ethernet,
            Self::InfiniBand | Self::FlowControl => Layer::InfiniBand,
        }
    }
}

/// An owned frame of up to [`MAX_FRAME`] bytes. Dropping it returns its buffer to the thread's
/// pool.
///
/// A frame passes through about a dozen function calls on its way, so the type is only a pointer
/// and a length. They move in registers, even as an `Option<Frame>`.
pub struct Frame(ManuallyDrop<Box<Buffer>>);

/// A frame's storage. `bytes` starts at offset 10, and most RoCE packets have 54 bytes of headers,
/// so their payload starts at offset 64, on a cache line.
#[repr(C, align(64))]
struct Buffer<Bytes: ?Sized = [u8]> {
    /// The frame's length. It exceeds that of `bytes` only in an abridged frame.
    len: usize,
    kind: Kind,
    _gap: u8,
    bytes: Bytes,
}

impl Frame {
    /// Returns an Ethernet frame of `len` bytes, or `None` if `len` is more than [`MAX_FRAME`].
    ///
    /// The caller must write every byte. The buffer is not cleared, so it may still hold an earlier
    /// frame's data, even another guest's.
    #[inline]
    pub fn unfilled(len: usize) -> Option<Self> {
        (len <= MAX_FRAME).then(|| Self::recycled(len))
    }

    /// Returns a copy of `bytes`, or `None` if they are more than [`MAX_FRAME`].
    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        let mut frame = Self::unfilled(bytes.len())?;
        frame.copy_from_slice(bytes);
        Some(frame)
    }

    /// Returns the same bytes as a frame of another kind.
    #[inline]
    pub fn with_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    /// The frame's kind.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// The frame's length on the wire, even if the frame is [abridged](Self::abridged).
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "the bytes have that method")]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Moves a frame whose payload is all zeros into a small buffer, and leaves that payload out.
    ///
    /// A simulation holds hundreds of thousands of frames in its queues, and a switch needs only
    /// their headers. The result still has the frame's [`len`](Self::len), but its bytes end soon
    /// after the headers. [`Self::restore`] brings the zeros back.
    #[inline]
    pub fn abridged(&self) -> Self {
        let spare = SMALL_SPARE.try_with(|spare| spare.borrow_mut().pop());
        let mut buffer = spare.ok().flatten().unwrap_or_else(Buffer::new::<SMALL>);
        (buffer.len, buffer.kind) = (self.len(), self.kind());
        let mut small = Self(ManuallyDrop::new(buffer));
        match self.len() {
            ..=SMALL => small.copy_from_slice(self),
            _ => copy_ends(self, &mut small).unwrap_or_default(),
        }
        small
    }

    /// Returns a copy that takes as little memory as it can, unlike a clone.
    #[inline]
    pub fn duplicate(&self) -> Self {
        match self.len() <= SMALL || self.is_abridged() {
            true => self.abridged(),
            false => self.clone(),
        }
    }

    /// Whether some of the frame's bytes are left out.
    #[inline]
    pub fn is_abridged(&self) -> bool {
        self.0.len > self.0.bytes.len()
    }

    /// Gives an abridged frame all its bytes again.
    #[inline]
    pub fn restore(&mut self) {
        if self.is_abridged() {
            *self = self.clone();
        }
    }

    /// Starts to fetch the frame's length and headers into the cache.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_at(
            ptr::from_ref(&self.0.len).cast(),
            size_of::<Buffer<[u8; SMALL]>>(),
        );
    }

    /// Keeps at most the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.0.len = self.0.len.min(len);
    }

    #[inline]
    fn recycled(len: usize) -> Self {
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        let mut buffer = spare
            .ok()
            .flatten()
            .unwrap_or_else(Buffer::new::<MAX_FRAME>);
        (buffer.len, buffer.kind) = (len, Kind::Ethernet);
        let mut frame = Self(ManuallyDrop::new(buffer));
        if cfg!(debug_assertions) {
            frame.fill(POISON.replace(POISON.get().wrapping_add(1)));
        }
        frame
    }
}

impl Buffer {
    #[cold]
    fn new<const CAPACITY: usize>() -> Box<Self> {
        Box::new(Buffer {
            len: 0,
            kind: Kind::Ethernet,
            _gap: 0,
            bytes: [0; CAPACITY],
        })
    }

    /// How many of `bytes` belong to the frame.
    #[inline]
    fn stored(&self) -> usize {
        self.len.min(self.bytes.len())
    }
}

/// Copies the bytes that an abridged frame keeps.
#[inline]
fn copy_ends(from: &[u8], to: &mut [u8]) -> Option<()> {
    *to.first_chunk_mut::<HEAD>()? = *from.first_chunk()?;
    *to.last_chunk_mut::<TAIL>()? = *from.last_chunk()?;
    Some(())
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        #[allow(unsafe_code)]
        // SAFETY: The frame is being dropped, so its field is never used again.
        let buffer = unsafe { ManuallyDrop::take(&mut self.0) };
        let is_small = buffer.bytes.len() == SMALL;
        let keep = |spare: &RefCell<Vec<_>>, limit| {
            let mut spare = spare.borrow_mut();
            if spare.len() < limit {
                spare.push(buffer);
            }
        };
        // `try_with` fails only while the thread exits. The buffer is then simply freed.
        let _ = match is_small {
            true => SMALL_SPARE.try_with(|spare| keep(spare, MAX_SMALL_SPARE)),
            false => SPARE.try_with(|spare| keep(spare, MAX_SPARE)),
        };
    }
}

impl Deref for Frame {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.bytes.get(..self.0.stored()).unwrap_or_default()
    }
}

impl DerefMut for Frame {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let stored = self.0.stored();
        self.0.bytes.get_mut(..stored).unwrap_or_default()
    }
}

impl Clone for Frame {
    /// The copy has all its bytes, even if the original is abridged.
    #[inline]
    fn clone(&self) -> Self {
        let mut frame = Self::recycled(self.len()).with_kind(self.kind());
        if self.is_abridged() {
            frame.fill(0);
            copy_ends(self, &mut frame);
        } else {
            frame.copy_from_slice(self);
        }
        frame
    }
}

impl PartialEq for Frame {
    fn eq(&self, other: &Self) -> bool {
        self.kind() == other.kind() && **self == **other
    }
}

impl Eq for Frame {}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:02x?})", self.kind(), &**self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_is_bounded() {
        assert_eq!(Frame::unfilled(MAX_FRAME).unwrap().len(), MAX_FRAME);
        assert_eq!(Frame::unfilled(MAX_FRAME + 1), None);
    }

    #[test]
    fn truncating_never_uncovers_old_bytes() {
        let mut frame = Frame::from_slice(b"abc").unwrap();
        frame.truncate(2);
        frame.truncate(100);
        assert_eq!(&*frame.clone(), b"ab");
    }

    #[test]
    fn an_abridged_frame_keeps_its_length_and_comes_back_whole() {
        for len in (0..200).chain([4158, MAX_FRAME]) {
            let byte = |index| u8::from(index < HEAD || index + TAIL >= len) * 7;
            let whole = Frame::from_slice(&Vec::from_iter((0..len).map(byte))).unwrap();
            let whole = whole.with_kind(Kind::InfiniBand);
            let mut frame = whole.abridged();
            assert_eq!((frame.len(), frame.is_abridged()), (len, len > SMALL));
            frame.restore();
            assert_eq!(frame, whole);
        }
    }

    #[test]
    fn a_bounded_number_of_buffers_is_reused() {
        let address = Frame::unfilled(1).unwrap().as_ptr();
        let frames = vec![Frame::unfilled(2).unwrap(); 2 * MAX_SPARE];
        assert!(frames.iter().any(|frame| frame.as_ptr() == address));
        drop(frames);
        assert_eq!(SPARE.with_borrow(Vec::len), MAX_SPARE);
    }
}
