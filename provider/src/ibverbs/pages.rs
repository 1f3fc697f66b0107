// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory that the device or the kernel shares with this process.

use super::heap::{ProgramMemory, RingHeap};
use crate::allocation::{shared, Arc};
use crate::errno::{Errno, Result};
use cnuas_uapi::{abi, ring::Memory, Plain};
use std::arch::asm;
use std::ffi::c_int;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};

pub const PAGE_SIZE: usize = abi::CNUAS_PAGE_SIZE as usize;

/// What the kernel lets a process do with a page of the device.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Protection {
    /// The status page.
    ReadOnly = libc::PROT_READ,
    /// The doorbell page.
    ReadWrite = libc::PROT_READ | libc::PROT_WRITE,
}

/// Whole pages, at least one, that stay mapped until the last clone is dropped.
///
/// The device and the kernel change the pages at any time, so each access is atomic or volatile,
/// and makes a copy.
#[derive(Clone)]
pub struct Pages {
    span: Span,
    _owner: Arc<Owner>,
    /// Keeps a parent domain busy. It is dropped after `_owner`, which may call that domain's
    /// allocator.
    _heap: RingHeap,
}

/// What keeps a span mapped.
enum Owner {
    Provider { _mapping: Mapping },
    Program { _loan: Option<ProgramMemory> },
}

#[derive(Clone, Copy)]
struct Span {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: A mapping belongs to the process and not to a thread, and no reference points into it.
unsafe impl Send for Span {}
// SAFETY: As above.
unsafe impl Sync for Span {}

struct Mapping(Span);

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `Pages::map` mapped this range, and no `Pages` is left to reach it.
        unsafe { libc::munmap(self.0.start.as_ptr().cast(), self.0.length) };
    }
}

/// Eight bytes at any address. Copies use this unit, because an emulator runs plain moves much
/// faster than a call to `memcpy` with its vector instructions.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Word(u64);

impl Pages {
    /// Maps at least `length` bytes of zeroes, for a ring.
    pub fn zeroed(length: usize) -> Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let pages = Self::map(length, protection, flags, -1, 0)?;
        let Span { start, length } = pages.span;
        // A forked child gets zeroes, which look like an empty ring. Without this advice `fork`
        // would copy each pinned page.
        // SAFETY: The range is the new mapping, and the advice does not change its contents.
        match unsafe { libc::madvise(start.as_ptr().cast(), length, libc::MADV_WIPEONFORK) } {
            0 => Ok(pages),
            _ => Err(Errno::last()),
        }
    }

    /// Maps the page that the kernel offers at `offset` of an open device.
    pub fn of_device(file: RawFd, offset: u64, protection: Protection) -> Result<Self> {
        let offset = offset.try_into().map_err(|_| Errno::INVALID)?;
        Self::map(
            PAGE_SIZE,
            protection as c_int,
            libc::MAP_SHARED,
            file,
            offset,
        )
    }

    /// Pages that somebody else has allocated.
    ///
    /// # Safety
    ///
    /// The range is whole pages. They must stay mapped, and no reference may point into them,
    /// whenever the result is used. `loan` is dropped after the last use.
    pub(super) unsafe fn lent(
        start: NonNull<u8>,
        length: usize,
        loan: Option<ProgramMemory>,
    ) -> Result<Self> {
        Self::new(Span { start, length }, Owner::Program { _loan: loan })
    }

    /// Returns the same pages, which now keep `heap` busy for as long as they exist.
    pub(super) fn keeping(self, heap: &RingHeap) -> Self {
        let _heap = heap.clone();
        Self { _heap, ..self }
    }

    fn new(span: Span, owner: Owner) -> Result<Self> {
        Ok(Self {
            span,
            _owner: shared(owner)?,
            _heap: RingHeap::default(),
        })
    }

    /// The address of the first page.
    pub fn address(&self) -> u64 {
        self.span.start.as_ptr() as u64
    }

    fn map(length: usize, protection: c_int, flags: c_int, file: c_int, at: i64) -> Result<Self> {
        // SAFETY: Without `MAP_FIXED`, a new mapping disturbs no other.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, file, at) };
        if start == libc::MAP_FAILED {
            return Err(Errno::last());
        }
        let start = NonNull::new(start.cast()).ok_or(Errno::NO_ROOM)?;
        let span = Span { start, length };
        let _mapping = Mapping(span);
        Self::new(span, Owner::Provider { _mapping })
    }

    /// The address of `length` bytes at `offset`, if they are all mapped.
    #[inline(always)]
    fn locate(&self, offset: usize, length: usize) -> Option<NonNull<u8>> {
        let end = offset.checked_add(length)?;
        // For a control word, the first test is settled at compile time.
        let mapped = end <= PAGE_SIZE || end <= self.span.length;
        // SAFETY: The offset is within the mapping.
        mapped.then(|| unsafe { self.span.start.add(offset) })
    }

    #[inline(always)]
    fn control_word(&self, offset: usize) -> Option<&AtomicU32> {
        let word = self.locate(offset, size_of::<u32>())?.cast::<u32>();
        // SAFETY: The word is mapped while `self` lives, and aligned because the mapping is.
        (offset % 4 == 0).then(|| unsafe { AtomicU32::from_ptr(word.as_ptr()) })
    }
}

impl Memory for Pages {
    #[inline(always)]
    fn load(&self, offset: usize) -> u32 {
        self.control_word(offset)
            .map_or(0, |word| word.load(Ordering::Acquire))
    }

    #[inline(always)]
    fn store(&mut self, offset: usize, value: u32) {
        if let Some(word) = self.control_word(offset) {
            word.store(value, Ordering::Release);
        }
    }

    #[inline(always)]
    fn read<T: Plain>(&self, offset: usize) -> T {
        const { assert!(size_of::<T>() % size_of::<Word>() == 0) };
        let mut value = T::new_zeroed();
        if let Some(source) = self.locate(offset, size_of::<T>()) {
            let words = value.as_mut_bytes().chunks_exact_mut(size_of::<Word>());
            for (index, bytes) in words.enumerate() {
                // SAFETY: All of the `T` at `source` is mapped, and this word is part of it.
                let Word(word) = unsafe { source.cast::<Word>().add(index).read_volatile() };
                bytes.copy_from_slice(&word.to_ne_bytes());
            }
        }
        value
    }

    #[inline(always)]
    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    #[inline(always)]
    fn write_bytes(&mut self, offset: usize, mut bytes: &[u8]) {
        let Some(mut target) = self.locate(offset, bytes.len()).map(NonNull::as_ptr) else {
            return;
        };
        while let Some((word, rest)) = bytes.split_first_chunk() {
            let word = u64::from_ne_bytes(*word);
            // Assembly, because the compiler routes an unaligned volatile write through the stack.
            // SAFETY: As many bytes as `bytes` holds are mapped at `target`; both move in step.
            unsafe { asm!("mov [{}], {}", in(reg) target, in(reg) word, options(nostack)) };
            (target, bytes) = (target.wrapping_add(size_of::<Word>()), rest);
        }
        for (index, &byte) in bytes.iter().enumerate() {
            // SAFETY: As above.
            unsafe { target.add(index).write_volatile(byte) };
        }
    }

    #[inline(always)]
    fn fence(&self) {
        // SAFETY: The instruction only orders memory accesses.
        unsafe { asm!("mfence", options(nostack, preserves_flags)) };
    }
}
