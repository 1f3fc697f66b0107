// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory regions, and the checks that stand between a key and the guest's memory.

use std::ops::Range;

use cnuas_wire::Key;

use crate::host::{Host, MemoryFault};
use crate::table::Table;
use crate::work::{Data, Sge, Status, MAX_MESSAGE};
use crate::Error;

/// A protection domain. Objects work together only if theirs is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pd(pub u32);

bitflags::bitflags! {
    /// What may be done to a region, or through a queue pair. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Receives and reads may store into it.
        const LOCAL_WRITE = 1 << 0;
        /// A peer may write it.
        const REMOTE_WRITE = 1 << 1;
        /// A peer may read it.
        const REMOTE_READ = 1 << 2;
        /// Programs ask for this as a matter of course. Atomic requests are refused all the same.
        const REMOTE_ATOMIC = 1 << 3;
    }
}

/// A registered range of memory.
#[derive(Debug)]
pub struct Region<P> {
    /// The protection domain of the queue pairs that may use it.
    pub pd: Pd,
    /// What they may do.
    pub access: Access,
    /// The address by which requests name its first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: u64,
    /// The memory.
    pub pages: P,
}

/// The regions, by key: 24 bits of index above 8 of tag.
pub(crate) struct KeyTable<P> {
    regions: Table<(Key, Region<P>)>,
    dma_key: Key,
}

fn index(key: Key) -> u32 {
    key.0 >> 8
}

impl<P> KeyTable<P> {
    pub fn new(limit: u32, dma_key: Key) -> Self {
        Self {
            regions: Table::new(limit),
            dma_key,
        }
    }

    pub fn register(&mut self, key: Key, region: Region<P>) -> Result<(), Error> {
        let peers_write = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let lacks_local_write =
            region.access.intersects(peers_write) && !region.access.contains(Access::LOCAL_WRITE);
        let wraps = region.iova.checked_add(region.length).is_none();
        if key == self.dma_key || lacks_local_write || wraps {
            return Err(Error::Invalid);
        }
        self.regions.insert(index(key), (key, region))
    }

    pub fn deregister(&mut self, key: Key) -> Result<Region<P>, Error> {
        let removed = self
            .get(key)
            .is_some()
            .then(|| self.regions.remove(index(key)));
        let (_, region) = removed.flatten().ok_or(Error::NotFound)?;
        Ok(region)
    }

    fn get(&self, key: Key) -> Option<&Region<P>> {
        let (current, region) = self.regions.get(index(key))?;
        (*current == key).then_some(region)
    }
}

/// Memory that has passed the checks. It borrows the key table, so it cannot outlive its region.
pub(crate) enum Place<'a, P> {
    Region {
        pages: &'a P,
        offset: u64,
    },
    Bus(u64),
    /// The place of an empty range, which needs no key.
    Nowhere,
}

impl<P> Place<'_, P> {
    pub fn read(
        &self,
        host: &mut impl Host<Pages = P>,
        buffer: &mut [u8],
    ) -> Result<(), MemoryFault> {
        match *self {
            Self::Region { pages, offset } => host.read(pages, offset, buffer),
            Self::Bus(address) => host.read_bus(address, buffer),
            Self::Nowhere => Ok(()),
        }
    }

    pub fn write(&self, host: &mut impl Host<Pages = P>, data: &[u8]) -> Result<(), MemoryFault> {
        match *self {
            Self::Region { pages, offset } => host.write(pages, offset, data),
            Self::Bus(address) => host.write_bus(address, data),
            Self::Nowhere => Ok(()),
        }
    }
}

/// The memory that one queue pair can reach.
pub(crate) struct Memory<'a, P> {
    pub keys: &'a KeyTable<P>,
    pub pd: Pd,
    pub privileged: bool,
}

impl<'a, P> Memory<'a, P> {
    /// Finds a range that a peer has named, if its key allows `access` to all of it.
    pub fn remote(&self, range: Sge, access: Access) -> Option<Place<'a, P>> {
        if range.length == 0 {
            return Some(Place::Nowhere);
        }
        let region = self.keys.get(range.key)?;
        let offset = range.address.checked_sub(region.iova)?;
        let is_allowed = region.pd == self.pd
            && region.access.contains(access)
            && u64::from(range.length) <= region.length.checked_sub(offset)?;
        is_allowed.then_some(Place::Region {
            pages: &region.pages,
            offset,
        })
    }

    /// Finds a range that a work request has named. Only here does the DMA key count.
    fn local(&self, range: Sge, access: Access) -> Result<Place<'a, P>, Status> {
        let place = if self.privileged && range.key == self.keys.dma_key {
            let end = range.address.checked_add(range.length.into());
            end.map(|_| Place::Bus(range.address))
        } else {
            self.remote(range, access)
        };
        place.ok_or(Status::LocalProtection)
    }

    /// Checks every entry of a list, and returns their total length.
    pub fn check(&self, sges: &[Sge], access: Access) -> Result<u64, Status> {
        sges.iter().try_fold(0, |total, sge| {
            self.local(*sge, access)?;
            Ok(total + u64::from(sge.length))
        })
    }

    /// Checks the local side of a send request, and returns the message's length.
    pub fn check_message(&self, data: &Data, access: Access) -> Result<u32, Status> {
        let length = match data {
            Data::Sges(sges) => self.check(sges, access)?,
            Data::Inline(bytes) => bytes.len() as u64,
        };
        let length = u32::try_from(length).ok();
        length
            .filter(|&length| length <= MAX_MESSAGE)
            .ok_or(Status::LocalLength)
    }

    /// Fills `buffer` with a message's bytes from `offset` on.
    pub fn gather(
        &self,
        host: &mut impl Host<Pages = P>,
        data: &Data,
        offset: u32,
        buffer: &mut [u8],
    ) -> Result<(), Status> {
        match data {
            Data::Inline(bytes) => {
                let rest = bytes.get(offset as usize..);
                let part = rest.and_then(|rest| rest.get(..buffer.len()));
                buffer.copy_from_slice(part.ok_or(Status::LocalLength)?);
                Ok(())
            }
            Data::Sges(sges) => {
                let len = buffer.len();
                self.walk(sges, Access::empty(), offset, len, |place, part| {
                    place.read(host, buffer.get_mut(part).ok_or(MemoryFault)?)
                })
            }
        }
    }

    /// Stores `data` at `offset` bytes into a list.
    pub fn scatter(
        &self,
        host: &mut impl Host<Pages = P>,
        sges: &[Sge],
        offset: u32,
        data: &[u8],
    ) -> Result<(), Status> {
        let len = data.len();
        self.walk(sges, Access::LOCAL_WRITE, offset, len, |place, part| {
            place.write(host, data.get(part).ok_or(MemoryFault)?)
        })
    }

    /// Visits the places of `len` bytes at `offset` into a list, each with its part of `0..len`.
    ///
    /// The keys are checked anew, since a region may have gone since the request began.
    fn walk(
        &self,
        sges: &[Sge],
        access: Access,
        mut offset: u32,
        len: usize,
        mut visit: impl FnMut(Place<'a, P>, Range<usize>) -> Result<(), MemoryFault>,
    ) -> Result<(), Status> {
        let mut sges = sges.iter();
        let mut done = 0;
        while done < len {
            let sge = sges.next().ok_or(Status::LocalLength)?;
            if offset >= sge.length {
                offset -= sge.length;
                continue;
            }
            let rest = sge.after(offset);
            let end = len.min(done + rest.length as usize);
            visit(self.local(rest, access)?, done..end).map_err(|_| Status::LocalProtection)?;
            (done, offset) = (end, 0);
        }
        Ok(())
    }
}
