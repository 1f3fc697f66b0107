// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Page lists, through which the device learns the addresses of rings, regions and tables.

use super::{
    abi::{self, cnuas_object, CNUAS_CMD_DROP_PAGES},
    command::{commands, object, Channel},
    dma::{DmaBuffer, DmaPages},
    loan::{Lend, Loan},
    ring::Geometry,
};
use kernel::{prelude::*, sync::Arc, transmute::AsBytes};

// `LOAD_PAGES` has no fixed length, so `PageList::load` builds that command itself.
commands! {
    CNUAS_CMD_DROP_PAGES: DropPages(cnuas_object);
}

/// A page list in the device that no object has taken over yet. Dropping it runs `DROP_PAGES`.
pub(crate) struct PageList<'a, C: Channel> {
    channel: &'a C,
    /// Zero while the device has no list.
    number: u32,
    pages: Arc<dyn Send + Sync>,
}

impl<'a, C: Channel> PageList<'a, C> {
    /// Gives the device the addresses of `pages`. If there are none, the list's number is zero.
    pub(crate) fn load(channel: &'a C, pages: &Arc<impl DmaPages>) -> Result<Self> {
        const HEADER: usize = size_of::<abi::cnuas_load_pages>();
        const ADDRESS: usize = size_of::<u64>();
        const MOST: usize = abi::CNUAS_MAX_LOAD_PAGES as usize;

        let mut list = Self {
            channel,
            number: 0,
            pages: pages.clone(),
        };
        // SAFETY: The list keeps the pages until the device has dropped it, or a loan has them.
        let mut addresses = unsafe { pages.addresses() }.peekable();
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
                page_shift: pages.page_shift(),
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
    pub(crate) fn of(channel: &'a C, buffer: &DmaBuffer) -> Result<Self> {
        Self::load(channel, buffer.pages())
    }

    /// Like [`Lend::lend`], for a list that holds a ring of the given shape.
    pub(crate) fn lend_ring(self, geometry: Geometry, loan: &mut Loan) -> abi::cnuas_ring {
        abi::cnuas_ring {
            list: self.lend(loan),
            entries: geometry.entries(),
            entry_size: geometry.entry_size(),
            reserved: 0,
        }
    }
}

/// A list is named by its number. The command consumes the list, whether or not it succeeds.
impl<C: Channel> Lend for PageList<'_, C> {
    type Name = u32;

    fn lend(mut self, loan: &mut Loan) -> u32 {
        if !loan.keep(self.pages.clone()) {
            return 0;
        }
        core::mem::take(&mut self.number)
    }
}

impl<C: Channel> Drop for PageList<'_, C> {
    fn drop(&mut self) {
        if self.number != 0 {
            self.channel.tear_down(DropPages(object(self.number)));
        }
    }
}
