// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port on Ethernet, where the driver only keeps the device's GID table.

use crate::{
    adapter::Adapter,
    common::{
        abi,
        command::{object, Channel, ClearGid, SetGid},
    },
    rdma::port::{
        roce::{GidEntry, Operations},
        Violations,
    },
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

/// The core makes a GID of every address of the netdev, also of one that only joins a multicast
/// group. No packet may come from such an address, so its entry in the device stays empty.
fn is_group(gid: [u8; 16]) -> bool {
    Ipv6Addr::from(gid).to_canonical().is_multicast()
}

impl Operations for Adapter {
    fn violations(&self) -> Result<Violations> {
        let port = super::query(&self.link)?;
        Ok(super::violations(&port.unwrap_or_default()))
    }

    fn add_gid(&self, entry: &GidEntry) -> Result {
        if is_group(entry.gid) {
            return Ok(());
        }
        self.link.run(SetGid(abi::cnuas_set_gid {
            index: entry.index.into(),
            gid: entry.gid,
            mac: entry.mac,
            vlan_id: entry.vlan_id.unwrap_or(abi::CNUAS_NO_VLAN as u16),
            reserved: 0,
        }))
    }

    fn delete_gid(&self, index: u16, gid: [u8; 16]) {
        if !is_group(gid) {
            self.link.tear_down(ClearGid(object(index.into())));
        }
    }
}
