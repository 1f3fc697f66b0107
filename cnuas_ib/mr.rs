// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions.

use crate::{
    adapter::Adapter,
    common::{
        abi,
        command::{object, Channel, CreateMr, DestroyMr},
        error::EOPNOTSUPP,
        page_list::PageList,
    },
    numbers::{Number, Owner},
    pd::Pd,
    rdma::{
        device::Device,
        mr::{Access, Keys, Operations, Range},
        umem::Umem,
    },
};
use kernel::{bits::genmask_u64, prelude::*, sync::Arc};

/// Index zero is the DMA key's.
pub(crate) const FIRST_INDEX: u32 = 1;
/// A page list has pages of any one size from 4 KiB to 1 GiB.
pub(crate) const PAGE_SIZES: u64 = genmask_u64(12..=30);
/// The rights that the device knows. Programs ask for the atomic one whether they use it or not.
pub(crate) const ACCESS: u32 = abi::CNUAS_ACCESS_LOCAL_WRITE
    | abi::CNUAS_ACCESS_REMOTE_WRITE
    | abi::CNUAS_ACCESS_REMOTE_READ
    | abi::CNUAS_ACCESS_REMOTE_ATOMIC;

pub(crate) enum Mr {
    /// The DMA key, which the device always has.
    AllMemory,
    User(Region),
}

/// A region in the device's key table.
pub(crate) struct Region {
    adapter: Arc<Adapter>,
    key: u32,
    _index: Number,
    /// A region of no bytes pins nothing.
    _memory: Option<Umem>,
}

impl Operations<Adapter> for Mr {
    fn register(device: &Device<Adapter>, pd: &Pd, range: Range, access: Access) -> Result<Self> {
        let adapter = device.data();
        if access.bits() & !ACCESS != 0 {
            return Err(EOPNOTSUPP);
        }
        if range.length > adapter.max_mr_size() || range.iova.checked_add(range.length).is_none() {
            return Err(EINVAL);
        }

        let index = adapter.mrs.allocate(Owner::User, ())?;
        // Each use of an index has another tag, so the last region's key does not fit this one.
        let tag = index.cookie() as u8;
        let key = (index.get() << abi::CNUAS_KEY_TAG_BITS) | u32::from(tag);

        let pin = || Umem::pin(device, range.address, range.length, access);
        let mut memory = (range.length != 0).then(pin).transpose()?;
        let (offset, list) = match &mut memory {
            Some(memory) => {
                let pages = memory.pages(PAGE_SIZES)?;
                (
                    pages.offset,
                    PageList::load(&adapter.link, pages.shift, pages)?.into_number(),
                )
            }
            None => (0, 0),
        };
        adapter.link.run(CreateMr(abi::cnuas_create_mr {
            key,
            pd: pd.number(),
            access: access.bits(),
            list,
            offset,
            iova: range.iova,
            length: range.length,
        }))?;
        Ok(Self::User(Region {
            adapter: adapter.clone(),
            key,
            _index: index,
            _memory: memory,
        }))
    }

    fn all_memory(_: &Device<Adapter>, _: &Pd, access: Access) -> Result<Self> {
        // The device never lets a peer use the DMA key.
        if access.bits() & !abi::CNUAS_ACCESS_LOCAL_WRITE != 0 {
            return Err(EOPNOTSUPP);
        }
        Ok(Self::AllMemory)
    }

    fn keys(&self) -> Keys {
        let key = match self {
            Self::AllMemory => abi::CNUAS_DMA_KEY,
            Self::User(region) => region.key,
        };
        Keys {
            lkey: key,
            rkey: key,
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.adapter.link.tear_down(DestroyMr(object(self.key)));
    }
}
