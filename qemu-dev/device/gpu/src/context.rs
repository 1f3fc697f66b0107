// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Contexts. Each is one process's address space, and its work can reach nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use cnuas_pci::pages::PageList;
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_create_context, cnuasgpu_create_mapping, cnuasgpu_process,
};

use vm_memory::VolatileSlice;

use crate::command::vacancy;
use crate::failure::WorkError;
use crate::heap::Buffer;
use crate::limits;
use crate::modules::KernelMemory;

/// What is behind a mapping.
pub enum Memory {
    Device(Arc<Buffer>),
    Host(PageList),
}

struct Mapping {
    memory: Memory,
    /// Where the mapping starts in `memory`.
    offset: u64,
    length: u64,
    is_writable: bool,
}

impl Mapping {
    fn device_bytes(&self) -> u64 {
        match &self.memory {
            Memory::Device(buffer) => buffer.size(),
            Memory::Host(_) => 0,
        }
    }
}

/// What work does with memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// The translation of a range of addresses.
pub struct Location<'a> {
    pub memory: &'a Memory,
    /// Where the range starts in `memory`.
    pub offset: u64,
    /// The address of the mapping that holds the range.
    pub mapping: u64,
}

pub struct Context {
    process: cnuasgpu_process,
    /// By their addresses. No two overlap.
    mappings: BTreeMap<u64, Mapping>,
    /// The mappings that loadable kernels can reach.
    pub kernel_memory: KernelMemory,
}

impl Context {
    pub fn number(&self) -> u32 {
        self.process.context
    }

    /// Like [`Self::translate`], for a range that must be device memory. Returns its buffer too.
    pub fn translate_on_device(
        &self,
        address: u64,
        length: u64,
    ) -> std::result::Result<(&Arc<Buffer>, Location<'_>), WorkError> {
        let location = self.translate(address, length, Access::Write)?;
        match location.memory {
            Memory::Device(buffer) => Ok((buffer, location)),
            Memory::Host(_) => Err(WorkError::BadAddress(address)),
        }
    }

    /// The `length` bytes of device memory at `address`.
    pub fn device_slice(
        &self,
        address: u64,
        length: u64,
    ) -> std::result::Result<VolatileSlice<'_>, WorkError> {
        let (buffer, location) = self.translate_on_device(address, length)?;
        let slice = buffer.slice(location.offset, length);
        slice.ok_or(WorkError::BadAddress(address))
    }

    /// Translates `length` bytes at `address`, which must lie within one mapping. The error names
    /// the first address that does not.
    pub fn translate(
        &self,
        address: u64,
        length: u64,
        access: Access,
    ) -> std::result::Result<Location<'_>, WorkError> {
        let (&start, mapping) = (self.mappings.range(..=address).next_back())
            .filter(|(start, mapping)| address - *start < mapping.length)
            .filter(|(_, mapping)| mapping.is_writable || access == Access::Read)
            .ok_or(WorkError::BadAddress(address))?;
        let offset = address - start;
        if length > mapping.length - offset {
            return Err(WorkError::BadAddress(start + mapping.length));
        }
        Ok(Location {
            memory: &mapping.memory,
            offset: mapping.offset + offset,
            mapping: start,
        })
    }
}

/// All contexts, and their mappings.
#[derive(Default)]
pub struct Contexts {
    contexts: BTreeMap<u32, Context>,
    /// The context and the address of each mapping, by its number.
    mappings: BTreeMap<u32, (u32, u64)>,
}

impl Contexts {
    pub fn get(&self, number: u32) -> Result<&Context> {
        self.contexts.get(&number).ok_or(CommandError::NoObject)
    }

    /// Describes the contexts from the number `lowest` on.
    pub fn processes(&self, lowest: u32) -> impl Iterator<Item = cnuasgpu_process> + '_ {
        self.contexts.range(lowest..).map(|(_, it)| it.process)
    }

    /// Runs `CREATE_CONTEXT`.
    pub fn create(&mut self, request: &cnuasgpu_create_context) -> Result {
        vacancy(&mut self.contexts, request.context, limits::CONTEXTS)?.insert(Context {
            process: cnuasgpu_process {
                context: request.context,
                pid: request.pid,
                memory_used: 0,
                name: request.name,
            },
            mappings: BTreeMap::new(),
            kernel_memory: KernelMemory::default(),
        });
        Ok(())
    }

    /// Runs `DESTROY_CONTEXT`. The caller checks that the context has no stream.
    pub fn destroy(&mut self, number: u32) -> Result {
        if !self.get(number)?.mappings.is_empty() {
            return Err(CommandError::InUse);
        }
        self.contexts.remove(&number);
        Ok(())
    }

    /// Runs `CREATE_MAPPING`, for the `memory` that the request names.
    pub fn map(&mut self, request: &cnuasgpu_create_mapping, memory: Memory) -> Result {
        let (address, offset, length) = (request.address, request.offset, request.length);
        reserved(&[request.reserved, request.flags & !abi::CNUASGPU_MAP_WRITE])?;
        let size = match &memory {
            Memory::Device(buffer) => buffer.size(),
            Memory::Host(pages) => pages.size(),
        };
        require(address != 0 && length != 0 && offset <= size && length <= size - offset)?;
        let end = address.checked_add(length).ok_or(CommandError::Invalid)?;

        let context = self.contexts.get_mut(&request.context);
        let context = context.ok_or(CommandError::NoObject)?;
        let before = context.mappings.range(..end).next_back();
        if before.is_some_and(|(start, other)| start + other.length > address) {
            return Err(CommandError::InUse);
        }
        vacancy(&mut self.mappings, request.mapping, limits::MAPPINGS)?
            .insert((request.context, address));
        if let Memory::Device(buffer) = &memory {
            context.kernel_memory.add(address, buffer, offset, length);
        }
        let mapping = Mapping {
            memory,
            offset,
            length,
            is_writable: request.flags & abi::CNUASGPU_MAP_WRITE != 0,
        };
        context.process.memory_used += mapping.device_bytes();
        context.mappings.insert(address, mapping);
        Ok(())
    }

    /// Runs `DESTROY_MAPPING`, and returns the context and the address that the mapping had.
    pub fn unmap(&mut self, number: u32) -> Result<(u32, u64)> {
        let (owner, address) = (self.mappings.remove(&number)).ok_or(CommandError::NoObject)?;
        if let Some(context) = self.contexts.get_mut(&owner)
            && let Some(mapping) = context.mappings.remove(&address)
        {
            context.process.memory_used -= mapping.device_bytes();
            context.kernel_memory.remove(address);
        }
        Ok((owner, address))
    }
}
