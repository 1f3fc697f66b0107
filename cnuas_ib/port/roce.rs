// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port on Ethernet, where the driver only keeps the device's GID table.

use crate::{
    adapter::Adapter,
    commands::{flag, ClearGid, SetGid},
    common::{
        abi,
        command::{object, Channel},
    },
    rdma::port::{
        roce::{GidEntry, Operations},
        Violations,
    },
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

/// Whether `gid` is a multicast address. The core makes a GID of every address of the netdev, even
/// one that was added only to join a group. No packet may have such a source address, so its entry
/// in the device stays empty.
fn is_group(gid: [u8; 16]) -> bool {
    Ipv6Addr::from(gid).to_canonical().is_multicast()
}

impl Operations for Adapter {
    fn violations(&self) -> Result<Violations> {
        let port = super::query(&self.hardware)?;
        Ok(super::violations(&port.unwrap_or_default()))
    }

    fn add_gid(&self, entry: &GidEntry) -> Result {
        if is_group(entry.gid) {
            return Ok(());
        }
        self.hardware.run(SetGid(abi::cnuas_set_gid {
            index: entry.index.into(),
            gid: entry.gid,
            mac: entry.mac,
            vlan_id: entry.vlan_id.unwrap_or(abi::CNUAS_NO_VLAN as u16),
            flags: flag(entry.is_roce_v1, abi::CNUAS_GID_ROCE_V1),
        }))
    }

    fn delete_gid(&self, index: u16, gid: [u8; 16]) {
        if !is_group(gid) {
            self.hardware.tear_down(ClearGid(object(index.into())));
        }
    }
}
