// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A RoCE port.
//!
//! The port's state, MTU and speed are those of its netdev. The core watches the netdev, raises the
//! port's events, and turns the netdev's addresses into GIDs. [`super::bond`] covers a netdev that
//! is in a bond.

use super::{describe, Violations, NUMBER};
use crate::rdma::{
    bindings,
    device::{Device, Driver},
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

/// RoCE has no partitions but the default one.
pub(crate) const PKEYS: u16 = 1;

/// What the core asks of a RoCE port. Every method may sleep.
pub(crate) trait Operations {
    /// How many packets the port has refused.
    fn violations(&self) -> Result<Violations>;

    /// Writes an entry of the port's GID table, which the core keeps in step with the netdev.
    fn add_gid(&self, entry: &GidEntry) -> Result;

    /// Clears an entry of that table.
    fn delete_gid(&self, index: u16, gid: [u8; 16]);
}

/// An entry of the GID table.
pub(crate) struct GidEntry {
    pub(crate) index: u16,
    pub(crate) gid: [u8; 16],
    /// The address of the netdev that has this GID, which may be a VLAN or a bond.
    pub(crate) mac: [u8; 6],
    pub(crate) vlan_id: Option<u16>,
    pub(crate) is_roce_v1: bool,
}

pub(super) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.get_link_layer = Some(get_link_layer);
    ops.query_port = Some(query_port::<T>);
    ops.query_pkey = Some(query_pkey);
    ops.add_gid = Some(add_gid::<T>);
    ops.del_gid = Some(del_gid::<T>);
}

extern "C" fn get_link_layer(_: *mut bindings::ib_device, _port: u32) -> bindings::rdma_link_layer {
    bindings::IB_LINK_LAYER_ETHERNET
}

/// # Safety
///
/// Only the core may call this, as the operation of that name of a device of `T`.
unsafe extern "C" fn query_port<T: Driver>(
    device: *mut bindings::ib_device,
    _port: u32,
    attributes: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: The core passes `T`'s device, and zeroed attributes for us to fill.
    let (device, attributes) = unsafe { (Device::<T>::from_raw(device), &mut *attributes) };
    let data = device.data();
    match data.violations() {
        Ok(violations) => describe(&data.port(), &violations, attributes),
        Err(error) => return error.to_errno(),
    }
    attributes.set_ip_gids(1);
    attributes.port_cap_flags = bindings::IB_PORT_CM_SUP;
    attributes.max_vl_num = 1;
    follow_netdev(device, attributes);
    0
}

fn follow_netdev<T: Driver>(device: &Device<T>, attributes: &mut bindings::ib_port_attr) {
    attributes.state = bindings::IB_PORT_DOWN;
    attributes.phys_state = bindings::IB_PORT_PHYS_STATE_DISABLED as u8;

    // SAFETY: The device is valid.
    let netdev = unsafe { bindings::ib_device_get_netdev(device.as_raw(), NUMBER) };
    // During removal, the core releases the netdev shortly before its last queries.
    if netdev.is_null() {
        return;
    }
    // SAFETY: We hold a reference to the netdev until the last of these calls.
    let running = unsafe {
        attributes.state = bindings::ib_get_curr_port_state(netdev);
        attributes.active_mtu = bindings::roce_active_mtu(netdev);
        attributes.max_mtu = bindings::roce_max_mtu(netdev);
        let running = bindings::netif_running(netdev);
        bindings::dev_put(netdev);
        running
    };
    // A netdev's MTU may be too small for any path MTU, but zero is not a valid answer.
    attributes.active_mtu = attributes.active_mtu.max(bindings::IB_MTU_256);
    if attributes.state == bindings::IB_PORT_ACTIVE {
        attributes.phys_state = bindings::IB_PORT_PHYS_STATE_LINK_UP as u8;
    } else if running {
        attributes.phys_state = bindings::IB_PORT_PHYS_STATE_POLLING as u8;
    }
    let (speed, width) = (&mut attributes.active_speed, &mut attributes.active_width);
    // SAFETY: All pointers are valid. The call fails only if the netdev has gone meanwhile, and
    // then the speed no longer matters.
    unsafe { bindings::ib_get_eth_speed(device.as_raw(), NUMBER, speed, width) };
}

/// # Safety
///
/// `pkey` must be valid for a write.
unsafe extern "C" fn query_pkey(
    _: *mut bindings::ib_device,
    _port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    if index >= PKEYS {
        return EINVAL.to_errno();
    }
    // SAFETY: By the caller's promise.
    unsafe { pkey.write(bindings::IB_DEFAULT_PKEY_FULL as u16) };
    0
}

/// The device, index and GID of an entry.
///
/// # Safety
///
/// `raw` must be an entry of the GID table of a device of `T` that exists for `'a`.
unsafe fn entry<'a, T: Driver>(
    raw: *const bindings::ib_gid_attr,
) -> (&'a Device<T>, u16, [u8; 16]) {
    // SAFETY: By the caller's promise; any bytes are a GID.
    unsafe {
        (
            Device::from_raw((*raw).device),
            (*raw).index,
            (*raw).gid.raw,
        )
    }
}

/// # Safety
///
/// As for [`query_port`].
unsafe extern "C" fn add_gid<T: Driver>(
    raw: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes an entry of the table of `T`'s device.
    let (device, index, gid) = unsafe { entry::<T>(raw) };
    from_result(|| {
        let (mut vlan_id, mut mac) = (0, [0; 6]);
        // SAFETY: The entry is valid, and `mac` has room for an Ethernet address.
        to_result(unsafe {
            bindings::rdma_read_gid_l2_fields(raw, &mut vlan_id, mac.as_mut_ptr())
        })?;
        let vlan_id = (vlan_id != u16::MAX).then_some(vlan_id);
        // SAFETY: The entry is valid.
        let is_roce_v1 = unsafe { (*raw).gid_type } == bindings::IB_GID_TYPE_ROCE;
        device.data().add_gid(&GidEntry {
            index,
            gid,
            mac,
            vlan_id,
            is_roce_v1,
        })?;
        Ok(0)
    })
}

/// # Safety
///
/// As for [`query_port`].
unsafe extern "C" fn del_gid<T: Driver>(
    raw: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes an entry of the table of `T`'s device.
    let (device, index, gid) = unsafe { entry::<T>(raw) };
    device.data().delete_gid(index, gid);
    0
}
