// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks the limits that the device reports, before either module sizes or indexes by them.

use crate::common::{
    abi::{self, cnuas_device_info, cnuas_send_wqe, cnuas_sge},
    reports::{check_ranges, BadFigure, KERNEL_SHARE},
};
use core::ops::RangeInclusive;

/// The number of entries in the longest Ethernet queue that this module makes.
pub(crate) const ETHERNET_ENTRIES: u32 = 1024;

/// The sizes that a table of objects may have. The driver allocates up to 64 bytes for each entry.
const TABLE: RangeInclusive<u32> = KERNEL_SHARE + 1..=1 << 20;
/// How many bytes follow the header in the longest entry of a send queue.
const PAYLOAD: u32 = abi::CNUAS_MAX_ENTRY_SIZE - size_of::<cnuas_send_wqe>() as u32;
const MAX_SGE: u32 = PAYLOAD / size_of::<cnuas_sge>() as u32;
/// An MTU of 1,500, with an Ethernet header and a VLAN tag.
const STANDARD_FRAME: u32 = 1518;

/// Checks the reply to `QUERY_DEVICE`. `doorbell_pages` is the size of the doorbell BAR, in pages.
pub(crate) fn check_device(info: &cnuas_device_info, doorbell_pages: u32) -> Result<(), BadFigure> {
    check_ranges! { info:
        max_frame in STANDARD_FRAME..=1 << 16,
        // Programs need a context besides the kernel's, and completions need an event queue besides
        // the asynchronous one.
        max_contexts in 2..=doorbell_pages.min(*TABLE.end()),
        max_eq in 2..=u32::MAX,
        max_pd in TABLE,
        max_mr in TABLE,
        max_cq in TABLE,
        max_qp in TABLE,
        max_ah in TABLE,
        max_srq in TABLE,
        max_xrcd in TABLE,
        max_pages in 1..=1 << 40,
        // The verbs keep a GID's index and a read depth in one byte each.
        max_gid in 1..=256,
        max_rd_atomic in 1..=255,
        max_wr in ETHERNET_ENTRIES..=1 << 20,
        max_cqe in 2 * ETHERNET_ENTRIES..=1 << 24,
        max_sge in 1..=MAX_SGE,
        max_inline in 0..=PAYLOAD,
        max_message in 1..=1 << 31,
        max_multicast_groups in 1..=*TABLE.end(),
        max_multicast_qps in 1..=*TABLE.end(),
        // Such a region's table of pages must be allocated in one piece.
        max_fast_reg_pages in 1..=1 << 16,
        max_dm in 1..=*TABLE.end(),
        max_flows in 1..=*TABLE.end(),
        // The whole table goes into one command.
        max_rss_entries in 1..=2048,
    }
    // A ring's size is a power of two, so a limit of any other value could never be reached.
    for (name, entries) in [("max_wr", info.max_wr), ("max_cqe", info.max_cqe)] {
        if !entries.is_power_of_two() {
            let value = entries.into();
            return Err(BadFigure { name, value });
        }
    }
    Ok(())
}
