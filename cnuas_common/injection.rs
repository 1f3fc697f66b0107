// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fault injection for commands, which then fail as if the device had run out of resources. It
//! needs a kernel with `CONFIG_FAULT_INJECTION`; see Linux's `Documentation/fault-injection`.

use super::{
    abi::{cnuas_load_pages, CNUAS_CMD_LOAD_PAGES},
    command::{object, Channel},
    device::Model,
    fault,
    page_list::DropPages,
};
use core::mem::offset_of;
use kernel::prelude::*;

/// Fails with `ENOMEM` if fault injection asks for that. It then also drops the page lists that the
/// request names, as the device does when it refuses a command.
pub(crate) fn screen<M: Model>(channel: &impl Channel, opcode: u32, request: &[u8]) -> Result {
    if !fault::should_fail() {
        return Ok(());
    }
    let offsets = match opcode {
        CNUAS_CMD_LOAD_PAGES => &[offset_of!(cnuas_load_pages, list)],
        _ => M::list_offsets(opcode, request),
    };
    let lists = offsets.iter().filter_map(|&offset| word(request, offset));
    for list in lists.filter(|&list| list != 0) {
        channel.tear_down(DropPages(object(list)));
    }
    Err(ENOMEM)
}

/// The 32-bit field at `offset` in `request`.
pub(crate) fn word(request: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*request.get(offset..)?.first_chunk()?))
}
