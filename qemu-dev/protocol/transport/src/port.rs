// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The port that the queue pairs use. The differences between RoCE and InfiniBand are handled here.

mod infiniband;
mod roce;

use cnuas_diagnostics::Address;
use cnuas_switch_settings::{Dcqcn, Rate};
use cnuas_wire::dcb::{ECN_CAPABLE, ECN_MARKED, ECN_MASK};
use cnuas_wire::infiniband::GRH_LEN;
use cnuas_wire::packet::Headers;
use cnuas_wire::roce::RoceVersion;
use cnuas_wire::{Draft, Lid, Mtu, Pkey, Priority, Qpn, Service};

pub use self::infiniband::{Subnet, PKEYS};
pub use self::roce::GidEntry;
use self::roce::GidTable;
use crate::completion::DatagramOrigin;
use crate::refusal::ModifyRefusal;
use crate::work::AddressVector;

/// The rate reported for a link without a shaper, in bit/s. It limits nothing.
pub const NOMINAL_RATE: u64 = Rate::NOMINAL.bits_per_second();

/// The link and network headers of a received packet.
#[derive(Clone, Copy)]
pub(crate) enum ArrivalHeaders<'a> {
    Roce(&'a cnuas_wire::roce::Envelope<'a>),
    InfiniBand(&'a cnuas_wire::infiniband::Envelope<'a>),
}

impl<'a> ArrivalHeaders<'a> {
    /// Whether a switch has marked the packet as having met congestion.
    #[inline]
    pub fn is_marked(self) -> bool {
        let Self::Roce(envelope) = self else {
            return false;
        };
        let route = &envelope.route;
        route.ip.traffic_class & ECN_MASK == ECN_MARKED && route.version == RoceVersion::V2
    }

    /// The sender's address.
    pub fn source(self) -> Address {
        match self {
            Self::Roce(envelope) => envelope.route.ip.source.into(),
            Self::InfiniBand(envelope) => envelope.route.source.into(),
        }
    }

    /// The address that the packet was sent to.
    pub fn destination(self) -> Address {
        match self {
            Self::Roce(envelope) => envelope.route.ip.destination.into(),
            Self::InfiniBand(envelope) => envelope.route.destination.into(),
        }
    }

    /// The whole frame.
    pub fn frame(self) -> &'a [u8] {
        match self {
            Self::Roce(envelope) => envelope.frame,
            Self::InfiniBand(envelope) => envelope.frame,
        }
    }

    /// The GRH to put at the start of a datagram's receive buffer, if there is one.
    pub fn grh(self) -> Option<[u8; GRH_LEN]> {
        match self {
            Self::Roce(envelope) => Some(envelope.grh()),
            Self::InfiniBand(envelope) => envelope.grh().copied(),
        }
    }
}

pub(crate) struct LocalPort {
    pub gids: GidTable,
    /// Present on InfiniBand, where `gids` stays empty.
    pub subnet: Option<Subnet>,
    pub active_mtu: Mtu,
    /// The most bytes that a raw frame has after its Ethernet header.
    pub ethernet_mtu: usize,
    /// The link's rate in bit/s.
    pub line_rate: u64,
    pub dcqcn: Dcqcn,
}

impl LocalPort {
    pub fn new(gids: u16) -> Self {
        Self {
            gids: GidTable::new(gids),
            subnet: None,
            active_mtu: Mtu::B1024,
            ethernet_mtu: 1500,
            line_rate: NOMINAL_RATE,
            dcqcn: Dcqcn::default(),
        }
    }

    /// An entry of the P_Key table. On RoCE the table has only one entry.
    #[inline]
    pub fn pkey(&self, index: u16) -> Option<Pkey> {
        match &self.subnet {
            None => (index == 0).then_some(Pkey::DEFAULT),
            Some(subnet) => subnet.pkeys.get(usize::from(index)).copied(),
        }
    }

    /// The index of a P_Key table entry that matches a packet's `pkey`.
    pub fn index_for(&self, pkey: Pkey) -> Option<u16> {
        match &self.subnet {
            None => pkey.matches(Pkey::DEFAULT).then_some(0),
            Some(subnet) => subnet.index_for(pkey),
        }
    }

    /// The port that `address` leads to.
    pub fn destination_of(&self, address: &AddressVector) -> Address {
        match self.subnet {
            None => address.dgid.into(),
            Some(_) => address.dlid.into(),
        }
    }

    /// The port's own addresses.
    pub fn addresses(&self) -> Vec<Address> {
        match &self.subnet {
            None => self.gids.gids().map(Address::from).collect(),
            Some(subnet) => {
                let lids = (0..1 << (subnet.lmc & 7)).map(|path| Lid(subnet.lid.0 | path));
                lids.filter(|lid| lid.is_unicast())
                    .map(Address::from)
                    .collect()
            }
        }
    }

    /// Fails unless `address` is valid as a connection's destination on this port.
    pub fn check_destination(&self, address: &AddressVector) -> Result<(), ModifyRefusal> {
        match self.subnet {
            None => self.gids.check_destination(address),
            Some(_) if address.is_global && address.sgid_index != 0 => {
                Err(ModifyRefusal::EmptyGid(address.sgid_index))
            }
            Some(_) => ModifyRefusal::unless_at_most("ah_attr.sl", address.service_level, 15),
        }
    }

    /// Whether a packet has come from the far end of a connection's `address`.
    #[inline]
    pub fn is_from_peer(&self, arrival: ArrivalHeaders, address: &AddressVector) -> bool {
        match (arrival, &self.subnet) {
            (ArrivalHeaders::Roce(it), _) => self.gids.is_from_peer(&it.route, address),
            (ArrivalHeaders::InfiniBand(it), Some(subnet)) => {
                subnet.is_from_peer(&it.route, address)
            }
            (ArrivalHeaders::InfiniBand(_), None) => false,
        }
    }

    /// The details of the sender that go into a datagram's completion.
    pub fn origin(&self, arrival: ArrivalHeaders) -> DatagramOrigin {
        match arrival {
            ArrivalHeaders::Roce(envelope) => DatagramOrigin::Roce {
                mac: envelope.route.source_mac,
                vlan: envelope.route.vlan.filter(|tag| tag.id() != 0),
                network: envelope.network,
                version: envelope.route.version,
            },
            ArrivalHeaders::InfiniBand(envelope) => {
                let (route, subnet) = (&envelope.route, self.subnet.as_ref());
                DatagramOrigin::InfiniBand {
                    lid: route.source,
                    service_level: route.sl.0,
                    path_bits: subnet.map_or(0, |it| it.path_bits(route.destination)),
                    is_global: route.global.is_some(),
                }
            }
        }
    }

    /// The priority or virtual lane of packets to `address`. If the service level has no virtual
    /// lane, the packets queue on lane 0 and are discarded when their turn comes.
    pub fn priority(&self, address: &AddressVector) -> Priority {
        match &self.subnet {
            None => self.gids.priority(address),
            Some(subnet) => subnet.virtual_lane(address).unwrap_or_default(),
        }
    }

    /// Starts building a packet from the queue pair `from`. Returns `None` if there is no route.
    #[inline]
    pub fn draft(
        &self,
        address: &AddressVector,
        from: Qpn,
        headers: &Headers,
        length: u16,
    ) -> Option<Draft> {
        if let Some(subnet) = &self.subnet {
            return subnet.route(address, from)?.draft(headers, length);
        }
        let mut route = self.gids.route(address, from, headers.bth.destination)?;
        // Only a connection can lower its rate, so only its packets are ECN-capable. RoCEv1 has no
        // ECN.
        if headers.bth.opcode.service() != Service::Ud && route.version == RoceVersion::V2 {
            let ecn = if address.is_without_ecn {
                0
            } else {
                ECN_CAPABLE
            };
            route.ip.traffic_class = (route.ip.traffic_class & !ECN_MASK) | ecn;
        }
        Draft::new(&route, headers, length)
    }
}
