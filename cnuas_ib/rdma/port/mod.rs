// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A device's only port. Its link layer cannot change, because the core reads that only once.

pub(crate) mod agents;
pub(crate) mod bond;
pub(crate) mod infiniband;
pub(crate) mod roce;

use super::{
    bindings,
    device::{Device, Driver},
    int,
};
use kernel::prelude::*;

/// The port's number.
pub(crate) const NUMBER: u32 = 1;

/// A link layer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layer {
    /// Ethernet, with RoCE.
    Ethernet,
    InfiniBand,
}

/// What never changes about a port.
pub(crate) struct Properties {
    pub(crate) layer: Layer,
    /// Whether, on Ethernet, each address has a GID for RoCEv1 too.
    pub(crate) has_roce_v1: bool,
    /// The size of its GID table.
    pub(crate) gids: u32,
    /// The size of its P_Key table.
    pub(crate) pkeys: u16,
    /// The longest message, in bytes.
    pub(crate) max_message: u32,
}

/// Counts of refused packets.
pub(crate) struct Violations {
    pub(crate) pkey: u64,
    pub(crate) qkey: u64,
}

/// Fills in the attributes that both layers report alike.
fn describe(port: &Properties, violations: &Violations, raw: &mut bindings::ib_port_attr) {
    raw.gid_tbl_len = int(port.gids);
    raw.pkey_tbl_len = port.pkeys;
    raw.max_msg_sz = port.max_message;
    raw.bad_pkey_cntr = violations.pkey.try_into().unwrap_or(u32::MAX);
    raw.qkey_viol_cntr = violations.qkey.try_into().unwrap_or(u32::MAX);
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops, layer: Layer) {
    ops.get_port_immutable = Some(get_port_immutable::<T>);
    agents::install::<T>(ops);
    match layer {
        Layer::Ethernet => roce::install::<T>(ops),
        Layer::InfiniBand => infiniband::install::<T>(ops),
    }
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn get_port_immutable<T: Driver>(
    device: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: The core passes `T`'s device, and a structure for us to fill.
    let (device, immutable) = unsafe { (Device::<T>::from_raw(device), &mut *immutable) };
    let port = device.data().port();
    *immutable = bindings::ib_port_immutable {
        pkey_tbl_len: port.pkeys.into(),
        gid_tbl_len: int(port.gids),
        core_cap_flags: match port.layer {
            Layer::Ethernet if port.has_roce_v1 => {
                bindings::RDMA_CORE_PORT_IBA_ROCE | bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP
            }
            Layer::Ethernet => bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
            Layer::InfiniBand => bindings::RDMA_CORE_PORT_IBA_IB,
        },
        max_mad_size: bindings::IB_MGMT_MAD_SIZE,
    };
    0
}
