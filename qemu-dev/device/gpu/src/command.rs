// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Maps each command's opcode to its handler, and keeps objects from going while others need them.

use std::collections::btree_map::{BTreeMap, Entry, VacantEntry};
use std::sync::Arc;

use cnuas_pci::bus::Bus;
use cnuas_pci::command_queue::{run, run_on, Command};
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_uapi::abi::{CNUAS_CMD_DROP_PAGES, CNUAS_CMD_LOAD_PAGES};
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_create_buffer, cnuasgpu_create_mapping, cnuasgpu_placement,
};

use crate::context::Memory;
use crate::stream::Stream;
use crate::{limits, Gpu};

/// The place for a new object in a table that holds at most `limit`.
pub(crate) fn vacancy<T>(
    table: &mut BTreeMap<u32, T>,
    number: u32,
    limit: usize,
) -> Result<VacantEntry<'_, u32, T>> {
    let is_full = table.len() >= limit;
    match table.entry(number) {
        Entry::Occupied(_) => Err(CommandError::InUse),
        Entry::Vacant(_) if is_full => Err(CommandError::NoResources),
        Entry::Vacant(place) => Ok(place),
    }
}

impl<B: Bus> Gpu<B> {
    /// Runs a command, and returns its reply. An owner that is also the GPU's driver may call this
    /// in place of using the command queue. The command has its full effect once the GPU
    /// [is settled](Self::is_settled).
    pub fn execute(&mut self, command: &Command) -> Result<Vec<u8>> {
        let request = &command.request[..];
        let objects = &mut self.objects;
        match command.opcode {
            CNUAS_CMD_LOAD_PAGES => objects.lists.run_load(request, &self.page_total),
            CNUAS_CMD_DROP_PAGES => run_on(request, |list| objects.lists.take(list).map(drop)),

            abi::CNUASGPU_CMD_QUERY_INFO => run(request, |()| Ok(self.spec.info())),
            abi::CNUASGPU_CMD_QUERY_USAGE => run(request, |()| Ok(self.status().usage(self.now))),
            abi::CNUASGPU_CMD_QUERY_LINK => run(request, |()| Ok(self.link.report(self.now))),
            abi::CNUASGPU_CMD_QUERY_PROCESS => run_on(request, |lowest| {
                let process = objects.contexts.processes(lowest).next();
                process.ok_or(CommandError::NoObject)
            }),

            abi::CNUASGPU_CMD_CREATE_CONTEXT => run(request, |new| objects.contexts.create(&new)),
            abi::CNUASGPU_CMD_DESTROY_CONTEXT => run_on(request, |context| {
                if objects.streams.has_any_of(context) {
                    return Err(CommandError::InUse);
                }
                objects.contexts.destroy(context)?;
                self.modules.unload_all_of(context);
                Ok(())
            }),
            abi::CNUASGPU_CMD_CREATE_BUFFER => run(request, |new| self.create_buffer(&new)),
            abi::CNUASGPU_CMD_DESTROY_BUFFER => run_on(request, |it| self.destroy_buffer(it)),
            abi::CNUASGPU_CMD_CREATE_MAPPING => run(request, |new| self.create_mapping(&new)),
            abi::CNUASGPU_CMD_DESTROY_MAPPING => run_on(request, |mapping| {
                let (context, address) = objects.contexts.unmap(mapping)?;
                (objects.streams).withdraw(context, address, &mut self.scheduler);
                self.link.exports.revoke_mapping(context, address);
                Ok(())
            }),
            abi::CNUASGPU_CMD_CREATE_STREAM => run(request, |new| {
                let stream = Stream::new(&mut objects.lists, &new)?;
                objects.contexts.get(new.context)?;
                objects.streams.insert(stream)
            }),
            abi::CNUASGPU_CMD_DESTROY_STREAM => run_on(request, |stream| {
                objects.streams.remove(stream)?;
                self.scheduler.abandon(stream);
                self.link.abandon(stream);
                Ok(())
            }),
            _ => Err(CommandError::Unsupported),
        }
    }

    fn create_buffer(&mut self, request: &cnuasgpu_create_buffer) -> Result<cnuasgpu_placement> {
        reserved(&request.reserved)?;
        let place = vacancy(&mut self.objects.buffers, request.buffer, limits::BUFFERS)?;
        let buffer = place.insert(Arc::new(self.heap.allocate(request.length)?));
        let offset = buffer.offset();
        Ok(cnuasgpu_placement { offset })
    }

    fn destroy_buffer(&mut self, number: u32) -> Result {
        let Entry::Occupied(buffer) = self.objects.buffers.entry(number) else {
            return Err(CommandError::NoObject);
        };
        // Only mappings, and kernels that have been launched through them, share a buffer.
        if Arc::strong_count(buffer.get()) > 1 {
            return Err(CommandError::InUse);
        }
        buffer.remove();
        Ok(())
    }

    fn create_mapping(&mut self, request: &cnuasgpu_create_mapping) -> Result {
        let objects = &mut self.objects;
        let memory = match request.kind {
            abi::CNUASGPU_MAPPING_HOST => Memory::Host(objects.lists.take(request.memory)?),
            abi::CNUASGPU_MAPPING_BUFFER => {
                require(request.flags & abi::CNUASGPU_MAP_WRITE != 0)?;
                let buffer = objects.buffers.get(&request.memory);
                Memory::Device(buffer.ok_or(CommandError::NoObject)?.clone())
            }
            _ => return Err(CommandError::Unsupported),
        };
        objects.contexts.map(request, memory)
    }
}
