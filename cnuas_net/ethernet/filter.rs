// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which frames the receive queue takes.

use crate::{abstractions::operations::RxMode, common::abi};

/// Translates `mode` into the device's filter. If there are more groups than the filter can list,
/// it takes all groups.
pub(super) fn fill(filter: &mut abi::cnuas_eth_filter, mode: &RxMode<'_>) {
    *filter = Default::default();
    let mut groups = mode.groups();
    for (slot, group) in filter.multicast.iter_mut().zip(&mut groups) {
        *slot = group;
        filter.count += 1;
    }
    if mode.is_all_multicast() || groups.next().is_some() {
        filter.flags |= abi::CNUAS_FILTER_ALL_MULTICAST;
    }
    if mode.is_promiscuous() {
        filter.flags |= abi::CNUAS_FILTER_PROMISCUOUS;
    }
}
