// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Fault injection for commands, which then fail as if the device had run out of resources. It
//! needs a kernel with `CONFIG_FAULT_INJECTION`; see Linux's `Documentation/fault-injection`.

use crate::common::{
    abi::*,
    command::{object, Channel},
    fault,
    page_list::DropPages,
};
use core::mem::offset_of;
use kernel::prelude::*;

/// The name of the folder in debugfs.
pub(crate) const NAME: &CStr = c"fail_cnuas_command";

/// Fails with `ENOMEM` if fault injection asks for that. It then also drops the page lists that the
/// request names, as the device does when it refuses a command.
pub(crate) fn screen(channel: &impl Channel, opcode: u32, request: &[u8]) -> Result {
    if !fault::should_fail() {
        return Ok(());
    }
    let word = |&offset: &usize| request.get(offset..)?.first_chunk().copied();
    let lists = list_offsets(opcode).iter().filter_map(word);
    for list in lists.map(u32::from_ne_bytes).filter(|&list| list != 0) {
        channel.tear_down(DropPages(object(list)));
    }
    Err(ENOMEM)
}

/// The offsets of the page list numbers in a request with this opcode.
fn list_offsets(opcode: u32) -> &'static [usize] {
    match opcode {
        CNUAS_CMD_LOAD_PAGES => &[offset_of!(cnuas_load_pages, list)],
        CNUAS_CMD_CREATE_EQ => &[offset_of!(cnuas_create_eq, ring.list)],
        CNUAS_CMD_START_ETH => &[
            offset_of!(cnuas_start_eth, transmit.list),
            offset_of!(cnuas_start_eth, receive.list),
            offset_of!(cnuas_start_eth, completions.list),
        ],
        CNUAS_CMD_START_RDMA => &[offset_of!(cnuas_start_rdma, ah_list)],
        CNUAS_CMD_CREATE_MR => &[offset_of!(cnuas_create_mr, list)],
        CNUAS_CMD_MODIFY_MR => &[offset_of!(cnuas_modify_mr, region.list)],
        CNUAS_CMD_CREATE_CQ => &[offset_of!(cnuas_create_cq, ring.list)],
        CNUAS_CMD_RESIZE_CQ => &[offset_of!(cnuas_resize_cq, ring.list)],
        CNUAS_CMD_CREATE_SRQ => &[offset_of!(cnuas_create_srq, ring.list)],
        CNUAS_CMD_CREATE_QP => &[
            offset_of!(cnuas_create_qp, send.list),
            offset_of!(cnuas_create_qp, receive.list),
        ],
        _ => &[],
    }
}
