// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Data centre bridging as in IEEE 802.1Q, for a device that the host configures: it runs no DCBX,
//! and sends no pauses.
//!
//! C header: `include/net/dcbnl.h`

use super::{netdev::Netdev, operations::Operations};
use crate::common::{bindings, error::EOPNOTSUPP};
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

    /// Changes that. Nothing has checked the values.
    fn set_ets(&self, ets: &Ets) -> Result;
}

/// Priority-based flow control.
pub(crate) struct Pfc {
    /// A bit for each priority.
    pub(crate) enabled: u8,
    /// The pauses that each has received.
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
        // Both describe a device that sends pauses.
        if pfc.mbc != 0 || pfc.delay != 0 {
            return EOPNOTSUPP.to_errno();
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
        // These are for DCBX, or for what the device receives.
        let tables = [
            ets.tc_rx_bw,
            ets.tc_reco_bw,
            ets.tc_reco_tsa,
            ets.reco_prio_tc,
        ];
        if ets.willing != 0 || tables != [[0; CLASSES]; 4] {
            return EOPNOTSUPP.to_errno();
        }
        let ets = Ets {
            classes: ets.prio_tc,
            algorithms: ets.tc_tsa,
            bandwidths: ets.tc_tx_bw,
        };
        from_result(|| netdev.set_ets(&ets).map(|()| 0))
    }

    /// Without this the core would keep a table of applications that the device never sees.
    extern "C" fn ieee_setapp(_: *mut bindings::net_device, _: *mut bindings::dcb_app) -> c_int {
        EOPNOTSUPP.to_errno()
    }

    extern "C" fn getdcbx(_: *mut bindings::net_device) -> u8 {
        DCBX_MODE
    }

    /// Not zero for a refusal.
    extern "C" fn setdcbx(_: *mut bindings::net_device, mode: u8) -> u8 {
        (mode != DCBX_MODE).into()
    }
}
