// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Answers queries for PathRecords. There is one path from each port to every port with which it
//! shares a partition.

use cnuas_ib_mad::{Layout, Status};
use cnuas_wire::{Gid, Lid, Pkey};

use super::format::{status, PathRecord};
use super::quality::{Constraints, PathParameters};
use super::query::{Query, RecordTable, MAX_TABLE};
use crate::groups::{MulticastGroup, MulticastGroups};
use crate::topology::Node;

// The bits of a PathRecord's component mask.
const SERVICE_ID: u64 = 0b11;
const DGID: u64 = 1 << 2;
const SGID: u64 = 1 << 3;
const DLID: u64 = 1 << 4;
const SLID: u64 = 1 << 5;
const RAW_TRAFFIC: u64 = 1 << 6;
const FLOW_LABEL: u64 = 1 << 8;
const HOP_LIMIT: u64 = 1 << 9;
const TRAFFIC_CLASS: u64 = 1 << 10;
const PKEY: u64 = 1 << 13;
const QOS_CLASS: u64 = 1 << 14;
const SL: u64 = 1 << 15;
const MTU_SELECTOR: u64 = 1 << 16;
const RATE_SELECTOR: u64 = 1 << 18;
const PACKET_LIFE_SELECTOR: u64 = 1 << 20;

pub fn find(query: &Query<'_>, groups: &MulticastGroups) -> Result<RecordTable, Status> {
    let example: PathRecord = query.example();
    let (dgid, dlid) = (
        query.given(DGID, example.dgid),
        query.given(DLID, example.dlid),
    );
    let sources = ends(
        query,
        query.given(SGID, example.sgid),
        query.given(SLID, example.slid),
    )?;
    if query.has(RAW_TRAFFIC) && example.is_raw {
        return Ok(RecordTable::default());
    }
    let wishes = [
        query.wish(MTU_SELECTOR, example.mtu),
        query.wish(RATE_SELECTOR, example.rate),
        query.wish(PACKET_LIFE_SELECTOR, example.packet_life),
    ];

    if dgid.is_some_and(|gid| gid.0[0] == 0xff) || dlid.is_some_and(Lid::is_multicast) {
        let group = groups.iter().find(|MulticastGroup { record, .. }| {
            dgid.is_none_or(|gid| gid == record.mgid) && dlid.is_none_or(|lid| lid == record.mlid)
        });
        let path = |source| to_group(query, source, group?, wishes);
        return RecordTable::of(sources.into_iter().filter_map(path));
    }

    let destinations = ends(query, dgid, dlid)?;
    if sources.len() * destinations.len() > MAX_TABLE / PathRecord::LEN {
        return Err(status::NO_RESOURCES);
    }
    let quality = PathParameters::of(query.subnet).lowered_to(wishes);
    let pairs = sources.iter();
    let pairs = pairs.flat_map(|source| destinations.iter().map(move |end| (source, end)));
    RecordTable::of(pairs.filter_map(|(source, destination)| {
        let pkey = choose_pkey(query, source.pkeys_towards(destination))?;
        Some(PathRecord {
            dgid: destination.gid(),
            dlid: destination.lid,
            is_reversible: true,
            ..path_from(query, source, pkey, quality?)
        })
    }))
}

/// Returns the candidates for one end of a path: the port with the given GID, LID or both, or all
/// ports if neither is given. Ports that the requester may not see are left out.
fn ends<'a>(
    query: &Query<'a>,
    gid: Option<Gid>,
    lid: Option<Lid>,
) -> Result<Vec<&'a Node>, Status> {
    let named = match (gid, lid) {
        (Some(gid), _) => Some(query.subnet.by_gid(gid).ok_or(status::INVALID_GID)?),
        (None, Some(lid)) => query.subnet.by_lid(lid),
        (None, None) => return Ok(query.visible_nodes()),
    };
    let is_wanted = |node: &&Node| lid.is_none_or(|lid| lid == node.lid) && query.can_see(node);
    Ok(named.into_iter().filter(is_wanted).collect())
}

/// Chooses a path's P_Key. If the request names one, returns it provided that its partition is
/// among `usable`. Otherwise returns the first of `usable`.
fn choose_pkey(query: &Query<'_>, mut usable: impl Iterator<Item = Pkey>) -> Option<Pkey> {
    match query.given(PKEY, query.example::<PathRecord>().pkey) {
        Some(wanted) => (usable.any(|key| key.partition() == wanted.partition())).then_some(wanted),
        None => usable.next(),
    }
}

/// Returns a PathRecord with every field but the destination filled in. Fields that do not affect
/// our routing, such as the service level and flow label, get the values that the request asks for.
fn path_from(query: &Query<'_>, source: &Node, pkey: Pkey, quality: PathParameters) -> PathRecord {
    let example: PathRecord = query.example();
    PathRecord {
        service_id: query.given(SERVICE_ID, example.service_id).unwrap_or(0),
        sgid: source.gid(),
        slid: source.lid,
        flow_label: query.given(FLOW_LABEL, example.flow_label).unwrap_or(0),
        hop_limit: query.given(HOP_LIMIT, example.hop_limit).unwrap_or(0),
        traffic_class: (query.given(TRAFFIC_CLASS, example.traffic_class)).unwrap_or(0),
        pkey,
        qos_class: query.given(QOS_CLASS, example.qos_class).unwrap_or(0),
        sl: query.given(SL, example.sl).unwrap_or_default(),
        mtu: quality.mtu,
        rate: quality.rate,
        packet_life: quality.packet_life,
        ..PathRecord::default()
    }
}

/// Returns the path from `source` to a multicast group, if the port is in the group's partition and
/// the group meets the request's constraints.
fn to_group(
    query: &Query<'_>,
    source: &Node,
    group: &MulticastGroup,
    wishes: Constraints,
) -> Option<PathRecord> {
    let group = group.record;
    let usable = Some(group.pkey).filter(|&pkey| source.is_in_partition(pkey));
    let pkey = choose_pkey(query, usable.into_iter())?;
    group.quality().meets(wishes).then(|| PathRecord {
        dgid: group.mgid,
        dlid: group.mlid,
        flow_label: group.flow_label,
        hop_limit: group.hop_limit,
        traffic_class: group.traffic_class,
        sl: group.sl,
        ..path_from(query, source, pkey, group.quality())
    })
}
