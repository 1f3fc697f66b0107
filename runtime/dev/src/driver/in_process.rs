// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The driver of an in-process GPU. It turns each call into the commands that `cnuasgpu.ko` sends.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::{fs, process};

use cnuas_pci::status::CommandError;
use cnuas_uapi::abi::{cnuas_load_pages, cnuas_object, CNUAS_CMD_LOAD_PAGES};
use cnuas_uapi::Plain;
use cnuasgpu_uapi::abi::*;
use vm_memory::FileOffset;
use zerocopy::IntoBytes;

use super::service::GpuService;
use super::{CpuMapping, Driver};
use crate::error::{Error, Result};
use crate::lock;
use crate::pages::{HostMemory, Pages, PAGE_SIZE};

/// The process's memory is contiguous, so a few of the largest pages cover any range.
const LARGEST_PAGE: usize = 1 << 30;

/// An object in the GPU. Dropping it destroys the object, and only then drops the `T`.
struct Object<T> {
    gpu: Arc<GpuService>,
    destroy: u32,
    number: u32,
    keeps: T,
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        let _ = (self.gpu).execute::<()>(self.destroy, naming(self.number).as_bytes());
    }
}

/// A buffer, and its offset in the GPU's memory.
type Buffer = Object<u64>;

enum Mapped {
    Buffer(Arc<Buffer>),
    Host { _memory: HostMemory },
}

/// The fields are dropped in this order, as the GPU requires.
pub struct InProcessDriver {
    /// With their rings, by their numbers.
    streams: Mutex<BTreeMap<u32, Object<[Pages; 2]>>>,
    /// By their addresses.
    mappings: Mutex<BTreeMap<u64, Object<Mapped>>>,
    context: Object<()>,
    gpu: Arc<GpuService>,
}

fn naming(number: u32) -> cnuas_object {
    let reserved = 0;
    cnuas_object { number, reserved }
}

impl InProcessDriver {
    pub fn new(gpu: Arc<GpuService>) -> Self {
        Self {
            streams: Mutex::default(),
            mappings: Mutex::default(),
            context: Object {
                gpu: gpu.clone(),
                destroy: CNUASGPU_CMD_DESTROY_CONTEXT,
                number: gpu.new_number(),
                keeps: (),
            },
            gpu,
        }
    }

    fn run<R: Plain>(&self, opcode: u32, request: impl Plain) -> Result<R> {
        Ok(self.gpu.execute(opcode, request.as_bytes())??)
    }

    fn object<T>(&self, destroy: u32, number: u32, keeps: T) -> Object<T> {
        Object {
            gpu: self.gpu.clone(),
            destroy,
            number,
            keeps,
        }
    }

    /// Makes a page list of the pages of `page_size` that hold `memory`.
    fn load_pages(&self, memory: &HostMemory, page_size: usize) -> Result<u32> {
        let first = memory.address() - memory.address() % page_size;
        let pages = (first..memory.address() + memory.length()).step_by(page_size);
        let pages: Vec<_> = pages.map(|address| address as u64).collect();
        let header = cnuas_load_pages {
            page_shift: page_size.ilog2(),
            count: pages.len().try_into().map_err(|_| Error::OutOfMemory)?,
            ..Default::default()
        };
        let request = [header.as_bytes(), pages.as_bytes()].concat();
        let list: cnuas_object = self.gpu.execute(CNUAS_CMD_LOAD_PAGES, &request)??;
        Ok(list.number)
    }

    /// Completes `request` with the numbers of the mapping and the context, and runs it.
    fn map(&self, mut request: cnuasgpu_create_mapping, memory: Mapped) -> Result {
        (request.mapping, request.context) = (self.gpu.new_number(), self.context.number);
        self.run::<()>(CNUASGPU_CMD_CREATE_MAPPING, request)?;
        let mapping = self.object(CNUASGPU_CMD_DESTROY_MAPPING, request.mapping, memory);
        lock(&self.mappings).insert(request.address, mapping);
        Ok(())
    }
}

impl Driver for InProcessDriver {
    fn info(&self) -> Result<cnuasgpu_info> {
        self.run(CNUASGPU_CMD_QUERY_INFO, ())
    }

    fn usage(&self) -> Result<cnuasgpu_usage> {
        self.run(CNUASGPU_CMD_QUERY_USAGE, ())
    }

    fn link(&self) -> Result<cnuasgpu_link> {
        self.run(CNUASGPU_CMD_QUERY_LINK, ())
    }

    fn process(&self, lowest_context: u32) -> Result<Option<cnuasgpu_process>> {
        let request = naming(lowest_context);
        match (self.gpu).execute(CNUASGPU_CMD_QUERY_PROCESS, request.as_bytes())? {
            Err(CommandError::NoObject) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn create_context(&self) -> Result {
        let mut request = cnuasgpu_create_context {
            context: self.context.number,
            pid: process::id(),
            name: [0; 16],
        };
        let name = fs::read("/proc/self/comm").unwrap_or_default();
        let letters = request.name.iter_mut().zip(name.trim_ascii_end());
        letters.for_each(|(to, from)| *to = *from);
        self.run(CNUASGPU_CMD_CREATE_CONTEXT, request)
    }

    fn allocate(&self, address: u64, length: u64) -> Result {
        let request = cnuasgpu_create_buffer {
            buffer: self.gpu.new_number(),
            reserved: 0,
            length,
        };
        let cnuasgpu_placement { offset } = self.run(CNUASGPU_CMD_CREATE_BUFFER, request)?;
        let buffer = self.object(CNUASGPU_CMD_DESTROY_BUFFER, request.buffer, offset);
        let mapping = cnuasgpu_create_mapping {
            kind: CNUASGPU_MAPPING_BUFFER,
            memory: buffer.number,
            address,
            length,
            flags: CNUASGPU_MAP_WRITE,
            ..Default::default()
        };
        self.map(mapping, Mapped::Buffer(Arc::new(buffer)))
    }

    fn map_host(&self, address: u64, memory: HostMemory, flags: u32) -> Result {
        memory.populate(flags & CNUASGPU_MAP_WRITE != 0)?;
        let mapping = cnuasgpu_create_mapping {
            kind: CNUASGPU_MAPPING_HOST,
            memory: self.load_pages(&memory, LARGEST_PAGE)?,
            offset: (memory.address() % LARGEST_PAGE) as u64,
            address,
            length: memory.length() as u64,
            flags,
            ..Default::default()
        };
        self.map(mapping, Mapped::Host { _memory: memory })
    }

    fn unmap(&self, address: u64) -> Result {
        let mapping = lock(&self.mappings).remove(&address);
        mapping.map(drop).ok_or(Error::InvalidValue)
    }

    fn export(&self, _: u64, _: u64) -> Result<OwnedFd> {
        Err(Error::NotSupported)
    }

    fn map_for_cpu(&self, address: u64, length: usize) -> Result<CpuMapping> {
        let mappings = lock(&self.mappings);
        let found = mappings.range(..=address).next_back();
        let Some((start, Mapped::Buffer(buffer))) = found.map(|(at, it)| (at, &it.keeps)) else {
            return Err(Error::InvalidValue);
        };
        let file = self.gpu.memory.file().try_clone()?;
        let place = FileOffset::new(file, buffer.keeps + (address - start));
        Ok(CpuMapping {
            pages: Pages::share(place, length)?,
            _buffer: Some(buffer.clone()),
        })
    }

    fn create_stream(&self, work: &Pages, completions: &Pages, entries: u32) -> Result<u32> {
        let request = cnuasgpu_create_stream {
            stream: self.gpu.new_number(),
            context: self.context.number,
            work_list: self.load_pages(&work.lend(), PAGE_SIZE)?,
            completion_list: self.load_pages(&completions.lend(), PAGE_SIZE)?,
            entries,
            reserved: 0,
        };
        self.run::<()>(CNUASGPU_CMD_CREATE_STREAM, request)?;
        let rings = [work.clone(), completions.clone()];
        let stream = self.object(CNUASGPU_CMD_DESTROY_STREAM, request.stream, rings);
        lock(&self.streams).insert(request.stream, stream);
        Ok(request.stream)
    }

    fn destroy_stream(&self, stream: u32) -> Result {
        let stream = lock(&self.streams).remove(&stream);
        stream.map(drop).ok_or(Error::InvalidValue)
    }

    fn ring_doorbell(&self, stream: u32) -> Result {
        self.gpu.ring_doorbell(stream)
    }

    fn wait(&self, interrupts: u32, flags: u32) -> Result<u32> {
        let may_sleep = flags & CNUASGPU_WAIT_NONBLOCK == 0;
        Ok(self.gpu.interrupts.wait(may_sleep.then_some(interrupts)))
    }
}
