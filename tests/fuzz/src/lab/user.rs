// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program with one queue pair, which posts any bytes and accounts for each completion.

use cnuas_simulation::connection::XRC_SRQN;
use cnuas_simulation::fabric::Fabric;
use cnuas_simulation::machine::{Buffer, PAGE};
use cnuas_simulation::verbs::{Qp, Srq, CONTEXT, IOVA, LENGTH, OK, PD, SRQN, START};
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::{Geometry, Memory, Producer};

use super::requests::{FAST_REGION, READ_ONLY, WINDOW_1, WINDOW_2};
use super::{settle, MemoryGuard};
use crate::input::Step;
use crate::RequestCounts;

pub struct User {
    pub qp: Qp,
    pub counts: RequestCounts,
    /// Whether the rings hold only what was posted. Only then must the completions match the
    /// requests.
    pub has_sound_rings: bool,
    host: usize,
    srq: Option<Srq>,
    signals_all: bool,
}

impl User {
    pub fn new(fabric: &mut Fabric, host: usize, service: u32, flags: u32) -> Self {
        let verbs = fabric.host_mut(host);
        let (_, list) = verbs.driver.buffer(PAGE);
        let read_only = cnuas_create_mr {
            key: READ_ONLY,
            pd: PD,
            access: CNUAS_ACCESS_REMOTE_READ | CNUAS_ACCESS_MW_BIND,
            list,
            offset: 0,
            iova: IOVA,
            length: PAGE as u64,
            ..Default::default()
        };
        verbs.driver.run(CNUAS_CMD_CREATE_MR, read_only).unwrap();
        for (key, kind) in [
            (WINDOW_1, CNUAS_KEY_WINDOW_1),
            (WINDOW_2, CNUAS_KEY_WINDOW_2),
            (FAST_REGION, CNUAS_KEY_FAST_REGION),
        ] {
            let request = cnuas_create_key {
                key,
                pd: PD,
                kind,
                reserved: 0,
            };
            verbs.driver.run(CNUAS_CMD_CREATE_KEY, request).unwrap();
        }
        let geometry = Geometry::receive_queue(16, 3).unwrap();
        let srq = if service == CNUAS_QP_XRC_TARGET {
            Some(verbs.create_srq(XRC_SRQN, CNUAS_SRQ_XRC, geometry))
        } else {
            (flags & CNUAS_QP_SRQ != 0).then(|| verbs.create_srq(SRQN, 0, geometry))
        };
        Self {
            qp: fabric.create_qp(host, service, flags),
            counts: RequestCounts::default(),
            has_sound_rings: true,
            host,
            srq,
            signals_all: flags & CNUAS_QP_SIGNAL_ALL != 0,
        }
    }

    /// The memory of the user's send queue, its CQ, and its own or shared receive queue.
    pub fn rings(&self, fabric: &Fabric) -> [Buffer; 3] {
        let cq = fabric.host(self.host).cq.memory();
        [self.qp.send.ring().memory(), cq, self.receives().memory()].map(Buffer::clone)
    }

    /// Watches all of the machine's memory except the user's rings and region, and the driver's own
    /// queues.
    pub fn guard(&self, fabric: &Fabric) -> MemoryGuard {
        let (verbs, rings) = (fabric.host(self.host), self.rings(fabric));
        // The table of address handles is the first thing that is allocated after those queues.
        let drivers = PAGE as u64..verbs.ah_table.pages[0];
        MemoryGuard::new(&verbs.driver.machine, |page| {
            let mut buffers = rings.iter().chain([&verbs.region]);
            drivers.contains(&page) || buffers.any(|it| it.pages.contains(&page))
        })
    }

    /// Posts `entry` to the send queue, if there is one and it has room.
    pub fn send(&mut self, fabric: &mut Fabric, mut entry: Step) {
        let (wqe, rest) = (entry.take(), entry.take::<[u8; 48]>());
        let (qpn, send) = (self.qp.qpn, &mut self.qp.send);
        if self.qp.service != CNUAS_QP_XRC_TARGET && send.post_segment(0, wqe, &rest).is_ok() {
            fabric
                .host_mut(self.host)
                .publish(send, CNUAS_DOORBELL_SEND, qpn);
        }
    }

    /// Posts a receive request that consists of a tag and then `entry`.
    pub fn receive(&mut self, fabric: &mut Fabric, mut entry: Step) {
        let posted = match &mut self.srq {
            Some(srq) => srq.post_receive(0, []),
            None if self.qp.service == CNUAS_QP_XRC_INITIATOR => return,
            None => self.qp.receive.post_receive(0, []),
        };
        let ring = self.receives();
        if let (Ok(()), Some(oldest)) = (posted, ring.oldest()) {
            let newest = ring.geometry().offset(oldest + ring.outstanding() - 1);
            let rest: [u8; 60] = entry.take();
            ring.memory()
                .clone()
                .write(newest + size_of::<u32>(), &rest);
        }
        if self.srq.is_none() {
            let Qp { qpn, receive, .. } = &mut self.qp;
            fabric
                .host_mut(self.host)
                .publish(receive, CNUAS_DOORBELL_RECEIVE, *qpn);
        }
    }

    /// Asks for a change of state, which may be refused.
    pub fn enter(&mut self, fabric: &mut Fabric, state: u32) {
        let verbs = fabric.host_mut(self.host);
        let _ = verbs.modify(self.qp.qpn, state, 0, cnuas_qp_attributes::default());
    }

    /// Empties the CQ. Each entry must retire a request that is outstanding.
    pub fn poll(&mut self, fabric: &mut Fabric) {
        if !self.has_sound_rings {
            return;
        }
        let verbs = fabric.host_mut(self.host);
        verbs.driver.events();
        while let Some(cqe) = verbs.cq.pop() {
            let (queue, is_in_order) = match cqe.opcode & CNUAS_WC_RECV {
                0 => (&mut self.qp.send, self.signals_all),
                _ => (&mut self.qp.receive, true),
            };
            let retired = match &mut self.srq {
                Some(srq) if cqe.flags & CNUAS_CQE_SRQ != 0 => srq.complete(cqe.tag),
                _ if is_in_order && queue.ring().oldest() != Some(cqe.tag) => None,
                _ => queue.complete(cqe.tag),
            };
            let is_expected = retired.is_some() && cqe.qpn == self.qp.qpn;
            assert!(is_expected, "no request awaits {cqe:?}");
            self.counts.count(cqe.status == OK);
        }
    }

    /// Moves the queue pair to Error, checks that all its requests complete, and checks the bytes
    /// around the region.
    pub fn finish(&mut self, fabric: &mut Fabric) {
        let counts = self.counts;
        self.enter(fabric, CNUAS_QPS_ERROR);
        settle(fabric);
        self.poll(fabric);
        self.counts = counts;
        if self.has_sound_rings {
            let sends = self.qp.send.ring().outstanding();
            assert!(sends == 0 || !self.signals_all, "a send has no completion");
            let receives = self.qp.receive.ring().outstanding();
            assert_eq!(receives, 0, "a receive has no completion");
        }
        let region = &fabric.host(self.host).region;
        for edge in [0..START, START + LENGTH..region.pages.len() * PAGE] {
            let is_intact = region.bytes(edge.clone()) == vec![0; edge.len()];
            assert!(
                is_intact,
                "the bytes {edge:?} beside the region were written"
            );
        }
    }

    /// Rings a doorbell in the user's own page, for whichever queue pair the step names.
    pub fn ring(&self, fabric: &mut Fabric, mut step: Step) {
        let doorbell = step.choose(&[CNUAS_DOORBELL_SEND, CNUAS_DOORBELL_RECEIVE]);
        fabric
            .host_mut(self.host)
            .doorbell(CONTEXT, doorbell, step.take());
    }

    fn receives(&self) -> &Producer<Buffer> {
        self.srq.as_ref().map_or(self.qp.receive.ring(), Srq::ring)
    }
}
