// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The process's device memory and pinned host memory, looked up by address.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use cnuasgpu_uapi::abi::CNUASGPU_MAP_WRITE;

use crate::context::{Context, Mapping};
use crate::driver::CpuMapping;
use crate::error::{require, Error, Result};
use crate::lock;
use crate::pages::{HostMemory, Pages, Reservation, DEVICE_POINTERS, PAGE_SIZE};
use crate::process::new_id;

/// Memory on a GPU.
pub struct DeviceMemory {
    pub context: Arc<Context>,
    /// Dropped before `addresses`, which another allocation may then get.
    _mapping: Mapping,
    /// A page longer than the memory, so that a pointer just past its end is no other allocation's.
    addresses: Reservation,
}

/// Host memory that each GPU pins when it first needs it.
pub struct PinnedMemory {
    mappings: Mutex<Vec<(Arc<Context>, Mapping)>>,
    memory: HostMemory,
    /// Whether the library has allocated the memory, rather than the program.
    is_ours: bool,
}

impl PinnedMemory {
    /// The address in `context` of the byte that the CPU has at `address`.
    pub fn address_in(&self, context: &Arc<Context>, address: usize) -> Result<u64> {
        let offset = (address - self.memory.address()) as u64;
        let mut mappings = lock(&self.mappings);
        if let Some((_, mapping)) = mappings.iter().find(|it| Arc::ptr_eq(&it.0, context)) {
            return Ok(mapping.address + offset);
        }
        let mapping = context.map_host(self.memory.clone(), CNUASGPU_MAP_WRITE)?;
        Ok(mappings.push_mut((context.clone(), mapping)).1.address + offset)
    }
}

pub enum Backing {
    Device(DeviceMemory),
    Pinned(PinnedMemory),
}

pub struct Allocation {
    pub id: u64,
    /// The index of the GPU that it was made for.
    pub index: usize,
    pub base: usize,
    pub size: usize,
    pub backing: Backing,
}

impl Allocation {
    /// Whether the `length` bytes at `address`, which is not below the base, lie within.
    pub fn holds(&self, address: usize, length: usize) -> bool {
        (address - self.base).saturating_add(length) <= self.size
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self.backing, Backing::Device(_))
    }

    /// Where the addresses that belong to the allocation end.
    fn end(&self) -> usize {
        match &self.backing {
            Backing::Device(memory) => self.base + memory.addresses.size(),
            Backing::Pinned(_) => self.base + self.size,
        }
    }
}

/// Whole pages of one allocation of device memory.
struct DevicePages {
    context: Arc<Context>,
    address: u64,
    length: usize,
}

#[derive(Default)]
pub struct MemoryTable {
    /// By their bases. No two overlap.
    allocations: Mutex<BTreeMap<usize, Arc<Allocation>>>,
    /// By the addresses that the program has been given.
    cpu_mappings: Mutex<BTreeMap<usize, CpuMapping>>,
}

impl MemoryTable {
    /// The allocation that `address` belongs to. That includes the page after device memory.
    pub fn find(&self, address: usize) -> Option<Arc<Allocation>> {
        let allocations = lock(&self.allocations);
        let (_, allocation) = allocations.range(..=address).next_back()?;
        (address < allocation.end()).then(|| allocation.clone())
    }

    /// Allocates device memory, and returns its address.
    pub fn allocate(&self, context: Arc<Context>, size: usize) -> Result<usize> {
        require(size != 0)?;
        let reserved = size.checked_next_multiple_of(PAGE_SIZE);
        let reserved = reserved.and_then(|it| it.checked_add(PAGE_SIZE));
        let allocations = lock(&self.allocations);
        let highest = allocations.range(DEVICE_POINTERS).next_back();
        let first_free = highest.map_or(DEVICE_POINTERS.start, |it| it.1.end());
        drop(allocations);
        let addresses = Reservation::new(reserved.ok_or(Error::OutOfMemory)?, first_free)?;
        let (index, base) = (context.index, addresses.address());
        let memory = DeviceMemory {
            _mapping: context.allocate(base, size)?,
            context,
            addresses,
        };
        self.insert(index, base, size, Backing::Device(memory))
    }

    /// Allocates and pins host memory, and returns its address.
    pub fn allocate_host(&self, context: &Arc<Context>, size: usize) -> Result<usize> {
        require(size != 0)?;
        self.pin(context, Pages::allocate(size)?.lend(), true)
    }

    /// Pins the program's own memory.
    pub fn register(&self, context: &Arc<Context>, memory: HostMemory) -> Result {
        require(memory.length() != 0)?;
        let owner = self.find(memory.address());
        require(!owner.is_some_and(|it| it.is_on_device()))?;
        self.pin(context, memory, false).map(drop)
    }

    fn pin(&self, context: &Arc<Context>, memory: HostMemory, is_ours: bool) -> Result<usize> {
        let (base, size) = (memory.address(), memory.length());
        let pinned = PinnedMemory {
            mappings: Mutex::default(),
            memory,
            is_ours,
        };
        pinned.address_in(context, base)?;
        self.insert(context.index, base, size, Backing::Pinned(pinned))
    }

    fn insert(&self, index: usize, base: usize, size: usize, backing: Backing) -> Result<usize> {
        let new = Allocation {
            id: new_id() as u64,
            index,
            base,
            size,
            backing,
        };
        let mut allocations = lock(&self.allocations);
        let before = allocations.range(..new.end()).next_back();
        if before.is_some_and(|(_, other)| other.end() > base) {
            return Err(Error::AlreadyRegistered);
        }
        allocations.insert(base, Arc::new(new));
        Ok(base)
    }

    /// Frees device memory.
    pub fn free(&self, base: usize) -> Result {
        let is_device = |backing: &Backing| matches!(backing, Backing::Device(_));
        self.release(base, is_device).ok_or(Error::InvalidValue)
    }

    /// Frees what [`Self::allocate_host`] has returned.
    pub fn free_host(&self, base: usize) -> Result {
        let is_ours = |backing: &Backing| matches!(backing, Backing::Pinned(it) if it.is_ours);
        self.release(base, is_ours).ok_or(Error::InvalidValue)
    }

    /// Undoes [`Self::register`].
    pub fn unregister(&self, base: usize) -> Result {
        let is_theirs = |backing: &Backing| matches!(backing, Backing::Pinned(it) if !it.is_ours);
        self.release(base, is_theirs).ok_or(Error::NotRegistered)
    }

    /// Removes the allocation at `base` if it is of the right kind, once no work can need it.
    fn release(&self, base: usize, is_right_kind: impl Fn(&Backing) -> bool) -> Option<()> {
        let mut allocations = lock(&self.allocations);
        let is_there = is_right_kind(&allocations.get(&base)?.backing);
        let allocation = is_there.then(|| allocations.remove(&base))??;
        drop(allocations);
        match &allocation.backing {
            Backing::Device(memory) => memory.context.drain(),
            Backing::Pinned(memory) => lock(&memory.mappings).iter().for_each(|it| it.0.drain()),
        }
        Some(())
    }

    /// Frees all device memory of a context that is being closed, and unpins all that it has pinned.
    pub fn forget(&self, context: &Arc<Context>) {
        // Nothing is unmapped under the lock, because UCX's hook on `munmap` may call this library.
        let all: Vec<_> = lock(&self.allocations).values().cloned().collect();
        for allocation in all {
            match &allocation.backing {
                Backing::Device(memory) if Arc::ptr_eq(&memory.context, context) => {
                    lock(&self.allocations).remove(&allocation.base);
                }
                Backing::Device(_) => {}
                Backing::Pinned(memory) => {
                    lock(&memory.mappings).retain(|it| !Arc::ptr_eq(&it.0, context));
                }
            }
        }
    }

    /// The pages that hold `size` bytes of device memory at `address`.
    fn device_pages(&self, address: usize, size: usize) -> Result<DevicePages> {
        let allocation = self.find(address).ok_or(Error::InvalidValue)?;
        let Backing::Device(memory) = &allocation.backing else {
            return Err(Error::InvalidValue);
        };
        let end_of_pages = allocation.base + allocation.size.next_multiple_of(PAGE_SIZE);
        require(size != 0 && size <= end_of_pages.saturating_sub(address))?;
        let first = address - address % PAGE_SIZE;
        Ok(DevicePages {
            context: memory.context.clone(),
            address: first as u64,
            length: (address + size).next_multiple_of(PAGE_SIZE) - first,
        })
    }

    /// Makes a dma-buf, and says where `address` is in it.
    pub fn export(&self, address: usize, size: usize) -> Result<(OwnedFd, u64)> {
        let pages = self.device_pages(address, size)?;
        let file = (pages.context.driver).export(pages.address, pages.length as u64)?;
        Ok((file, address as u64 - pages.address))
    }

    /// Maps device memory for the CPU, and returns where the CPU has `address`.
    pub fn map_for_cpu(&self, address: usize, size: usize) -> Result<usize> {
        let pages = self.device_pages(address, size)?;
        let mapping = (pages.context.driver).map_for_cpu(pages.address, pages.length)?;
        let cpu_address = mapping.pages.address() + address % PAGE_SIZE;
        lock(&self.cpu_mappings).insert(cpu_address, mapping);
        Ok(cpu_address)
    }

    pub fn unmap_for_cpu(&self, cpu_address: usize) -> Result {
        let mapping = lock(&self.cpu_mappings).remove(&cpu_address);
        mapping.map(drop).ok_or(Error::InvalidValue)
    }
}
