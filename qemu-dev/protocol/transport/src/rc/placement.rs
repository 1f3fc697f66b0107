// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The memory placement extensions: atomic write and flush.

use cnuas_wire::packet::{Feth, Packet};

use crate::context::{payload_length, QpContext};
use crate::host::Host;
use crate::inbound::{RequestRefusal, ResponderFault};
use crate::keys::{Access, Pd};
use crate::work::ATOMIC_LENGTH;

/// Executes an atomic write. The host stores an aligned word in one piece.
pub(super) fn write_word(
    cx: &mut QpContext<impl Host>,
    pd: Pd,
    request: &Packet,
) -> Result<(), RequestRefusal> {
    let reth = request.headers.reth;
    if payload_length(request) != ATOMIC_LENGTH || reth.length != ATOMIC_LENGTH {
        return Err(ResponderFault::Length.into());
    }
    if !reth.address.is_multiple_of(u64::from(ATOMIC_LENGTH)) {
        return Err(ResponderFault::Misaligned.into());
    }
    let memory = cx.memory.in_pd(pd);
    let place = memory.remote(reth.into(), Access::REMOTE_WRITE);
    place
        .ok_or(ResponderFault::Key)?
        .write(cx.host, request.payload)?;
    cx.count_received(ATOMIC_LENGTH);
    Ok(())
}

/// Executes a flush. Earlier writes were stored as they arrived, so only the checks are left to do.
pub(super) fn flush(
    cx: &mut QpContext<impl Host>,
    pd: Pd,
    request: &Packet,
) -> Result<(), ResponderFault> {
    const BOTH: u8 = Feth::GLOBAL | Feth::PERSISTENT;
    let (feth, reth) = (request.headers.feth, request.headers.reth);
    let needs = match feth.placement {
        Feth::GLOBAL => Access::FLUSH_GLOBAL,
        Feth::PERSISTENT => Access::FLUSH_PERSISTENT,
        BOTH => Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT,
        _ => return Err(ResponderFault::Opcode),
    };
    if !cx.attributes.access.contains(needs) || feth.selectivity > Feth::REGION {
        return Err(ResponderFault::Opcode);
    }
    if !request.payload.is_empty() {
        return Err(ResponderFault::Length);
    }
    let memory = cx.memory.in_pd(pd);
    // No memory is persistent, whatever rights its key claims.
    let is_allowed = needs == Access::FLUSH_GLOBAL
        && memory.allows(reth.key, needs)
        && (feth.selectivity == Feth::REGION || memory.remote(reth.into(), needs).is_some());
    is_allowed.then_some(()).ok_or(ResponderFault::Key)
}
