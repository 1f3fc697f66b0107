// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory and pinned host memory, and which context owns each allocation.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::os::fd::IntoRawFd;

use cnuasdev_client::{self as client, Allocation, Gpu};

use crate::arguments::Address;
use crate::context;
use crate::error::{require, Error, Result};
use crate::handle::{Handle, Table};

pub const PAGE_SIZE: usize = 4096;

#[derive(Clone, Copy)]
pub enum Kind {
    Device,
    Host,
    /// The program's own memory, which it has asked us to pin.
    Registered,
}

#[derive(Clone, Copy)]
struct Owned {
    context: Handle,
    id: u64,
    base: usize,
    kind: Kind,
    flags: c_uint,
}

/// The allocations that this library has made, by id. The program may have others from libcnuasrt.
static OWNED: Table<u64, Owned> = Table::new();

/// The allocation that holds `address`, whichever library has made it.
pub fn find(address: Address) -> Result<Allocation> {
    Allocation::containing(address).ok_or(Error::INVALID_VALUE)
}

pub fn find_on_host(address: Address) -> Result<Allocation> {
    let allocation = find(address)?;
    require(!allocation.is_on_device, Error::INVALID_VALUE)?;
    Ok(allocation)
}

/// The context that owns an allocation, or NULL.
pub fn owner(allocation: Allocation) -> Handle {
    let owned = OWNED.get(allocation.id);
    owned.map_or(Handle::NULL, |owned| owned.context)
}

pub fn host_flags(address: Address) -> Result<c_uint> {
    let owned = OWNED.get(find_on_host(address)?.id);
    Ok(owned.map_or(0, |owned| owned.flags))
}

/// Gives the current context the memory that `make` returns.
fn own(
    kind: Kind,
    flags: c_uint,
    make: impl FnOnce(Gpu) -> client::Result<Address>,
) -> Result<Address> {
    let context = context::current()?;
    let address = make(context.gpu)?;
    let owned = Owned {
        context: context.handle,
        id: find(address)?.id,
        base: address as usize,
        kind,
        flags,
    };
    OWNED.insert(owned.id, owned);
    Ok(address)
}

pub fn allocate(size: usize) -> Result<Address> {
    own(Kind::Device, 0, |gpu| gpu.allocate(size))
}

pub fn allocate_host(size: usize, flags: c_uint) -> Result<Address> {
    // Pinned memory is always portable and mapped, and write combining is only a hint.
    const PORTABLE_MAPPED_OR_WRITE_COMBINED: c_uint = 0x7;
    require(
        flags & !PORTABLE_MAPPED_OR_WRITE_COMBINED == 0,
        Error::INVALID_VALUE,
    )?;
    own(Kind::Host, flags, |gpu| gpu.allocate_host(size))
}

/// # Safety
///
/// The memory stays allocated until it is unregistered.
pub unsafe fn register_host(address: Address, size: usize, flags: c_uint) -> Result {
    const ALL: c_uint = 0xf;
    const IO_MEMORY_OR_READ_ONLY: c_uint = 0xc;
    require(flags & !ALL == 0, Error::INVALID_VALUE)?;
    require(flags & IO_MEMORY_OR_READ_ONLY == 0, Error::NOT_SUPPORTED)?;
    // SAFETY: The caller's promise.
    let register = |gpu: Gpu| unsafe { gpu.register(address, size) }.map(|()| address);
    own(Kind::Registered, flags, register).map(drop)
}

/// Frees or unregisters the allocation that starts at `address`.
pub fn free(kind: Kind, address: Address) -> Result {
    let allocation = Allocation::containing(address);
    match kind {
        Kind::Device | Kind::Host if address.is_null() => Ok(()),
        Kind::Device => client::free(address),
        // SAFETY: This library never touches the memory, and the program has given it up.
        Kind::Host => unsafe { client::free_host(address) },
        Kind::Registered => client::unregister(address),
    }?;
    if let Some(allocation) = allocation {
        OWNED.remove(allocation.id);
    }
    Ok(())
}

pub fn free_all(context: Handle) {
    for owned in OWNED.remove_where(|owned| owned.context == context) {
        let base = owned.base as Address;
        // If another library has freed the memory, the address may now be someone else's.
        if find(base).is_ok_and(|now| now.id == owned.id) {
            let _ = free(owned.kind, base);
        }
    }
}

/// Exports whole pages of device memory, and returns the descriptor of their dma-buf.
pub fn export(address: Address, size: usize, handle_type: c_uint, flags: u64) -> Result<c_int> {
    const DMA_BUF_FD: c_uint = 1;
    // The BAR is the only way for another device to reach the memory anyway.
    const THROUGH_THE_BAR: u64 = 1;
    let is_valid = handle_type == DMA_BUF_FD
        && flags & !THROUGH_THE_BAR == 0
        && address.addr().is_multiple_of(PAGE_SIZE)
        && size.is_multiple_of(PAGE_SIZE)
        && find(address)?.is_on_device;
    require(is_valid, Error::INVALID_VALUE)?;
    let (dmabuf, _offset) = client::export_dmabuf(address, size)?;
    Ok(dmabuf.into_raw_fd())
}
