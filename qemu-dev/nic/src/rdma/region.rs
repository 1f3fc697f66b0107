// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions.

use crate::pages::PageList;
use crate::status::{require, Refusal, Result};
use crate::{limits, Bus, Nic};
use cnuas_transport::{Access, Pd, Region};
use cnuas_uapi::abi::{self, cnuas_create_mr};
use cnuas_wire::Key;

// The transport numbers the rights as the verbs do, and so as ABI 1 does.
const _: () = assert!(
    Access::LOCAL_WRITE.bits() == abi::CNUAS_ACCESS_LOCAL_WRITE
        && Access::REMOTE_WRITE.bits() == abi::CNUAS_ACCESS_REMOTE_WRITE
        && Access::REMOTE_READ.bits() == abi::CNUAS_ACCESS_REMOTE_READ
        && Access::REMOTE_ATOMIC.bits() == abi::CNUAS_ACCESS_REMOTE_ATOMIC
);

pub fn decode_access(bits: u32) -> Result<Access> {
    Access::from_bits(bits).ok_or(Refusal::Unsupported)
}

pub fn decode_pd(pd: u32) -> Result<Pd> {
    require(pd < limits::PDS).map(|()| Pd(pd))
}

/// The memory behind a region. One of no bytes needs no list.
pub struct RegionPages {
    list: Option<PageList>,
    start: u64,
}

impl RegionPages {
    /// Turns an offset in the region into one in its page list.
    #[inline]
    pub fn locate(&self, offset: u64) -> Option<(&PageList, u64)> {
        Some((self.list.as_ref()?, self.start.checked_add(offset)?))
    }
}

impl<B: Bus> Nic<B> {
    pub(crate) fn create_mr(&mut self, mr: &cnuas_create_mr) -> Result {
        let list = (mr.list != 0)
            .then(|| self.lists.take(mr.list))
            .transpose()?;
        let room = list
            .as_ref()
            .map_or(Some(0), |list| list.size().checked_sub(mr.offset));
        require(room.is_some_and(|room| mr.length <= room))?;
        require(mr.key >> abi::CNUAS_KEY_TAG_BITS != 0)?;
        let region = Region {
            pd: decode_pd(mr.pd)?,
            access: decode_access(mr.access)?,
            iova: mr.iova,
            length: mr.length,
            pages: RegionPages {
                list,
                start: mr.offset,
            },
        };
        Ok(self.transport()?.register(Key(mr.key), region)?)
    }

    pub(crate) fn destroy_mr(&mut self, key: u32) -> Result {
        self.transport()?.deregister(Key(key))?;
        Ok(())
    }
}
