// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An adapter's software, as far as it talks to the administrator.

use std::net::Ipv6Addr;

use cnuas_ib_agents::Outcome;
use cnuas_ib_mad::{Attribute, AttributeId, Class, Datagram, Layout, Mad, Method, Status};
use cnuas_wire::{Gid, Pkey, Qkey};

use super::network::{gid, Network};
use crate::administrator::format::{JoinState, McMemberRecord, RmppType, SaMad, DATA_LEN};

pub const NODE_RECORD: AttributeId = AttributeId(0x11);
/// MGID, PortGID, P_Key and JoinState, as IPoIB joins its broadcast group.
pub const JOIN: u64 = 0x1_0083;
/// With Q_Key, TClass, SL and FlowLabel, as rdma_cm makes a group.
pub const CREATE: u64 = JOIN | 0x3044;

/// A change that makes a good datagram bad.
pub type Spoil = fn(&mut SaMad);

pub fn request(method: Method, attribute: AttributeId, component_mask: u64, data: &[u8]) -> SaMad {
    let mut request = SaMad {
        class_version: 2,
        transaction: 7,
        component_mask,
        ..Mad::request(Class::ADMINISTRATION, method, attribute).into()
    };
    request.set_data(data);
    request
}

pub fn request_like<R: Attribute>(method: Method, component_mask: u64, record: &R) -> SaMad {
    request(method, R::ID, component_mask, &record.padded::<DATA_LEN>())
}

/// The ACK that Linux makes of a segment.
pub fn ack(segment: &SaMad, window: u32) -> SaMad {
    SaMad {
        method: Method(segment.method.0 ^ 0x80),
        rmpp_type: RmppType::ACK,
        is_first: false,
        is_last: false,
        length_or_window: window,
        ..*segment
    }
}

pub fn mgid(text: &str) -> Gid {
    Gid(text.parse::<Ipv6Addr>().unwrap().octets())
}

/// The record with which `node` joins a group of the default partition.
pub fn member(node: usize, mgid: Gid, state: u8) -> McMemberRecord {
    McMemberRecord {
        mgid,
        port_gid: gid(node),
        qkey: Qkey(0x1234),
        pkey: Pkey::DEFAULT,
        join_state: JoinState(state),
        ..McMemberRecord::default()
    }
}

impl Network {
    /// Sends to the master with the P_Key at index 0, and returns what comes back at once.
    pub fn exchange(&mut self, node: usize, mad: impl Into<Mad>) -> Vec<SaMad> {
        let agent = &self.nodes[node].agent;
        let datagram = Datagram {
            pkey: agent.end_port().pkeys()[0],
            ..Datagram::new(agent.lid(), agent.port_info().master_sm_lid, mad)
        };
        self.act(node, Outcome::Route(datagram));
        self.settle();
        self.received(node)
    }

    pub fn received(&mut self, node: usize) -> Vec<SaMad> {
        let inbox = self.nodes[node].inbox.drain(..);
        inbox.map(|datagram| datagram.mad.into()).collect()
    }

    /// Makes a request that one datagram answers.
    pub fn ask<R: Attribute>(
        &mut self,
        node: usize,
        method: Method,
        mask: u64,
        record: &R,
    ) -> Result<R, Status> {
        let [answer] = self.exchange(node, request_like(method, mask, record))[..] else {
            panic!("there is not one answer");
        };
        assert!(answer.method == method.response() && !answer.is_rmpp_active);
        match answer.status {
            Status::OK => Ok(R::read(&answer.data)),
            status => Err(status),
        }
    }

    /// Receives a table as Linux does: with an ACK only for the first segment, for the last of each
    /// window and for a duplicate, and with its length taken from the last segment.
    pub fn table(&mut self, node: usize, request: SaMad) -> Vec<Vec<u8>> {
        let (mut segments, mut window) = (Vec::<SaMad>::new(), 1);
        let mut arrivals = self.exchange(node, request);
        while !segments.last().is_some_and(|last| last.is_last) {
            if arrivals.is_empty() {
                self.run(250);
                arrivals = self.received(node);
                if arrivals.is_empty() && segments.is_empty() {
                    arrivals = self.exchange(node, request);
                }
                continue;
            }
            let segment = arrivals.remove(0);
            assert_eq!(
                (segment.status, segment.rmpp_type),
                (Status::OK, RmppType::DATA)
            );
            assert!(segment.segment <= window && segment.is_first == (segment.segment == 1));
            let is_duplicate = segment.segment as usize <= segments.len();
            let is_next = segment.segment as usize == segments.len() + 1;
            segments.extend(is_next.then_some(segment));
            let ends_window = is_next && (segment.segment == window || segment.is_last);
            window += if ends_window { 4 } else { 0 };
            if ends_window || is_duplicate {
                arrivals.extend(self.exchange(node, ack(segments.last().unwrap(), window)));
            }
        }
        let (first, last) = (segments[0], segments[segments.len() - 1]);
        let padding = 220 - last.length_or_window as usize;
        assert_eq!(
            first.length_or_window as usize,
            220 * segments.len() - padding
        );
        let mut bytes: Vec<u8> = segments.iter().flat_map(|segment| segment.data).collect();
        bytes.truncate(bytes.len() - padding);
        let stride = 8 * usize::from(first.attribute_offset);
        bytes.chunks(stride.max(1)).map(<[u8]>::to_vec).collect()
    }

    pub fn records<R: Layout>(&mut self, node: usize, request: SaMad) -> Vec<R> {
        let table = self.table(node, request);
        table.iter().map(|record| R::read(record)).collect()
    }
}
