// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Exporting a BAR's memory as a dma-buf that can be revoked.
//!
//! Importers reach the memory by peer-to-peer DMA, through the host bridge. Linux's P2PDMA layer is
//! not asked, because it allows that only for bridges on its list, and QEMU's is not among them.
//!
//! C header: `include/linux/dma-buf.h`

use super::pci::BarMemory;
use crate::common::{
    bindings, completion::Completion, dma_resv::with_reservation, error::not_supported,
};
use core::{mem, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, from_result, to_result},
    fs::File,
    prelude::*,
    scatterlist::SGTable,
    sizes::SZ_1G,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
    time::Jiffies,
};

/// An entry of a scatter list has only 32 bits for its length.
const MAX_SEGMENT: u64 = SZ_1G as u64;

/// The exporter's handle to a dma-buf. It does not keep the dma-buf.
///
/// # Invariants
///
/// `dma_buf` holds a valid pointer from the export until the release, and otherwise `None`.
#[pin_data]
pub(crate) struct Revoker {
    #[pin]
    dma_buf: Mutex<Option<NonNull<bindings::dma_buf>>>,
    /// Is locked after the dma-buf's reservation, which is locked after `dma_buf`.
    #[pin]
    access: Mutex<Access>,
    /// Completed when the last mapping of a revoked dma-buf ends.
    #[pin]
    unmapped: Completion,
}

struct Access {
    is_revoked: bool,
    mappings: usize,
}

// SAFETY: A dma-buf belongs to no thread.
unsafe impl Send for Revoker {}
// SAFETY: The pointer is used only under its mutex.
unsafe impl Sync for Revoker {}

impl Revoker {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let access = Access {
            is_revoked: false,
            mappings: 0,
        };
        let revoker = pin_init!(Self {
            dma_buf <- new_mutex!(None),
            access <- new_mutex!(access),
            unmapped <- Completion::new(),
        });
        Arc::pin_init(revoker, GFP_KERNEL_ACCOUNT)
    }

    /// Refuses new mappings, and tells the importers to end theirs.
    pub(crate) fn revoke(&self) {
        self.access.lock().is_revoked = true;
        if let Some(dma_buf) = *self.dma_buf.lock() {
            let raw = dma_buf.as_ptr();
            // SAFETY: By the invariant, since the release waits for the lock that is held. The
            // notification needs the reservation to be locked.
            unsafe { with_reservation(raw, || bindings::dma_buf_move_notify(raw)) };
        }
    }

    /// Waits until no importer has the revoked dma-buf mapped. Returns false after `timeout`.
    pub(crate) fn wait_until_unmapped(&self, timeout: Jiffies) -> bool {
        let is_unmapped = || self.access.lock().mappings == 0;
        if !is_unmapped() {
            self.unmapped.wait(timeout);
        }
        is_unmapped()
    }

    fn begin_mapping(&self) -> Result {
        let mut access = self.access.lock();
        if access.is_revoked {
            return Err(ENODEV);
        }
        access.mappings += 1;
        Ok(())
    }

    fn end_mapping(&self) {
        let mut access = self.access.lock();
        access.mappings -= 1;
        if access.is_revoked && access.mappings == 0 {
            self.unmapped.complete();
        }
    }
}

/// Makes a dma-buf of `memory`, and returns its file. The dma-buf keeps `module` loaded, and
/// `owner` until it is released. `revoker` must be a new one.
pub(crate) fn export<T: Send + 'static>(
    module: &'static ThisModule,
    name: &'static CStr,
    memory: BarMemory,
    revoker: &Arc<Revoker>,
    owner: T,
) -> Result<ARef<File>> {
    let export = Export {
        memory,
        revoker: revoker.clone(),
        _owner: owner,
    };
    let mut export = KBox::new(export, GFP_KERNEL_ACCOUNT)?;
    let description = bindings::dma_buf_export_info {
        exp_name: name.as_char_ptr(),
        owner: module.as_ptr().cast(),
        ops: Export::<T>::OPERATIONS,
        size: memory.len().try_into()?,
        flags: kernel::fs::file::flags::O_RDWR as c_int,
        priv_: (&raw mut *export).cast(),
        ..Default::default()
    };
    // SAFETY: The operations expect that data, and everything else lasts as long as the module.
    let raw = from_err_ptr(unsafe { bindings::dma_buf_export(&description) })?;
    // `Export::release` frees it.
    mem::forget(export);
    *revoker.dma_buf.lock() = NonNull::new(raw);
    // SAFETY: A new dma-buf has a file, whose one reference is ours.
    Ok(unsafe { ARef::from_raw(NonNull::new_unchecked((*raw).file.cast())) })
}

/// A dma-buf's private data.
struct Export<T> {
    memory: BarMemory,
    revoker: Arc<Revoker>,
    _owner: T,
}

impl<T: Send + 'static> Export<T> {
    // The memory never moves, so there is nothing to pin.
    const OPERATIONS: &'static bindings::dma_buf_ops = &bindings::dma_buf_ops {
        attach: Some(Self::attach),
        map_dma_buf: Some(Self::map),
        unmap_dma_buf: Some(Self::unmap),
        release: Some(Self::release),
        // SAFETY: The other operations are optional, and null when absent.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the dma-buf core may call this, as that operation of a dma-buf from [`export`].
    unsafe extern "C" fn attach(
        _: *mut bindings::dma_buf,
        attachment: *mut bindings::dma_buf_attachment,
    ) -> c_int {
        // Any other importer expects a `struct page`, or has no `move_notify`.
        // SAFETY: The core passes a valid attachment.
        let is_peer = unsafe { (*attachment).peer2peer };
        from_result(|| is_peer.then_some(0).ok_or_else(not_supported))
    }

    /// # Safety
    ///
    /// As for [`Self::attach`].
    unsafe extern "C" fn map(
        attachment: *mut bindings::dma_buf_attachment,
        direction: bindings::dma_data_direction,
    ) -> *mut bindings::sg_table {
        // SAFETY: The importer keeps its attachment, its device and the dma-buf.
        let (export, device) = unsafe { Self::parts(attachment) };
        let table = export.revoker.begin_mapping().and_then(|()| {
            // SAFETY: As above.
            unsafe { map_segments(device, export.memory, direction) }
                .inspect_err(|_| export.revoker.end_mapping())
        });
        table.map_or_else(Error::to_ptr, KBox::into_raw)
    }

    /// # Safety
    ///
    /// As for [`Self::attach`].
    unsafe extern "C" fn unmap(
        attachment: *mut bindings::dma_buf_attachment,
        table: *mut bindings::sg_table,
        direction: bindings::dma_data_direction,
    ) {
        // SAFETY: As in `map`, whose table the importer gives back.
        unsafe {
            let (export, device) = Self::parts(attachment);
            unmap_segments(device, KBox::from_raw(table), direction);
            export.revoker.end_mapping();
        }
    }

    /// # Safety
    ///
    /// As for [`Self::attach`].
    unsafe extern "C" fn release(dma_buf: *mut bindings::dma_buf) {
        // SAFETY: `export` has stored the box, and this is the dma-buf's last operation.
        let export = unsafe { KBox::from_raw((*dma_buf).priv_.cast::<Self>()) };
        *export.revoker.dma_buf.lock() = None;
    }

    /// Returns the export and the importing device.
    ///
    /// # Safety
    ///
    /// `attachment` must be attached to a dma-buf from [`export`] during `'a`.
    unsafe fn parts<'a>(
        attachment: *mut bindings::dma_buf_attachment,
    ) -> (&'a Self, *mut bindings::device) {
        // SAFETY: By the caller's promise. None of these fields ever changes.
        unsafe { (&*(*(*attachment).dmabuf).priv_.cast(), (*attachment).dev) }
    }
}

/// Returns a scatter list with the addresses at which `device` reaches `memory`.
///
/// # Safety
///
/// `device` must be valid.
unsafe fn map_segments(
    device: *mut bindings::device,
    memory: BarMemory,
    direction: bindings::dma_data_direction,
) -> Result<KBox<bindings::sg_table>> {
    let count = memory.len().div_ceil(MAX_SEGMENT).try_into()?;
    let mut table = KBox::new(bindings::sg_table::default(), GFP_KERNEL_ACCOUNT)?;
    // SAFETY: The table is valid for writes.
    to_result(unsafe {
        bindings::sg_alloc_table(&mut *table, count, bindings::GFP_KERNEL_ACCOUNT)
    })?;
    // `nents` counts the entries that are mapped.
    table.nents = 0;
    let mut entry = table.sgl;
    for offset in (0..memory.len()).step_by(MAX_SEGMENT as usize) {
        let (start, length) = (
            memory.start() + offset,
            MAX_SEGMENT.min(memory.len() - offset),
        );
        // SAFETY: The device is valid, the range is a BAR's, and the table has an entry for each
        // segment.
        unsafe {
            let address = bindings::dma_map_resource(device, start, length as usize, direction, 0);
            if let Err(error) = to_result(bindings::dma_mapping_error(device, address)) {
                unmap_segments(device, table, direction);
                return Err(error);
            }
            (*entry).dma_address = address;
            bindings::sg_set_dma_len(entry, length as c_uint);
            entry = bindings::sg_next(entry);
        }
        table.nents += 1;
    }
    Ok(table)
}

/// # Safety
///
/// `table` must come from [`map_segments`], for the same device and direction.
unsafe fn unmap_segments(
    device: *mut bindings::device,
    mut table: KBox<bindings::sg_table>,
    direction: bindings::dma_data_direction,
) {
    let raw = &raw mut *table;
    // SAFETY: By the caller's promise, this undoes `map_segments`.
    unsafe {
        for entry in SGTable::from_raw(raw.cast()).iter() {
            let (address, length) = (entry.dma_address(), entry.dma_len() as usize);
            bindings::dma_unmap_resource(device, address, length, direction, 0);
        }
        bindings::sg_free_table(raw);
    }
}
