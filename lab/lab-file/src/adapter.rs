// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One adapter of one guest, and the names and addresses that follow from their two indices.

use std::net::{Ipv4Addr, Ipv6Addr};

use cnuas_switch_settings::AdapterProfile;
use cnuas_wire::{Guid, MacAddr};

use crate::names::GuestIndex;
use crate::plan::SwitchPort;

/// The most adapters in a guest.
pub const MAX_ADAPTERS: u8 = 8;

/// One of a guest's adapters.
///
/// The adapters with the same index in all guests share an IP subnet. Each index has a subnet of
/// its own, so that a peer's address is enough for Linux to choose the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AdapterPlan {
    /// The guest that has the adapter.
    pub guest: GuestIndex,
    /// 0 for `cnuas0`, and so on.
    pub index: u8,
    /// Where the adapter is plugged in.
    pub port: SwitchPort,
    /// Whose conventions it follows.
    pub profile: AdapterProfile,
}

impl AdapterPlan {
    /// The name of the RDMA device in the guest, such as `cnuas1`.
    pub fn device(self) -> String {
        format!("{}{}", self.profile.device_prefix(), self.index)
    }

    /// The permanent MAC address.
    pub fn mac(self) -> MacAddr {
        MacAddr([0x02, 0x43, 0x4e, self.index, 0, self.guest.host_number()])
    }

    /// The node and port GUID.
    pub fn guid(self) -> Guid {
        self.mac().into()
    }

    /// The IPv4 address, in a /24.
    pub fn address(self) -> Ipv4Addr {
        in_subnet(self.index, self.guest.host_number())
    }

    /// The IPv6 address, in a /64.
    pub fn address6(self) -> Ipv6Addr {
        let (subnet, host) = (self.index.into(), self.guest.host_number().into());
        Ipv6Addr::new(0x2001, 0xdb8, 0, subnet, 0, 0, 0, host)
    }
}

/// An address in the subnet of the adapters with this `index`. 198.18.0.0/15 is set aside for test
/// networks (RFC 2544).
pub(crate) fn in_subnet(index: u8, host_number: u8) -> Ipv4Addr {
    match index {
        0 => Ipv4Addr::new(192, 0, 2, host_number),
        _ => Ipv4Addr::new(198, 18, index, host_number),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_follow_from_the_guest_and_the_index() {
        let guest = GuestIndex::all().last().unwrap();
        assert_eq!(guest.default_name().to_string(), "vm-z");
        let addresses = |index| {
            let port = SwitchPort::default();
            let it = AdapterPlan {
                guest,
                index,
                port,
                profile: AdapterProfile::Standard,
            };
            format!(
                "{} {} {} {}",
                it.mac(),
                it.guid(),
                it.address(),
                it.address6()
            )
        };
        assert_eq!(
            addresses(0),
            "02:43:4e:00:00:1a 0x00434efffe00001a 192.0.2.26 2001:db8::1a"
        );
        assert_eq!(
            addresses(7),
            "02:43:4e:07:00:1a 0x00434efffe07001a 198.18.7.26 2001:db8:0:7::1a"
        );
    }
}
