// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The subnet administrator (SA): a database of records about the subnet, which ports can query.
//!
//! Queries work by example. A request holds one record and a *component mask*, with a bit for each
//! of the record's fields. The answer holds the records that match the example in every field whose
//! bit is set. A Get returns exactly one record. A GetTable returns any number, by the reliable
//! multi-packet protocol (RMPP).

pub mod format;
mod members;
mod paths;
pub mod quality;
mod query;
mod records;
mod rmpp;

use cnuas_ib_mad::{Attribute, ClassPortInfo, Datagram, Mad, Method, Status};
use cnuas_wire::Time;

use self::format::{status, McMemberRecord, PathRecord, SaMad, CLASS_VERSION};
use self::query::{Query, RecordTable};
use self::rmpp::RmppSender;
use crate::election::SM_KEY;
use crate::groups::MulticastGroups;
use crate::topology::Subnet;

/// What the administrator did with a datagram.
pub enum SaOutcome {
    Dropped,
    /// The datagram was RMPP control, such as an ACK. If it broke the protocol, the variant holds
    /// the abort to send.
    Control(Option<Datagram>),
    /// The datagram was a request, and the variant holds the response to send.
    Answer(Datagram),
    /// The datagram was a GetTable, and the RMPP transfer of its answer has started.
    Transfer,
}

#[derive(Default)]
pub struct Administrator {
    pub transfers: RmppSender,
}

impl Administrator {
    pub fn receive(
        &mut self,
        datagram: &Datagram,
        subnet: &Subnet,
        groups: &mut MulticastGroups,
        now: Time,
    ) -> SaOutcome {
        let request = SaMad::from(datagram.mad);
        let requester = subnet.by_lid(datagram.route.source);
        let Some(requester) = requester.filter(|_| request.method.expects_response()) else {
            return SaOutcome::Dropped;
        };
        let reply = |mad: SaMad| {
            let mut reply = datagram.reply(mad);
            // Reply with a full member's P_Key. The requester may be a limited member, which
            // accepts packets only from full members.
            reply.pkey = reply.pkey.full();
            reply
        };
        if request.is_rmpp_active {
            let abort = self.transfers.steer(&reply(request), now);
            return SaOutcome::Control(abort.map(reply));
        }

        let query = Query {
            subnet,
            requester,
            is_trusted: request.sm_key == SM_KEY,
            request: &request,
        };
        let mut response = request.response();
        let result = answer(&query, groups).and_then(|table| {
            response.attribute_offset = table.attribute_offset();
            if request.method == Method::GET_TABLE {
                self.transfers.start(reply(response), table.bytes, now)?;
                return Ok(SaOutcome::Transfer);
            }
            response.set_data(table.only_record()?);
            Ok(SaOutcome::Answer(reply(response)))
        });
        result.unwrap_or_else(|status| {
            SaOutcome::Answer(reply(SaMad {
                status,
                data: request.data,
                ..request.response()
            }))
        })
    }
}

fn answer(query: &Query<'_>, groups: &mut MulticastGroups) -> Result<RecordTable, Status> {
    let request = query.request;
    if (request.base_version, request.class_version) != (Mad::VERSION, CLASS_VERSION) {
        return Err(Status::BAD_VERSION);
    }
    if request.sm_key != 0 && !query.is_trusted {
        return Err(status::REQUEST_DENIED);
    }
    match (request.method, request.attribute) {
        (Method::GET, ClassPortInfo::ID) => RecordTable::of([class_port_info()]),
        (Method::GET | Method::GET_TABLE, PathRecord::ID) => paths::find(query, groups),
        (Method::GET | Method::GET_TABLE, McMemberRecord::ID) => members::find(query, groups),
        (Method::GET | Method::GET_TABLE, _) => records::find(query),
        (Method::SET, McMemberRecord::ID) => RecordTable::of([members::join(query, groups)?]),
        (Method::DELETE, McMemberRecord::ID) => RecordTable::of([members::leave(query, groups)?]),
        (Method::SET | Method::DELETE, _) => Err(Status::UNSUPPORTED_ATTRIBUTE),
        _ => Err(Status::UNSUPPORTED_METHOD),
    }
}

fn class_port_info() -> ClassPortInfo {
    let (multicast, capability_mask_match) = (1 << 9, 1 << 13);
    let (extended_speeds, send_only_full_members) = (1 << 7, 1 << 12);
    ClassPortInfo {
        base_version: Mad::VERSION,
        class_version: CLASS_VERSION,
        capabilities: multicast | capability_mask_match,
        capabilities2: extended_speeds | send_only_full_members,
        response_time: quality::PACKET_LIFE,
        ..ClassPortInfo::default()
    }
}
