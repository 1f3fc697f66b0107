// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks of the figures that the device reports, before the driver or a program relies on them.

use crate::common::{
    abi::{self, cnuasgpu_info, cnuasgpu_link, cnuasgpu_usage},
    reports::{check_ranges, BadFigure},
};

const PAGE: u64 = abi::CNUASGPU_PAGE_SIZE as u64;

/// Checks the reply to `QUERY_INFO`. `bar_size` is the size of the memory BAR.
pub(crate) fn check_info(info: &cnuasgpu_info, bar_size: u64) -> Result<(), BadFigure> {
    check_ranges! { info:
        abi_version in abi::CNUASGPU_ABI_VERSION..=abi::CNUASGPU_ABI_VERSION,
        memory_size in PAGE..=bar_size,
        sm_count in 1..=u32::MAX,
        max_stream_entries in 1..=1 << 20,
    }
    if info.memory_size % PAGE != 0 {
        let (name, value) = ("memory_size", info.memory_size);
        return Err(BadFigure { name, value });
    }
    // A ring's size is a power of two, so a limit of any other value could never be reached.
    if !info.max_stream_entries.is_power_of_two() {
        let (name, value) = ("max_stream_entries", info.max_stream_entries.into());
        return Err(BadFigure { name, value });
    }
    Ok(())
}

/// Checks the reply to `QUERY_USAGE`.
pub(crate) fn check_usage(usage: &cnuasgpu_usage, memory_size: u64) -> Result<(), BadFigure> {
    check_ranges! { usage:
        memory_used in 0..=memory_size,
        utilization in 0..=100,
    }
    Ok(())
}

/// Checks the reply to `QUERY_LINK`.
pub(crate) fn check_link(link: &cnuasgpu_link) -> Result<(), BadFigure> {
    check_ranges! { link:
        is_up in 0..=1,
        peer_count in 0..=abi::CNUASGPU_MAX_PEERS,
    }
    Ok(())
}
