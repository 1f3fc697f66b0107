// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The multicast groups that have members on this port.

use std::collections::HashMap;

use cnuas_wire::roce::Route;
use cnuas_wire::{Gid, Qpn};

use crate::Error;

pub(crate) struct Groups {
    /// No list is empty.
    members: HashMap<Gid, Vec<Qpn>>,
    max_groups: usize,
    max_members: usize,
}

impl Groups {
    pub fn new(max_groups: u32, max_members: u32) -> Self {
        Self {
            members: HashMap::new(),
            max_groups: max_groups as usize,
            max_members: max_members as usize,
        }
    }

    pub fn attach(&mut self, qpn: Qpn, group: Gid) -> Result<(), Error> {
        group.group_mac().ok_or(Error::Invalid)?;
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

    pub fn detach(&mut self, qpn: Qpn, group: Gid) -> Result<(), Error> {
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

    /// The members of the group that `route` leads to, if it has any.
    pub fn reached_by(&self, route: &Route) -> Option<&[Qpn]> {
        let group = route.ip.destination;
        let members = self.members.get(&group)?;
        (group.group_mac() == Some(route.destination_mac)).then_some(members)
    }
}
