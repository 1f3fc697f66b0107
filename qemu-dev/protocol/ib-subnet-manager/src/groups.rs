// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Multicast groups and their members.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use cnuas_ib_mad::SwitchInfo;
use cnuas_switch_settings::{Partition, PartitionKey};
use cnuas_wire::{Gid, Guid, Lid, Pkey, Qkey};

use crate::administrator::format::{JoinState, McMemberRecord};
use crate::administrator::quality::PathParameters;
use crate::topology::Subnet;
use crate::GroupReport;

/// The most groups in a subnet, if its switches have room for them.
const MAX_GROUPS: u16 = 1024;
/// The most groups that one port can be in, so that a single port cannot use up all groups.
const MAX_GROUPS_OF_PORT: usize = 256;

/// The Q_Key that IP over InfiniBand (IPoIB) conventionally uses.
const IPOIB_QKEY: Qkey = Qkey(0x0b1b);
/// The scope of a multicast GID (MGID) that is valid only within this subnet.
pub const LINK_LOCAL: u8 = 2;

pub struct MulticastGroup {
    /// The group's parameters. The fields that describe one member, `port_gid` and `join_state`,
    /// are zero.
    pub record: McMemberRecord,
    pub members: BTreeMap<Guid, JoinState>,
    /// Whether this is a partition's IPoIB broadcast group, which exists even without members.
    is_permanent: bool,
}

impl MulticastGroup {
    fn is_alive(&self) -> bool {
        self.is_permanent || self.members.values().any(|state| state.is_full())
    }
}

#[derive(Default)]
pub struct MulticastGroups {
    groups: BTreeMap<Lid, MulticastGroup>,
    /// The most groups that can exist, which the switch with the smallest multicast table may
    /// lower.
    capacity: u16,
    /// The LID of a group that has just been joined or left, and whose routes need updating.
    change: Option<Lid>,
}

/// Returns the GID of a partition's IPv4 broadcast group, as RFC 4391 defines it.
fn broadcast_mgid(pkey: Pkey) -> Gid {
    Gid(Ipv6Addr::new(0xff12, 0x401b, pkey.0, 0, 0, 0, 0xffff, 0xffff).octets())
}

impl MulticastGroups {
    /// Updates the groups after a discovery. Removes the members that have left the subnet or the
    /// partition, or that count as new and so must join again. Then removes the groups that have no
    /// full member left, and creates any missing broadcast groups.
    pub fn follow(&mut self, subnet: &Subnet, partitions: &[Partition]) {
        let switches = subnet.switches().filter_map(|node| node.get(0));
        let capacities = switches.map(|info: SwitchInfo| info.multicast_fdb_cap);
        self.capacity = capacities.fold(MAX_GROUPS, u16::min);

        let keys = partitions.iter().map(|partition| partition.pkey);
        let keys = [PartitionKey::DEFAULT].into_iter().chain(keys);
        let keys: Vec<_> = keys.map(PartitionKey::full).collect();
        self.groups.retain(|_, group| {
            let McMemberRecord { mgid, pkey, .. } = group.record;
            group.members.retain(|guid, _| {
                let node = subnet.nodes.get(guid);
                node.is_some_and(|node| !node.is_new && node.is_in_partition(pkey))
            });
            group.is_permanent = keys.contains(&pkey) && mgid == broadcast_mgid(pkey);
            group.is_alive()
        });

        for pkey in keys {
            let mut record = McMemberRecord {
                mgid: broadcast_mgid(pkey),
                qkey: IPOIB_QKEY,
                pkey,
                scope: LINK_LOCAL,
                ..McMemberRecord::default()
            };
            record.set_quality(PathParameters::of(subnet));
            if let (None, Some(mlid)) = (self.find(record.mgid), self.free_mlid()) {
                self.create(McMemberRecord { mlid, ..record }).is_permanent = true;
            }
        }
    }

    /// Lists every LID that a group can have.
    pub fn mlids(&self) -> impl Iterator<Item = Lid> {
        (Lid::FIRST_MULTICAST.0..Lid::FIRST_MULTICAST.0 + self.capacity).map(Lid)
    }

    pub fn free_mlid(&self) -> Option<Lid> {
        self.mlids().find(|mlid| !self.groups.contains_key(mlid))
    }

    pub fn iter(&self) -> impl Iterator<Item = &MulticastGroup> {
        self.groups.values()
    }

    pub fn find(&self, mgid: Gid) -> Option<&MulticastGroup> {
        self.iter().find(|group| group.record.mgid == mgid)
    }

    /// The members that receive the packets sent to `mlid`. Send-only members are not among them.
    pub fn receivers(&self, mlid: Lid) -> Vec<Guid> {
        let members = self.groups.get(&mlid).into_iter();
        let members = members.flat_map(|group| &group.members);
        let receivers = members.filter(|(_, state)| state.receives());
        receivers.map(|(&port, _)| port).collect()
    }

    /// Returns the group that has the LID in `record`, and first creates it if there is none.
    fn create(&mut self, record: McMemberRecord) -> &mut MulticastGroup {
        self.groups.entry(record.mlid).or_insert(MulticastGroup {
            record,
            members: BTreeMap::new(),
            is_permanent: false,
        })
    }

    /// Adds the bits of `state` to the membership of `port`, creating the group if necessary.
    /// Returns the resulting membership, or `None` if the port is already in too many groups.
    pub fn join(
        &mut self,
        group: McMemberRecord,
        port: Guid,
        state: JoinState,
    ) -> Option<JoinState> {
        let others = self.iter().filter(|other| other.record.mlid != group.mlid);
        let joined = others.filter(|other| other.members.contains_key(&port));
        if joined.count() >= MAX_GROUPS_OF_PORT {
            return None;
        }
        self.change = Some(group.mlid);
        let membership = self.create(group).members.entry(port).or_default();
        membership.0 |= state.0;
        Some(*membership)
    }

    /// Removes the bits of `state` from the membership of `port`. Returns the bits that were
    /// removed, or `None` if the port had none of them. When the last full member leaves, the group
    /// is deleted, unless it is a broadcast group.
    pub fn leave(&mut self, mlid: Lid, port: Guid, state: JoinState) -> Option<JoinState> {
        let group = self.groups.get_mut(&mlid)?;
        let membership = group.members.get_mut(&port)?;
        let left = Some(membership.0 & state.0).filter(|&left| left != 0)?;
        membership.0 &= !left;
        group.members.retain(|_, state| state.0 != 0);
        if !group.is_alive() {
            self.groups.remove(&mlid);
        }
        self.change = Some(mlid);
        Some(JoinState(left))
    }

    pub fn take_change(&mut self) -> Option<Lid> {
        self.change.take()
    }

    pub fn report(&self) -> Vec<GroupReport> {
        let report = |group: &MulticastGroup| GroupReport {
            mgid: group.record.mgid,
            mlid: group.record.mlid,
            pkey: group.record.pkey,
            members: group.members.keys().copied().collect(),
        };
        self.iter().map(report).collect()
    }
}
