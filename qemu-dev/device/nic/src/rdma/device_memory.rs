// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory: blocks inside the adapter, over which regions can be registered.
//!
//! No BAR shows the blocks, because a BAR that can be mapped would slow every doorbell. The driver
//! copies with commands instead.

use std::ops::Range;
use std::sync::Arc;

use crate::table::Table;
use crate::{limits, Bus, Nic};
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_uapi::abi::{self, cnuas_dm_data, cnuas_dm_range, cnuas_write_dm};
use zerocopy::FromZeros;

struct Block {
    bytes: Box<[u8]>,
    /// Each region over the block holds a clone.
    users: Arc<()>,
}

/// A region's hold on a block, which keeps the block from being destroyed.
pub struct BlockReference {
    number: u32,
    _user: Arc<()>,
}

#[derive(Default)]
pub struct DeviceMemory {
    blocks: Table<Block, { limits::DM_BLOCKS }>,
    /// The bytes that the blocks take together.
    used: usize,
}

fn charge(length: usize) -> usize {
    length.next_multiple_of(abi::CNUAS_DM_UNIT as usize)
}

fn range(offset: u64, length: usize) -> Option<Range<usize>> {
    let start = usize::try_from(offset).ok()?;
    Some(start..start.checked_add(length)?)
}

impl DeviceMemory {
    pub fn destroy(&mut self, number: u32) -> Result {
        if Arc::strong_count(&self.blocks.get(number)?.users) > 1 {
            return Err(CommandError::InUse);
        }
        self.used -= charge(self.blocks.remove(number)?.bytes.len());
        Ok(())
    }

    /// Holds a block for a region over the `length` bytes at `offset`.
    pub fn refer(&mut self, number: u32, offset: u64, length: u64) -> Result<BlockReference> {
        let block = self.blocks.get(number)?;
        require(
            offset
                .checked_add(length)
                .is_some_and(|end| end <= block.bytes.len() as u64),
        )?;
        Ok(BlockReference {
            number,
            _user: block.users.clone(),
        })
    }

    /// The `length` bytes at `offset` in a region's block.
    pub fn bytes(
        &mut self,
        block: &BlockReference,
        offset: u64,
        length: usize,
    ) -> Option<&mut [u8]> {
        self.blocks
            .get(block.number)
            .ok()?
            .bytes
            .get_mut(range(offset, length)?)
    }

    /// The bytes that a command names. They fit into a `cnuas_dm_data`.
    fn piece(&mut self, piece: &cnuas_dm_range) -> Result<&mut [u8]> {
        reserved(&piece.reserved)?;
        require(piece.length <= abi::CNUAS_DM_PIECE)?;
        let bytes = &mut self.blocks.get(piece.dm)?.bytes;
        let range = range(piece.offset.into(), piece.length as usize);
        range
            .and_then(|range| bytes.get_mut(range))
            .ok_or(CommandError::Invalid)
    }

    pub fn run_write(&mut self, request: &cnuas_write_dm) -> Result {
        let target = self.piece(&request.range)?.iter_mut();
        target
            .zip(request.data.bytes)
            .for_each(|(to, from)| *to = from);
        Ok(())
    }

    pub fn run_read(&mut self, request: &cnuas_dm_range) -> Result<cnuas_dm_data> {
        let mut reply = cnuas_dm_data::new_zeroed();
        let target = reply.bytes.iter_mut();
        target
            .zip(self.piece(request)?)
            .for_each(|(to, from)| *to = *from);
        Ok(reply)
    }
}

impl<B: Bus> Nic<B> {
    pub(crate) fn create_dm(&mut self, request: &cnuas_dm_range) -> Result {
        reserved(&[request.reserved, request.offset])?;
        require(request.length != 0)?;
        self.transport()?;
        let (size, length) = (self.limits().dm_bytes as usize, request.length as usize);
        let memory = &mut self.guest.device_memory;
        if memory.used + charge(length) > size {
            return Err(CommandError::NoResources);
        }
        let block = Block {
            bytes: vec![0; length].into(),
            users: Arc::new(()),
        };
        memory.blocks.insert(request.dm, block)?;
        memory.used += charge(length);
        Ok(())
    }
}
