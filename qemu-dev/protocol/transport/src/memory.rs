// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks keys, and copies payloads between packets and the guest's memory.

use std::ops::Range;

use cnuas_diagnostics::Cause;
use cnuas_wire::{Key, Psn, Qpn};

use crate::completion::Status;
use crate::host::{Host, MemoryFault, PageMiss};
use crate::keys::{Access, KeyOperation, KeySide, KeyTable, KeyUser, Pd};
use crate::work::{SendData, Sge};

/// Why a packet's payload was not copied from or to the memory that a work request names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransferError {
    /// A page is not present. Copying the same payload again later is harmless.
    NotPresent,
    /// The work request must complete with this status.
    Failed(Status),
}

impl From<Status> for TransferError {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl From<MemoryFault> for TransferError {
    fn from(fault: MemoryFault) -> Self {
        match fault {
            MemoryFault::NotPresent => Self::NotPresent,
            MemoryFault::Unmapped | MemoryFault::Denied => Self::Failed(Status::LocalProtection),
        }
    }
}

/// Memory that has passed the key checks. It borrows the key table, so it cannot outlive its
/// region.
pub(crate) enum CheckedMemory<'a, P> {
    Region {
        pages: &'a P,
        offset: u64,
        length: u32,
        packet: PacketId,
    },
    Bus(u64),
    /// An empty range, which needs no valid key.
    Nowhere,
}

impl<P> CheckedMemory<'_, P> {
    pub fn read(
        &self,
        host: &mut impl Host<Pages = P>,
        buffer: &mut [u8],
    ) -> Result<(), MemoryFault> {
        match *self {
            Self::Region { pages, offset, .. } => host
                .read(pages, offset, buffer)
                .map_err(|fault| self.escalate(host, fault, buffer.len(), false)),
            Self::Bus(address) => host.read_bus(address, buffer),
            Self::Nowhere => Ok(()),
        }
    }

    pub fn write(&self, host: &mut impl Host<Pages = P>, data: &[u8]) -> Result<(), MemoryFault> {
        match *self {
            Self::Region { pages, offset, .. } => host
                .write(pages, offset, data)
                .map_err(|fault| self.escalate(host, fault, data.len(), true)),
            Self::Bus(address) => host.write_bus(address, data),
            Self::Nowhere => Ok(()),
        }
    }

    /// Asks the host for the pages, if `fault` says that they are not present.
    #[cold]
    fn escalate(
        &self,
        host: &mut impl Host<Pages = P>,
        fault: MemoryFault,
        needed: usize,
        is_write: bool,
    ) -> MemoryFault {
        let (
            &Self::Region {
                pages,
                offset,
                length,
                packet,
            },
            MemoryFault::NotPresent,
        ) = (self, fault)
        else {
            return fault;
        };
        let miss = PageMiss {
            qpn: packet.qpn,
            psn: packet.psn,
            offset,
            needed: needed.try_into().unwrap_or(length),
            wanted: length,
            is_write,
        };
        host.request_pages(pages, miss)
    }
}

/// The packet that a queue pair is building or storing.
#[derive(Clone, Copy)]
pub(crate) struct PacketId {
    pub qpn: Qpn,
    pub psn: Psn,
}

/// The memory that one queue pair can reach.
pub(crate) struct QpMemory<'a, P> {
    pub keys: &'a mut KeyTable<P>,
    pub user: KeyUser,
    pub packet: PacketId,
}

impl<P> QpMemory<'_, P> {
    /// The same view, but in the protection domain `pd` of a shared receive queue.
    pub fn in_pd(&mut self, pd: Pd) -> QpMemory<'_, P> {
        QpMemory {
            keys: self.keys,
            user: KeyUser { pd, ..self.user },
            packet: self.packet,
        }
    }

    /// Finds a range that a peer has named, if its key allows `access` to all of it.
    pub fn remote(&self, range: Sge, access: Access) -> Option<CheckedMemory<'_, P>> {
        self.find(KeySide::Remote, range, access)
    }

    /// Whether a key that a peer has named allows `access` to its whole region.
    pub fn allows(&self, key: Key, access: Access) -> bool {
        self.keys.allows(self.user, key, access)
    }

    /// Finds a range that a work request has named. Only such a range may use the DMA key.
    fn local(&self, range: Sge, access: Access) -> Result<CheckedMemory<'_, P>, Status> {
        let place = if self.user.privileged && range.key == self.keys.dma_key {
            let end = range.address.checked_add(range.length.into());
            end.map(|_| CheckedMemory::Bus(range.address))
        } else {
            self.find(KeySide::Local, range, access)
        };
        place.ok_or(Status::LocalProtection)
    }

    fn find(&self, side: KeySide, range: Sge, access: Access) -> Option<CheckedMemory<'_, P>> {
        if range.length == 0 {
            return Some(CheckedMemory::Nowhere);
        }
        let (pages, offset) = self.keys.find(self.user, side, range, access)?;
        Some(CheckedMemory::Region {
            pages,
            offset,
            length: range.length,
            packet: self.packet,
        })
    }

    /// Carries out a work request that changes a key.
    pub fn execute(
        &mut self,
        host: &mut impl Host<Pages = P>,
        operation: &KeyOperation,
    ) -> Result<(), Status> {
        self.keys.execute(host, self.user, operation)
    }

    /// Invalidates a key that a peer has named, if the peer is allowed to.
    pub fn invalidate_for_peer(&mut self, key: Key) -> Option<()> {
        self.keys.invalidate(self.user, KeySide::Remote, key)
    }

    /// Checks every entry of a list, and returns their total length.
    pub fn check(&self, sges: &[Sge], access: Access) -> Result<u64, Status> {
        sges.iter().try_fold(0, |total, sge| {
            self.local(*sge, access)?;
            Ok(total + u64::from(sge.length))
        })
    }

    /// Says why an entry of a list fails [`Self::check`], if one does.
    pub fn denial(&self, sges: &[Sge], access: Access) -> Option<(Cause, String)> {
        let bad = sges.iter().find(|&&sge| self.local(sge, access).is_err())?;
        Some(self.keys.denial(self.user, KeySide::Local, *bad, access))
    }

    /// Checks the memory that a send or a write takes its data from, and returns the data's length.
    pub fn check_source(&self, data: &SendData) -> Result<u32, Status> {
        if let SendData::Sges(sges) = data {
            self.check(sges, Access::empty())?;
        }
        data.message_length()
    }

    /// Fills `buffer` with a message's bytes from `offset` on.
    pub fn gather(
        &self,
        host: &mut impl Host<Pages = P>,
        data: &SendData,
        offset: u32,
        buffer: &mut [u8],
    ) -> Result<(), TransferError> {
        match data {
            SendData::Inline(bytes) => {
                let rest = bytes.get(offset as usize..);
                let part = rest.and_then(|rest| rest.get(..buffer.len()));
                buffer.copy_from_slice(part.ok_or(Status::LocalLength)?);
                Ok(())
            }
            SendData::Sges(sges) => {
                let len = buffer.len();
                self.walk(sges, Access::empty(), offset, len, |place, part| {
                    place.read(host, buffer.get_mut(part).ok_or(MemoryFault::Denied)?)
                })
            }
        }
    }

    /// Stores `data` at `offset` bytes into a scatter list.
    pub fn scatter(
        &self,
        host: &mut impl Host<Pages = P>,
        sges: &[Sge],
        offset: u32,
        data: &[u8],
    ) -> Result<(), TransferError> {
        let len = data.len();
        self.walk(sges, Access::LOCAL_WRITE, offset, len, |place, part| {
            place.write(host, data.get(part).ok_or(MemoryFault::Denied)?)
        })
    }

    /// Calls `visit` for each piece of the `len` bytes that start `offset` bytes into a list.
    /// `visit` gets the piece's memory, and its position within `0..len`.
    ///
    /// The keys are checked again each time, because a region may have been destroyed since the
    /// request began.
    fn walk(
        &self,
        sges: &[Sge],
        access: Access,
        mut offset: u32,
        len: usize,
        mut visit: impl FnMut(CheckedMemory<'_, P>, Range<usize>) -> Result<(), MemoryFault>,
    ) -> Result<(), TransferError> {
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
            visit(self.local(rest, access)?, done..end)?;
            (done, offset) = (end, 0);
        }
        Ok(())
    }
}
