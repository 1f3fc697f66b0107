// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks of the figures that the device reports, before anything is sized or indexed by them.

use super::abi::{self, cnuas_device_info, cnuas_port_info, cnuas_send_wqe, cnuas_sge};
use core::ops::RangeInclusive;
use kernel::{device::Device, prelude::*};

/// How many entries of each table are kept from programs, for the kernel and for fixed numbers.
pub const KERNEL_SHARE: u32 = 64;
/// The entries of the longest Ethernet queue that `cnuas_net` makes.
pub const ETHERNET_ENTRIES: u32 = 1024;

/// The sizes of a table of objects. The driver allocates up to 64 bytes for each entry.
const TABLE: RangeInclusive<u32> = KERNEL_SHARE + 1..=1 << 20;
/// The bytes of a send queue's longest entry that follow its header.
const PAYLOAD: u32 = abi::CNUAS_MAX_ENTRY_SIZE - size_of::<cnuas_send_wqe>() as u32;
const MAX_SGE: u32 = PAYLOAD / size_of::<cnuas_sge>() as u32;
/// An MTU of 1,500, with an Ethernet header and a VLAN tag.
const STANDARD_FRAME: u32 = 1518;

/// A figure that the driver cannot work with.
#[derive(Debug, PartialEq, Eq)]
pub struct BadFigure {
    /// The name of its field.
    pub name: &'static str,
    /// What the device said.
    pub value: u64,
}

impl BadFigure {
    /// Names the figure in the kernel's log, and returns the error for the caller.
    pub fn log(self, device: &Device) -> Error {
        let Self { name, value } = self;
        dev_err!(device, "the device reports an impossible {name}: {value}\n");
        EIO
    }
}

/// Fails with the first of these fields whose value is outside its range.
macro_rules! check_ranges {
    ($report:ident: $($field:ident in $range:expr,)*) => {$(
        if !($range).contains(&$report.$field) {
            return Err(BadFigure { name: stringify!($field), value: $report.$field.into() });
        }
    )*};
}

/// Checks the answer to `QUERY_DEVICE`. `doorbell_pages` is the size of that BAR.
pub fn check_device(info: &cnuas_device_info, doorbell_pages: u32) -> Result<(), BadFigure> {
    check_ranges! { info:
        max_frame in STANDARD_FRAME..=1 << 16,
        // One context is the kernel's, and one event queue is not for completions.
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
        // The table of such a region's pages is contiguous.
        max_fast_reg_pages in 1..=1 << 16,
    }
    // Rings have a power of two of entries, so no other limit could be reached.
    for (name, entries) in [("max_wr", info.max_wr), ("max_cqe", info.max_cqe)] {
        if !entries.is_power_of_two() {
            let value = entries.into();
            return Err(BadFigure { name, value });
        }
    }
    Ok(())
}

/// Checks the answer to `QUERY_PORT`. The RDMA core shifts by some of its fields.
pub fn check_port(port: &cnuas_port_info) -> Result<(), BadFigure> {
    check_ranges! { port:
        mode in abi::CNUAS_PORT_ETHERNET..=abi::CNUAS_PORT_INFINIBAND,
    }
    if port.mode == abi::CNUAS_PORT_INFINIBAND {
        check_ranges! { port:
            state in abi::CNUAS_PORT_DOWN as u8..=abi::CNUAS_PORT_ACTIVE as u8,
            physical_state in 1..=7,
            lmc in 0..=7,
            sm_sl in 0..=15,
            subnet_timeout in 0..=31,
            active_mtu in 1..=5,
            vl_capability in 1..=5,
        }
    }
    Ok(())
}
