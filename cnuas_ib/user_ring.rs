// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Rings in a program's memory. The kernel pins them for the device, and never looks inside.

use crate::{
    adapter::Adapter,
    common::{abi, adapter_handle::AdapterHandle, page_list::PageList, ring::Geometry},
    rdma::{device::Device, mr::Access, umem::Umem},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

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

    /// Pins the ring's pages, and loads them into a page list.
    pub(crate) fn pin<'a>(
        &self,
        device: &'a Device<Adapter>,
    ) -> Result<PageList<'a, AdapterHandle>> {
        let length = self.geometry.bytes() as u64;
        // Only small pages will do. A ring must start where its page list does, and a larger page
        // could start before the ring.
        let page_sizes = PAGE_SIZE as u64;
        let memory = Umem::pin(
            device,
            self.address,
            length,
            Access::LOCAL_WRITE,
            page_sizes,
        )?;
        PageList::load(&*device.data().hardware, &Arc::new(memory, GFP_KERNEL)?)
    }
}
