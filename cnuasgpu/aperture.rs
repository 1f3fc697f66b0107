// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Access to the GPU's memory through its BAR: by the CPU with `mmap()`, and by other devices with
//! a dma-buf.
//!
//! The GPU cannot check such accesses. A [`BufferSlice`] keeps the memory from getting a new owner,
//! but only until the GPU is reset. So the aperture knows all who have access, and can revoke it.

use crate::{
    abstractions::{
        dma_buf::{self, Revoker},
        mmap::{self, Backing, FileRange},
        pci::BarMemory,
    },
    buffer::BufferSlice,
    numbers::{Number, NumberTable},
};
use kernel::{
    device::Device,
    fs::File,
    mm::virt::VmaNew,
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
    time::msecs_to_jiffies,
};

/// How often the kernel's log says that an importer is holding up a revocation.
const REMINDER_MS: u32 = 30_000;

#[pin_data]
pub(crate) struct Aperture {
    /// False once access has been revoked. It is held while a page fault maps a page.
    #[pin]
    is_open: Mutex<bool>,
    mappings: Arc<NumberTable<FileRange>>,
    exports: Arc<NumberTable<Arc<Revoker>>>,
}

impl Aperture {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let aperture = try_pin_init!(Self {
            is_open <- new_mutex!(true),
            mappings: NumberTable::new()?,
            exports: NumberTable::new()?,
        });
        Arc::pin_init(aperture, GFP_KERNEL)
    }

    /// Makes `area`, which maps `range` of a file, show `slice`.
    pub(crate) fn map(
        self: &Arc<Self>,
        slice: BufferSlice,
        range: FileRange,
        area: &VmaNew,
    ) -> Result {
        let mapping = CpuMapping {
            slice,
            aperture: self.clone(),
            _entry: self.mappings.allocate(range)?,
        };
        mmap::map(area, mapping)
    }

    /// Makes a dma-buf of `slice`.
    pub(crate) fn export(&self, slice: BufferSlice) -> Result<ARef<File>> {
        let revoker = Revoker::new()?;
        let entry = self.exports.allocate(revoker.clone())?;
        // If the aperture is still open now, a later revocation will find the entry.
        if !*self.is_open.lock() {
            return Err(ENODEV);
        }
        let (module, memory) = (&crate::THIS_MODULE, slice.memory);
        dma_buf::export(module, crate::NAME, memory, &revoker, (slice, entry))
    }

    /// Ends all access for good. When this returns, no CPU and no device can reach the memory.
    ///
    /// An importer that ignores the revocation is waited for until it unmaps by itself, however
    /// long that takes. The alternative would be DMA to memory that has a new owner.
    pub(crate) fn revoke(&self, log: &Device) {
        *self.is_open.lock() = false;
        self.mappings.values().for_each(|range| range.zap());
        self.exports.values().for_each(|export| export.revoke());
        for export in self.exports.values() {
            while !export.wait_until_unmapped(msecs_to_jiffies(REMINDER_MS)) {
                dev_warn!(log, "waiting for an importer to unmap a revoked dma-buf\n");
            }
        }
    }
}

struct CpuMapping {
    slice: BufferSlice,
    aperture: Arc<Aperture>,
    _entry: Number<FileRange>,
}

impl Backing for CpuMapping {
    fn with_memory<R>(&self, map: impl FnOnce(BarMemory) -> R) -> Option<R> {
        let is_open = self.aperture.is_open.lock();
        is_open.then(|| map(self.slice.memory))
    }
}
