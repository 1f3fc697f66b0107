// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The copy engine, which copies and fills memory a chunk at a time.
//!
//! Each chunk is translated anew, so a transfer fails as soon as one of its mappings is destroyed.

use cnuas_pci::bus::{Bus, BusError, BusResult};
use cnuas_pci::pages::PageList;
use cnuas_pci::status::reserved;
use cnuasgpu_uapi::abi::{cnuasgpu_copy, cnuasgpu_fill};
use vm_memory::VolatileSlice;

use crate::context::{Access, Context, Location, Memory};
use crate::failure::WorkError;

/// The most that is copied before other streams, and the driver's commands, get a turn.
const CHUNK: u64 = 256 << 10;
/// Data for the host, and patterns, pass through a buffer of this size, which stays in the cache.
const STAGING: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Source {
    Address(u64),
    Pattern([u8; 4]),
}

/// What is left of a copy or a fill.
pub struct Transfer {
    destination: u64,
    source: Source,
    length: u64,
}

impl Transfer {
    pub fn copy(copy: cnuasgpu_copy) -> Self {
        Self {
            destination: copy.destination,
            source: Source::Address(copy.source),
            length: copy.length,
        }
    }

    pub fn fill(fill: cnuasgpu_fill) -> Result<Self, WorkError> {
        reserved(&fill.reserved)?;
        Ok(Self {
            destination: fill.destination,
            source: Source::Pattern(fill.pattern.to_le_bytes()),
            length: fill.length,
        })
    }

    pub fn is_done(&self) -> bool {
        self.length == 0
    }

    /// Notes that `length` bytes, which have been translated, are done.
    fn advance(&mut self, length: u64) {
        self.destination += length;
        self.length -= length;
        match &mut self.source {
            Source::Address(address) => *address += length,
            Source::Pattern(pattern) => pattern.rotate_left((length % 4) as usize),
        }
    }
}

pub struct CopyEngine {
    staging: Vec<u8>,
    /// What has been read from host memory.
    pub bytes_to_device: u64,
    /// What has been written to host memory.
    pub bytes_to_host: u64,
}

impl Default for CopyEngine {
    fn default() -> Self {
        Self {
            staging: vec![0; STAGING],
            bytes_to_device: 0,
            bytes_to_host: 0,
        }
    }
}

impl CopyEngine {
    /// Carries out the next chunk of `transfer`, which is not done. It stops early if it leaves a
    /// write pending.
    pub fn run(
        &mut self,
        bus: &mut impl Bus,
        context: &Context,
        transfer: &mut Transfer,
    ) -> Result<(), WorkError> {
        let left_after_chunk = transfer.length.saturating_sub(CHUNK);
        while transfer.length > left_after_chunk && bus.pending_writes() == 0 {
            let most = transfer.length - left_after_chunk;
            let moved = self.move_piece(bus, context, transfer, most)?;
            transfer.advance(moved);
        }
        Ok(())
    }

    /// Moves from 1 to `most` bytes, and returns how many.
    fn move_piece(
        &mut self,
        bus: &mut impl Bus,
        context: &Context,
        transfer: &Transfer,
        most: u64,
    ) -> Result<u64, WorkError> {
        // The whole rest is translated, so a transfer that overruns its range changes nothing.
        let to = context.translate(transfer.destination, transfer.length, Access::Write)?;
        let bad_destination = |BusError| WorkError::BadAddress(transfer.destination);
        let staged = most.min(STAGING as u64);
        let staging = usize::try_from(staged).ok();
        let staging = staging.and_then(|length| self.staging.get_mut(..length));
        let staging = staging.ok_or(WorkError::BadWork)?;

        match transfer.source {
            Source::Pattern(pattern) => {
                let (words, rest) = staging.as_chunks_mut();
                words.fill(pattern);
                rest.iter_mut()
                    .zip(pattern)
                    .for_each(|(to, from)| *to = from);
            }
            Source::Address(address) => {
                let from = context.translate(address, transfer.length, Access::Read)?;
                let bad_source = |BusError| WorkError::BadAddress(address);
                let is_from_host = matches!(from.memory, Memory::Host(_));
                if let Memory::Device(buffer) = to.memory {
                    let destination = buffer.slice(to.offset, most).ok_or(BusError);
                    read(bus, &from, destination.map_err(bad_destination)?).map_err(bad_source)?;
                    self.bytes_to_device += most * u64::from(is_from_host);
                    return Ok(most);
                }
                read(bus, &from, VolatileSlice::from(&mut *staging)).map_err(bad_source)?;
                self.bytes_to_device += staged * u64::from(is_from_host);
            }
        }
        write(bus, &to, staging).map_err(bad_destination)?;
        self.bytes_to_host += staged * u64::from(matches!(to.memory, Memory::Host(_)));
        Ok(staged)
    }
}

pub fn read(bus: &impl Bus, from: &Location, destination: VolatileSlice) -> BusResult {
    match from.memory {
        Memory::Device(buffer) => {
            let source = buffer.slice(from.offset, destination.len() as u64);
            source.ok_or(BusError)?.copy_to_volatile_slice(destination);
            Ok(())
        }
        Memory::Host(pages) => read_pages(bus, pages, from.offset, destination),
    }
}

fn read_pages(
    bus: &impl Bus,
    pages: &PageList,
    mut offset: u64,
    mut destination: VolatileSlice,
) -> BusResult {
    while !destination.is_empty() {
        let (address, length) = pages.contiguous(offset, destination.len() as u64)?;
        let split = usize::try_from(length).ok();
        let split = split.and_then(|length| destination.split_at(length).ok());
        let (piece, rest) = split.ok_or(BusError)?;
        bus.read_into(address, piece)?;
        (offset, destination) = (offset + length, rest);
    }
    Ok(())
}

fn write(bus: &mut impl Bus, to: &Location, data: &[u8]) -> BusResult {
    match to.memory {
        Memory::Device(buffer) => {
            let destination = buffer.slice(to.offset, data.len() as u64);
            destination.ok_or(BusError)?.copy_from(data);
            Ok(())
        }
        // The driver pins the pages, so none can be merely not present.
        Memory::Host(pages) => pages.for_each_piece(to.offset, data.len(), |address, piece| {
            let piece = data.get(piece).ok_or(BusError)?;
            bus.write_payload(address, piece).map_err(|_| BusError)
        }),
    }
}
