// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Handles MCMemberRecords, with which ports list, create, join and leave multicast groups.

use std::net::Ipv6Addr;

use cnuas_ib_mad::Status;
use cnuas_wire::Gid;

use super::format::{status, JoinState, McMemberRecord};
use super::quality::{Constraints, PathParameters};
use super::query::{bytes_of, Query, RecordTable};
use crate::groups::{MulticastGroup, MulticastGroups, LINK_LOCAL};

/// The width in bits of each component of an MCMemberRecord.
const WIDTHS: &[usize] = &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4];

// The bits of an MCMemberRecord's component mask.
const MGID: u64 = 1 << 0;
const PORT_GID: u64 = 1 << 1;
const QKEY: u64 = 1 << 2;
const MTU_SELECTOR: u64 = 1 << 4;
const TRAFFIC_CLASS: u64 = 1 << 6;
const PKEY: u64 = 1 << 7;
const RATE_SELECTOR: u64 = 1 << 8;
const PACKET_LIFE_SELECTOR: u64 = 1 << 10;
const SL: u64 = 1 << 12;
const FLOW_LABEL: u64 = 1 << 13;
const HOP_LIMIT: u64 = 1 << 14;
const SCOPE: u64 = 1 << 15;
const JOIN_STATE: u64 = 1 << 16;

const SELECTORS: u64 = MTU_SELECTOR | RATE_SELECTOR | PACKET_LIFE_SELECTOR;
/// The components that a request must give in order to create a group.
const CREATION: u64 = QKEY | PKEY | SL | FLOW_LABEL | TRAFFIC_CLASS;

fn wishes(query: &Query<'_>) -> Constraints {
    let example: McMemberRecord = query.example();
    [
        query.wish(MTU_SELECTOR, example.mtu),
        query.wish(RATE_SELECTOR, example.rate),
        query.wish(PACKET_LIFE_SELECTOR, example.packet_life),
    ]
}

/// Whether a group's parameters match the request. The components that describe a member are
/// ignored.
fn fits(query: &Query<'_>, group: &McMemberRecord) -> bool {
    let pkey = query.given(PKEY, query.example::<McMemberRecord>().pkey);
    let ignored = PORT_GID | JOIN_STATE | PKEY | SELECTORS | (SELECTORS << 1);
    query.matches(WIDTHS, ignored, &bytes_of(group))
        && pkey.is_none_or(|pkey| pkey.partition() == group.pkey.partition())
        && group.quality().meets(wishes(query))
}

/// Answers a Get or a GetTable. An ordinary requester gets one record for each group, with no
/// member in it. A trusted requester gets one record for each member. Any port may ask for its own
/// memberships, by giving its own GID.
pub fn find(query: &Query<'_>, groups: &MulticastGroups) -> Result<RecordTable, Status> {
    let example: McMemberRecord = query.example();
    let port = query.given(PORT_GID, example.port_gid);
    let state = query.given(JOIN_STATE, example.join_state);
    let shows_members = query.is_trusted || port == Some(query.requester.gid());

    let records_of = |group: &MulticastGroup| {
        let members = group.members.iter().filter(|_| shows_members);
        let members = members.map(|(&guid, &join_state)| McMemberRecord {
            port_gid: Gid::new(Gid::DEFAULT_PREFIX, guid),
            join_state,
            ..group.record
        });
        let mut records: Vec<_> = members.collect();
        records.extend(records.is_empty().then_some(group.record));
        records
    };
    let groups = groups.iter().filter(|MulticastGroup { record, .. }| {
        (query.is_trusted || query.requester.is_in_partition(record.pkey)) && fits(query, record)
    });
    RecordTable::of(groups.flat_map(records_of).filter(|record| {
        port.is_none_or(|port| port == record.port_gid)
            && state.is_none_or(|state| record.join_state.0 & state.0 == state.0)
    }))
}

/// Checks a join or a leave, and returns its record. A port may join or leave only for itself, and
/// a switch may not join at all.
fn membership(query: &Query<'_>) -> Result<McMemberRecord, Status> {
    let example: McMemberRecord = query.example();
    if !query.has(PORT_GID | JOIN_STATE) {
        Err(status::INSUFFICIENT_COMPONENTS)
    } else if query.subnet.by_gid(example.port_gid).is_none() {
        Err(status::INVALID_GID)
    } else if example.port_gid != query.requester.gid() || query.requester.is_switch() {
        Err(status::REQUEST_DENIED)
    } else if example.join_state == JoinState::default() {
        Err(status::REQUEST_INVALID)
    } else {
        let mgid = query.given(MGID, example.mgid).unwrap_or_default();
        Ok(McMemberRecord { mgid, ..example })
    }
}

pub fn join(query: &Query<'_>, groups: &mut MulticastGroups) -> Result<McMemberRecord, Status> {
    let wanted = membership(query)?;
    let group = match groups.find(wanted.mgid) {
        Some(group) if fits(query, &group.record) => group.record,
        Some(_) => return Err(status::REQUEST_INVALID),
        None => new_group(query, &wanted, groups)?,
    };
    if !query.requester.is_in_partition(group.pkey) {
        return Err(status::REQUEST_INVALID);
    }
    let state = groups.join(group, query.requester.guid(), wanted.join_state);
    Ok(McMemberRecord {
        port_gid: wanted.port_gid,
        join_state: state.ok_or(status::NO_RESOURCES)?,
        ..group
    })
}

fn new_group(
    query: &Query<'_>,
    wanted: &McMemberRecord,
    groups: &MulticastGroups,
) -> Result<McMemberRecord, Status> {
    if !wanted.join_state.is_full() {
        return Err(status::REQUEST_INVALID);
    }
    if !query.has(CREATION) {
        return Err(status::INSUFFICIENT_COMPONENTS);
    }
    let mlid = groups.free_mlid().ok_or(status::NO_RESOURCES)?;
    let mgid = if wanted.mgid == Gid::default() {
        // The request leaves the group's GID to the administrator. Build one in the form that the
        // specification sets aside for that.
        let scope = query.given(SCOPE, wanted.scope).unwrap_or(LINK_LOCAL);
        Gid(Ipv6Addr::new(
            0xff10 | u16::from(scope),
            0xa01b,
            0xfe80,
            0,
            0,
            0,
            0,
            mlid.0,
        )
        .octets())
    } else {
        wanted.mgid
    };
    let [0xff, flags_and_scope, ..] = mgid.0 else {
        return Err(status::REQUEST_INVALID);
    };
    if groups.find(mgid).is_some() {
        return Err(status::NO_RESOURCES);
    }
    let mut group = McMemberRecord {
        mgid,
        port_gid: Gid::default(),
        mlid,
        pkey: wanted.pkey.full(),
        hop_limit: query.given(HOP_LIMIT, wanted.hop_limit).unwrap_or(0),
        scope: flags_and_scope & 0xf,
        join_state: JoinState::default(),
        ..*wanted
    };
    let quality = PathParameters::of(query.subnet).lowered_to(wishes(query));
    group.set_quality(quality.ok_or(status::REQUEST_INVALID)?);
    Ok(group)
}

pub fn leave(query: &Query<'_>, groups: &mut MulticastGroups) -> Result<McMemberRecord, Status> {
    let wanted = membership(query)?;
    let group = groups.find(wanted.mgid).map(|group| group.record);
    let group = group.ok_or(status::REQUEST_INVALID)?;
    let left = groups.leave(group.mlid, query.requester.guid(), wanted.join_state);
    Ok(McMemberRecord {
        port_gid: wanted.port_gid,
        join_state: left.ok_or(status::REQUEST_INVALID)?,
        ..group
    })
}
