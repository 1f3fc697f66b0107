// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rings in a program's memory. The kernel pins them for the device, and never looks inside.

use crate::{
    adapter::Adapter,
    common::{abi, link::Link, page_list::PageList, ring::Geometry},
    rdma::{
        device::Device,
        mr::{Access, Source},
        umem::Umem,
    },
};
use kernel::{page::PAGE_SIZE, prelude::*};

/// A ring whose place and shape have been checked.
pub(crate) struct UserRing {
    address: u64,
    pub(crate) geometry: Geometry,
}

impl UserRing {
    /// Checks that `ring` is well formed, with at most `max_entries` that each hold a `T`.
    pub(crate) fn check<T>(ring: &abi::cnuas_user_ring, max_entries: u32) -> Result<Self> {
        let geometry = Geometry::new(ring.entries, ring.entry_size).ok_or(EINVAL)?;
        let aligned = ring.address % PAGE_SIZE as u64 == 0;
        if !aligned || geometry.entries() > max_entries || !geometry.holds::<T>() {
            return Err(EINVAL);
        }
        Ok(Self {
            address: ring.address,
            geometry,
        })
    }

    /// Pins the ring, and shows the device its pages.
    pub(crate) fn pin<'a>(
        &self,
        device: &'a Device<Adapter>,
    ) -> Result<(Umem, PageList<'a, Link>)> {
        let length = self.geometry.bytes() as u64;
        let mut memory = Umem::pin(
            device,
            Source::Process,
            self.address,
            length,
            Access::LOCAL_WRITE,
        )?;
        // A ring starts where its list does, which larger pages would not promise.
        let pages = memory.pages(PAGE_SIZE as u64)?;
        let list = PageList::load(&device.data().link, pages.shift, pages)?;
        Ok((memory, list))
    }
}
