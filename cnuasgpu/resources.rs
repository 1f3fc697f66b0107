// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a context has in the device: the ranges of its address space, and its streams.

use crate::{
    abstractions::{process::Process, user_pages::PinnedPages},
    buffer::{Buffer, BufferSlice},
    channel::{EpochChannel, GpuObject},
    commands::{
        CreateContext, CreateMapping, CreateStream, DestroyContext, DestroyMapping, DestroyStream,
    },
    common::{
        abi,
        loan::{DeviceObject, Lend},
        page_list::PageList,
    },
    epoch::Epoch,
    numbers::Number,
    ranges::{RangeMap, Span},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};

/// How many ranges a context can have. Each takes a few hundred bytes of the kernel's memory.
const MAX_RANGES: usize = 1 << 16;
/// How many streams a context can have.
const MAX_STREAMS: usize = 1024;

/// The device refuses to destroy an object that another depends on, so the fields of this type and
/// of [`Mapping`] are in the order in which they must be dropped.
pub(crate) struct Resources {
    streams: RBTree<u32, GpuObject<DestroyStream, Number>>,
    stream_count: usize,
    ranges: RangeMap<Mapping>,
    /// Its data is the context's number.
    context: GpuObject<DestroyContext, u32>,
    epoch: Arc<Epoch>,
}

/// What a range leads to. Host memory is on loan to the object.
struct Mapping {
    _object: GpuObject<DestroyMapping, Number>,
    buffer: Option<Arc<Buffer>>,
}

impl Resources {
    /// Creates the context `number` in the device. Only a [`Context`](crate::context::Context) may
    /// own the result.
    pub(crate) fn new(epoch: &Arc<Epoch>, number: u32, creator: &Process) -> Result<Self> {
        let request = abi::cnuasgpu_create_context {
            context: number,
            pid: creator.global_pid(),
            name: creator.name(),
        };
        Ok(Self {
            streams: RBTree::new(),
            stream_count: 0,
            ranges: RangeMap::new(MAX_RANGES),
            context: DeviceObject::create(&epoch.channel, number, |_| CreateContext(request))?,
            epoch: epoch.clone(),
        })
    }

    /// Puts new device memory at `span`.
    pub(crate) fn allocate(&mut self, span: Span) -> Result {
        let (epoch, context) = (&self.epoch, *self.context);
        self.ranges.insert(span, || {
            let buffer = Buffer::new(epoch, span.len())?;
            let number = epoch.mappings.allocate(())?;
            let request = abi::cnuasgpu_create_mapping {
                kind: abi::CNUASGPU_MAPPING_BUFFER,
                memory: buffer.number(),
                flags: abi::CNUASGPU_MAP_WRITE,
                ..mapping_request(&number, context, span)
            };
            Ok(Mapping {
                _object: DeviceObject::create(&epoch.channel, number, |_| CreateMapping(request))?,
                buffer: Some(buffer),
            })
        })
    }

    /// Puts `pages`, from `offset` on, at `span`. `flags` are of `CNUASGPU_MAP_*`.
    pub(crate) fn map_host(
        &mut self,
        span: Span,
        pages: PinnedPages,
        offset: u64,
        flags: u32,
    ) -> Result {
        let (epoch, context) = (&self.epoch, *self.context);
        self.ranges.insert(span, || {
            let list = load(&epoch.channel, pages)?;
            let number = epoch.mappings.allocate(())?;
            let request = mapping_request(&number, context, span);
            let object = DeviceObject::create(&epoch.channel, number, |loan| {
                CreateMapping(abi::cnuasgpu_create_mapping {
                    kind: abi::CNUASGPU_MAPPING_HOST,
                    memory: list.lend(loan),
                    offset,
                    flags,
                    ..request
                })
            })?;
            Ok(Mapping {
                _object: object,
                buffer: None,
            })
        })
    }

    /// Removes the range that starts at `address`.
    pub(crate) fn unmap(&mut self, address: u64) -> Result {
        self.ranges.remove(address).map(drop).ok_or(ENOENT)
    }

    /// The `length` bytes at `address`, which must be whole pages of one allocation.
    pub(crate) fn device_memory(&self, address: u64, length: u64) -> Result<BufferSlice> {
        let (offset, mapping) = self.ranges.find(address).ok_or(EINVAL)?;
        let buffer = mapping.buffer.as_ref().ok_or(EINVAL)?;
        buffer.slice(offset, length).ok_or(EINVAL)
    }

    /// Creates a stream with two rings of `entries`, and returns its number.
    pub(crate) fn create_stream(
        &mut self,
        work: PinnedPages,
        completions: PinnedPages,
        entries: u32,
    ) -> Result<u32> {
        if self.stream_count == MAX_STREAMS {
            return Err(ENOMEM);
        }
        let channel = &self.epoch.channel;
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let number = self.epoch.streams.allocate(())?;
        let stream = number.get();
        let (work, completions) = (load(channel, work)?, load(channel, completions)?);
        let object = DeviceObject::create(channel, number, |loan| {
            CreateStream(abi::cnuasgpu_create_stream {
                stream,
                context: *self.context,
                work_list: work.lend(loan),
                completion_list: completions.lend(loan),
                entries,
                reserved: 0,
            })
        })?;
        self.streams.insert(node.into_node(stream, object));
        self.stream_count += 1;
        Ok(stream)
    }

    pub(crate) fn destroy_stream(&mut self, stream: u32) -> Result {
        self.streams.remove(&stream).ok_or(ENOENT)?;
        self.stream_count -= 1;
        Ok(())
    }

    /// Rings the doorbell of `stream`, if it is one of this context's.
    pub(crate) fn ring(&self, stream: u32) -> Result {
        self.streams.get(&stream).ok_or(ENOENT)?;
        self.epoch.channel.ring(stream);
        Ok(())
    }
}

/// The fields of `CREATE_MAPPING` that are the same for both kinds of memory.
fn mapping_request(number: &Number, context: u32, span: Span) -> abi::cnuasgpu_create_mapping {
    abi::cnuasgpu_create_mapping {
        mapping: number.get(),
        context,
        address: span.address(),
        length: span.len(),
        ..Default::default()
    }
}

/// Maps `pages` for the GPU, and gives it their addresses. Only the methods of [`Resources`] call
/// this, and they either drop the list or lend it to an object of theirs.
fn load(channel: &EpochChannel, pages: PinnedPages) -> Result<PageList<'_, EpochChannel>> {
    #[allow(unsafe_code)]
    // SAFETY: The mapping does not outlive the `Resources`. Before the function is unbound, the end
    // of the epoch drops those of every context.
    let pages = unsafe { pages.map(channel.function()) }?;
    PageList::load(channel, &Arc::new(pages, GFP_KERNEL_ACCOUNT)?)
}
