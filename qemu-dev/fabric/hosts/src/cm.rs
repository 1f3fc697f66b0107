// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The messages of InfiniBand's communication manager (CM) with which a simulated host connects to
//! a program that listens with rdma_cm in a real guest.
//!
//! The layouts are those of the InfiniBand Architecture Specification, volume 1: section 12.6, and
//! annex A11 for the IP addresses.

use std::net::IpAddr;

use cnuas_scenario::{Addresses, SINK_PORT};
use cnuas_uapi::abi::cnuas_qp_attributes;
use cnuas_wire::packet::{Bth, Deth, Headers};
use cnuas_wire::roce::{Draft, Envelope, IpHeader, RoceVersion, Route};
use cnuas_wire::{
    Extra, Frame, Gid, Guid, MacAddr, Opcode, Operation, Pkey, Position, Qkey, Qpn, Service,
};

use crate::driver::RemoteBuffer;

const MAD_LEN: u16 = 256;
const HEADER_LEN: usize = 24;
/// The base version, the CM's class, its version, and the method "send".
const HEADER_START: [u8; 4] = [1, 7, 2, 3];
const GSI_QPN: u32 = 1;
const GSI_QKEY: u32 = 0x8001_0000;

const REQ: u16 = 0x10;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;
const DREP: u16 = 0x16;

/// The service IDs of rdma_cm's port space for reliable connections start here.
const TCP_PORT_SPACE: u64 = 0x0106 << 16;
/// Each side may take 4.096 µs × 2 to this power to answer: 4.3 s.
const RESPONSE_TIMEOUT: u8 = 20;
const RETRIES: u8 = 7;

/// One connection to a guest.
#[derive(Clone, Copy)]
pub struct CmConnection {
    pub own: Addresses,
    /// The communication IDs at our end and at the guest's.
    pub own_id: u32,
    pub peer_id: u32,
    pub qpn: u32,
    /// The path to the guest. Its `dest_qpn` and `sq_psn` are known once the guest has accepted.
    pub path: cnuas_qp_attributes,
}

/// A message from a guest, for the connection with the ID `own_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmReply {
    /// The connection's ID at our end.
    pub own_id: u32,
    /// Its ID at the guest's end.
    pub peer_id: u32,
    /// `None` if the guest has refused or closed the connection.
    pub accepted: Option<CmAcceptance>,
}

/// What a guest says of its end when it accepts a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmAcceptance {
    /// The number of its queue pair.
    pub qpn: u32,
    /// The first PSN that it expects.
    pub psn: u32,
    /// Where it takes writes.
    pub buffer: RemoteBuffer,
}

impl CmReply {
    /// Returns `None` unless `frame` is an intact REP, REJ or DREQ.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let packet = Envelope::parse(frame)?.open().ok()?;
        let (header, body) = packet.payload.split_first_chunk::<HEADER_LEN>()?;
        (packet.headers.bth.destination == Qpn::new(GSI_QPN) && header.starts_with(&HEADER_START))
            .then_some(())?;
        let word = |offset: usize| Some(u32::from_be_bytes(*body.get(offset..)?.first_chunk()?));
        let accepted = match u16::from_be_bytes([header[16], header[17]]) {
            REJ | DREQ => None,
            REP => {
                // The private data starts at 36.
                let address = (u64::from(word(36)?) << 32) | u64::from(word(40)?);
                let buffer = RemoteBuffer {
                    address,
                    key: word(44)?,
                    length: word(48)?,
                };
                let (qpn, psn) = (word(12)? >> 8, word(20)? >> 8);
                (buffer.length > 0).then_some(CmAcceptance { qpn, psn, buffer })
            }
            _ => return None,
        };
        Some(Self {
            peer_id: word(0)?,
            own_id: word(4)?,
            accepted,
        })
    }
}

impl CmConnection {
    /// The request for a connection (REQ).
    pub fn request(&self) -> Option<Frame> {
        let (path, vector) = (&self.path, &self.path.vector);
        let own_gid = self.own.ipv4.to_ipv6_mapped().octets();
        let mtu_code = u8::try_from(path.path_mtu.ilog2().checked_sub(7)?).ok()?;
        let [.., a, b, c, d] = vector.dgid;
        self.message(
            REQ,
            &[
                (0, &self.own_id.to_be_bytes()),
                (8, &(TCP_PORT_SPACE + u64::from(SINK_PORT)).to_be_bytes()),
                (16, &Guid::from(self.own.mac.0).0.to_be_bytes()),
                (32, &(self.qpn << 8).to_be_bytes()),
                (43, &[RESPONSE_TIMEOUT << 3]),
                (44, &(path.rq_psn << 8).to_be_bytes()),
                (47, &[(RESPONSE_TIMEOUT << 3) | RETRIES]),
                (48, &Pkey::DEFAULT.0.to_be_bytes()),
                (50, &[(mtu_code << 4) | RETRIES, RETRIES << 4]),
                // RoCE has no LIDs, so both are the permissive one.
                (52, &[0xff; 4]),
                (56, &own_gid),
                (72, &vector.dgid),
                (
                    92,
                    &[
                        vector.traffic_class,
                        vector.hop_limit,
                        vector.sl << 4,
                        path.timeout << 3,
                    ],
                ),
                // rdma_cm's header, in the private data: IP's version, our port and both addresses.
                (141, &[4 << 4]),
                (142, &vector.udp_source_port.to_be_bytes()),
                (156, &self.own.ipv4.octets()),
                (172, &[a, b, c, d]),
            ],
        )
    }

    /// "Ready to use" (RTU), which answers the guest's acceptance.
    pub fn ready(&self) -> Option<Frame> {
        self.with_ids(RTU, 0)
    }

    /// The rejection (REJ) that withdraws a request which the guest has not answered yet.
    pub fn withdrawal(&self) -> Option<Frame> {
        // For this reason, the guest finds the connection by our ID and our GUID, which follows.
        const TIMEOUT: u8 = 4;
        let guid = Guid::from(self.own.mac.0).0.to_be_bytes();
        self.message(
            REJ,
            &[
                (0, &self.own_id.to_be_bytes()),
                (8, &[2 << 6, 8 << 1, 0, TIMEOUT]),
                (12, &guid),
            ],
        )
    }

    /// The request to disconnect (DREQ).
    pub fn disconnection(&self) -> Option<Frame> {
        self.with_ids(DREQ, self.path.dest_qpn << 8)
    }

    /// The answer to the guest's request to disconnect (DREP).
    pub fn disconnected(&self) -> Option<Frame> {
        self.with_ids(DREP, 0)
    }

    fn with_ids(&self, attribute: u16, third_word: u32) -> Option<Frame> {
        let words = [self.own_id, self.peer_id, third_word].map(u32::to_be_bytes);
        self.message(attribute, &[(0, words.as_flattened())])
    }

    /// Builds a message that is zero except for `fields`, each of which comes with its offset.
    fn message(&self, attribute: u16, fields: &[(usize, &[u8])]) -> Option<Frame> {
        let vector = &self.path.vector;
        let route = Route {
            version: RoceVersion::V2,
            source_mac: self.own.mac.0,
            destination_mac: MacAddr(vector.dmac),
            vlan: None,
            ip: IpHeader {
                source: IpAddr::from(self.own.ipv4).into(),
                destination: Gid(vector.dgid),
                traffic_class: vector.traffic_class,
                flow_label: 0,
                hop_limit: vector.hop_limit,
            },
            source_port: vector.udp_source_port,
        };
        let headers = Headers {
            bth: Bth {
                opcode: Opcode::new(Service::Ud, Operation::Send, Position::Only, Extra::None),
                pkey: Pkey::DEFAULT,
                destination: Qpn::new(GSI_QPN),
                ..Bth::default()
            },
            deth: Deth {
                qkey: Qkey(GSI_QKEY),
                source: Qpn::new(GSI_QPN),
            },
            ..Headers::default()
        };
        let mut draft = Draft::new(&route, &headers, MAD_LEN)?;
        let mad = draft.payload();
        mad.fill(0);
        // The transaction ID is the connection's.
        let header: [(usize, &[u8]); 3] = [
            (0, &HEADER_START),
            (12, &self.own_id.to_be_bytes()),
            (16, &attribute.to_be_bytes()),
        ];
        let body = fields
            .iter()
            .map(|&(offset, bytes)| (HEADER_LEN + offset, bytes));
        for (offset, bytes) in header.into_iter().chain(body) {
            mad.get_mut(offset..offset + bytes.len())?
                .copy_from_slice(bytes);
        }
        Some(draft.seal())
    }
}
