// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Pairs of queue pairs, of any service, across a fabric.

use cnuas_uapi::abi::*;
use cnuas_wire::Service;

use crate::addressing::Addressing;
use crate::fabric::Fabric;
use crate::verbs::*;

/// The shared receive queue that XRC requests name.
pub const XRC_SRQN: u32 = SRQN + 1;

/// The settings that both ends of a connection get.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The headers of the connection's packets.
    pub addressing: Addressing,
    /// The packets' priority, or service level.
    pub priority: u8,
    /// The queue pairs' attributes, except for the peer's address and number.
    pub attributes: cnuas_qp_attributes,
}

impl Path {
    /// A path with perftest's attributes, which allows every operation.
    pub fn new(addressing: Addressing) -> Self {
        let attributes = cnuas_qp_attributes {
            access: 0xe | CNUAS_ACCESS_FLUSH_GLOBAL,
            qkey: QKEY,
            path_mtu: 4096,
            port: 1,
            timeout: 14,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            max_rd_atomic: 16,
            max_dest_rd_atomic: 16,
            ..Default::default()
        };
        Self {
            addressing,
            priority: 0,
            attributes,
        }
    }
}

/// The kinds of queue pair at the two ends of a connection.
pub fn ends_of(service: Service) -> [u32; 2] {
    match service {
        Service::Xrc => [CNUAS_QP_XRC_INITIATOR, CNUAS_QP_XRC_TARGET],
        Service::Uc => [CNUAS_QP_UC; 2],
        Service::Ud => [CNUAS_QP_UD; 2],
        Service::Rc | Service::Other => [CNUAS_QP_RC; 2],
    }
}

impl Qp {
    /// Adds to `wqe` what UD and XRC need to reach the queue pair `peer`.
    pub fn aim(&self, peer: u32, wqe: cnuas_send_wqe) -> cnuas_send_wqe {
        cnuas_send_wqe {
            ah: self.qpn,
            remote_qpn: if self.service == CNUAS_QP_UD {
                peer
            } else {
                XRC_SRQN
            },
            remote_qkey: QKEY,
            ..wqe
        }
    }
}

impl Fabric {
    /// Makes a queue pair on each of two hosts, and connects them.
    pub fn connect(&mut self, hosts: [usize; 2], service: Service, path: &Path) -> [Qp; 2] {
        let qps = [0, 1].map(|end| self.create_qp(hosts[end], ends_of(service)[end], 0));
        self.join(hosts, qps.each_ref(), path);
        qps
    }

    /// Takes two queue pairs from Reset to RTS. A UD queue pair also gets an address handle for its
    /// peer, whose index is the queue pair's own number.
    pub fn join(&mut self, hosts: [usize; 2], qps: [&Qp; 2], path: &Path) {
        for (end, other) in [(0, 1), (1, 0)] {
            let vector = self
                .host(hosts[other])
                .vector(path.addressing, path.priority);
            let (verbs, qp) = (self.host_mut(hosts[end]), qps[end]);
            let attributes = cnuas_qp_attributes {
                vector,
                dest_qpn: qps[other].qpn,
                ..path.attributes
            };
            for (state, mask) in (CNUAS_QPS_INIT..).zip(masks(qp.service)) {
                verbs.modify(qp.qpn, state, mask, attributes).unwrap();
            }
            if qp.service == CNUAS_QP_UD {
                verbs.set_handle(qp.qpn, vector);
            }
        }
    }
}
