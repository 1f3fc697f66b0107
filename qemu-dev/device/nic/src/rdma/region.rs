// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions and windows.

use super::device_memory::{BlockReference, DeviceMemory};
use super::refusal;
use crate::paging::{FenceCount, GuestPageTable};
use crate::{limits, Bus, Nic};
use cnuas_pci::bus::{BusError, BusResult};
use cnuas_pci::pages::{LoadedPageLists, PageCounter, PageList};
use cnuas_pci::status::{require, reserved, CommandError, Result};
use cnuas_transport::{Access, KeyKind, MemoryFault, PageTable, Pd, Region, RegionTranslation};
use cnuas_uapi::abi::{self, cnuas_create_mr};
use cnuas_wire::Key;
use std::ops::Range;
use zerocopy::IntoBytes;

// The transport and ABI 1 both number the access rights as the verbs do, so the bits need no
// conversion.
const _: () = assert!(
    Access::LOCAL_WRITE.bits() == abi::CNUAS_ACCESS_LOCAL_WRITE
        && Access::REMOTE_WRITE.bits() == abi::CNUAS_ACCESS_REMOTE_WRITE
        && Access::REMOTE_READ.bits() == abi::CNUAS_ACCESS_REMOTE_READ
        && Access::REMOTE_ATOMIC.bits() == abi::CNUAS_ACCESS_REMOTE_ATOMIC
        && Access::MW_BIND.bits() == abi::CNUAS_ACCESS_MW_BIND
        && Access::ZERO_BASED.bits() == abi::CNUAS_ACCESS_ZERO_BASED
        && Access::FLUSH_GLOBAL.bits() == abi::CNUAS_ACCESS_FLUSH_GLOBAL
        && Access::FLUSH_PERSISTENT.bits() == abi::CNUAS_ACCESS_FLUSH_PERSISTENT
);

pub fn decode_access(bits: u32) -> Result<Access> {
    Access::from_bits(bits).ok_or(CommandError::Unsupported)
}

pub fn decode_pd(pd: u32) -> Result<Pd> {
    require(pd < limits::PDS).map(|()| Pd(pd))
}

/// The memory behind a region, which starts `start` bytes into `backing`.
pub struct RegionPages {
    backing: Backing,
    start: u64,
}

enum Backing {
    /// A region of length 0 needs no memory.
    Nothing,
    Pinned(PageList),
    /// The key names the region in its page faults.
    OnDemand(Box<GuestPageTable>, Key),
    Device(BlockReference),
}

impl RegionPages {
    fn pinned(list: PageList, start: u64, length: u64) -> Result<Self> {
        require(
            list.size()
                .checked_sub(start)
                .is_some_and(|room| length <= room),
        )?;
        Ok(Self {
            backing: Backing::Pinned(list),
            start,
        })
    }

    /// Takes the memory that a command names.
    fn take(
        lists: &mut LoadedPageLists,
        memory: &mut DeviceMemory,
        mr: &cnuas_create_mr,
    ) -> Result<Self> {
        let list = (mr.list != 0).then(|| lists.take(mr.list)).transpose()?;
        let backing = match (mr.kind, list) {
            (abi::CNUAS_MR_PINNED, Some(list)) => return Self::pinned(list, mr.offset, mr.length),
            (abi::CNUAS_MR_PINNED, None) if mr.length == 0 => Backing::Nothing,
            (abi::CNUAS_MR_ON_DEMAND, Some(root)) => {
                let size = mr
                    .offset
                    .checked_add(mr.length)
                    .ok_or(CommandError::Invalid)?;
                Backing::OnDemand(Box::new(GuestPageTable::new(root, size)?), Key(mr.key))
            }
            (abi::CNUAS_MR_DEVICE_MEMORY, None) => {
                Backing::Device(memory.refer(mr.dm, mr.offset, mr.length)?)
            }
            (abi::CNUAS_MR_PINNED..=abi::CNUAS_MR_DEVICE_MEMORY, _) => {
                return Err(CommandError::Invalid)
            }
            _ => return Err(CommandError::Unsupported),
        };
        Ok(Self {
            backing,
            start: mr.offset,
        })
    }

    /// Copies the pages of a fast registration.
    pub fn load(
        bus: &impl Bus,
        total: &PageCounter,
        table: &PageTable,
        length: u64,
    ) -> Result<Self> {
        require(table.count <= limits::FAST_REG_PAGES)?;
        let mut addresses = vec![0u64; table.count as usize];
        bus.read(table.address, addresses.as_mut_bytes())?;
        let mut list = PageList::new(table.page_shift, total)?;
        list.append(&addresses, limits::PAGES + limits::FAST_REG_RESERVE)?;
        Self::pinned(list, table.offset.into(), length)
    }

    /// After an access to the `length` bytes at `offset`, starts to fetch those that the next packet
    /// of a long message will need. A small region is likely to be in the cache already.
    #[inline]
    pub fn prefetch_after(&self, bus: &impl Bus, offset: u64, length: usize) {
        const SMALLEST_REGION: u64 = 4 << 20;
        const SMALLEST_PACKET: usize = 1024;
        if let Backing::Pinned(list) = &self.backing
            && length >= SMALLEST_PACKET
            && list.size() >= SMALLEST_REGION
        {
            let next = self.start.wrapping_add(offset).wrapping_add(length as u64);
            // This fails only past the region's end, where there is nothing to fetch.
            let _: BusResult = list.for_each_piece(next, length, |address, piece| {
                bus.prefetch(address, piece.len());
                Ok(())
            });
        }
    }

    /// Splits the `length` bytes at `offset`, which are within the region, at the page boundaries.
    /// Calls `access` for each piece, with its bus address and its position within `0..length`.
    /// Fails for device memory, which is not on the bus.
    #[inline]
    pub fn for_each_piece<B: Bus>(
        &self,
        (bus, fences): (&mut B, FenceCount),
        (offset, length): (u64, usize),
        is_write: bool,
        mut access: impl FnMut(&mut B, u64, Range<usize>) -> BusResult,
    ) -> std::result::Result<(), MemoryFault> {
        let offset = self.start.checked_add(offset).ok_or(MemoryFault::Denied)?;
        match &self.backing {
            Backing::Nothing | Backing::Device(_) => Err(MemoryFault::Denied),
            Backing::Pinned(list) => list
                .for_each_piece(offset, length, |address, piece| access(bus, address, piece))
                .map_err(|BusError| MemoryFault::Denied),
            Backing::OnDemand(table, _) => {
                table.for_each_piece((bus, fences), (offset, length), is_write, access)
            }
        }
    }

    /// If the region is in device memory: its `length` bytes at `offset`.
    #[inline]
    pub fn device_bytes<'a>(
        &self,
        memory: &'a mut DeviceMemory,
        offset: u64,
        length: usize,
    ) -> Option<&'a mut [u8]> {
        match &self.backing {
            Backing::Device(block) => memory.bytes(block, self.start.checked_add(offset)?, length),
            _ => None,
        }
    }

    /// If the region is paged on demand: its key, and where its byte `offset` is in the page table.
    pub fn place_of_fault(&self, offset: u64) -> Option<(Key, u64)> {
        match self.backing {
            Backing::OnDemand(_, key) => Some((key, self.start.checked_add(offset)?)),
            _ => None,
        }
    }
}

impl<B: Bus> Nic<B> {
    pub(crate) fn create_mr(&mut self, mr: &cnuas_create_mr) -> Result {
        let region = Region {
            pages: RegionPages::take(&mut self.lists, &mut self.guest.device_memory, mr)?,
            pd: decode_pd(mr.pd)?,
            access: decode_access(mr.access)?,
            iova: mr.iova,
            length: mr.length,
        };
        self.transport()?
            .register(new_key(mr.key)?, region)
            .map_err(refusal)
    }

    pub(crate) fn modify_mr(&mut self, request: &abi::cnuas_modify_mr) -> Result {
        let mr = &request.region;
        let pages = RegionPages::take(&mut self.lists, &mut self.guest.device_memory, mr);
        reserved(&[request.reserved, request.flags & !abi::CNUAS_MR_TRANSLATION])?;
        let translation = match request.flags & abi::CNUAS_MR_TRANSLATION {
            0 => None,
            _ => Some(RegionTranslation {
                iova: mr.iova,
                length: mr.length,
                pages: pages?,
            }),
        };
        let (pd, access) = (decode_pd(mr.pd)?, decode_access(mr.access)?);
        self.transport()?
            .modify_region(Key(mr.key), pd, access, translation)
            .map_err(refusal)?;
        self.guest.faults.forget_region(Key(mr.key));
        Ok(())
    }

    pub(crate) fn create_key(&mut self, request: &abi::cnuas_create_key) -> Result {
        reserved(&request.reserved)?;
        let kind = match request.kind {
            abi::CNUAS_KEY_FAST_REGION => KeyKind::FastRegion,
            abi::CNUAS_KEY_WINDOW_1 => KeyKind::Window1,
            abi::CNUAS_KEY_WINDOW_2 => KeyKind::Window2,
            _ => return Err(CommandError::Unsupported),
        };
        self.transport()?
            .create_key(new_key(request.key)?, decode_pd(request.pd)?, kind)
            .map_err(refusal)
    }

    pub(crate) fn destroy_mr(&mut self, key: u32) -> Result {
        self.transport()?.deregister(Key(key)).map_err(refusal)?;
        self.guest.faults.forget_region(Key(key));
        self.check_deregistration(Key(key));
        Ok(())
    }

    pub(crate) fn revoke_mr(&mut self, key: u32) -> Result {
        match self.destroy_mr(key) {
            Err(CommandError::InUse) => self.transport()?.unbind_windows(Key(key)),
            outcome => return outcome,
        }
        self.destroy_mr(key)
    }
}

/// Checks a key for a new region or window. Index 0 is reserved for the DMA key.
fn new_key(key: u32) -> Result<Key> {
    require(key >> abi::CNUAS_KEY_TAG_BITS != 0).map(|()| Key(key))
}
