// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shared memory that is mapped into this process, looked up by bus address.
//!
//! The guest changes this memory at any time, so nothing here hands out a reference into it. No
//! pointer outlives a call either, so once a mapping is removed, its last access has been made.

use std::ops::Range;
use std::sync::atomic::Ordering;

use cnuas_pci::bus::{BusError, BusResult};
use cnuas_wire::cache::prefetch_at;
use rustix::mm::ProtFlags;
use vm_memory::{Bytes, MmapRegion, VolatileMemory, VolatileSlice};

/// One range of bus addresses, and the memory behind it.
#[derive(Clone, Debug)]
pub struct Mapping<M> {
    pub addresses: Range<u64>,
    pub rights: ProtFlags,
    /// Exactly as long as `addresses`.
    pub memory: M,
}

/// A set of mappings. An access that is misaligned, is not covered by mappings, or lacks the
/// rights fails, and changes nothing.
#[derive(Debug)]
pub struct AddressMap<M> {
    /// Disjoint, and ordered by address. A guest without an IOMMU has only a few.
    maps: Vec<Mapping<M>>,
}

impl<M> Default for AddressMap<M> {
    fn default() -> Self {
        Self { maps: Vec::new() }
    }
}

impl<M: AsRef<MmapRegion>> AddressMap<M> {
    pub fn mappings(&self) -> &[Mapping<M>] {
        &self.maps
    }

    /// Whether no mapping has any of `addresses`.
    pub fn is_free(&self, addresses: &Range<u64>) -> bool {
        let next = self.maps.get(self.first_ending_after(addresses.start));
        next.is_none_or(|next| addresses.end <= next.addresses.start)
    }

    /// Adds a mapping, whose addresses must be free.
    pub fn insert(&mut self, mapping: Mapping<M>) {
        let index = self.first_ending_after(mapping.addresses.start);
        self.maps.insert(index, mapping);
    }

    /// Removes the mappings within `addresses`. Fails if that range would cut a mapping in two.
    pub fn remove(&mut self, addresses: Range<u64>) -> BusResult {
        let cuts = |edge| {
            let map = self.maps.get(self.first_ending_after(edge));
            map.is_some_and(|map| map.addresses.start < edge)
        };
        if cuts(addresses.start) || cuts(addresses.end) {
            return Err(BusError);
        }
        self.maps
            .retain(|map| !addresses.contains(&map.addresses.start));
        Ok(())
    }

    /// Fails unless `len` bytes at `address` can be written.
    pub fn check_writable(&self, address: u64, len: usize) -> BusResult {
        self.for_pieces(address, len, ProtFlags::WRITE, |_, _| Some(()))
    }

    /// Copies guest memory into `data`.
    #[inline]
    pub fn read(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.for_pieces(address, data.len(), ProtFlags::READ, |piece, range| {
            piece.copy_to(data.get_mut(range)?);
            Some(())
        })
    }

    /// Copies guest memory into `destination`.
    pub fn read_into(&self, address: u64, destination: VolatileSlice) -> BusResult {
        self.for_pieces(
            address,
            destination.len(),
            ProtFlags::READ,
            |piece, range| {
                piece.copy_to_volatile_slice(destination.offset(range.start).ok()?);
                Some(())
            },
        )
    }

    /// Copies `data` into guest memory. Whoever sees its last byte sees all the others.
    #[inline]
    pub fn write(&self, address: u64, data: &[u8]) -> BusResult {
        self.for_pieces(address, data.len(), ProtFlags::WRITE, |piece, range| {
            let end = address.wrapping_add(range.end as u64);
            write_in_order(piece, data.get(range)?, end)
        })
    }

    /// Starts to fetch these bytes into the cache, as far as they lie in one map.
    #[inline]
    pub fn prefetch(&self, address: u64, len: usize) {
        if let Ok(piece) = self.piece(address, len, ProtFlags::READ) {
            prefetch_at(piece.ptr_guard().as_ptr().cast(), piece.len());
        }
    }

    /// Reads an aligned little-endian word atomically, with acquire ordering.
    #[inline]
    pub fn load(&self, address: u64) -> BusResult<u32> {
        let word = self.piece(address, size_of::<u32>(), ProtFlags::READ)?;
        let value = word.load(0, Ordering::Acquire).map_err(|_| BusError)?;
        Ok(u32::from_le(value))
    }

    /// Writes an aligned little-endian word atomically, with release ordering.
    #[inline]
    pub fn store(&self, address: u64, value: u32) -> BusResult {
        let word = self.piece(address, size_of::<u32>(), ProtFlags::WRITE)?;
        word.store(value.to_le(), 0, Ordering::Release)
            .map_err(|_| BusError)
    }

    /// Returns as much of the `len` bytes at `address` as lies in one map.
    #[inline]
    fn piece(&self, address: u64, len: usize, need: ProtFlags) -> BusResult<VolatileSlice<'_>> {
        let (map, offset) = self.find(address, need)?;
        let offset = usize::try_from(offset).map_err(|_| BusError)?;
        let region = map.memory.as_ref();
        let len = len.min(region.size() - offset);
        region.get_slice(offset, len).map_err(|_| BusError)
    }

    /// Returns the map that holds `address`, and the offset of that address in the map.
    #[inline]
    pub fn find(&self, address: u64, need: ProtFlags) -> BusResult<(&Mapping<M>, u64)> {
        let map = self.maps.get(self.first_ending_after(address));
        let map = map
            .filter(|map| map.rights.contains(need))
            .ok_or(BusError)?;
        let offset = address.checked_sub(map.addresses.start).ok_or(BusError)?;
        Ok((map, offset))
    }

    #[inline]
    fn first_ending_after(&self, address: u64) -> usize {
        self.maps
            .partition_point(|map| map.addresses.end <= address)
    }

    /// Calls `access` for each mapping's piece of the `len` bytes at `address`, in order, with the
    /// piece's position within `0..len`. If any piece cannot be reached, fails before the first
    /// call.
    #[inline]
    fn for_pieces(
        &self,
        address: u64,
        len: usize,
        need: ProtFlags,
        mut access: impl FnMut(VolatileSlice, Range<usize>) -> Option<()>,
    ) -> BusResult {
        if len == 0 {
            return Ok(());
        }
        let first = self.piece(address, len, need)?;
        if first.len() == len {
            return access(first, 0..len).ok_or(BusError);
        }
        self.split(address, len, need)?
            .into_iter()
            .try_for_each(|(piece, range)| access(piece, range).ok_or(BusError))
    }

    #[cold]
    fn split(
        &self,
        address: u64,
        len: usize,
        need: ProtFlags,
    ) -> BusResult<Vec<(VolatileSlice<'_>, Range<usize>)>> {
        let mut pieces = Vec::new();
        let mut done = 0;
        while done < len {
            // The sum is `address` or the end of a map, so it cannot overflow.
            let piece = self.piece(address + done as u64, len - done, need)?;
            pieces.push((piece, done..done + piece.len()));
            done += piece.len();
        }
        Ok(pieces)
    }
}

/// Fills `piece`, which ends at the address `end`, with `data`.
///
/// Some programs detect a message by polling its last byte or word, but `memcpy` stores in any
/// order. So the last word is written separately, with a release store that is as wide as its
/// alignment allows.
#[inline]
fn write_in_order(piece: VolatileSlice, data: &[u8], end: u64) -> Option<()> {
    macro_rules! end_with {
        ($word:ty) => {
            if let (0, Some((body, last))) = (
                end % size_of::<$word>() as u64,
                data.split_last_chunk::<{ size_of::<$word>() }>(),
            ) {
                piece.copy_from(body);
                let last = <$word>::from_ne_bytes(*last);
                return piece.store(last, body.len(), Ordering::Release).ok();
            }
        };
    }
    end_with!(u64);
    end_with!(u32);
    end_with!(u16);
    let (last, body) = data.split_last()?;
    piece.copy_from(body);
    piece.store(*last, body.len(), Ordering::Release).ok()
}
