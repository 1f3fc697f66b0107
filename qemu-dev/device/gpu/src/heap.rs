// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The allocator of the GPU's memory, and the buffers that it hands out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cnuas_pci::bar_memory::BarMemory;
use cnuas_pci::status::{require, CommandError, Result};
use cnuasgpu_uapi::abi::CNUASGPU_PAGE_SIZE;
use vm_memory::{VolatileMemory, VolatileSlice};

/// The free parts of a range. No two of them touch.
#[derive(Default)]
struct FreeRanges {
    /// The length of each part, by its start.
    by_start: BTreeMap<u64, u64>,
    /// The same parts, as pairs of length and start.
    by_length: BTreeSet<(u64, u64)>,
    total: u64,
}

impl FreeRanges {
    /// Takes `length` bytes from the smallest part that has them, which keeps large parts whole.
    fn take(&mut self, length: u64) -> Option<Range<u64>> {
        let &(available, start) = self.by_length.range((length, 0)..).next()?;
        self.remove(start);
        if available > length {
            self.insert(start + length..start + available);
        }
        Some(start..start + length)
    }

    /// Frees `range`, and merges it with its free neighbours.
    fn give_back(&mut self, Range { mut start, mut end }: Range<u64>) {
        if let Some((&before, &length)) = self.by_start.range(..start).next_back()
            && before + length == start
        {
            start -= self.remove(before);
        }
        end += self.remove(end);
        self.insert(start..end);
    }

    fn insert(&mut self, range: Range<u64>) {
        let length = range.end - range.start;
        self.by_start.insert(range.start, length);
        self.by_length.insert((length, range.start));
        self.total += length;
    }

    /// Removes the part at `start`, and returns its length. That is 0 if there is no such part.
    fn remove(&mut self, start: u64) -> u64 {
        let length = self.by_start.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        self.total -= length;
        length
    }
}

/// The GPU's memory.
pub struct Heap {
    memory: BarMemory,
    size: u64,
    free: Mutex<FreeRanges>,
}

impl Heap {
    /// Manages the first `size` bytes of `memory`.
    pub fn new(memory: BarMemory, size: u64) -> Self {
        let mut free = FreeRanges::default();
        free.give_back(0..size);
        let free = Mutex::new(free);
        Self { memory, size, free }
    }

    pub fn memory(&self) -> &BarMemory {
        &self.memory
    }

    /// How many bytes are allocated.
    pub fn used(&self) -> u64 {
        self.size - self.free().total
    }

    /// Allocates the whole pages that hold `length` bytes, and zeroes them.
    pub fn allocate(self: &Arc<Self>, length: u64) -> Result<Buffer> {
        require(length != 0)?;
        let length = length.checked_next_multiple_of(CNUASGPU_PAGE_SIZE.into());
        let offsets = length.and_then(|length| self.free().take(length));
        let buffer = Buffer {
            offsets: offsets.ok_or(CommandError::NoResources)?,
            heap: self.clone(),
        };
        // Free memory can be written through the BAR, so it is zeroed here, and not only when freed.
        let zeroed = self.memory.zero(buffer.offsets.clone());
        zeroed.map_or(Err(CommandError::NoResources), |()| Ok(buffer))
    }

    fn free(&self) -> MutexGuard<'_, FreeRanges> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Contiguous device memory, which is freed when this is dropped.
pub struct Buffer {
    heap: Arc<Heap>,
    offsets: Range<u64>,
}

impl Buffer {
    /// Where the buffer starts in the GPU's memory.
    pub fn offset(&self) -> u64 {
        self.offsets.start
    }

    pub fn size(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    /// The `length` bytes at `offset` in the buffer, unless they reach outside it.
    pub fn slice(&self, offset: u64, length: u64) -> Option<VolatileSlice<'_>> {
        let is_inside = offset.checked_add(length)? <= self.size();
        let start = is_inside.then(|| self.offset() + offset)?;
        let region = self.heap.memory.region();
        let slice = region.get_slice(start.try_into().ok()?, length.try_into().ok()?);
        slice.ok()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // This only returns the pages to the host. The next owner relies on `allocate`.
        let _ = self.heap.memory.zero(self.offsets.clone());
        self.heap.free().give_back(self.offsets.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_and_merge_again_when_all_are_back() {
        const SIZE: u64 = 1000;
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut free, mut taken) = (FreeRanges::default(), Vec::<Range<u64>>::new());
            free.give_back(0..SIZE);
            for _ in 0..200 {
                let length = random.u64(1..100);
                if !taken.is_empty() && random.u8(..5) < 2 {
                    free.give_back(taken.swap_remove(random.usize(..taken.len())));
                } else if let Some(new) = free.take(length) {
                    assert!(new.end - new.start == length && new.end <= SIZE);
                    let is_apart = |old: &Range<u64>| old.end <= new.start || new.end <= old.start;
                    assert!(taken.iter().all(is_apart), "seed {seed}");
                    taken.push(new);
                } else {
                    assert!(free.by_start.values().all(|&part| part < length));
                }
                let used: u64 = taken.iter().map(|it| it.end - it.start).sum();
                assert_eq!(free.total + used, SIZE);
            }
            taken.into_iter().for_each(|range| free.give_back(range));
            assert_eq!(free.take(SIZE), Some(0..SIZE), "seed {seed}");
        }
    }
}
