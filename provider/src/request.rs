// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Turns a program's work requests into ring entries.
//!
//! ABI 1 gives opcodes and flags the values that they have in the verbs. Keys, ranges and lengths
//! are the device's to check, and fail in the completion.

use crate::errno::{Errno, Result};
use crate::ibverbs::{sys, Destination, ReceiveRequest, SendRequest};
use crate::queue::Requests;
use cnuas_uapi::abi::{cnuas_send_wqe, cnuas_sge};
use cnuas_uapi::SendFlags;

/// Adds a send request to `queue`.
#[inline]
pub fn add_send(queue: &mut Requests, request: &SendRequest<'_>) -> Result {
    let wqe = header(request)?;
    let sges = request.sges().ok_or(Errno::INVALID)?;
    match request.inline_data() {
        Some(_) if wqe.opcode == sys::IBV_WR_RDMA_READ => Err(Errno::INVALID),
        Some(pieces) => Ok(queue.post_inline(request.id(), wqe, pieces)?),
        None => Ok(queue.post_send(request.id(), wqe, sges.iter().map(sge))?),
    }
}

/// Adds a receive request to `queue`.
#[inline]
pub fn add_receive(queue: &mut Requests, request: &ReceiveRequest<'_>) -> Result {
    let sges = request.sges().ok_or(Errno::INVALID)?;
    Ok(queue.post_receive(request.id(), sges.iter().map(sge))?)
}

#[inline]
fn header(request: &SendRequest<'_>) -> Result<cnuas_send_wqe> {
    let (opcode, flags) = (request.opcode(), request.flags());
    // Two comparisons, where a `match` would jump through a table.
    if opcode > sys::IBV_WR_RDMA_READ || flags & !SendFlags::all().bits() != 0 {
        return Err(refusal(opcode, flags));
    }
    let wqe = cnuas_send_wqe {
        opcode,
        flags,
        immediate: request.immediate().unwrap_or(0),
        ..Default::default()
    };
    match request.destination().ok_or(Errno::INVALID)? {
        Destination::Peer => Ok(wqe),
        Destination::Memory { address, rkey } => Ok(cnuas_send_wqe {
            remote_address: address,
            rkey,
            ..wqe
        }),
        Destination::Datagram { ah, qpn, qkey } => Ok(cnuas_send_wqe {
            ah: ah.index,
            remote_qpn: qpn,
            remote_qkey: qkey,
            ..wqe
        }),
    }
}

/// Tells what the verbs define and this device lacks from what means nothing.
#[cold]
fn refusal(opcode: sys::ibv_wr_opcode, flags: u32) -> Errno {
    let known_opcode = matches!(
        opcode,
        0..=sys::IBV_WR_DRIVER1 | sys::IBV_WR_FLUSH | sys::IBV_WR_ATOMIC_WRITE
    );
    let known_flags = SendFlags::all().bits() | sys::IBV_SEND_IP_CSUM;
    if known_opcode && flags & !known_flags == 0 {
        Errno::UNSUPPORTED
    } else {
        Errno::INVALID
    }
}

#[inline]
fn sge(sge: &sys::ibv_sge) -> cnuas_sge {
    cnuas_sge {
        address: sge.addr,
        length: sge.length,
        lkey: sge.lkey,
    }
}
