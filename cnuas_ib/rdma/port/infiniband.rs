// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An InfiniBand port.
//!
//! A subnet manager configures it through the device's own agent. The core caches the port's state
//! and tables, and reads them again when the driver raises an [`Event`].

use super::{describe, Violations};
use crate::common::error::not_supported;
use crate::rdma::{
    bindings,
    device::{Device, Driver},
};
use kernel::{error::from_result, prelude::*};

/// What the core asks of an InfiniBand port. Every method may sleep.
pub(crate) trait Operations {
    /// The port as it is now.
    fn status(&self) -> Result<Status>;

    /// An entry of its GID table.
    fn gid(&self, index: u32) -> Result<[u8; 16]>;

    /// An entry of its P_Key table.
    fn pkey(&self, index: u16) -> Result<u16>;

    /// Changes the few things about the port that software may change.
    fn modify(&self, change: &Change) -> Result;
}

/// The state of a port. A field with no comment is the field of that name in the PortInfo
/// attribute.
pub(crate) struct Status {
    pub(crate) state: u8,
    pub(crate) physical_state: u8,
    pub(crate) lid: u16,
    pub(crate) lmc: u8,
    pub(crate) sm_lid: u16,
    pub(crate) sm_sl: u8,
    pub(crate) subnet_timeout: u8,
    pub(crate) capability_mask: u32,
    pub(crate) vl_cap: u8,
    pub(crate) width: u8,
    /// One of `IB_SPEED_*`, which covers the extended speeds too.
    pub(crate) speed: u16,
    pub(crate) mtu_cap: u8,
    pub(crate) neighbor_mtu: u8,
    pub(crate) violations: Violations,
}

/// What software changes about a port.
pub(crate) struct Change {
    /// Bits of the capability mask, which tell a subnet manager what runs on the port.
    pub(crate) set_capabilities: u32,
    pub(crate) clear_capabilities: u32,
    pub(crate) reset_qkey_violations: bool,
}

/// A change of the port.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Event {
    /// The port has become Active.
    Active = bindings::IB_EVENT_PORT_ACTIVE,
    /// The port is no longer Active.
    Error = bindings::IB_EVENT_PORT_ERR,
    LidChange = bindings::IB_EVENT_LID_CHANGE,
    PkeyChange = bindings::IB_EVENT_PKEY_CHANGE,
    GidChange = bindings::IB_EVENT_GID_CHANGE,
    /// The subnet manager has another LID or service level.
    ManagerChange = bindings::IB_EVENT_SM_CHANGE,
    /// The subnet manager may have forgotten what clients have registered, such as their groups.
    ClientReregister = bindings::IB_EVENT_CLIENT_REREGISTER,
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.get_link_layer = Some(get_link_layer);
    ops.query_port = Some(query_port::<T>);
    ops.query_gid = Some(query_gid::<T>);
    ops.query_pkey = Some(query_pkey::<T>);
    ops.modify_port = Some(modify_port::<T>);
}

extern "C" fn get_link_layer(_: *mut bindings::ib_device, _port: u32) -> bindings::rdma_link_layer {
    bindings::IB_LINK_LAYER_INFINIBAND
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn query_port<T: Driver>(
    device: *mut bindings::ib_device,
    _port: u32,
    raw: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: The core passes `T`'s device, and zeroed attributes for us to fill.
    let (device, raw) = unsafe { (Device::<T>::from_raw(device), &mut *raw) };
    let status = match device.data().status() {
        Ok(status) => status,
        Err(error) => return error.to_errno(),
    };
    describe(&device.data().port(), &status.violations, raw);
    raw.state = status.state.into();
    raw.phys_state = status.physical_state;
    raw.lid = status.lid.into();
    raw.lmc = status.lmc;
    raw.sm_lid = status.sm_lid.into();
    raw.sm_sl = status.sm_sl;
    raw.subnet_timeout = status.subnet_timeout;
    raw.port_cap_flags = status.capability_mask;
    raw.max_vl_num = status.vl_cap;
    raw.active_width = status.width;
    raw.active_speed = status.speed;
    raw.max_mtu = status.mtu_cap.into();
    raw.active_mtu = status.neighbor_mtu.into();
    0
}

/// # Safety
///
/// As for [`query_port`].
unsafe extern "C" fn query_gid<T: Driver>(
    device: *mut bindings::ib_device,
    _port: u32,
    index: c_int,
    room: *mut bindings::ib_gid,
) -> c_int {
    // SAFETY: The core passes `T`'s device.
    let device = unsafe { Device::<T>::from_raw(device) };
    from_result(|| {
        let raw = device.data().gid(index.try_into()?)?;
        // SAFETY: The core passes room for the answer.
        unsafe { room.write(bindings::ib_gid { raw }) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`query_port`].
unsafe extern "C" fn query_pkey<T: Driver>(
    device: *mut bindings::ib_device,
    _port: u32,
    index: u16,
    room: *mut u16,
) -> c_int {
    // SAFETY: The core passes `T`'s device.
    let device = unsafe { Device::<T>::from_raw(device) };
    from_result(|| {
        let pkey = device.data().pkey(index)?;
        // SAFETY: The core passes room for the answer.
        unsafe { room.write(pkey) };
        Ok(0)
    })
}

/// # Safety
///
/// As for [`query_port`].
unsafe extern "C" fn modify_port<T: Driver>(
    device: *mut bindings::ib_device,
    _port: u32,
    mask: c_int,
    change: *mut bindings::ib_port_modify,
) -> c_int {
    // SAFETY: The core passes `T`'s device and the change.
    let (device, change) = unsafe { (Device::<T>::from_raw(device), &*change) };
    from_result(|| {
        if mask as u32 & !bindings::IB_PORT_RESET_QKEY_CNTR != 0 {
            return Err(not_supported());
        }
        device.data().modify(&Change {
            set_capabilities: change.set_port_cap_mask,
            clear_capabilities: change.clr_port_cap_mask,
            reset_qkey_violations: mask != 0,
        })?;
        Ok(0)
    })
}
