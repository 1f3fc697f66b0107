// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions.

use crate::{
    adapter::Adapter,
    common::{
        abi::{self, cnuas_create_mr, cnuas_fast_reg_segment},
        command::{Channel, CreateMr, ModifyMr},
        dma::DmaBuffer,
        error::EOPNOTSUPP,
        link::Link,
        page_list::PageList,
        ring::Memory,
    },
    key::Key,
    numbers::Owner,
    pd::Pd,
    rdma::{
        device::Device,
        mr::{Access, FastRegistration, Keys, Operations, Range, Source},
        umem::Umem,
    },
};
use kernel::{bits::genmask_u64, prelude::*};

/// A page list has pages of any one size from 4 KiB to 1 GiB.
pub(crate) const PAGE_SIZES: u64 = genmask_u64(12..=30);
/// The rights that the device knows.
const ACCESS: u32 = abi::CNUAS_ACCESS_LOCAL_WRITE
    | abi::CNUAS_ACCESS_REMOTE_WRITE
    | abi::CNUAS_ACCESS_REMOTE_READ
    | abi::CNUAS_ACCESS_REMOTE_ATOMIC
    | abi::CNUAS_ACCESS_MW_BIND
    | abi::CNUAS_ACCESS_ZERO_BASED
    | abi::CNUAS_ACCESS_FLUSH_GLOBAL;

/// In each variant the key comes first, so that it goes before the memory.
pub(crate) enum Mr {
    /// The DMA key, which the device always has.
    AllMemory,
    User {
        key: Key,
        access: Access,
        memory: Pinned,
    },
    /// `table` has room for the addresses of `capacity` pages.
    Fast {
        key: Key,
        table: DmaBuffer,
        capacity: u32,
    },
}

/// A program's memory behind a region.
pub(crate) struct Pinned {
    range: Range,
    writable: bool,
    /// A region of no bytes pins nothing.
    _pages: Option<Umem>,
}

/// Tells the device where a region's memory is.
struct Translation<'a> {
    range: Range,
    list: PageList<'a, Link>,
    offset: u64,
}

impl Pinned {
    fn new(
        device: &Device<Adapter>,
        range: Range,
        access: Access,
    ) -> Result<(Self, Translation<'_>)> {
        let adapter = device.data();
        if range.length > adapter.max_mr_size() || range.iova.checked_add(range.length).is_none() {
            return Err(EINVAL);
        }
        // Programs probe for dma-buf support with no bytes of a bad descriptor, and expect `EBADF`.
        let pins = range.length != 0 || range.source != Source::Process;
        let pin = || Umem::pin(device, range.source, range.address, range.length, access);
        let mut umem = pins.then(pin).transpose()?;
        let pages = umem
            .as_mut()
            .map(|umem| umem.pages(PAGE_SIZES))
            .transpose()?;
        let (shift, offset) = pages
            .as_ref()
            .map_or((0, 0), |pages| (pages.shift, pages.offset));
        let list = PageList::load(&adapter.link, shift, pages.into_iter().flatten())?;
        let pinned = Self {
            range,
            writable: access.may_write(),
            _pages: umem,
        };
        Ok((
            pinned,
            Translation {
                range,
                list,
                offset,
            },
        ))
    }
}

/// What a command that is about to run says of a region.
fn describe(key: u32, pd: &Pd, access: Access, memory: Option<Translation<'_>>) -> cnuas_create_mr {
    let mut region = cnuas_create_mr {
        key,
        pd: pd.number(),
        access: access.bits(),
        ..Default::default()
    };
    if let Some(Translation {
        range,
        list,
        offset,
    }) = memory
    {
        (region.list, region.offset) = (list.into_number(), offset);
        (region.iova, region.length) = (range.iova, range.length);
    }
    region
}

fn supported(access: Access) -> Result<Access> {
    (access.bits() & !ACCESS == 0)
        .then_some(access)
        .ok_or(EOPNOTSUPP)
}

/// What follows the work request for `registration`. The device checks its values.
pub(crate) fn segment(
    registration: &FastRegistration<'_, Adapter>,
) -> Result<cnuas_fast_reg_segment> {
    let Mr::Fast { table, .. } = registration.region else {
        return Err(EINVAL);
    };
    if !registration.page_size.is_power_of_two() {
        return Err(EINVAL);
    }
    Ok(cnuas_fast_reg_segment {
        pages: table.addresses().next().ok_or(EINVAL)?,
        length: registration.length,
        offset: registration.iova as u32 & (registration.page_size - 1),
        count: registration.pages,
        page_shift: registration.page_size.trailing_zeros(),
        access: supported(registration.access)?.bits(),
    })
}

impl Operations<Adapter> for Mr {
    fn register(device: &Device<Adapter>, pd: &Pd, range: Range, access: Access) -> Result<Self> {
        let adapter = device.data();
        let (memory, translation) = Pinned::new(device, range, supported(access)?)?;
        let key = Key::new(adapter, Owner::User, |key| {
            adapter
                .link
                .run(CreateMr(describe(key, pd, access, Some(translation))))
        })?;
        Ok(Self::User {
            key,
            access,
            memory,
        })
    }

    fn all_memory(_: &Device<Adapter>, _: &Pd, access: Access) -> Result<Self> {
        // The device never lets a peer use the DMA key.
        if access.bits() & !abi::CNUAS_ACCESS_LOCAL_WRITE != 0 {
            return Err(EOPNOTSUPP);
        }
        Ok(Self::AllMemory)
    }

    fn for_fast_registration(device: &Device<Adapter>, pd: &Pd, capacity: u32) -> Result<Self> {
        let adapter = device.data();
        if capacity > adapter.info.max_fast_reg_pages {
            return Err(EINVAL);
        }
        let bytes = capacity as usize * size_of::<u64>();
        let table = DmaBuffer::contiguous(adapter.link.device(), bytes)?;
        let key = Key::blank(adapter, Owner::Kernel, pd, abi::CNUAS_KEY_FAST_REGION)?;
        Ok(Self::Fast {
            key,
            table,
            capacity,
        })
    }

    fn keys(&self) -> Keys {
        let key = match self {
            Self::AllMemory => abi::CNUAS_DMA_KEY,
            Self::User { key, .. } | Self::Fast { key, .. } => key.get(),
        };
        Keys {
            lkey: key,
            rkey: key,
        }
    }

    fn reregister(
        &mut self,
        device: &Device<Adapter>,
        pd: &Pd,
        range: Option<Range>,
        new_access: Option<Access>,
    ) -> Result {
        let Self::User {
            key,
            access,
            memory,
        } = self
        else {
            return Err(EINVAL);
        };
        // Its descriptor may name something else by now.
        if memory.range.source != Source::Process {
            return Err(EOPNOTSUPP);
        }
        let new_access = supported(new_access.unwrap_or(*access))?;
        // Pages that were pinned for reading may be ones that the program has no right to write.
        let upgrades = new_access.may_write() && !memory.writable;
        let range = range.or(upgrades.then_some(memory.range));
        let pin = |range| Pinned::new(device, range, new_access);
        let (new_memory, translation) = range.map(pin).transpose()?.unzip();
        device.data().link.run(ModifyMr(abi::cnuas_modify_mr {
            flags: range.map_or(0, |_| abi::CNUAS_MR_TRANSLATION),
            reserved: 0,
            region: describe(key.get(), pd, new_access, translation),
        }))?;
        *access = new_access;
        if let Some(new_memory) = new_memory {
            *memory = new_memory;
        }
        Ok(())
    }

    fn set_page(&mut self, index: u32, address: u64) -> Result {
        let Self::Fast {
            table, capacity, ..
        } = self
        else {
            return Err(EINVAL);
        };
        if index >= *capacity {
            return Err(ENOMEM);
        }
        table.write(index as usize * size_of::<u64>(), &address);
        Ok(())
    }

    fn deregister(&mut self) -> Result {
        match self {
            Self::User { key, .. } => key.destroy(),
            Self::AllMemory | Self::Fast { .. } => Ok(()),
        }
    }
}
