// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The adapter's resource limits. Together they bound the host memory that a guest can make the
//! adapter allocate.

use cnuas_pci::event::EventLimits;
use cnuas_switch_settings::AdapterProfile;
use cnuas_uapi::abi::{self, cnuas_device_info};
use cnuas_wire::{MacAddr, MAX_FRAME};

/// The most bytes that an adapter allocates, with every limit below reached at once.
///
/// Everything else that a guest or the wire can make grow has its own bound. `docs/hardware.md`
/// lists the bounds, and the simulation's greedy driver checks the total.
pub const MEMORY_LIMIT: usize = 1280 << 20;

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
pub const MULTICAST_GROUPS: u32 = 1024;
pub const MULTICAST_QPS: u32 = 64;
pub const FAST_REG_PAGES: u32 = 512;
pub const WORK_REQUESTS: u32 = 1 << 20;
pub const CQES: u32 = 1 << 22;
pub const DM_BLOCKS: u32 = 4096;
pub const FLOWS: u32 = 1024;
pub const RSS_QPS: u32 = 256;
pub const RSS_ENTRIES: u32 = 2048;
pub const PAGES: usize = 1 << 24;
/// Extra pages that only fast registrations can use. A program may take all of [`PAGES`], and the
/// I/O of the kernel's connections must not fail because of that.
pub const FAST_REG_RESERVE: usize = 1 << 20;
/// Page lists that are loaded and that no object has taken yet.
pub const UNCLAIMED_PAGE_LISTS: usize = 4096;

/// The limits that depend on the adapter's profile.
pub struct ProfileLimits {
    pub gids: u16,
    pub work_requests: u32,
    pub sges: usize,
    pub inline_bytes: usize,
    pub rd_atomic: u8,
    pub dm_bytes: u32,
}

impl ProfileLimits {
    pub const fn of(profile: AdapterProfile) -> Self {
        match profile {
            AdapterProfile::Standard => Self {
                gids: 64,
                work_requests: WORK_REQUESTS,
                sges: cnuas_transport::MAX_SGES,
                inline_bytes: cnuas_transport::MAX_INLINE,
                rd_atomic: cnuas_transport::MAX_RD_ATOMIC,
                dm_bytes: 1 << 20,
            },
            AdapterProfile::ConnectX => Self {
                gids: 255,
                work_requests: 32_768,
                sges: 30,
                inline_bytes: 828,
                rd_atomic: 16,
                dm_bytes: 256 << 10,
            },
        }
    }
}

/// The reply to `QUERY_DEVICE`.
pub fn device_info(mac: MacAddr, profile: AdapterProfile) -> cnuas_device_info {
    let limits = ProfileLimits::of(profile);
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
        max_gid: limits.gids.into(),
        max_wr: limits.work_requests,
        max_cqe: CQES,
        max_sge: word(limits.sges),
        max_inline: word(limits.inline_bytes),
        max_rd_atomic: limits.rd_atomic.into(),
        max_message: cnuas_transport::MAX_MESSAGE,
        max_srq: SRQS,
        max_xrcd: XRCDS,
        max_multicast_groups: MULTICAST_GROUPS,
        max_multicast_qps: MULTICAST_QPS,
        max_fast_reg_pages: FAST_REG_PAGES,
        max_dm: DM_BLOCKS,
        max_dm_bytes: limits.dm_bytes,
        max_flows: FLOWS,
        max_rss: RSS_QPS,
        max_rss_entries: RSS_ENTRIES,
        profile: match profile {
            AdapterProfile::Standard => abi::CNUAS_PROFILE_STANDARD,
            AdapterProfile::ConnectX => abi::CNUAS_PROFILE_CONNECTX,
        },
        reserved: 0,
    }
}
