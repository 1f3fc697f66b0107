// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copies and fills. A GPU reaches only its own memory and pinned memory, so all else is first
//! pinned, or goes through a buffer.

use std::sync::Arc;

use cnuasgpu_uapi::abi::{self, cnuasgpu_copy, cnuasgpu_fill, cnuasgpu_work};

use crate::context::{Context, Stream, STAGING_SIZE};
use crate::error::{require, Error, Result};
use crate::memory::{Allocation, Backing, MemoryTable};
use crate::pages::{HostMemory, Pages};
use crate::{link, rings};

/// Pageable memory is pinned in pieces of this size. The CPU pins one while the GPU copies another.
const PIECE: usize = 16 << 20;

/// One side of a copy.
pub struct Side {
    /// The program's range. It is host memory unless `allocation` says otherwise.
    range: HostMemory,
    /// The allocation that holds all of the range. Without one, the memory is pageable.
    allocation: Option<Arc<Allocation>>,
}

impl Side {
    /// Finds out what kind of memory `range` is.
    pub fn new(table: &MemoryTable, range: HostMemory) -> Result<Self> {
        let allocation = table.find(range.address());
        let mut side = Self { range, allocation };
        let holds = |it: &Arc<Allocation>| it.holds(side.range.address(), side.range.length());
        if !side.allocation.as_ref().is_none_or(holds) {
            require(side.gpu().is_none())?;
            side.allocation = None;
        }
        Ok(side)
    }

    /// The context that has the memory, if it is device memory.
    fn gpu(&self) -> Option<&Arc<Context>> {
        match &self.allocation.as_ref()?.backing {
            Backing::Device(memory) => Some(&memory.context),
            Backing::Pinned(_) => None,
        }
    }

    /// Where `context` has the memory, unless that is pageable or on another GPU.
    fn address_in(&self, context: &Arc<Context>) -> Result<Option<u64>> {
        let address = self.range.address();
        Ok(match self.allocation.as_ref().map(|it| &it.backing) {
            Some(Backing::Pinned(memory)) => Some(memory.address_in(context, address)?),
            Some(Backing::Device(memory)) if Arc::ptr_eq(&memory.context, context) => {
                Some(address as u64)
            }
            _ => None,
        })
    }
}

/// Copies `from` to `to`, after the earlier work of `stream`. The copy may still be running when
/// this returns, if the stream's GPU can reach both sides.
pub fn copy(stream: &Stream, to: &Side, from: &Side) -> Result {
    let is_foreign = |gpu: &&Arc<Context>| !Arc::ptr_eq(gpu, &stream.context);
    if let Some(other) = [to, from]
        .into_iter()
        .filter_map(Side::gpu)
        .find(is_foreign)
    {
        stream.synchronize()?;
        return match to.gpu().zip(from.gpu()) {
            Some((to_gpu, from_gpu)) if !Arc::ptr_eq(to_gpu, from_gpu) => {
                copy_between_gpus((to_gpu, &to.range), (from_gpu, &from.range))
            }
            _ => copy_and_wait(&other.default_stream(), to, from),
        };
    }
    let (length, context) = (to.range.length(), &stream.context);
    match (to.address_in(context)?, from.address_in(context)?) {
        (Some(to), Some(from)) => stream.submit(&copy_work(to, from, length)?, None).map(drop),
        (Some(device), None) if to.gpu().is_some() => {
            copy_pageable(stream, Direction::ToDevice, device, &from.range)
        }
        (None, Some(device)) if from.gpu().is_some() => {
            copy_pageable(stream, Direction::ToHost, device, &to.range)
        }
        _ => stream
            .synchronize()
            .map(|()| to.range.copy_from(&from.range)),
    }
}

/// Like [`copy`], but always returns only when the copy is done.
pub fn copy_and_wait(stream: &Stream, to: &Side, from: &Side) -> Result {
    copy(stream, to, from)?;
    stream.rings.drain()?;
    stream.rings.take_failure()
}

/// Fills `to` with `pattern`, after the earlier work of `stream`.
pub fn fill(stream: &Stream, to: &Side, pattern: u32) -> Result {
    let work_for = |context| {
        let fill = cnuasgpu_fill {
            destination: to.address_in(context)?.ok_or(Error::InvalidValue)?,
            length: to.range.length() as u64,
            pattern,
            reserved: 0,
        };
        rings::work(abi::CNUASGPU_OP_FILL, &fill)
    };
    match to.gpu().filter(|gpu| !Arc::ptr_eq(gpu, &stream.context)) {
        None => stream.submit(&work_for(&stream.context)?, None).map(drop),
        Some(other) => {
            stream.synchronize()?;
            other.default_stream().run(&work_for(other)?).map(drop)
        }
    }
}

fn copy_work(destination: u64, source: u64, length: usize) -> Result<cnuasgpu_work> {
    let copy = cnuasgpu_copy {
        destination,
        source,
        length: length as u64,
    };
    rings::work(abi::CNUASGPU_OP_COPY, &copy)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToDevice,
    ToHost,
}

impl Direction {
    fn work(self, device: u64, host: u64, length: usize) -> Result<cnuasgpu_work> {
        match self {
            Self::ToDevice => copy_work(device, host, length),
            Self::ToHost => copy_work(host, device, length),
        }
    }
}

/// The offsets and the pieces into which `size` cuts `memory`.
fn pieces(memory: &HostMemory, size: usize) -> impl Iterator<Item = (u64, HostMemory)> + '_ {
    let offsets = (0..memory.length()).step_by(size);
    offsets.map(move |offset| (offset as u64, memory.part(offset, size)))
}

/// Copies between device memory and pageable memory, and waits for that.
fn copy_pageable(stream: &Stream, direction: Direction, device: u64, host: &HostMemory) -> Result {
    let flags = match direction {
        Direction::ToDevice => 0,
        Direction::ToHost => abi::CNUASGPU_MAP_WRITE,
    };
    // The last piece that was pinned, and the ticket of its copy.
    let mut in_flight = None;
    for (offset, piece) in pieces(host, PIECE) {
        // Pinning takes several commands, which outlast a small copy by the CPU. It can also fail:
        // for the limit on locked memory, or for a mapped file.
        let is_large = piece.length() > STAGING_SIZE;
        let Some(Ok(pinned)) = is_large.then(|| stream.context.map_host(piece.clone(), flags))
        else {
            copy_staged(stream, direction, device + offset, &piece)?;
            continue;
        };
        let work = direction.work(device + offset, pinned.address, piece.length())?;
        if let Some((_pinned, ticket)) = in_flight.replace((pinned, stream.submit(&work, None)?)) {
            stream.rings.wait_for(ticket)?;
        }
    }
    if let Some((_pinned, ticket)) = in_flight {
        stream.rings.wait_for(ticket)?;
    }
    stream.rings.take_failure()
}

fn copy_staged(stream: &Stream, direction: Direction, device: u64, host: &HostMemory) -> Result {
    stream.context.with_staging(|staging| {
        for (offset, piece) in pieces(host, STAGING_SIZE) {
            if direction == Direction::ToDevice {
                staging.memory.copy_from(&piece);
            }
            stream.run(&direction.work(
                device + offset,
                staging.mapping.address,
                piece.length(),
            )?)?;
            if direction == Direction::ToHost {
                piece.copy_from(&staging.memory);
            }
        }
        Ok(())
    })
}

/// The data takes CnuasLink if that joins the two GPUs, and else passes through host memory.
fn copy_between_gpus(
    (to_gpu, to): (&Arc<Context>, &HostMemory),
    (from_gpu, from): (&Arc<Context>, &HostMemory),
) -> Result {
    let (reader, writer) = (from_gpu.default_stream(), to_gpu.default_stream());
    if link::hears(from_gpu, to_gpu)? && link::hears(to_gpu, from_gpu)? {
        writer.synchronize()?;
        let remote = link::export(
            to_gpu,
            to.address(),
            to.length(),
            abi::CNUASGPU_LINK_WRITABLE,
        )?;
        let work = link::copy_work(
            abi::CNUASGPU_OP_LINK_WRITE,
            &remote,
            0,
            from.address(),
            to.length(),
        );
        let outcome = work.and_then(|work| reader.run(&work));
        return outcome.and(link::revoke(to_gpu, &remote));
    }
    let buffer = Pages::allocate(to.length().min(PIECE))?.lend();
    for (offset, piece) in pieces(from, PIECE) {
        let buffer = buffer.part(0, piece.length());
        copy_pageable(&reader, Direction::ToHost, piece.address() as u64, &buffer)?;
        copy_pageable(
            &writer,
            Direction::ToDevice,
            to.address() as u64 + offset,
            &buffer,
        )?;
    }
    Ok(())
}
