// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The ways in which packets can name an adapter.

use std::net::{Ipv4Addr, Ipv6Addr};

use cnuas_uapi::abi::*;
use cnuas_wire::Layer;

use crate::verbs::Verbs;

/// The VLAN of [`Addressing::Vlan`].
pub const VLAN: u16 = 5;

/// Which headers come before the BTH. On RoCE, a variant's number is also the index of the GID that
/// it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// RoCE over IPv4.
    Ipv4,
    /// RoCE over IPv6.
    Ipv6,
    /// RoCE over IPv4, with a VLAN tag.
    Vlan,
    /// RoCEv1, with a VLAN tag.
    RoceV1,
    /// InfiniBand with only an LRH.
    Lid,
    /// InfiniBand with a GRH too.
    Grh,
}

impl Addressing {
    /// The kinds of addressing that `layer` has, the simplest first.
    pub fn on(layer: Layer) -> &'static [Self] {
        match layer {
            Layer::Ethernet => &[Self::Ipv4, Self::Ipv6, Self::Vlan, Self::RoceV1],
            Layer::InfiniBand => &[Self::Lid, Self::Grh],
        }
    }
}

impl Verbs {
    /// The address vector with which a peer reaches this adapter, at a priority or service level.
    pub fn vector(&self, addressing: Addressing, priority: u8) -> cnuas_address_vector {
        let (adapter, dmac) = (self.driver.nic.summary(), self.driver.mac);
        let roce = |gid: Ipv6Addr| cnuas_address_vector {
            dgid: gid.octets(),
            dmac,
            sgid_index: addressing as u16,
            hop_limit: 64,
            traffic_class: priority << 5,
            ..Default::default()
        };
        let local = || cnuas_address_vector {
            dlid: adapter.lid.unwrap().0,
            sl: priority,
            ..Default::default()
        };
        match addressing {
            Addressing::Ipv4 => roce(Ipv4Addr::new(192, 0, 2, dmac[5]).to_ipv6_mapped()),
            Addressing::Ipv6 => roce(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, dmac[5].into())),
            Addressing::Vlan | Addressing::RoceV1 => {
                roce(Ipv4Addr::new(198, 51, 100, dmac[5]).to_ipv6_mapped())
            }
            Addressing::Lid => local(),
            Addressing::Grh => cnuas_address_vector {
                dgid: ((0xfe80 << 112) | u128::from(adapter.guid.0)).to_be_bytes(),
                hop_limit: 1,
                flags: CNUAS_VECTOR_GRH as u8,
                ..local()
            },
        }
    }

    /// Gives a RoCE port the address that `addressing` needs.
    pub fn add_gid(&mut self, addressing: Addressing) {
        let own = self.vector(addressing, 0);
        let gid = cnuas_set_gid {
            index: own.sgid_index.into(),
            gid: own.dgid,
            mac: own.dmac,
            vlan_id: match addressing {
                Addressing::Vlan | Addressing::RoceV1 => VLAN,
                _ => CNUAS_NO_VLAN as u16,
            },
            flags: u32::from(addressing == Addressing::RoceV1) * CNUAS_GID_ROCE_V1,
        };
        self.driver.run(CNUAS_CMD_SET_GID, gid).unwrap();
    }
}
