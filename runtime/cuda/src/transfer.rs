// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Copies and memsets.

#![allow(unsafe_code)]

use crate::arguments::Address;
use crate::error::{require, Error, Result};
use crate::handle::Handle;
use crate::stream::Stream;
use crate::{context, memory};

/// One side of a copy.
#[derive(Clone, Copy)]
pub enum Side {
    /// Host or device memory.
    Any(Address),
    /// Device memory, or pinned host memory. Without this check, libcnuasdev would take a stale
    /// device pointer for an address of the host.
    Device(Address),
    /// Like `Device`, with the context that the program says the memory is in.
    Peer(Address, Handle),
}

impl Side {
    fn address(self) -> Result<Address> {
        match self {
            Self::Any(address) => Ok(address),
            Self::Device(address) => memory::find(address).map(|_| address),
            Self::Peer(address, owner) => context::get(owner).and(Self::Device(address).address()),
        }
    }
}

/// A copy or a memset whose arguments have been checked.
pub enum Transfer {
    Nothing,
    Copy {
        to: Address,
        from: Address,
        size: usize,
    },
    Fill {
        to: Address,
        pattern: u32,
        size: usize,
    },
}

pub fn copy(to: Side, from: Side, size: usize) -> Result<Transfer> {
    if size == 0 {
        return Ok(Transfer::Nothing);
    }
    let (to, from) = (to.address()?, from.address()?);
    Ok(Transfer::Copy { to, from, size })
}

/// Stores `count` elements of one, two or four bytes.
pub fn memset<T: Into<u32>>(to: Address, element: T, count: usize) -> Result<Transfer> {
    let width = size_of::<T>();
    require(to.addr().is_multiple_of(width), Error::INVALID_VALUE)?;
    let repeat = match width {
        1 => 0x0101_0101,
        2 => 0x0001_0001,
        _ => 1,
    };
    let pattern = element.into() * repeat;
    Ok(
        match count.checked_mul(width).ok_or(Error::INVALID_VALUE)? {
            0 => Transfer::Nothing,
            size => Transfer::Fill { to, pattern, size },
        },
    )
}

impl Transfer {
    /// Queues the work.
    ///
    /// # Safety
    ///
    /// Any host memory in the transfer stays valid until the work is done.
    pub unsafe fn start(self, stream: Stream) -> Result {
        // SAFETY: The caller's promise.
        Ok(unsafe {
            match self {
                Self::Nothing => Ok(()),
                Self::Copy { to, from, size } => stream.queue.copy(to, from, size),
                Self::Fill { to, pattern, size } => stream.queue.fill(to, pattern, size),
            }
        }?)
    }

    /// Queues the work, and waits for it.
    ///
    /// # Safety
    ///
    /// Any host memory in the transfer is valid.
    pub unsafe fn run(self, stream: Stream) -> Result {
        // SAFETY: The caller's promise, which lasts until we have waited.
        unsafe { self.start(stream) }?;
        Ok(stream.queue.synchronize()?)
    }
}
