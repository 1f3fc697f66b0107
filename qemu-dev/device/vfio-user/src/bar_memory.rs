// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory that a function has behind a BAR, such as a GPU's.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::fs::{fcntl_add_seals, memfd_create, MemfdFlags, SealFlags};
use rustix::mm::ProtFlags;
use vm_memory::{FileOffset, MmapRegion};

use crate::address_map::Mapping;
use crate::machine::BarMapping;

/// A sparse, zeroed memfd, mapped into this process. Clones share the memory.
///
/// [`GuestMemory::offer_bar`](crate::GuestMemory::offer_bar) lets other functions reach it.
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
        // An access to a page that had been cut off would kill this process with SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let size = usize::try_from(size).map_err(io::Error::other)?;
        let region = MmapRegion::from_file(FileOffset::from_arc(file.clone(), 0), size);
        let region = Arc::new(region.map_err(io::Error::other)?);
        Ok(Self { region, file })
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.region.size() as u64
    }

    /// The memfd, through which the owning function reads, writes or maps the memory.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// This memory at a bus address, unless it would run past the end of the address space.
    pub(crate) fn at(&self, address: u64) -> Option<BarMapping> {
        Some(Mapping {
            addresses: address..address.checked_add(self.size())?,
            rights: ProtFlags::READ | ProtFlags::WRITE,
            memory: self.region.clone(),
        })
    }
}
