// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Simulated hosts, and the addresses of those hosts and of the switches' routers.
//!
//! All that a live lab can hold is in the guests' own subnets, so guests need no route to reach it.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{ensure, Result};
use cnuas_scenario::Addresses;
use cnuas_switch_settings::Text;
use cnuas_wire::MacAddr;
use serde::{Deserialize, Serialize};

use crate::adapter::in_subnet;
use crate::names::Name;
use crate::plan::SwitchPort;

/// The most adapters of all simulated hosts in a lab file.
pub const MAX_HOST_ADAPTERS: usize = 4096;
/// The most simulated hosts in a live lab.
pub const MAX_LIVE_HOSTS: u8 = 128;
/// The most switches in a live lab.
pub const MAX_LIVE_SWITCHES: u8 = 80;

/// The last part of the first switch's IPv4 address. The hosts' follow the switches'.
const FIRST_SWITCH_NUMBER: u8 = 41;
const FIRST_HOST_NUMBER: u8 = FIRST_SWITCH_NUMBER + MAX_LIVE_SWITCHES;

/// One simulated host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPlan {
    /// Its name, which no other host, guest or switch has.
    pub name: Name,
    /// Where each adapter is plugged in.
    pub ports: Vec<SwitchPort>,
}

impl HostPlan {
    pub(crate) fn check_count(adapters: usize) -> Result<()> {
        ensure!(
            adapters <= MAX_HOST_ADAPTERS,
            "a lab file's simulated hosts have at most {MAX_HOST_ADAPTERS} adapters in all"
        );
        Ok(())
    }
}

/// The addresses of one adapter of the simulated host at `index`.
pub fn host_addresses(index: u16, adapter: u8) -> Addresses {
    let [high, low] = index.to_be_bytes();
    Addresses {
        mac: Text(MacAddr([0x02, 0x43, 0x4e, adapter, 0x10 | high, low])),
        ipv4: match index < MAX_LIVE_HOSTS.into() {
            true => in_subnet(adapter, FIRST_HOST_NUMBER + low),
            false => Ipv4Addr::new(100, 64 | adapter, high, low),
        },
        ipv6: Ipv6Addr::new(
            0x2001,
            0xdb8,
            0,
            adapter.into(),
            0,
            0,
            1,
            index.wrapping_add(1),
        ),
    }
}

/// The addresses of the router in the switch at `index`.
pub fn router_addresses(index: u16) -> Addresses {
    let [high, low] = index.to_be_bytes();
    Addresses {
        mac: Text(MacAddr([0x02, 0x43, 0x4e, 0x80, high, low])),
        ipv4: match index < MAX_LIVE_SWITCHES.into() {
            true => in_subnet(0, FIRST_SWITCH_NUMBER + low),
            false => Ipv4Addr::new(100, 127, high, low),
        },
        ipv6: Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 2, index.wrapping_add(1)),
    }
}
