// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `ethtool` asks of a network device.
//!
//! C header: `include/linux/ethtool.h`

use super::{netdev::Netdev, operations::Operations};
use crate::common::{bindings, error::not_supported};
use core::{marker::PhantomData, mem, slice};
use kernel::{prelude::*, str::CString};

/// A driver's `ethtool_ops`. All of them may sleep.
#[vtable]
pub(crate) trait Ethtool: Operations {
    /// The counters that `ethtool -S` shows.
    const COUNTERS: &'static [&'static CStr];

    /// Fills in the value of each of [`Ethtool::COUNTERS`].
    fn read_counters(&self, values: &mut [u64]);

    /// The version that `ethtool -i` shows.
    fn firmware_version(&self) -> Result<CString>;

    /// The speed in Mbit/s, or `None` while the link is down. The link is full duplex, and
    /// negotiates nothing.
    fn speed(&self) -> Option<u32>;
}

pub(super) struct Callbacks<T>(PhantomData<T>);

impl<T: Ethtool> Callbacks<T> {
    pub(super) const OPS: &'static bindings::ethtool_ops = &bindings::ethtool_ops {
        get_drvinfo: Some(Self::get_drvinfo),
        get_link: Some(bindings::ethtool_op_get_link),
        get_link_ksettings: Some(Self::get_link_ksettings),
        get_ts_info: Some(bindings::ethtool_op_get_ts_info),
        get_sset_count: Some(Self::get_sset_count),
        get_strings: Some(Self::get_strings),
        get_ethtool_stats: Some(Self::get_ethtool_stats),
        // SAFETY: Each operation and capability is optional, and zero when absent.
        ..unsafe { mem::zeroed() }
    };

    /// The core fills in the driver's name and the bus address.
    ///
    /// # Safety
    ///
    /// Only the ethtool core calls this, as the operation of a `Netdev<T>`.
    unsafe extern "C" fn get_drvinfo(
        raw: *mut bindings::net_device,
        info: *mut bindings::ethtool_drvinfo,
    ) {
        // SAFETY: The registration holds the device, and `info` is ours to fill.
        let (netdev, field) = unsafe { (Netdev::<T>::from_raw(raw), &mut (*info).fw_version) };
        // The core has zeroed the field. Its last byte is left alone, as the terminator.
        if let (Ok(version), [text @ .., _]) = (netdev.firmware_version(), field) {
            for (to, from) in text.iter_mut().zip(version.to_bytes()) {
                *to = *from;
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::get_drvinfo`].
    unsafe extern "C" fn get_link_ksettings(
        raw: *mut bindings::net_device,
        settings: *mut bindings::ethtool_link_ksettings,
    ) -> c_int {
        // SAFETY: The registration holds the device, and `settings` is ours to fill.
        let (netdev, link) = unsafe { (Netdev::<T>::from_raw(raw), &mut (*settings).base) };
        (link.speed, link.duplex) = match netdev.speed() {
            Some(speed) => (speed, bindings::DUPLEX_FULL as u8),
            None => (
                bindings::SPEED_UNKNOWN as u32,
                bindings::DUPLEX_UNKNOWN as u8,
            ),
        };
        link.port = bindings::PORT_DA as u8;
        0
    }

    extern "C" fn get_sset_count(_: *mut bindings::net_device, set: c_int) -> c_int {
        if set == bindings::ethtool_stringset_ETH_SS_STATS as c_int {
            T::COUNTERS.len() as c_int
        } else {
            not_supported().to_errno()
        }
    }

    /// # Safety
    ///
    /// As for [`Self::get_drvinfo`].
    unsafe extern "C" fn get_strings(_: *mut bindings::net_device, set: u32, mut names: *mut u8) {
        if set == bindings::ethtool_stringset_ETH_SS_STATS {
            for name in T::COUNTERS {
                // SAFETY: There is room for as many names as `get_sset_count` announced.
                unsafe { bindings::ethtool_puts(&mut names, name.as_char_ptr()) };
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::get_drvinfo`].
    unsafe extern "C" fn get_ethtool_stats(
        raw: *mut bindings::net_device,
        _: *mut bindings::ethtool_stats,
        values: *mut u64,
    ) {
        // SAFETY: The registration holds the device, and the core has zeroed as many values as
        // `get_sset_count` announced.
        let (netdev, values) = unsafe {
            let values = slice::from_raw_parts_mut(values, T::COUNTERS.len());
            (Netdev::<T>::from_raw(raw), values)
        };
        netdev.read_counters(values);
    }
}
