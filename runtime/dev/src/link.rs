// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory that GPUs share through CnuasLink.

use cnuasdev_sys::cnuasdev_remote_t;
use cnuasgpu_uapi::abi::{
    self, cnuasgpu_link_copy, cnuasgpu_link_export, cnuasgpu_link_key, cnuasgpu_work,
};

use crate::context::Context;
use crate::error::{require, Error, Result};
use crate::rings;

/// Whether the GPU of `context` hears that of `other`.
pub fn hears(context: &Context, other: &Context) -> Result<bool> {
    let link = context.driver.link()?;
    let mut peers = link.peers.iter().take(link.peer_count as usize);
    Ok(peers.any(|&peer| peer == other.gpu_id))
}

/// `flags` has the bits `CNUASGPU_LINK_*`.
pub fn export(
    context: &Context,
    address: usize,
    size: usize,
    flags: u32,
) -> Result<cnuasdev_remote_t> {
    let range = cnuasgpu_link_export {
        address: address as u64,
        length: size as u64,
        key: getrandom::u64().or(Err(Error::System))?,
        flags,
        reserved: 0,
    };
    context.run_aside(&rings::work(abi::CNUASGPU_OP_LINK_EXPORT, &range)?)?;
    Ok(cnuasdev_remote_t {
        key: range.key,
        size: range.length,
        gpu_id: context.gpu_id,
        reserved: 0,
    })
}

pub fn revoke(context: &Context, remote: &cnuasdev_remote_t) -> Result {
    let key = cnuasgpu_link_key { key: remote.key };
    context.run_aside(&rings::work(abi::CNUASGPU_OP_LINK_REVOKE, &key)?)
}

/// The entry for a write or a read of `size` bytes at `address`, and at `offset` in `remote`.
pub fn copy_work(
    operation: u32,
    remote: &cnuasdev_remote_t,
    offset: u64,
    address: usize,
    size: usize,
) -> Result<cnuasgpu_work> {
    let copy = cnuasgpu_link_copy {
        address: address as u64,
        length: size as u64,
        key: remote.key,
        offset,
        peer: remote.gpu_id,
        reserved: 0,
    };
    require(offset.saturating_add(copy.length) <= remote.size)?;
    rings::work(operation, &copy)
}
