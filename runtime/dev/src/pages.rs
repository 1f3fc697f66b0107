// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The process's own memory: what this library maps, and what the program lends it.

use std::arch::asm;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::Arc;
use std::{io, ptr};

use cnuas_uapi::{ring, Plain};
use cnuasgpu_uapi::abi::{CNUASGPU_KERNEL_ADDRESS_BITS, CNUASGPU_PAGE_SIZE};
use rustix::mm::{madvise, Advice};
use vm_memory::mmap::MmapRegionError;
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory};

use crate::error::{require, Error, Result};

pub const PAGE_SIZE: usize = CNUASGPU_PAGE_SIZE as usize;
/// Where loadable kernels can reach device memory. Linux puts nothing there by itself.
pub const DEVICE_POINTERS: Range<usize> =
    1 << (CNUASGPU_KERNEL_ADDRESS_BITS - 1)..1 << CNUASGPU_KERNEL_ADDRESS_BITS;

/// Mapped pages, which are unmapped when the last clone is dropped.
#[derive(Clone)]
pub struct Pages(Arc<MmapRegion>);

impl Pages {
    const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
    const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

    /// Zeroed memory.
    pub fn allocate(size: usize) -> Result<Self> {
        Self::map(None, size, Self::READ_WRITE, Self::ANONYMOUS)
    }

    /// A copy of `bytes`.
    pub fn holding(bytes: &[u8]) -> Result<Self> {
        let pages = Self::allocate(bytes.len())?;
        pages.0.as_volatile_slice().copy_from(bytes);
        Ok(pages)
    }

    /// A part of a file.
    pub fn share(file: FileOffset, size: usize) -> Result<Self> {
        Self::map(Some(file), size, Self::READ_WRITE, libc::MAP_SHARED)
    }

    fn map(file: Option<FileOffset>, size: usize, rights: i32, flags: i32) -> Result<Self> {
        match MmapRegion::build(file, size, rights, flags) {
            Ok(region) => Ok(Self(Arc::new(region))),
            Err(MmapRegionError::Mmap(error)) => Err(error.into()),
            Err(_) => Err(Error::InvalidValue),
        }
    }

    /// All of the pages, for a GPU to use.
    pub fn lend(&self) -> HostMemory {
        HostMemory {
            address: self.address(),
            length: self.0.size(),
            _owner: Some(self.clone()),
        }
    }

    pub fn address(&self) -> usize {
        self.0.as_ptr().expose_provenance()
    }
}

impl ring::Memory for Pages {
    fn load(&self, offset: usize) -> u32 {
        let memory = self.0.as_volatile_slice();
        memory.load(offset, Ordering::Acquire).unwrap_or(0)
    }

    fn store(&mut self, offset: usize, value: u32) {
        let _ = (self.0.as_volatile_slice()).store(value, offset, Ordering::Release);
    }

    fn read<T: Plain>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        let _ = (self.0.as_volatile_slice()).read_slice(value.as_mut_bytes(), offset);
        value
    }

    fn write<T: Plain>(&mut self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        let _ = self.0.as_volatile_slice().write_slice(bytes, offset);
    }

    fn fence(&self) {
        // SAFETY: The instruction only orders memory accesses.
        unsafe { asm!("mfence", options(nostack, preserves_flags)) };
    }
}

/// Addresses that fault on the CPU, and that nothing else in the process can get. They serve as
/// device pointers.
pub struct Reservation {
    address: usize,
    size: usize,
}

impl Reservation {
    /// Looks for a place in [`DEVICE_POINTERS`], from `hint` on. If a tool such as a sanitizer owns
    /// that range, the place is elsewhere, and serves for all but loadable kernels.
    pub fn new(size: usize, mut hint: usize) -> Result<Self> {
        const ATTEMPTS: u32 = 32;
        let mut reservation = Self::near(hint, size)?;
        for attempt in 0..ATTEMPTS {
            let Self { address, size } = reservation;
            if DEVICE_POINTERS.contains(&address) && address + size <= DEVICE_POINTERS.end {
                break;
            }
            let further = hint.wrapping_add(size << attempt);
            hint = DEVICE_POINTERS.start + further % DEVICE_POINTERS.len();
            reservation = Self::near(hint, size)?;
        }
        Ok(reservation)
    }

    fn near(hint: usize, size: usize) -> Result<Self> {
        let (hint, flags) = (
            ptr::without_provenance_mut(hint),
            Pages::ANONYMOUS | libc::MAP_NORESERVE,
        );
        // SAFETY: Without `MAP_FIXED`, the call replaces nothing.
        let start = unsafe { libc::mmap(hint, size, libc::PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        let address = start.expose_provenance();
        Ok(Self { address, size })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: The range is ours, and nothing can be stored in it. UCX watches this function of
        // the C library, to learn that the memory has gone.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.size) };
    }
}

/// Memory of the process that the CPU or a GPU may read and write through raw pointers.
#[derive(Clone)]
pub struct HostMemory {
    address: usize,
    length: usize,
    _owner: Option<Pages>,
}

impl HostMemory {
    /// Takes the program's word for `length` bytes at `pointer`.
    ///
    /// # Safety
    ///
    /// The memory must stay valid for the accesses that the program has asked for, until that work
    /// has finished.
    pub unsafe fn from_program<T>(pointer: *const T, length: usize) -> Result<Self> {
        let address = pointer.expose_provenance();
        require(address != 0 && address.checked_add(length).is_some())?;
        Ok(Self {
            address,
            length,
            _owner: None,
        })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// At most `length` bytes, from `offset` on.
    pub fn part(&self, offset: usize, length: usize) -> Self {
        let offset = offset.min(self.length);
        Self {
            address: self.address + offset,
            length: length.min(self.length - offset),
            ..self.clone()
        }
    }

    /// Faults the memory in as pinning would, and fails if it does not allow the access.
    pub fn populate(&self, for_writing: bool) -> Result {
        let before = self.address % PAGE_SIZE;
        let first_page = ptr::with_exposed_provenance_mut(self.address - before);
        let advice = match for_writing {
            true => Advice::LinuxPopulateWrite,
            false => Advice::LinuxPopulateRead,
        };
        // SAFETY: Neither advice changes what the memory holds.
        unsafe { madvise(first_page, before + self.length, advice) }.or(Err(Error::InvalidValue))
    }

    /// Copies `source` here with the CPU, as far as both reach.
    pub fn copy_from(&self, source: &Self) {
        let from = ptr::with_exposed_provenance::<u8>(source.address);
        let to = ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: Each side is either kept mapped by its owner, or vouched for by the program.
        unsafe { ptr::copy(from, to, self.length.min(source.length)) };
    }
}
