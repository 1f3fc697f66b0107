// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions.

use crate::{
    adapter::Adapter,
    commands::{CreateMr, ModifyMr},
    common::{
        abi::{self, cnuas_create_mr, cnuas_fast_reg_segment},
        adapter_handle::AdapterHandle,
        dma::DmaBuffer,
        error::not_supported,
        loan::{Lend, Loan},
        page_list::PageList,
        ring::Memory,
    },
    dm::Dm,
    key::{self, Key},
    numbers::Owner,
    paging::{OnDemandMemory, OnDemandRegion, Paging, RegionEntry},
    pd::Pd,
    rdma::{
        device::Device,
        dma_buf::Import,
        mr::{Access, FastRegistration, Keys, Operations, Range, Source},
        umem::Umem,
    },
};
use kernel::{bits::genmask_u64, dma::DmaAddress, prelude::*, sync::Arc};

/// The page sizes that a page list can have: a bit for each power of two from 4 KiB to 1 GiB.
pub(crate) const PAGE_SIZES: u64 = genmask_u64(12..=30);
/// The rights that the device knows.
const ACCESS: u32 = abi::CNUAS_ACCESS_LOCAL_WRITE
    | abi::CNUAS_ACCESS_REMOTE_WRITE
    | abi::CNUAS_ACCESS_REMOTE_READ
    | abi::CNUAS_ACCESS_REMOTE_ATOMIC
    | abi::CNUAS_ACCESS_MW_BIND
    | abi::CNUAS_ACCESS_ZERO_BASED
    | abi::CNUAS_ACCESS_FLUSH_GLOBAL;

pub(crate) enum Mr {
    /// The DMA key, which the device always has.
    AllMemory,
    User {
        /// It comes before `key`, so that it is gone before the key can be given out again.
        listing: Listing,
        key: Key,
        access: Access,
        range: Range,
        /// Whether the pages were pinned for writing.
        writable: bool,
    },
    /// `key` is the value of the key in `import`, which the exporter may revoke at any time.
    DmaBuf { key: u32, import: Import<Key> },
    /// The core keeps the block of device memory until the region is gone.
    Device { key: Key },
    /// `table` has room for the addresses of `capacity` pages.
    Fast {
        key: Key,
        table: DmaBuffer,
        table_address: DmaAddress,
        capacity: u32,
    },
}

/// Takes a region off the list of those that are paged on demand, when it is dropped.
pub(crate) struct Listing {
    paging: Arc<Paging>,
    key: u32,
}

impl Listing {
    /// Prepares the entry of a region, which needs one only if it has such `memory`.
    fn entry(
        pd: &Pd,
        access: Access,
        memory: Option<Arc<OnDemandMemory>>,
    ) -> Result<Option<RegionEntry>> {
        let region = memory.map(|memory| OnDemandRegion {
            pd: pd.number(),
            access,
            memory,
        });
        region.map(RegionEntry::new).transpose()
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.paging.set_region(self.key, None);
    }
}

/// A program's memory, ready for a command to name it.
struct Translation<'a> {
    range: Range,
    /// The pages or the page table, and the offset of the region in the first page. An empty region
    /// has none.
    pages: Option<(PageList<'a, AdapterHandle>, u64)>,
    on_demand: Option<Arc<OnDemandMemory>>,
}

impl<'a> Translation<'a> {
    /// Pins or mirrors a range of the current process.
    fn of_process(device: &'a Device<Adapter>, range: Range, access: Access) -> Result<Self> {
        check(range)?;
        if range.length == 0 {
            return Ok(Self {
                range,
                pages: None,
                on_demand: None,
            });
        }
        if access.is_on_demand() {
            let memory = OnDemandMemory::new(device, range)?;
            let root = PageList::load(&*device.data().hardware, &memory)?;
            return Ok(Self {
                range: memory.range,
                pages: Some((root, memory.offset())),
                on_demand: Some(memory),
            });
        }
        let umem = Umem::pin(device, range.address, range.length, access, PAGE_SIZES)?;
        Self::load(device.data(), range, &Arc::new(umem, GFP_KERNEL)?)
    }

    fn load(adapter: &'a Adapter, range: Range, umem: &Arc<Umem>) -> Result<Self> {
        let pages = Some((PageList::load(&*adapter.hardware, umem)?, umem.offset()));
        Ok(Self {
            range,
            pages,
            on_demand: None,
        })
    }
}

fn check(range: Range) -> Result {
    range.iova.checked_add(range.length).map(drop).ok_or(EINVAL)
}

/// Describes a region for `CREATE_MR` or `MODIFY_MR`, and adds its memory to `loan`.
fn describe(
    key: u32,
    pd: &Pd,
    access: Access,
    memory: Option<Translation<'_>>,
    loan: &mut Loan,
) -> cnuas_create_mr {
    let mut region = cnuas_create_mr {
        key,
        pd: pd.number(),
        access: access.bits() & ACCESS,
        ..Default::default()
    };
    if let Some(Translation {
        range,
        pages,
        on_demand,
    }) = memory
    {
        region.kind = on_demand.map_or(abi::CNUAS_MR_PINNED, |_| abi::CNUAS_MR_ON_DEMAND);
        (region.list, region.offset) =
            pages.map_or((0, 0), |(list, offset)| (list.lend(loan), offset));
        (region.iova, region.length) = (range.iova, range.length);
    }
    region
}

/// Fails if `access` has a flag that neither the device knows nor `also` has.
fn supported(access: Access, also: u32) -> Result<Access> {
    (access.bits() & !(ACCESS | also) == 0)
        .then_some(access)
        .ok_or_else(not_supported)
}

/// The segment that follows the header of a fast registration request. The device checks its
/// values.
pub(crate) fn segment(
    registration: &FastRegistration<'_, Adapter>,
) -> Result<cnuas_fast_reg_segment> {
    let Mr::Fast { table_address, .. } = registration.region else {
        return Err(EINVAL);
    };
    if !registration.page_size.is_power_of_two() {
        return Err(EINVAL);
    }
    Ok(cnuas_fast_reg_segment {
        pages: *table_address,
        length: registration.length,
        offset: registration.iova as u32 & (registration.page_size - 1),
        count: registration.pages,
        page_shift: registration.page_size.trailing_zeros(),
        access: supported(registration.access, 0)?.bits(),
    })
}

impl Operations<Adapter> for Mr {
    fn register(device: &Device<Adapter>, pd: &Pd, range: Range, access: Access) -> Result<Self> {
        let (adapter, access) = (
            device.data(),
            supported(access, abi::CNUAS_ACCESS_ON_DEMAND)?,
        );
        let create = |memory| {
            Key::new(adapter, Owner::User, |key, loan| {
                CreateMr(describe(key, pd, access, Some(memory), loan))
            })
        };
        // An empty dma-buf range is not skipped: programs test for dma-buf support by registering
        // zero bytes of a bad descriptor, and expect `EBADF`.
        if let Source::DmaBuf { fd } = range.source {
            check(range)?;
            supported(access, 0)?;
            let import = Import::new(device, fd, range, access, PAGE_SIZES, |umem| {
                create(Translation::load(adapter, range, umem)?)
            })?;
            let key = import.with(|key| key.get());
            return Ok(Self::DmaBuf { key, import });
        }
        let memory = Translation::of_process(device, range, access)?;
        let entry = Listing::entry(pd, access, memory.on_demand.clone())?;
        let key = create(memory)?;
        adapter.paging.set_region(key.get(), entry);
        Ok(Self::User {
            listing: Listing {
                paging: adapter.paging.clone(),
                key: key.get(),
            },
            key,
            access,
            range,
            writable: access.may_write(),
        })
    }

    fn over_device_memory(
        device: &Device<Adapter>,
        pd: &Pd,
        block: &Dm,
        bytes: core::ops::Range<u64>,
        access: Access,
    ) -> Result<Self> {
        let access = supported(access, 0)?;
        let key = Key::new(device.data(), Owner::User, |key, loan| {
            CreateMr(cnuas_create_mr {
                kind: abi::CNUAS_MR_DEVICE_MEMORY,
                dm: block.number(),
                offset: bytes.start,
                length: bytes.end - bytes.start,
                ..describe(key, pd, access, None, loan)
            })
        })?;
        Ok(Self::Device { key })
    }

    fn all_memory(_: &Device<Adapter>, _: &Pd, access: Access) -> Result<Self> {
        // The device never lets a peer use the DMA key.
        if access.bits() & !abi::CNUAS_ACCESS_LOCAL_WRITE != 0 {
            return Err(not_supported());
        }
        Ok(Self::AllMemory)
    }

    fn for_fast_registration(device: &Device<Adapter>, pd: &Pd, capacity: u32) -> Result<Self> {
        let adapter = device.data();
        if capacity > adapter.info.max_fast_reg_pages {
            return Err(EINVAL);
        }
        let bytes = capacity as usize * size_of::<u64>();
        let table = DmaBuffer::contiguous(device.parent(), bytes)?;
        let mut table_address = 0;
        // Work requests name the table later, and the device may read it as long as the key exists.
        let key = Key::new(adapter, Owner::Kernel, |key, loan| {
            table_address = table.lend(loan);
            key::blank(key, pd, abi::CNUAS_KEY_FAST_REGION)
        })?;
        Ok(Self::Fast {
            key,
            table,
            table_address,
            capacity,
        })
    }

    fn keys(&self) -> Keys {
        let key = match self {
            Self::AllMemory => abi::CNUAS_DMA_KEY,
            Self::User { key, .. } | Self::Device { key } | Self::Fast { key, .. } => key.get(),
            Self::DmaBuf { key, .. } => *key,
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
        new_range: Option<Range>,
        new_access: Option<Access>,
    ) -> Result {
        // A dma-buf could not be pinned again, because its descriptor may refer to another file by
        // now.
        if matches!(self, Self::DmaBuf { .. }) {
            return Err(not_supported());
        }
        let Self::User {
            key,
            access,
            range,
            writable,
            listing,
        } = self
        else {
            return Err(EINVAL);
        };
        let new_access = supported(new_access.unwrap_or(*access), abi::CNUAS_ACCESS_ON_DEMAND)?;
        // Adding write access means pinning again, since the program may have no right to write to
        // pages that were pinned for reading.
        let upgrades = new_access.may_write() && !*writable;
        let changes_kind = new_access.is_on_demand() != access.is_on_demand();
        let new_range = new_range.or((upgrades || changes_kind).then_some(*range));
        let translate = |range| Translation::of_process(device, range, new_access);
        let memory = new_range.map(translate).transpose()?;
        let on_demand = match &memory {
            Some(memory) => memory.on_demand.clone(),
            None => listing
                .paging
                .region(listing.key)
                .map(|region| region.memory),
        };
        let entry = Listing::entry(pd, new_access, on_demand)?;
        key.modify(|key, loan| {
            ModifyMr(abi::cnuas_modify_mr {
                flags: new_range.map_or(0, |_| abi::CNUAS_MR_TRANSLATION),
                reserved: 0,
                region: describe(key, pd, new_access, memory, loan),
            })
        })?;
        listing.paging.set_region(listing.key, entry);
        *access = new_access;
        if let Some(new_range) = new_range {
            (*range, *writable) = (new_range, new_access.may_write());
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

    fn deregister(&mut self, device: &Device<Adapter>) -> Result {
        match self {
            Self::User { key, .. } => key.destroy(device.data()),
            Self::DmaBuf { import, .. } => import.with(|key| key.destroy(device.data())),
            Self::AllMemory | Self::Device { .. } | Self::Fast { .. } => Ok(()),
        }
    }
}
