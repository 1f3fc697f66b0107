// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Data centre bridging as in IEEE 802.1Q, for a device that the host configures. The device runs
//! no DCBX, and sends no pauses.
//!
//! C header: `include/net/dcbnl.h`

use super::{netdev::Netdev, operations::Operations};
use crate::common::{bindings, error::not_supported};
use core::{marker::PhantomData, mem};
use kernel::{error::from_result, prelude::*};

/// How many priorities there are, and how many traffic classes.
const CLASSES: usize = bindings::IEEE_8021QAZ_MAX_TCS as usize;
const DCBX_MODE: u8 = (bindings::DCB_CAP_DCBX_HOST | bindings::DCB_CAP_DCBX_VER_IEEE) as u8;

/// A driver's `dcbnl_rtnl_ops`. All of them run under the RTNL, and may sleep.
pub(crate) trait Dcb: Operations {
    /// The state of priority-based flow control.
    fn pfc(&self) -> Result<Pfc>;

    /// Obeys the pauses of the priorities that have a bit in `enabled`.
    fn set_pfc(&self, enabled: u8) -> Result;

    /// How the priorities share the link.
    fn ets(&self) -> Result<Ets>;

    /// Sets how the priorities share the link. Nothing has checked the values.
    fn set_ets(&self, ets: &Ets) -> Result;
}

/// Priority-based flow control.
pub(crate) struct Pfc {
    /// A bit for each priority.
    pub(crate) enabled: u8,
    /// How many pauses each priority has received.
    pub(crate) indications: [u64; CLASSES],
}

/// Enhanced transmission selection.
pub(crate) struct Ets {
    /// The traffic class of each priority.
    pub(crate) classes: [u8; CLASSES],
    /// The transmission selection algorithm of each class, by its number in the standard.
    pub(crate) algorithms: [u8; CLASSES],
    /// The percentage of each class.
    pub(crate) bandwidths: [u8; CLASSES],
}

pub(super) struct Callbacks<T>(PhantomData<T>);

impl<T: Dcb> Callbacks<T> {
    pub(super) const OPS: &'static bindings::dcbnl_rtnl_ops = &bindings::dcbnl_rtnl_ops {
        ieee_getpfc: Some(Self::ieee_getpfc),
        ieee_setpfc: Some(Self::ieee_setpfc),
        ieee_getets: Some(Self::ieee_getets),
        ieee_setets: Some(Self::ieee_setets),
        ieee_setapp: Some(Self::ieee_setapp),
        getdcbx: Some(Self::getdcbx),
        setdcbx: Some(Self::setdcbx),
        // SAFETY: Each operation is optional, and null when absent.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the DCB core calls this, as the operation of a `Netdev<T>`.
    unsafe extern "C" fn ieee_getpfc(
        raw: *mut bindings::net_device,
        answer: *mut bindings::ieee_pfc,
    ) -> c_int {
        // SAFETY: The registration holds the device, and the zeroed answer is ours to fill.
        let (netdev, answer) = unsafe { (Netdev::<T>::from_raw(raw), &mut *answer) };
        from_result(|| {
            let pfc = netdev.pfc()?;
            answer.pfc_cap = CLASSES as u8;
            answer.pfc_en = pfc.enabled;
            answer.indications = pfc.indications;
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// As for [`Self::ieee_getpfc`].
    unsafe extern "C" fn ieee_setpfc(
        raw: *mut bindings::net_device,
        pfc: *mut bindings::ieee_pfc,
    ) -> c_int {
        // SAFETY: The registration holds the device. The request is whole, but lies in a netlink
        // message, which aligns it to four bytes only.
        let (netdev, pfc) = unsafe { (Netdev::<T>::from_raw(raw), pfc.read_unaligned()) };
        // These two fields matter only to a device that sends pauses.
        if pfc.mbc != 0 || pfc.delay != 0 {
            return not_supported().to_errno();
        }
        from_result(|| netdev.set_pfc(pfc.pfc_en).map(|()| 0))
    }

    /// # Safety
    ///
    /// As for [`Self::ieee_getpfc`].
    unsafe extern "C" fn ieee_getets(
        raw: *mut bindings::net_device,
        answer: *mut bindings::ieee_ets,
    ) -> c_int {
        // SAFETY: The registration holds the device, and the zeroed answer is ours to fill.
        let (netdev, answer) = unsafe { (Netdev::<T>::from_raw(raw), &mut *answer) };
        from_result(|| {
            let ets = netdev.ets()?;
            answer.ets_cap = CLASSES as u8;
            answer.prio_tc = ets.classes;
            answer.tc_tsa = ets.algorithms;
            answer.tc_tx_bw = ets.bandwidths;
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// As for [`Self::ieee_getpfc`].
    unsafe extern "C" fn ieee_setets(
        raw: *mut bindings::net_device,
        ets: *mut bindings::ieee_ets,
    ) -> c_int {
        // SAFETY: The registration holds the device, and the request is whole and only bytes.
        let (netdev, ets) = unsafe { (Netdev::<T>::from_raw(raw), &*ets) };
        // These tables are for DCBX or for the receiving direction, and the device supports
        // neither.
        let tables = [
            ets.tc_rx_bw,
            ets.tc_reco_bw,
            ets.tc_reco_tsa,
            ets.reco_prio_tc,
        ];
        if ets.willing != 0 || tables != [[0; CLASSES]; 4] {
            return not_supported().to_errno();
        }
        let ets = Ets {
            classes: ets.prio_tc,
            algorithms: ets.tc_tsa,
            bandwidths: ets.tc_tx_bw,
        };
        from_result(|| netdev.set_ets(&ets).map(|()| 0))
    }

    /// Refuses every entry. Without this operation, the core would accept entries into a table that
    /// the device never sees.
    extern "C" fn ieee_setapp(_: *mut bindings::net_device, _: *mut bindings::dcb_app) -> c_int {
        not_supported().to_errno()
    }

    extern "C" fn getdcbx(_: *mut bindings::net_device) -> u8 {
        DCBX_MODE
    }

    /// Returns nonzero to refuse the mode.
    extern "C" fn setdcbx(_: *mut bindings::net_device, mode: u8) -> u8 {
        (mode != DCBX_MODE).into()
    }
}
