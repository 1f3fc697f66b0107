// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The verbs and the counters of regions that are paged on demand.

use super::{
    bindings,
    device::{Device, Driver},
    mirror::Fault,
    pd,
    wr::Sge,
};
use crate::common::error::not_supported;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

/// What the core asks of a device that pages on demand.
pub(crate) trait Operations<T: Driver> {
    /// Makes the pages of `range` present. With `waits`, that is done when the call returns.
    fn prefetch(device: &Device<T>, pd: &T::Pd, range: &Sge, fault: Fault, waits: bool) -> Result;

    /// The counters of the region with this key, if it is paged on demand.
    fn paging_counters(&self, lkey: u32) -> Option<PagingCounters>;
}

/// What `rdma statistic show mr` prints for a region. All count pages.
#[derive(Clone, Copy, Default)]
pub(crate) struct PagingCounters {
    pub(crate) faults: u64,
    pub(crate) invalidations: u64,
    pub(crate) prefetches: u64,
}

/// Reports that every operation of every service works on such regions.
pub(super) fn describe(raw: &mut bindings::ib_device_attr) {
    const DATAGRAM: u32 = bindings::IB_ODP_SUPPORT_SEND
        | bindings::IB_ODP_SUPPORT_RECV
        | bindings::IB_ODP_SUPPORT_SRQ_RECV;
    const UNRELIABLE: u32 = DATAGRAM | bindings::IB_ODP_SUPPORT_WRITE;
    const RELIABLE: u32 = UNRELIABLE
        | bindings::IB_ODP_SUPPORT_READ
        | bindings::IB_ODP_SUPPORT_ATOMIC
        | bindings::IB_ODP_SUPPORT_FLUSH
        | bindings::IB_ODP_SUPPORT_ATOMIC_WRITE;
    raw.kernel_cap_flags |= u64::from(bindings::IBK_ON_DEMAND_PAGING);
    raw.odp_caps.general_caps =
        (bindings::IB_ODP_SUPPORT | bindings::IB_ODP_SUPPORT_IMPLICIT).into();
    let services = &mut raw.odp_caps.per_transport_caps;
    (services.ud_odp_caps, services.uc_odp_caps) = (DATAGRAM, UNRELIABLE);
    // XRC receives only through shared queues.
    (services.rc_odp_caps, services.xrc_odp_caps) =
        (RELIABLE, RELIABLE & !bindings::IB_ODP_SUPPORT_RECV);
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.advise_mr = Some(advise_mr::<T>);
    ops.fill_stat_mr_entry = Some(fill_stat_mr_entry::<T>);
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn advise_mr<T: Driver>(
    pd: *mut bindings::ib_pd,
    advice: bindings::ib_uverbs_advise_mr_advice,
    flags: u32,
    first: *mut Sge,
    count: u32,
    _: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core passes a live domain, and its own copy of at least one range.
    let ((device, pd), ranges) = unsafe {
        (
            pd::parts::<T>(pd),
            core::slice::from_raw_parts(first, count as usize),
        )
    };
    let fault = match advice {
        bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => Fault::ForReading,
        bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => Fault::ForWriting,
        bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => Fault::Never,
        _ => return not_supported().to_errno(),
    };
    let waits = flags & bindings::IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0;
    from_result(|| {
        for range in ranges {
            T::prefetch(device, pd, range, fault, waits)?;
        }
        Ok(0)
    })
}

/// # Safety
///
/// As for [`advise_mr`].
unsafe extern "C" fn fill_stat_mr_entry<T: Driver>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_mr,
) -> c_int {
    // SAFETY: The core passes a live region. Its program may be changing it, but not these fields.
    let (device, lkey) = unsafe { (Device::<T>::from_raw((*raw).device), (*raw).lkey) };
    let Some(counters) = device.data().paging_counters(lkey) else {
        return 0;
    };
    let entries = [
        (c"page_faults", counters.faults),
        (c"page_invalidations", counters.invalidations),
        (c"page_prefetch", counters.prefetches),
    ];
    // SAFETY: The core lends us the message, and takes all of the region's part back after an
    // error.
    from_result(|| unsafe {
        let table =
            bindings::nla_nest_start(message, bindings::RDMA_NLDEV_ATTR_STAT_HWCOUNTERS as c_int);
        if table.is_null() {
            return Err(Error::from_errno(-(kernel::bindings::EMSGSIZE as c_int)));
        }
        for (name, value) in entries {
            to_result(bindings::rdma_nl_stat_hwcounter_entry(
                message,
                name.as_char_ptr(),
                value,
            ))?;
        }
        bindings::nla_nest_end(message, table);
        Ok(0)
    })
}
