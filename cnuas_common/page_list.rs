// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lists of pages in the device, which back rings, regions and tables.

use super::{
    abi,
    command::{object, Channel, DropPages},
    dma::DmaBuffer,
    ring::Geometry,
    Plain,
};
use kernel::prelude::*;

/// A page list that no object has taken over yet. Dropping it drops the device's list.
pub struct PageList<'a, C: Channel> {
    channel: &'a C,
    /// Zero while the device has no list.
    number: u32,
}

impl<'a, C: Channel> PageList<'a, C> {
    /// Loads pages of `1 << page_shift` bytes, by bus address. No pages make the list zero.
    pub fn load(
        channel: &'a C,
        page_shift: u32,
        addresses: impl IntoIterator<Item = u64>,
    ) -> Result<Self> {
        const HEADER: usize = size_of::<abi::cnuas_load_pages>();
        const ADDRESS: usize = size_of::<u64>();
        const MOST: usize = abi::CNUAS_MAX_LOAD_PAGES as usize;

        let mut list = Self { channel, number: 0 };
        let mut addresses = addresses.into_iter().peekable();
        let room = addresses.size_hint().1.map_or(MOST, |all| all.min(MOST));
        let mut request = KVVec::from_elem(0, HEADER + room * ADDRESS, GFP_KERNEL)?;
        while addresses.peek().is_some() {
            let mut count = 0;
            for (slot, address) in request[HEADER..]
                .chunks_exact_mut(ADDRESS)
                .zip(&mut addresses)
            {
                slot.copy_from_slice(address.as_bytes());
                count += 1;
            }
            let header = abi::cnuas_load_pages {
                // If the command fails, the device drops the list itself.
                list: core::mem::take(&mut list.number),
                page_shift,
                count,
                reserved: 0,
            };
            request[..HEADER].copy_from_slice(header.as_bytes());
            let mut reply = object(0);
            let request = &request[..HEADER + count as usize * ADDRESS];
            channel.execute(abi::CNUAS_CMD_LOAD_PAGES, request, reply.as_bytes_mut())?;
            list.number = reply.number;
        }
        Ok(list)
    }

    /// Loads the pages of `buffer`.
    pub fn of(channel: &'a C, buffer: &DmaBuffer) -> Result<Self> {
        Self::load(channel, buffer.page_shift(), buffer.addresses())
    }

    /// The list's number, for a command that is about to run and so to consume it.
    pub fn into_number(mut self) -> u32 {
        core::mem::take(&mut self.number)
    }

    /// Like [`PageList::into_number`], for a list that holds a ring.
    pub fn into_ring(self, geometry: Geometry) -> abi::cnuas_ring {
        abi::cnuas_ring {
            list: self.into_number(),
            entries: geometry.entries(),
            entry_size: geometry.entry_size(),
            reserved: 0,
        }
    }
}

impl<C: Channel> Drop for PageList<'_, C> {
    fn drop(&mut self) {
        if self.number != 0 {
            self.channel.tear_down(DropPages(object(self.number)));
        }
    }
}
