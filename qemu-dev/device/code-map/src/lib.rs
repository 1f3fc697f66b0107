// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which bytes of a guest's RAM QEMU has translated as code.
//!
//! Without KVM, QEMU translates a guest's code, and keeps the translation until it sees those bytes
//! written. QEMU does not see the adapter's process write to the shared RAM, so the adapter must
//! ask QEMU to make any write that overwrites code. That is slow, so a [`CodeMap`] tells which
//! bytes need it. A plugin in QEMU marks each byte that is translated, and the adapter tests and
//! clears the marks.
//!
//! The map is a sparse memfd of 64-bit words, which both processes have mapped:
//!
//! | Words | Hold |
//! |---|---|
//! | The first | The inode number of the RAM's own memfd. |
//! | The second | The RAM's size in bytes. |
//! | The page bitmap | A bit for each page in which any byte has ever been marked. |
//! | The byte bitmap | A bit for each byte. |
//!
//! A write to a page that has never held code reads only the page bitmap, which stays in the cache.

mod mailbox;

pub use mailbox::{send, Mailbox};

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::Arc;

use rustix::fs::{self, FsWord, MemfdFlags, SealFlags};
use vm_memory::{FileOffset, MmapRegion, VolatileMemory};

const PAGE_SIZE: u64 = 4096;
const WORD_SIZE: u64 = 8;
const WORD_BITS: u64 = 64;
/// The first word of the page bitmap.
const PAGE_BITMAP: u64 = 2;

/// The marks for one file of guest RAM. Every byte range in this interface is a range of offsets in
/// that file.
#[derive(Debug)]
pub struct CodeMap {
    words: MmapRegion,
    ram_inode: u64,
    ram_size: u64,
    /// The number of [`CodeWrite`]s that this process has begun on this map, and not finished.
    writes_in_flight: AtomicUsize,
}

/// A write over translated code that QEMU has been asked to make, and whose marks are cleared.
///
/// Dropping it without calling [`Self::finish`] restores the marks, because QEMU may never have
/// made the write, and so may still have the old translation.
#[derive(Debug)]
pub struct CodeWrite {
    map: Arc<CodeMap>,
    /// The bytes to mark again on drop.
    unwritten: Option<Range<u64>>,
}

impl CodeWrite {
    /// Notes that QEMU has made the write.
    pub fn finish(mut self) {
        self.unwritten = None;
    }
}

impl Drop for CodeWrite {
    fn drop(&mut self) {
        if let Some(bytes) = self.unwritten.take() {
            self.map.mark(bytes);
        }
        self.map.writes_in_flight.fetch_sub(1, SeqCst);
    }
}

impl CodeMap {
    /// Makes a map with no marks, and returns it with the file that another process can [`open`].
    ///
    /// [`open`]: Self::open
    pub fn create(ram_inode: u64, ram_size: u64) -> io::Result<(Self, File)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(fs::memfd_create("cnuas-code-map", flags)?);
        file.set_len(file_size(ram_size))?;
        file.write_all_at(
            [ram_inode, ram_size].map(u64::to_ne_bytes).as_flattened(),
            0,
        )?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok((Self::open(file.try_clone()?)?, file))
    }

    /// Maps a file that [`Self::create`] has made. Any other file is either refused, or gives wrong
    /// marks but cannot crash this process.
    pub fn open(file: File) -> io::Result<Self> {
        let mut header = [[0; 8]; 2];
        if !keeps_its_pages(&file) {
            return Err(io::Error::other("it is not a sealed memfd"));
        }
        file.read_exact_at(header.as_flattened_mut(), 0)?;
        let [ram_inode, ram_size] = header.map(u64::from_ne_bytes);
        let size = file_size(ram_size);
        if file.metadata()?.len() < size {
            return Err(io::Error::other(
                "it is too short for the RAM that it names",
            ));
        }
        let size = usize::try_from(size).map_err(io::Error::other)?;
        let words = MmapRegion::from_file(FileOffset::new(file, 0), size);
        Ok(Self {
            words: words.map_err(io::Error::other)?,
            ram_inode,
            ram_size,
            writes_in_flight: AtomicUsize::new(0),
        })
    }

    /// The inode number of the RAM's file. All memfds are in one file system, so it is unique.
    pub fn ram_inode(&self) -> u64 {
        self.ram_inode
    }

    /// Notes that QEMU has translated these bytes.
    pub fn mark(&self, bytes: Range<u64>) {
        let pages = self.bits(PAGE_BITMAP, pages_of(&bytes));
        for (word, mask) in self.byte_bits(bytes).chain(pages) {
            if word.load(SeqCst) & mask != mask {
                word.fetch_or(mask, SeqCst);
            }
        }
    }

    /// Clears the marks of bytes that QEMU is about to write, which will drop their translation.
    /// Returns `None` if none of the bytes was marked.
    ///
    /// The marks must be cleared before QEMU writes. Clearing them afterwards could wipe out the
    /// marks of the new code, which the guest may have run by then.
    pub fn begin_write(self: &Arc<Self>, bytes: Range<u64>) -> Option<CodeWrite> {
        if !self.has_held_code(&bytes) || !self.byte_bits(bytes.clone()).any(is_set) {
            return None;
        }
        self.writes_in_flight.fetch_add(1, SeqCst);
        for (word, mask) in self.byte_bits(bytes.clone()) {
            word.fetch_and(!mask, SeqCst);
        }
        Some(CodeWrite {
            map: self.clone(),
            unwritten: Some(bytes),
        })
    }

    /// Whether QEMU may have a translation of any of these bytes.
    ///
    /// Bytes past the RAM's end count as translated. While a [`CodeWrite`] is in flight, so does
    /// every page that has ever held code: another adapter of the same guest must not take the
    /// cleared marks to mean that the translation is already gone.
    #[inline]
    pub fn contains_code(&self, bytes: Range<u64>) -> bool {
        let is_writing = || self.writes_in_flight.load(SeqCst) != 0;
        bytes.end > self.ram_size
            || (self.has_held_code(&bytes)
                // Another thread may begin or abandon a write while the marks are being read, so
                // the count is read both before and after them.
                && (is_writing() || self.byte_bits(bytes).any(is_set) || is_writing()))
    }

    /// Whether any byte in the pages of `bytes` has ever been marked.
    #[inline]
    fn has_held_code(&self, bytes: &Range<u64>) -> bool {
        self.bits(PAGE_BITMAP, pages_of(bytes)).any(is_set)
    }

    fn byte_bits(&self, bytes: Range<u64>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        self.bits(byte_bitmap(self.ram_size), bytes)
    }

    /// Yields the words that hold the range `bits` of the bitmap that starts at word `first`. Each
    /// word comes with a mask of the bits that are in the range.
    #[inline]
    fn bits(&self, first: u64, bits: Range<u64>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        (bits.start / WORD_BITS..bits.end.div_ceil(WORD_BITS)).map_while(move |index| {
            let below = bits.start.saturating_sub(index * WORD_BITS);
            let above = (index * WORD_BITS + WORD_BITS - 1).saturating_sub(bits.end - 1);
            let offset = usize::try_from((first + index) * WORD_SIZE).ok()?;
            let word = self.words.get_atomic_ref(offset).ok()?;
            Some((word, (u64::MAX << below) & (u64::MAX >> above)))
        })
    }
}

#[inline]
fn is_set((word, mask): (&AtomicU64, u64)) -> bool {
    word.load(SeqCst) & mask != 0
}

#[inline]
fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PAGE_SIZE..bytes.end.div_ceil(PAGE_SIZE)
}

/// The first word of the byte bitmap.
fn byte_bitmap(ram_size: u64) -> u64 {
    PAGE_BITMAP + ram_size.div_ceil(PAGE_SIZE * WORD_BITS)
}

fn file_size(ram_size: u64) -> u64 {
    (byte_bitmap(ram_size) + ram_size.div_ceil(WORD_BITS)) * WORD_SIZE
}

/// Whether every page of `file` will always be safe to access, which holds for a memfd that is
/// sealed against shrinking.
///
/// With any other file, an access could kill the process with SIGBUS: the file could be truncated,
/// or a disk or the pool of huge pages could be full.
pub fn keeps_its_pages(file: &File) -> bool {
    const TMPFS_MAGIC: FsWord = 0x0102_1994;
    fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
        && fs::fstatfs(file).is_ok_and(|system| system.f_type == TMPFS_MAGIC)
}

#[cfg(test)]
mod tests;
