// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest's address space, as one PCI function sees it.
//!
//! An address is guest RAM, or memory behind a BAR of a function of the same guest, or nothing.
//! QEMU maps RAM on each function's own connection, so each function has its own table of RAM, and
//! reads that table without a lock. Only an address that is not RAM is looked up in the
//! [machine](crate::machine) that the functions share.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use cnuas_code_map::{keeps_its_pages, CodeMap};
use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::bus::{BusError, BusResult};
use cnuas_pci::config::BAR_SLOTS;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::{FileOffset, MmapRegion, VolatileSlice};

use crate::address_map::{AddressMap, Mapping};
use crate::machine::{BarMap, BarMapping, Membership};
use crate::protocol::MAX_MAPS;

/// A part of one of QEMU's RAM files, mapped into this process.
#[derive(Debug)]
struct RamRegion {
    region: MmapRegion,
    /// Where the region starts in its file.
    offset: u64,
    /// Which bytes of that file QEMU has translated. Without a code map, any byte may be code.
    code: Option<Arc<CodeMap>>,
}

impl AsRef<MmapRegion> for RamRegion {
    #[inline]
    fn as_ref(&self) -> &MmapRegion {
        &self.region
    }
}

/// Memory that this function has behind one of its own BARs.
#[derive(Debug)]
struct OfferedBar {
    slot: usize,
    memory: BarMemory,
    /// Where the guest has put the BAR, while it is enabled.
    address: Option<u64>,
}

impl OfferedBar {
    /// The memory at its bus address, unless it would run past the end of the address space.
    fn mapping(&self) -> Option<BarMapping> {
        let address = self.address?;
        Some(Mapping {
            addresses: address..address.checked_add(self.memory.size())?,
            rights: ProtFlags::READ | ProtFlags::WRITE,
            memory: self.memory.region().clone(),
        })
    }
}

/// The guest memory that a function can reach. An access that fails has changed nothing.
#[derive(Debug, Default)]
pub struct GuestMemory {
    ram: AddressMap<RamRegion>,
    /// Present once QEMU has shared writable RAM, which tells which machine this is.
    membership: Option<Membership>,
    offered_bars: Vec<OfferedBar>,
    /// The code maps that QEMU's plugin has sent to this function.
    code_maps: Vec<Arc<CodeMap>>,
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
        let outcome = self.ram.read(address, data);
        outcome.or_else(|BusError| self.with_bars(|bars| bars.read(address, data)))
    }

    /// Copies guest memory into `destination`.
    pub fn read_into(&self, address: u64, destination: VolatileSlice) -> BusResult {
        let outcome = self.ram.read_into(address, destination);
        outcome.or_else(|BusError| self.with_bars(|bars| bars.read_into(address, destination)))
    }

    /// Copies `data` into guest memory. A reader that sees the last byte sees all the others.
    #[inline]
    pub fn write(&self, address: u64, data: &[u8]) -> BusResult {
        let outcome = self.ram.write(address, data);
        outcome.or_else(|BusError| self.with_bars(|bars| bars.write(address, data)))
    }

    /// Starts to fetch these bytes into the cache, if they are RAM.
    #[inline]
    pub fn prefetch(&self, address: u64, len: usize) {
        self.ram.prefetch(address, len);
    }

    /// Reads an aligned little-endian word atomically, with acquire ordering.
    #[inline]
    pub fn load(&self, address: u64) -> BusResult<u32> {
        let outcome = self.ram.load(address);
        outcome.or_else(|BusError| self.with_bars(|bars| bars.load(address)))
    }

    /// Writes an aligned little-endian word atomically, with release ordering.
    #[inline]
    pub fn store(&self, address: u64, value: u32) -> BusResult {
        let outcome = self.ram.store(address, value);
        outcome.or_else(|BusError| self.with_bars(|bars| bars.store(address, value)))
    }

    /// Makes an access to the BAR memory of the machine's functions.
    ///
    /// This stays out of line, so that accesses to RAM carry none of its code.
    #[cold]
    #[inline(never)]
    pub(crate) fn with_bars<T>(
        &self,
        access: impl FnOnce(&BarMap) -> BusResult<T>,
    ) -> BusResult<T> {
        self.membership.as_ref().ok_or(BusError)?.with_bars(access)
    }

    /// Lets the guest's functions reach `memory` by DMA, wherever the guest puts the BAR in `slot`.
    ///
    /// Call this before the function is served. `memory` starts at the BAR's first byte. It cannot
    /// be reached if it is larger than the BAR. If it fills the BAR, QEMU maps it for the CPU too.
    pub fn offer_bar(&mut self, slot: usize, memory: BarMemory) {
        self.offered_bars.push(OfferedBar {
            slot,
            memory,
            address: None,
        });
    }

    /// The memory that has been offered for the BAR in `slot`.
    pub(crate) fn offered_bar(&self, slot: usize) -> Option<&BarMemory> {
        let bar = self.offered_bars.iter().find(|bar| bar.slot == slot);
        bar.map(|bar| &bar.memory)
    }

    /// Moves the offered memory to the BARs' present `addresses`, after a config write or a reset.
    ///
    /// When this returns, no function accesses that memory through an old address any more.
    pub(crate) fn follow_bars(&mut self, addresses: [Option<Range<u64>>; BAR_SLOTS]) {
        let mut has_moved = false;
        for bar in &mut self.offered_bars {
            let range = addresses.get(bar.slot).and_then(Option::as_ref);
            let range = range.filter(|range| bar.memory.size() <= range.end - range.start);
            let address = range.map(|range| range.start);
            has_moved |= std::mem::replace(&mut bar.address, address) != address;
        }
        if has_moved {
            self.publish_bars();
        }
    }

    fn publish_bars(&self) {
        if let Some(membership) = &self.membership {
            membership.set_bars(self.offered_bars.iter().filter_map(OfferedBar::mapping));
        }
    }

    /// Whether the guest has RAM and none of it could be mapped. The function cannot work then.
    pub fn is_private(&self) -> bool {
        self.seen_private_ram && self.membership.is_none()
    }

    /// Whether all writable RAM has a code map.
    pub(crate) fn has_code_maps(&self) -> bool {
        let maps = self.ram.mappings().iter();
        let mut writable = maps.filter(|map| map.rights.contains(ProtFlags::WRITE));
        writable.all(|map| map.memory.code.is_some())
    }

    /// Whether QEMU may have translated any of these bytes. Fails unless all are writable RAM.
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
        mut visit: impl FnMut(Option<&Arc<CodeMap>>, Range<u64>),
    ) -> BusResult {
        let end = address.checked_add(len as u64).ok_or(BusError)?;
        while address < end {
            let (map, offset) = self.ram.find(address, ProtFlags::WRITE)?;
            let (start, size) = (
                map.memory.offset + offset,
                end.min(map.addresses.end) - address,
            );
            visit(map.memory.code.as_ref(), start..start + size);
            address += size;
        }
        Ok(())
    }

    /// Makes `file`, from `offset` on, reachable at `addresses`.
    pub(crate) fn map(
        &mut self,
        addresses: Range<u64>,
        rights: ProtFlags,
        file: File,
        offset: u64,
    ) -> Result<(), Errno> {
        if !self.ram.is_free(&addresses) {
            return Err(Errno::EXIST);
        }
        if self.ram.mappings().len() == MAX_MAPS {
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
        if rights.contains(ProtFlags::WRITE) && self.membership.is_none() {
            self.membership = Some(Membership::join(metadata.ino()));
            self.publish_bars();
        }
        let code = self.code_map(metadata.ino());
        self.ram.insert(Mapping {
            addresses,
            rights,
            memory: RamRegion {
                region,
                offset,
                code,
            },
        });
        Ok(())
    }

    /// The code map for a file of RAM. All functions of a machine use the same one.
    fn code_map(&self, inode: u64) -> Option<Arc<CodeMap>> {
        let own = self.code_maps.iter().find(|code| code.ram_inode() == inode);
        self.membership.as_ref()?.share_code_map(inode, own)
    }

    /// Notes memory that QEMU announced without a file to map. That is normal for ROM and for video
    /// memory.
    pub(crate) fn note_private(&mut self, rights: ProtFlags) {
        self.seen_private_ram |= rights.contains(ProtFlags::WRITE);
    }

    /// Removes the RAM within `addresses`. Fails if that range would cut a map in two.
    pub(crate) fn unmap(&mut self, addresses: Range<u64>) -> Result<(), Errno> {
        self.ram.remove(addresses).map_err(|BusError| Errno::INVAL)
    }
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
