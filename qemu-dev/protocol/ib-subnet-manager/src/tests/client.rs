// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Test helpers that play an adapter's software in its exchanges with the subnet administrator.

use std::net::Ipv6Addr;

use cnuas_ib_agents::Outcome;
use cnuas_ib_mad::{Attribute, AttributeId, Class, Datagram, Layout, Mad, Method, Status};
use cnuas_wire::{Gid, Pkey, Qkey};

use super::network::{gid, Network};
use crate::administrator::format::{JoinState, McMemberRecord, RmppType, SaMad, DATA_LEN};

pub const NODE_RECORD: AttributeId = AttributeId(0x11);
/// The component mask with which IPoIB joins its broadcast group: MGID, PortGID, P_Key and
/// JoinState.
pub const JOIN: u64 = 0x1_0083;
/// The component mask with which rdma_cm creates a group. It adds Q_Key, TClass, SL and FlowLabel.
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

/// Returns the ACK that Linux would send for `segment`.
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
    /// Sends `mad` from `node` to the master, with the P_Key at index 0. Returns the datagrams that
    /// come back before any time passes.
    pub fn exchange(&mut self, node: usize, mad: impl Into<Mad>) -> Vec<SaMad> {
        let agent = &self.node(node).agent;
        let datagram = Datagram {
            pkey: agent.end_port().pkeys()[0],
            ..Datagram::new(agent.lid(), agent.port_info().master_sm_lid, mad)
        };
        self.act(node, Outcome::Route(datagram));
        self.settle();
        self.received(node)
    }

    pub fn received(&mut self, node: usize) -> Vec<SaMad> {
        let inbox = self.node_mut(node).inbox.drain(..);
        inbox.map(|datagram| datagram.mad.into()).collect()
    }

    /// Sends a request whose answer is a single datagram, and returns the record or the error
    /// status.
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

    /// Sends a GetTable, and receives its records as Linux does. Linux acknowledges only the first
    /// segment, the last segment of each window, and duplicates. It takes the table's length from
    /// the last segment.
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
