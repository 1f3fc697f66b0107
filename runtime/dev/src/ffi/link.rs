// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! CnuasLink.

use std::ffi::{c_int, c_uint, c_void};

use cnuasdev_sys::{cnuasdev_link_t, cnuasdev_remote_t, cnuasdev_status_t, cnuasdev_stream_t};
use cnuasgpu_uapi::abi::{CNUASGPU_OP_LINK_READ, CNUASGPU_OP_LINK_WRITE};

use super::devices::index_of;
use super::{call, produce};
use crate::error::{require, Error};
use crate::link;
use crate::memory::Backing;
use crate::process::Process;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_query_link(
    index: c_int,
    link: *mut cnuasdev_link_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let link = process.device(index_of(index)?)?.open()?.link()?;
        Ok(cnuasdev_link_t {
            rate: link.rate,
            bytes_sent: link.bytes_sent,
            bytes_received: link.bytes_received,
            retransmissions: link.retransmissions,
            crc_errors: link.crc_errors,
            is_up: link.is_up,
            peer_count: link.peer_count,
            peers: link.peers,
            ..Default::default()
        })
    };
    // SAFETY: `link` is a result.
    unsafe { produce(link, body) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cnuasdev_link_export(
    pointer: *mut c_void,
    size: usize,
    flags: c_uint,
    remote: *mut cnuasdev_remote_t,
) -> cnuasdev_status_t {
    let body = |process: &Process| {
        let allocation = process
            .memory
            .find(pointer.addr())
            .ok_or(Error::InvalidValue)?;
        let Backing::Device(memory) = &allocation.backing else {
            return Err(Error::InvalidValue);
        };
        require(size != 0 && allocation.holds(pointer.addr(), size))?;
        link::export(&memory.context, pointer.addr(), size, flags)
    };
    // SAFETY: `remote` is a result.
    unsafe { produce(remote, body) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_link_revoke(remote: Option<&cnuasdev_remote_t>) -> cnuasdev_status_t {
    call(|process| {
        let remote = remote.ok_or(Error::InvalidValue)?;
        let mut contexts = process.contexts().into_iter();
        let owner = contexts.find(|it| it.gpu_id == remote.gpu_id);
        link::revoke(&*owner.ok_or(Error::InvalidValue)?, remote)
    })
}

fn copy(
    operation: u32,
    stream: cnuasdev_stream_t,
    (remote, offset): (Option<&cnuasdev_remote_t>, u64),
    local: *const c_void,
    size: usize,
) -> cnuasdev_status_t {
    call(|process| {
        let (stream, remote) = (
            process.streams.get(stream.addr())?,
            remote.ok_or(Error::InvalidValue)?,
        );
        let work = link::copy_work(operation, remote, offset, local.addr(), size)?;
        (size != 0)
            .then(|| stream.submit(&work, None))
            .transpose()
            .map(drop)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_link_write_async(
    stream: cnuasdev_stream_t,
    destination: Option<&cnuasdev_remote_t>,
    offset: u64,
    source: *const c_void,
    size: usize,
) -> cnuasdev_status_t {
    copy(
        CNUASGPU_OP_LINK_WRITE,
        stream,
        (destination, offset),
        source,
        size,
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn cnuasdev_link_read_async(
    stream: cnuasdev_stream_t,
    destination: *mut c_void,
    source: Option<&cnuasdev_remote_t>,
    offset: u64,
    size: usize,
) -> cnuasdev_status_t {
    copy(
        CNUASGPU_OP_LINK_READ,
        stream,
        (source, offset),
        destination,
        size,
    )
}
