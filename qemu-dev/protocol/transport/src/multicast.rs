// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups that have members on this port.

use std::collections::HashMap;

use cnuas_wire::{Gid, Lid, Qpn};

use crate::Error;

/// The addresses of a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MulticastGroup {
    /// The MGID, or on RoCE an IP multicast address.
    pub gid: Gid,
    /// The MLID. It is zero on RoCE.
    pub lid: Lid,
}

impl From<Gid> for MulticastGroup {
    /// The RoCE group with this IP multicast address.
    fn from(gid: Gid) -> Self {
        Self { gid, lid: Lid(0) }
    }
}

pub(crate) struct MulticastGroups {
    /// The members of each group. A group is removed when its last member leaves.
    members: HashMap<MulticastGroup, Vec<Qpn>>,
    max_groups: usize,
    max_members: usize,
}

impl MulticastGroups {
    pub fn new(max_groups: u32, max_members: u32) -> Self {
        Self {
            members: HashMap::new(),
            max_groups: max_groups as usize,
            max_members: max_members as usize,
        }
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn attach(&mut self, qpn: Qpn, group: MulticastGroup) -> Result<(), Error> {
        let members = self.members.get(&group).map_or(&[][..], Vec::as_slice);
        if members.contains(&qpn) {
            return Ok(());
        }
        let lacks_a_group = members.is_empty() && self.members.len() >= self.max_groups;
        if lacks_a_group || members.len() >= self.max_members {
            return Err(Error::NoResources);
        }
        self.members.entry(group).or_default().push(qpn);
        Ok(())
    }

    pub fn detach(&mut self, qpn: Qpn, group: MulticastGroup) -> Result<(), Error> {
        let members = self.members.get_mut(&group).ok_or(Error::NotFound)?;
        let index = members.iter().position(|&member| member == qpn);
        members.remove(index.ok_or(Error::NotFound)?);
        if members.is_empty() {
            self.members.remove(&group);
        }
        Ok(())
    }

    pub fn detach_from_all(&mut self, qpn: Qpn) {
        self.members.retain(|_, members| {
            members.retain(|&member| member != qpn);
            !members.is_empty()
        });
    }

    /// The members of a group, if it has any.
    pub fn members(&self, group: MulticastGroup) -> Option<&[Qpn]> {
        self.members.get(&group).map(Vec::as_slice)
    }
}
