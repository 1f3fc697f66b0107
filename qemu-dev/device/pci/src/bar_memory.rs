// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory that a function has behind a BAR, such as a GPU's.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::fs::{fallocate, fcntl_add_seals, memfd_create, FallocateFlags, MemfdFlags, SealFlags};
use vm_memory::{FileOffset, MmapRegion};

/// A sparse, zeroed memfd, mapped into this process. Clones share the memory.
#[derive(Clone, Debug)]
pub struct BarMemory {
    region: Arc<MmapRegion>,
    file: Arc<File>,
}

impl BarMemory {
    /// Creates `size` bytes of memory. A page takes up the host's memory only once it is touched.
    pub fn new(size: u64) -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = Arc::new(File::from(memfd_create("cnuas-bar", flags)?));
        file.set_len(size)?;
        // QEMU gets this file too. An access to a page that had been cut off would kill this
        // process with SIGBUS, and a seal against writing would make `zero` fail.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let size = usize::try_from(size).map_err(io::Error::other)?;
        let region = MmapRegion::from_file(FileOffset::from_arc(file.clone(), 0), size);
        let region = Arc::new(region.map_err(io::Error::other)?);
        Ok(Self { region, file })
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.region.size() as u64
    }

    /// The memfd, for mapping the memory elsewhere.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// This process's mapping of the memory.
    pub fn region(&self) -> &Arc<MmapRegion> {
        &self.region
    }

    /// Zeroes the bytes at `offsets`, and gives their pages back to the host.
    pub fn zero(&self, offsets: Range<u64>) -> io::Result<()> {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let length = offsets.end.saturating_sub(offsets.start);
        Ok(fallocate(&self.file, punch, offsets.start, length)?)
    }
}
