// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Guest RAM, as the files that QEMU shares, mapped at their bus addresses.
//!
//! The guest changes this memory at any time, so nothing here hands out a reference into it, and no
//! pointer outlives a call: once an unmap is answered, the device has made its last access.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;
use std::sync::Arc;

use cnuas_code_map::{keeps_its_pages, CodeMap};
use cnuas_pci::bus::{BusError, BusResult};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use crate::protocol::MAX_MAPS;

#[derive(Debug)]
struct Map {
    addresses: Range<u64>,
    rights: ProtFlags,
    /// As long as `addresses`.
    region: MmapRegion,
    /// Where the map starts in its file.
    offset: u64,
    /// Which bytes of that file QEMU has translated. Without this, any of them may be.
    code: Option<Arc<CodeMap>>,
}

/// The guest memory that a device can reach.
#[derive(Debug, Default)]
pub struct GuestMemory {
    /// Disjoint, and ordered by address. A guest without an IOMMU has a handful.
    maps: Vec<Map>,
    code_maps: Vec<Arc<CodeMap>>,
    seen_shared_ram: bool,
    seen_private_ram: bool,
}

impl GuestMemory {
    /// Makes the memory of a guest whose QEMU keeps these code maps. Nothing is mapped yet.
    pub fn with_code_maps(code_maps: Vec<CodeMap>) -> Self {
        Self {
            code_maps: code_maps.into_iter().map(Arc::new).collect(),
            ..Self::default()
        }
    }

    /// Copies guest memory into `data`.
    #[inline]
    pub fn read(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.for_pieces(address, data.len(), ProtFlags::READ, |piece, range| {
            piece.copy_to(data.get_mut(range)?);
            Some(())
        })
    }

    /// Copies `data` into guest memory. Whoever sees its last byte sees all the others.
    #[inline]
    pub fn write(&self, address: u64, data: &[u8]) -> BusResult {
        self.for_pieces(address, data.len(), ProtFlags::WRITE, |piece, range| {
            let end = address.wrapping_add(range.end as u64);
            write_in_order(piece, data.get(range)?, end)
        })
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

    /// Whether the guest has RAM and none of it could be mapped. Its device is then of no use.
    pub fn is_private(&self) -> bool {
        self.seen_private_ram && !self.seen_shared_ram
    }

    /// Whether QEMU tells where the translated code is in all writable memory.
    pub(crate) fn has_code_maps(&self) -> bool {
        let is_writable = |map: &&Map| map.rights.contains(ProtFlags::WRITE);
        self.maps
            .iter()
            .filter(is_writable)
            .all(|map| map.code.is_some())
    }

    /// Whether QEMU may have translated any of these bytes. Fails unless all can be written.
    #[inline]
    pub(crate) fn may_hold_code(&self, address: u64, len: usize) -> BusResult<bool> {
        let mut found = false;
        self.for_code_maps(address, len, |code, offsets| {
            found |= code.is_none_or(|code| code.contains_code(offsets));
        })?;
        Ok(found)
    }

    /// Calls `visit` with the code map and the file offsets of each piece of these writable bytes.
    #[inline]
    pub(crate) fn for_code_maps(
        &self,
        mut address: u64,
        len: usize,
        mut visit: impl FnMut(Option<&CodeMap>, Range<u64>),
    ) -> BusResult {
        let end = address.checked_add(len as u64).ok_or(BusError)?;
        while address < end {
            let (map, offset) = self.find(address, ProtFlags::WRITE)?;
            let (start, size) = (map.offset + offset, end.min(map.addresses.end) - address);
            visit(map.code.as_deref(), start..start + size);
            address += size;
        }
        Ok(())
    }

    /// Returns as much of the `len` bytes at `address` as lies in one map.
    #[inline]
    fn piece(&self, address: u64, len: usize, need: ProtFlags) -> BusResult<VolatileSlice<'_>> {
        let (map, offset) = self.find(address, need)?;
        let offset = usize::try_from(offset).map_err(|_| BusError)?;
        let len = len.min(map.region.size() - offset);
        map.region.get_slice(offset, len).map_err(|_| BusError)
    }

    /// Returns the map that holds `address`, and the offset of that address in the map.
    #[inline]
    fn find(&self, address: u64, need: ProtFlags) -> BusResult<(&Map, u64)> {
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

    /// Calls `access` with each map's piece of `len` bytes and its place among them, in order, but
    /// only if all of them can be reached.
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

    /// Makes `file`, from `offset` on, reachable at `addresses`.
    pub(crate) fn map(
        &mut self,
        addresses: Range<u64>,
        rights: ProtFlags,
        file: File,
        offset: u64,
    ) -> Result<(), Errno> {
        let index = self.first_ending_after(addresses.start);
        let next = self.maps.get(index);
        if next.is_some_and(|next| next.addresses.start < addresses.end) {
            return Err(Errno::EXIST);
        }
        if self.maps.len() == MAX_MAPS {
            return Err(Errno::NOSPC);
        }
        if !keeps_its_pages(&file) {
            log::warn!(
                "guest memory at {addresses:#x?} could vanish under the adapter: it must be a \
                 memfd that is sealed against shrinking, without huge pages"
            );
            self.note_private(rights);
            return Err(Errno::PERM);
        }
        // From here on the file cannot shrink, so its size stays a safe bound.
        let size = addresses.end - addresses.start;
        let metadata = file.metadata().map_err(|_| Errno::INVAL)?;
        if size > metadata.len().saturating_sub(offset) {
            return Err(Errno::INVAL);
        }
        let region = MmapRegion::build(
            Some(FileOffset::new(file, offset)),
            usize::try_from(size).map_err(|_| Errno::NOMEM)?,
            i32::try_from(rights.bits()).map_err(|_| Errno::INVAL)?,
            i32::try_from(MapFlags::SHARED.bits()).map_err(|_| Errno::INVAL)?,
        )
        .map_err(|error| {
            log::warn!("cannot map guest memory at {addresses:#x?}: {error}");
            Errno::INVAL
        })?;
        self.seen_shared_ram |= rights.contains(ProtFlags::WRITE);
        let mut code_maps = self.code_maps.iter();
        let code = code_maps.find(|code| code.ram_inode() == metadata.ino());
        let map = Map {
            addresses,
            rights,
            region,
            offset,
            code: code.cloned(),
        };
        self.maps.insert(index, map);
        Ok(())
    }

    /// Notes memory that came without a file to map. That is usual for ROM and for video memory.
    pub(crate) fn note_private(&mut self, rights: ProtFlags) {
        self.seen_private_ram |= rights.contains(ProtFlags::WRITE);
    }

    /// Removes the maps within `addresses`, which must not cut one in two.
    pub(crate) fn unmap(&mut self, addresses: Range<u64>) -> Result<(), Errno> {
        let cuts = |edge| {
            let map = self.maps.get(self.first_ending_after(edge));
            map.is_some_and(|map| map.addresses.start < edge)
        };
        if cuts(addresses.start) || cuts(addresses.end) {
            return Err(Errno::INVAL);
        }
        self.maps
            .retain(|map| !addresses.contains(&map.addresses.start));
        Ok(())
    }
}

/// Fills `piece`, which ends at the address `end`, with `data`.
///
/// Programs learn of a message by polling its last byte or word, and `memcpy` stores in any order.
/// So the last word, as wide as its alignment allows, has a release store of its own.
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::thread;

    use rustix::fs::{
        fallocate, fcntl_add_seals, memfd_create, FallocateFlags, MemfdFlags, SealFlags,
    };

    use super::*;

    const RW: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

    fn memfd(size: u64, flags: MemfdFlags, seals: SealFlags) -> File {
        let file = File::from(memfd_create("ram", flags | MemfdFlags::ALLOW_SEALING).unwrap());
        file.set_len(size).unwrap();
        fcntl_add_seals(&file, seals).unwrap();
        file
    }

    fn ram(size: u64) -> File {
        memfd(size, MemfdFlags::empty(), SealFlags::SHRINK)
    }

    /// Two writable pages from 0x1000, in separate maps; then a read-only one; then nothing.
    fn three_pages() -> (GuestMemory, File) {
        let file = ram(0x3000);
        let mut memory = GuestMemory::default();
        for (offset, rights) in [(0x2000, ProtFlags::READ), (0, RW), (0x1000, RW)] {
            let addresses = offset + 0x1000..offset + 0x2000;
            let file = file.try_clone().unwrap();
            memory.map(addresses, rights, file, offset).unwrap();
        }
        (memory, file)
    }

    #[test]
    fn every_length_and_alignment_arrives_whole_also_across_maps() {
        let (memory, file) = three_pages();
        for start in 0..40 {
            for len in 0..24 {
                let data: Vec<u8> = (1..=len).collect();
                file.write_all_at(&[0; 64], 0xfe0).unwrap();
                memory.write(0x1fe0 + start as u64, &data).unwrap();

                let mut expected = [0; 64];
                expected[start..][..data.len()].copy_from_slice(&data);
                let (mut in_file, mut read) = ([0xff; 64], [0xff; 64]);
                file.read_exact_at(&mut in_file, 0xfe0).unwrap();
                memory.read(0x1fe0, &mut read).unwrap();
                assert_eq!((in_file, read), (expected, expected));
            }
        }
    }

    #[test]
    fn a_refused_write_changes_nothing() {
        let (memory, _) = three_pages();
        for address in [0, 0xffc, 0x2ffc, 0x3000, 0x4000, u64::MAX - 3] {
            assert_eq!(memory.write(address, &[1; 8]), Err(BusError));
        }
        assert_eq!(memory.store(0x3000, 1), Err(BusError));
        let mut all = vec![1; 0x3000];
        memory.read(0x1000, &mut all).unwrap();
        assert!(all.iter().all(|&byte| byte == 0));
        assert_eq!(memory.read(0x1001, &mut all), Err(BusError));
    }

    #[test]
    fn words_are_aligned() {
        let (memory, _) = three_pages();
        memory.store(0x1ffc, 0x0403_0201).unwrap();
        assert_eq!(memory.load(0x1ffc), Ok(0x0403_0201));
        for address in [0x1001, 0x1ffe] {
            assert_eq!(memory.load(address), Err(BusError));
            assert_eq!(memory.store(address, 0), Err(BusError));
        }
    }

    #[test]
    fn a_map_needs_free_addresses_and_a_file_that_covers_it() {
        let (mut memory, _) = three_pages();
        let mut map = |addresses, offset| memory.map(addresses, RW, ram(0x2000), offset);
        assert_eq!(map(0..0x2000, 0), Err(Errno::EXIST));
        assert_eq!(map(0x3000..0x5000, 0), Err(Errno::EXIST));
        assert_eq!(map(0x4000..0x7000, 0), Err(Errno::INVAL));
        assert_eq!(map(0x4000..0x6000, 0x1000), Err(Errno::INVAL));
        assert_eq!(map(0x4000..0x6000, !0xfff), Err(Errno::INVAL));
        assert_eq!(map(0x4000..0x6000, 0), Ok(()));
    }

    #[test]
    fn a_file_that_could_lose_its_pages_is_refused() {
        const SIZE: u64 = 2 << 20;
        let on_disk = tempfile::tempfile().unwrap();
        on_disk.set_len(SIZE).unwrap();
        for file in [
            on_disk,
            memfd(SIZE, MemfdFlags::empty(), SealFlags::empty()),
            memfd(SIZE, MemfdFlags::empty(), SealFlags::GROW | SealFlags::SEAL),
            memfd(SIZE, MemfdFlags::HUGETLB, SealFlags::SHRINK),
        ] {
            let mut memory = GuestMemory::default();
            assert_eq!(memory.map(0..SIZE, RW, file, 0), Err(Errno::PERM));
            assert_eq!(memory.load(0), Err(BusError));
            assert!(memory.is_private());
        }
    }

    #[test]
    fn the_client_cannot_take_a_mapped_page_away() {
        let (memory, file) = three_pages();
        memory.store(0x1000, 1).unwrap();
        assert!(file.set_len(0).is_err());
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&file, punch, 0, 0x3000).unwrap();
        assert_eq!(memory.load(0x1000), Ok(0));
        assert_eq!(memory.store(0x2000, 1), Ok(()));
    }

    #[test]
    fn an_unmap_takes_whole_maps_only() {
        let (mut memory, _) = three_pages();
        assert_eq!(memory.unmap(0x1000..0x2800), Err(Errno::INVAL));
        assert_eq!(memory.unmap(0x1800..0x3000), Err(Errno::INVAL));
        assert_eq!(memory.unmap(0x2000..0x3000), Ok(()));
        let reached = [0x1000, 0x2000, 0x3000].map(|address| memory.load(address).is_ok());
        assert_eq!(reached, [true, false, true]);
    }

    #[test]
    fn only_a_guest_that_shares_no_ram_is_private() {
        let mut memory = GuestMemory::default();
        memory.note_private(ProtFlags::READ);
        assert!(!memory.is_private());
        memory.note_private(RW);
        assert!(memory.is_private());
        memory.map(0..0x1000, RW, ram(0x1000), 0).unwrap();
        assert!(!memory.is_private());
    }

    #[test]
    fn whoever_sees_the_last_word_sees_the_rest() {
        const ROUNDS: u32 = 20_000;
        let (memory, _) = three_pages();
        thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for round in 1..=ROUNDS {
                    let page = round.to_le_bytes().repeat(1024);
                    memory.write(0x1000, &page).unwrap();
                }
            });
            while !writer.is_finished() {
                let last = memory.load(0x1ffc).unwrap();
                for address in [0x1000, 0x1800, 0x1ff4] {
                    assert!(memory.load(address).unwrap() >= last);
                }
            }
        });
        assert_eq!(memory.load(0x1ffc), Ok(ROUNDS));
    }
}
