// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's resource limits. Together they bound the host memory that a guest can make the
//! adapter allocate.

use cnuas_pci::event::EventLimits;
use cnuas_uapi::abi::cnuas_device_info;
use cnuas_wire::{MacAddr, MAX_FRAME};

/// The most bytes that an adapter allocates, with every limit below reached at once.
///
/// Everything else that a guest or the wire can make grow has its own bound. `docs/hardware.md`
/// lists the bounds, and the simulation's greedy driver checks the total.
pub const MEMORY_LIMIT: usize = 1 << 30;

/// Extra objects for the kernel's own use, so that programs still get the round number.
const KERNEL_SHARE: u32 = 64;

pub const CONTEXTS: u32 = 1024;
pub const EVENTS: EventLimits = EventLimits {
    queues: 8,
    entries: CQES,
};
pub const PDS: u32 = 16_384 + KERNEL_SHARE;
pub const REGIONS: u32 = 65_536 + KERNEL_SHARE;
pub const CQS: u32 = 16_384 + KERNEL_SHARE;
pub const QPS: u32 = 16_384 + KERNEL_SHARE;
pub const SRQS: u32 = 4096 + KERNEL_SHARE;
pub const XRCDS: u32 = 4096 + KERNEL_SHARE;
pub const AHS: u32 = 32_768 + KERNEL_SHARE;
pub const GIDS: u16 = 64;
pub const MULTICAST_GROUPS: u32 = 1024;
pub const MULTICAST_QPS: u32 = 64;
pub const FAST_REG_PAGES: u32 = 512;
pub const WORK_REQUESTS: u32 = 1 << 20;
pub const CQES: u32 = 1 << 22;
pub const PAGES: usize = 1 << 24;
/// Extra pages that only fast registrations can use. A program may take all of [`PAGES`], and the
/// I/O of the kernel's connections must not fail because of that.
pub const FAST_REG_RESERVE: usize = 1 << 20;
/// Page lists that are loaded and that no object has taken yet.
pub const UNCLAIMED_PAGE_LISTS: usize = 4096;

/// The reply to `QUERY_DEVICE`.
pub fn device_info(mac: MacAddr) -> cnuas_device_info {
    let word = |limit: usize| u32::try_from(limit).unwrap_or(u32::MAX);
    let version = [
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    ];
    cnuas_device_info {
        capabilities: cnuas_uapi::Capabilities::all().bits(),
        max_pages: PAGES as u64,
        firmware_version: version.map(|part| part.parse().unwrap_or_default()),
        mac: mac.0,
        max_frame: word(MAX_FRAME),
        max_contexts: CONTEXTS,
        max_eq: EVENTS.queues,
        max_pd: PDS,
        max_mr: REGIONS,
        max_cq: CQS,
        max_qp: QPS,
        max_ah: AHS,
        max_gid: GIDS.into(),
        max_wr: WORK_REQUESTS,
        max_cqe: CQES,
        max_sge: word(cnuas_transport::MAX_SGES),
        max_inline: word(cnuas_transport::MAX_INLINE),
        max_rd_atomic: cnuas_transport::MAX_RD_ATOMIC.into(),
        max_message: cnuas_transport::MAX_MESSAGE,
        max_srq: SRQS,
        max_xrcd: XRCDS,
        max_multicast_groups: MULTICAST_GROUPS,
        max_multicast_qps: MULTICAST_QPS,
        max_fast_reg_pages: FAST_REG_PAGES,
        reserved: 0,
    }
}
