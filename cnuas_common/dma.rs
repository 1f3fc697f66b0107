// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Coherent memory for rings and tables.

use super::{bindings, ring::Memory, Plain};
use core::{ops::Range, ptr};
use kernel::{
    device::{Bound, Device},
    dma::{CoherentAllocation, DmaAddress},
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
};

/// Zeroed memory that the device may read and write at any time. It is only ever copied, never
/// borrowed. Drop it where sleeping is allowed, and only once the device has let go of it.
///
/// # Invariants
///
/// Each chunk is `1 << chunk_shift` bytes long and page-aligned.
pub struct DmaBuffer {
    chunks: KVVec<CoherentAllocation<u8>>,
    chunk_shift: u32,
}

// SAFETY: A shared reference only copies bytes out, of which any value will do.
unsafe impl Sync for DmaBuffer {}

impl DmaBuffer {
    /// Allocates at least `bytes`, a page at a time.
    pub fn new(device: &Device<Bound>, bytes: usize) -> Result<Self> {
        Self::allocate(device, bytes.div_ceil(PAGE_SIZE), PAGE_SHIFT as u32)
    }

    /// Allocates at least `bytes` in one piece.
    pub fn contiguous(device: &Device<Bound>, bytes: usize) -> Result<Self> {
        let size = bytes.checked_next_power_of_two().ok_or(ENOMEM)?;
        Self::allocate(device, 1, size.max(PAGE_SIZE).ilog2())
    }

    fn allocate(device: &Device<Bound>, count: usize, chunk_shift: u32) -> Result<Self> {
        let mut chunks = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            // The DMA API zeroes coherent memory.
            let chunk = CoherentAllocation::alloc_coherent(device, 1 << chunk_shift, GFP_KERNEL)?;
            chunks.push(chunk, GFP_KERNEL)?;
        }
        // INVARIANT: Coherent memory is page-aligned.
        Ok(Self {
            chunks,
            chunk_shift,
        })
    }

    /// The size of each piece, as a power of two.
    pub fn page_shift(&self) -> u32 {
        self.chunk_shift
    }

    /// The bus address of each piece.
    pub fn addresses(&self) -> impl Iterator<Item = DmaAddress> + '_ {
        self.chunks.iter().map(CoherentAllocation::dma_handle)
    }

    /// Copies bytes out. Those beyond the buffer's end are left as they are.
    #[inline]
    pub fn read_bytes(&self, offset: usize, bytes: &mut [u8]) {
        self.for_each_piece(offset, bytes.len(), |source, range| {
            let piece = &mut bytes[range];
            // SAFETY: `source` is valid for this many bytes, and no reference points there. Should
            // the device write meanwhile, the copy is still some bytes, which are checked later.
            unsafe { ptr::copy_nonoverlapping(source, piece.as_mut_ptr(), piece.len()) };
        });
        // The compiler may not go back to the device's memory in place of the copy.
        core::hint::black_box(bytes);
    }

    /// Where `offset` is, and how many bytes of its chunk start there.
    #[inline]
    fn locate(&self, offset: usize) -> Option<(*mut u8, usize)> {
        let chunk = self.chunks.get(offset >> self.chunk_shift)?;
        let size = 1 << self.chunk_shift;
        let within = offset & (size - 1);
        let start = chunk.start_ptr().cast_mut().wrapping_add(within);
        Some((start, size - within))
    }

    /// Cuts `length` bytes at `offset` where chunks end, and names each piece's part of `length`.
    #[inline]
    fn for_each_piece(
        &self,
        offset: usize,
        length: usize,
        mut visit: impl FnMut(*mut u8, Range<usize>),
    ) {
        let mut done = 0;
        while done < length {
            let Some((start, room)) = self.locate(offset.saturating_add(done)) else {
                return;
            };
            let end = length.min(done + room);
            visit(start, done..end);
            done = end;
        }
    }

    /// The word at `offset`, which is valid and aligned.
    #[inline]
    fn word(&self, offset: usize) -> Option<*mut u32> {
        let (start, _) = self.locate(offset)?;
        (offset % size_of::<u32>() == 0).then_some(start.cast())
    }
}

impl Memory for DmaBuffer {
    #[inline]
    fn load(&self, offset: usize) -> u32 {
        self.word(offset).map_or(0, |word| {
            // SAFETY: `word` is valid and aligned, and a barrier needs nothing.
            unsafe {
                let value = word.read_volatile();
                bindings::dma_rmb();
                value
            }
        })
    }

    #[inline]
    fn store(&mut self, offset: usize, value: u32) {
        if let Some(word) = self.word(offset) {
            // SAFETY: `word` is valid and aligned, and a barrier needs nothing.
            unsafe {
                bindings::dma_rmb();
                bindings::dma_wmb();
                word.write_volatile(value);
            }
        }
    }

    #[inline]
    fn read<T: Plain>(&self, offset: usize) -> T {
        let mut value = T::zeroed();
        self.read_bytes(offset, value.as_bytes_mut());
        value
    }

    #[inline]
    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    #[inline]
    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.for_each_piece(offset, bytes.len(), |target, range| {
            let piece = &bytes[range];
            // SAFETY: `target` is valid for this many bytes, and no reference points there.
            unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), target, piece.len()) };
        });
    }

    #[inline]
    fn fence(&self) {
        // SAFETY: A barrier needs nothing.
        unsafe { bindings::mb() }
    }
}
