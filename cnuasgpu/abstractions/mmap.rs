// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Mapping a BAR's memory into a process, in a way that can be taken back.
//!
//! Only a page fault fills in the page tables. To revoke a mapping, first make its [`Backing`]
//! refuse, and then [zap](FileRange::zap) it. The process gets `SIGBUS` from then on.
//!
//! C header: `include/linux/mm.h`

use super::pci::BarMemory;
use crate::common::bindings;
use core::mem;
use kernel::{
    fs::File,
    mm::virt::{flags, VmaNew},
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{aref::ARef, Arc, ArcBorrow},
};

/// What a mapping shows. It is dropped when the last page has been unmapped.
pub(crate) trait Backing: Send + Sync + 'static {
    /// Calls `map` with the memory, unless that has been revoked. A revocation must wait for `map`
    /// to return.
    fn with_memory<R>(&self, map: impl FnOnce(BarMemory) -> R) -> Option<R>;
}

/// The part of a file that a process has asked to map.
#[derive(Clone)]
pub(crate) struct FileRange {
    file: ARef<File>,
    pub(crate) offset: u64,
    pub(crate) length: u64,
}

impl FileRange {
    pub(crate) fn new(file: &File, area: &VmaNew) -> Self {
        Self {
            file: file.into(),
            offset: (first_page(area) as u64) << PAGE_SHIFT,
            length: (area.end() - area.start()) as u64,
        }
    }

    /// Empties the page tables of all mappings of this range, even of those that have been split or
    /// moved since.
    pub(crate) fn zap(&self) {
        let file = self.file.as_ptr().cast::<bindings::file>();
        let (offset, length) = (self.offset as i64, self.length as i64);
        // SAFETY: The file is valid, and keeps its address space.
        unsafe { bindings::unmap_mapping_range((*file).f_mapping, offset, length, 1) };
    }
}

/// The page of the file at which `area` starts.
fn first_page(area: &VmaNew) -> usize {
    // SAFETY: The area is valid, and nobody else changes it.
    unsafe { (*area.as_ptr()).vm_pgoff }
}

/// Makes `area` show `backing`, uncached. A child process does not inherit the mapping. Fails if
/// the area is private, since memory that has no `struct page` cannot be copied on a write.
pub(crate) fn map<T: Backing>(area: &VmaNew, backing: T) -> Result {
    // In Linux 6.19, `flags::MAYSHARE` wrongly has the value of `VM_MAYEXEC`.
    if area.flags() & bindings::VM_MAYSHARE == 0 {
        return Err(EINVAL);
    }
    let mapping = Mapping {
        first_page: first_page(area),
        backing,
    };
    let mapping = Arc::new(mapping, GFP_KERNEL_ACCOUNT)?;
    let flags = flags::IO | flags::PFNMAP | flags::DONTCOPY | flags::DONTEXPAND | flags::DONTDUMP;
    let raw = area.as_ptr().cast::<bindings::vm_area_struct>();
    // SAFETY: The area is being set up, so it is ours to change. `fault` needs these flags.
    unsafe {
        bindings::vm_flags_set(raw, flags);
        (*raw).vm_page_prot = bindings::pgprot_noncached((*raw).vm_page_prot);
        (*raw).vm_private_data = Arc::into_raw(mapping).cast_mut().cast();
        (*raw).vm_ops = Mapping::<T>::OPERATIONS;
    }
    Ok(())
}

/// The result of one `mmap()`. Each area that it has been split into owns a reference, in
/// `vm_private_data`.
struct Mapping<T> {
    /// The page of the file at which the backing starts.
    first_page: usize,
    backing: T,
}

impl<T: Backing> Mapping<T> {
    const OPERATIONS: &'static bindings::vm_operations_struct = &bindings::vm_operations_struct {
        open: Some(Self::open),
        close: Some(Self::close),
        fault: Some(Self::fault),
        // SAFETY: Each operation is optional, and null when absent.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the kernel may call this, as the operation of that name of an area from [`map`].
    unsafe extern "C" fn open(area: *mut bindings::vm_area_struct) {
        // SAFETY: The area is a copy of one that still owns its reference.
        let mapping = unsafe { ArcBorrow::<Self>::from_raw((*area).vm_private_data.cast()) };
        mem::forget(Arc::<Self>::from(mapping));
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn close(area: *mut bindings::vm_area_struct) {
        // SAFETY: The area owns a reference, and this is its last operation.
        drop(unsafe { Arc::<Self>::from_raw((*area).vm_private_data.cast()) });
    }

    /// # Safety
    ///
    /// As for [`Self::open`].
    unsafe extern "C" fn fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
        // SAFETY: The fault is valid. Its area is locked, and so keeps its reference.
        let (fault, mapping) = unsafe {
            let fault = &(*fault).__bindgen_anon_1;
            (fault, &*(*fault.vma).vm_private_data.cast::<Self>())
        };
        let insert = |memory: BarMemory| {
            let offset = fault.pgoff.checked_sub(mapping.first_page)? << PAGE_SHIFT;
            let page = memory.slice(offset as u64, PAGE_SIZE as u64)?;
            let frame = (page.start() >> PAGE_SHIFT) as usize;
            // SAFETY: The area is locked, shared and `PFNMAP`, and the frame is a BAR's.
            Some(unsafe { bindings::vmf_insert_pfn(fault.vma, fault.address, frame) })
        };
        let outcome = mapping.backing.with_memory(insert).flatten();
        outcome.unwrap_or(bindings::vm_fault_reason_VM_FAULT_SIGBUS)
    }
}
