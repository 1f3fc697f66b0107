// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! IEEE 802.1Q: which VLAN a frame belongs to, and which tag it leaves with.
//!
//! VLAN 0 stands for no VLAN. Untagged frames belong to it, unless their port has an `untagged`
//! VLAN.

use cnuas_switch_settings::{VlanId, VlanSet, Vlans};
use cnuas_wire::{EthernetHeader, Frame, VlanTag};

/// The VLANs of a port.
#[derive(Default)]
pub struct VlanMembership {
    untagged: u16,
    /// The VLANs whose tagged frames the port carries, sorted. `None` means all.
    tagged: Option<Vec<u16>>,
}

impl From<&Vlans> for VlanMembership {
    fn from(vlans: &Vlans) -> Self {
        let listed = vlans.tagged.iter().flat_map(VlanSet::iter);
        let is_limited = vlans.tagged.is_some() || vlans.untagged.is_some();
        Self {
            untagged: vlans.untagged.map_or(0, VlanId::into),
            tagged: is_limited.then(|| listed.collect()),
        }
    }
}

impl VlanMembership {
    #[inline]
    pub fn carries(&self, vlan: u16) -> bool {
        let is_listed = |tagged: &Vec<u16>| tagged.binary_search(&vlan).is_ok();
        vlan == self.untagged || self.tagged.as_ref().is_none_or(is_listed)
    }

    /// The VLAN of a frame that comes with `tag`, if the port carries it.
    #[inline]
    pub fn admit(&self, tag: Option<VlanTag>) -> Option<u16> {
        match tag.map_or(0, VlanTag::id) {
            0 => Some(self.untagged),
            vlan => self.carries(vlan).then_some(vlan),
        }
    }

    /// The tag with which a frame of `vlan` leaves, if it came with `tag`.
    #[inline]
    pub fn tag(&self, vlan: u16, tag: Option<VlanTag>) -> Option<VlanTag> {
        match tag {
            _ if vlan == 0 => tag,
            _ if vlan == self.untagged => None,
            _ => Some(VlanTag(tag.map_or(0, |tag| tag.0) | vlan)),
        }
    }
}

/// Returns a copy of `frame` with another tag, unless that makes it too long.
pub fn retag(frame: &[u8], vlan: Option<VlanTag>) -> Option<Frame> {
    let (header, payload) = EthernetHeader::parse(frame)?;
    EthernetHeader { vlan, ..header }.frame(payload)
}
