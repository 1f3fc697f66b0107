// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Enhanced connection establishment (ECE): options on which the two ends of a connection agree.
//!
//! librdmacm offers its peer whatever a new queue pair reports, and clears all options if the peer
//! knows none. So a queue pair starts with no option, and a program opts in with `ibv_set_ece`.

use super::{context, only, qp, status, sys};
use crate::errno::Errno;
use cnuas_uapi::abi;
use std::{ffi::c_int, sync::atomic::Ordering::Relaxed};

pub fn install(ops: &mut sys::verbs_context_ops) {
    ops.query_ece = Some(query_ece);
    ops.set_ece = Some(set_ece);
}

unsafe extern "C" fn query_ece(qp: *mut sys::ibv_qp, ece: *mut sys::ibv_ece) -> c_int {
    // SAFETY: The verbs' contract.
    unsafe {
        status(
            context::state((*qp).context)
                .require(abi::CNUAS_CAP_ECE)
                .map(|()| {
                    let options = qp::state(qp).ece_options.load(Relaxed);
                    ece.write(sys::ibv_ece {
                        vendor_id: abi::CNUAS_PCI_VENDOR,
                        options,
                        comp_mask: 0,
                    });
                }),
        )
    }
}

/// Takes the options that the adapter knows, and leaves only those in `ece`.
unsafe extern "C" fn set_ece(qp: *mut sys::ibv_qp, ece: *mut sys::ibv_ece) -> c_int {
    // SAFETY: The verbs' contract.
    let (context, own, state, ece) = unsafe {
        (
            context::state((*qp).context),
            &qp::state(qp).ece_options,
            (*qp).state,
            &mut *ece,
        )
    };
    let mut set = || {
        context.require(abi::CNUAS_CAP_ECE)?;
        only(ece.comp_mask, 0)?;
        let options = ece.options & abi::CNUAS_ECE_WITHOUT_ECN;
        let is_too_late = state > sys::IBV_QPS_INIT && options != own.load(Relaxed);
        if ece.vendor_id != abi::CNUAS_PCI_VENDOR || is_too_late {
            return Err(Errno::INVALID);
        }
        own.store(options, Relaxed);
        ece.options = options;
        Ok(())
    };
    status(set())
}
