// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Page lists: scattered guest memory that reads and writes as one range.

use crate::bus::{Bus, BusError, BusResult};
use crate::command_queue::run;
use crate::status::{require, reserved, CommandError, Result};
use cnuas_uapi::abi::{cnuas_load_pages, cnuas_object};
use cnuas_uapi::Plain;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;
use zerocopy::IntoBytes;

/// A list of guest pages. All have the same size, and each is aligned to that size.
pub struct PageList {
    addresses: Vec<u64>,
    shift: u32,
    total: PageCounter,
}

/// Counts the pages in all of one function's lists. Clones share the count.
#[derive(Clone, Default)]
pub struct PageCounter(Arc<AtomicUsize>);

impl PageCounter {
    /// The number of pages.
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl PageList {
    /// Starts an empty list of pages of `1 << shift` bytes.
    pub fn new(shift: u32, total: &PageCounter) -> Result<Self> {
        require((12..=30).contains(&shift))?;
        Ok(Self {
            addresses: Vec::new(),
            shift,
            total: total.clone(),
        })
    }

    /// The size of each page in bytes.
    #[inline]
    pub fn page_size(&self) -> u64 {
        1 << self.shift
    }

    /// The length of the range in bytes.
    pub fn size(&self) -> u64 {
        (self.addresses.len() as u64) << self.shift
    }

    /// The bus address of the byte at `offset`.
    #[inline]
    pub fn address(&self, offset: u64) -> BusResult<u64> {
        let index = usize::try_from(offset >> self.shift).map_err(|_| BusError)?;
        let page = self.addresses.get(index).ok_or(BusError)?;
        Ok(page | (offset & (self.page_size() - 1)))
    }

    /// Fills `data` with the bytes from `offset` on.
    #[inline]
    pub fn read(&self, bus: &impl Bus, offset: u64, data: &mut [u8]) -> BusResult {
        self.for_each_piece(offset, data.len(), |address, piece| {
            bus.read(address, data.get_mut(piece).ok_or(BusError)?)
        })
    }

    /// Writes the pages in order, so the last bytes become visible last.
    #[inline]
    pub fn write(&self, bus: &impl Bus, offset: u64, data: &[u8]) -> BusResult {
        self.for_each_piece(offset, data.len(), |address, piece| {
            bus.write(address, data.get(piece).ok_or(BusError)?)
        })
    }

    /// Copies out a structure, which the caller then checks.
    #[inline]
    pub fn fetch<T: Plain>(&self, bus: &impl Bus, offset: u64) -> BusResult<T> {
        let mut value = T::new_zeroed();
        self.read(bus, offset, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Splits the `length` bytes at `offset` at the page boundaries. Calls `access` for each piece,
    /// with its bus address and its position within `0..length`.
    #[inline]
    pub fn for_each_piece<E: From<BusError>>(
        &self,
        offset: u64,
        length: usize,
        mut access: impl FnMut(u64, Range<usize>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut done = 0;
        while done < length {
            let address = self.address(offset.checked_add(done as u64).ok_or(BusError)?)?;
            let room = self.page_size() - (address & (self.page_size() - 1));
            let end = length.min(done + usize::try_from(room).map_err(|_| BusError)?);
            access(address, done..end)?;
            done = end;
        }
        Ok(())
    }

    /// The bus address of the byte at `offset`, and how many of the `length` bytes from there on
    /// are contiguous on the bus.
    pub fn contiguous(&self, offset: u64, length: u64) -> BusResult<(u64, u64)> {
        let start = self.address(offset)?;
        let mut run = self.page_size() - (start & (self.page_size() - 1));
        while run < length && self.address(offset + run).ok() == start.checked_add(run) {
            run += self.page_size();
        }
        Ok((start, run.min(length)))
    }

    /// Adds pages, unless the function's lists would then hold more than `limit` pages together.
    pub fn append(&mut self, addresses: &[u64], limit: usize) -> Result {
        require(
            addresses
                .iter()
                .all(|address| address % self.page_size() == 0),
        )?;
        if self.total.get() + addresses.len() > limit {
            return Err(CommandError::NoResources);
        }
        self.total.0.fetch_add(addresses.len(), Relaxed);
        // The limit counts pages and not the vector's capacity. So grow by an eighth, and not by
        // doubling, to keep the memory close to what is counted.
        if self.addresses.spare_capacity_mut().len() < addresses.len() {
            let spare = self.addresses.len() / 8;
            self.addresses.reserve_exact(addresses.len().max(spare));
        }
        self.addresses.extend(addresses);
        Ok(())
    }
}

impl Drop for PageList {
    fn drop(&mut self) {
        self.total.0.fetch_sub(self.addresses.len(), Relaxed);
    }
}

/// The lists that the driver has loaded and no object has taken yet.
pub struct LoadedPageLists {
    lists: BTreeMap<u32, PageList>,
    last_number: u32,
    max_lists: usize,
    max_pages: usize,
}

impl LoadedPageLists {
    /// Allows `max_lists` lists to wait here. Loading fails once all of the function's lists,
    /// including those that objects have taken, would hold more than `max_pages` pages.
    pub fn new(max_lists: usize, max_pages: usize) -> Self {
        Self {
            lists: BTreeMap::new(),
            last_number: 0,
            max_lists,
            max_pages,
        }
    }

    /// The number of lists that no object has taken yet.
    pub fn count(&self) -> usize {
        self.lists.len()
    }

    /// Runs `LOAD_PAGES`, given the bytes of its request, and returns those of its reply.
    pub fn run_load(&mut self, request: &[u8], total: &PageCounter) -> Result<Vec<u8>> {
        let (header, addresses) =
            request.split_at(request.len().min(size_of::<cnuas_load_pages>()));
        run(header, |header| {
            Ok(cnuas_object {
                number: self.load(&header, addresses, total)?,
                reserved: 0,
            })
        })
    }

    /// Loads pages, and returns the list's number. `addresses` is what follows the request.
    pub fn load(
        &mut self,
        request: &cnuas_load_pages,
        addresses: &[u8],
        total: &PageCounter,
    ) -> Result<u32> {
        let (number, mut list) = match request.list {
            0 => (
                self.free_number()?,
                PageList::new(request.page_shift, total)?,
            ),
            number => (
                number,
                self.lists.remove(&number).ok_or(CommandError::NoObject)?,
            ),
        };
        reserved(&request.reserved)?;
        require(request.page_shift == list.shift && request.count != 0)?;
        let (addresses, excess) = addresses
            .split_at_checked(request.count as usize * size_of::<u64>())
            .ok_or(CommandError::Invalid)?;
        reserved(excess)?;
        let mut aligned = vec![0u64; request.count as usize];
        aligned.as_mut_bytes().copy_from_slice(addresses);
        list.append(&aligned, self.max_pages)?;
        self.lists.insert(number, list);
        Ok(number)
    }

    /// Removes a list, for the object that will own it. A command must take all the lists that it
    /// names before any other check, so that none is left behind if the command fails.
    pub fn take(&mut self, number: u32) -> Result<PageList> {
        let mut list = self.lists.remove(&number).ok_or(CommandError::NoObject)?;
        list.addresses.shrink_to_fit();
        Ok(list)
    }

    fn free_number(&mut self) -> Result<u32> {
        if self.lists.len() >= self.max_lists {
            return Err(CommandError::NoResources);
        }
        loop {
            self.last_number = self.last_number.checked_add(1).unwrap_or(1);
            if !self.lists.contains_key(&self.last_number) {
                return Ok(self.last_number);
            }
        }
    }
}
