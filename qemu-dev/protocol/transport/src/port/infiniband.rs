// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The addresses that a subnet manager has given an InfiniBand port, and the routes from that port.

use cnuas_wire::infiniband::{Grh, Route, Sl, Vl};
use cnuas_wire::{Gid, Lid, Pkey, Priority, Qpn};

use crate::work::AddressVector;

/// The length of the P_Key table.
pub const PKEYS: usize = 32;

/// The port's addresses and tables, as the subnet manager has set them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subnet {
    /// The port's base LID.
    pub lid: Lid,
    /// The port has 2^`lmc` LIDs, up to 2^7.
    pub lmc: u8,
    /// The port's only GID.
    pub gid: Gid,
    /// The P_Key table.
    pub pkeys: [Pkey; PKEYS],
    /// The virtual lane of each service level. VL15 discards that level's packets.
    pub virtual_lanes: [Vl; 16],
}

impl Subnet {
    /// Whether `lid` is one of the port's.
    #[inline]
    pub fn has_lid(&self, lid: Lid) -> bool {
        lid.is_unicast() && (lid.0 ^ self.lid.0) & !self.path_mask() == 0
    }

    /// The path bits of `lid`, which tell which of the port's LIDs it is. They are 0 for a
    /// multicast LID.
    pub(crate) fn path_bits(&self, lid: Lid) -> u8 {
        let bits = self.has_lid(lid).then(|| lid.0 & self.path_mask());
        bits.map_or(0, |bits| (bits & 0x7f) as u8)
    }

    /// Whether a packet that came by `route` is for this port. A GID with the default prefix is
    /// accepted as well as one with the subnet's prefix.
    #[inline]
    pub(crate) fn is_destination_of(&self, route: &Route) -> bool {
        let local = Gid::new(Gid::DEFAULT_PREFIX, self.gid.guid());
        let has_gid = |grh: Grh| grh.destination == self.gid || grh.destination == local;
        let is_directed = route.destination == Lid::PERMISSIVE && route.vl == Vl::MANAGEMENT;
        (self.has_lid(route.destination) || is_directed) && route.global.is_none_or(has_gid)
    }

    /// Whether `route` is the reverse of a connection's `address`.
    #[inline]
    pub(crate) fn is_from_peer(&self, route: &Route, address: &AddressVector) -> bool {
        let has_gid = |grh: Grh| !address.is_global || grh.source == address.dgid;
        route.source == address.dlid && route.global.is_none_or(has_gid)
    }

    /// The index of the first P_Key table entry that matches `pkey`. Full members come before
    /// limited ones.
    pub(crate) fn index_for(&self, pkey: Pkey) -> Option<u16> {
        let matches = (0..).zip(self.pkeys).filter(|(_, own)| own.matches(pkey));
        let best = matches.min_by_key(|(_, own)| !own.is_full());
        best.map(|(index, _)| index)
    }

    #[inline]
    pub(crate) fn virtual_lane(&self, address: &AddressVector) -> Option<Priority> {
        let vl = self.virtual_lanes.get(usize::from(address.service_level));
        vl?.data()
    }

    /// Returns the route of a packet that the queue pair `from` sends, if it has one.
    #[inline]
    pub(crate) fn route(&self, address: &AddressVector, from: Qpn) -> Option<Route> {
        let is_management = from == Qpn::SMI;
        let path_bits = u16::from(address.path_bits) & self.path_mask();
        Some(Route {
            vl: match is_management {
                true => Vl::MANAGEMENT,
                false => self.virtual_lane(address)?.into(),
            },
            sl: Sl(address.service_level & 0xf),
            source: match is_management && address.dlid == Lid::PERMISSIVE {
                true => Lid::PERMISSIVE,
                false => Lid(self.lid.0 | path_bits),
            },
            destination: address.dlid,
            global: (address.is_global && !is_management).then_some(Grh {
                source: self.gid,
                destination: address.dgid,
                traffic_class: address.traffic_class,
                flow_label: address.flow_label,
                hop_limit: address.hop_limit,
            }),
        })
    }

    #[inline]
    fn path_mask(&self) -> u16 {
        (1 << (self.lmc & 7)) - 1
    }
}
