// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The steps that make, change and destroy queue pairs and keys.

use std::mem;
use std::net::{Ipv4Addr, Ipv6Addr};

use cnuas_uapi::abi::*;
use cnuas_wire::{Layer, Service, Time};

use super::arena::BLANK;
use super::model::{Connection, ConnectionEnd};
use super::{pick, Trial};
use crate::addressing::Addressing;
use crate::connection::{ends_of, Path};
use crate::verbs::member;

impl Trial {
    /// Connects two hosts, or one to itself.
    pub(super) fn open(&mut self) {
        use Service::{Rc, Uc, Ud, Xrc};
        let service = pick(&mut self.rng, &[Rc, Rc, Rc, Rc, Xrc, Uc, Ud]);
        let first = self.rng.usize(..self.guests.len());
        let distance = pick(&mut self.rng, &[0, 1, 1, 1, 1, 1, 1, 2]);
        let hosts = [first, (first + distance) % self.guests.len()];
        let ends = [0, 1].map(|side| self.make_end(hosts[side], ends_of(service)[side]));
        let path = self.choose_path();
        let qps = ends.each_ref().map(|end| end.qp.as_ref().unwrap());
        log::debug!(
            "{service:?} {:?} on hosts {hosts:?}: {path:?}",
            qps.map(|qp| qp.qpn)
        );
        self.fabric.join(hosts, qps, &path);
        // Only RoCE gets multicast. On InfiniBand, the hosts would have to join the group through
        // the subnet administrator.
        let is_multicast = service == Ud && self.fabric.layer == Layer::Ethernet && self.rng.bool();
        let group = is_multicast.then(|| self.make_group(&ends, &path));
        self.connections.push(Connection {
            service,
            group,
            ends,
            has_finite_rnr_retry: path.attributes.rnr_retry < 7,
            is_disturbed: false,
        });
    }

    /// Makes both ends members of a new multicast group, and points the first end's address handle
    /// at the group.
    fn make_group(&mut self, ends: &[ConnectionEnd; 2], path: &Path) -> [u8; 16] {
        let number = self.next_id() as u16;
        let [high, low] = number.to_be_bytes();
        let group = match path.addressing {
            Addressing::Ipv6 => Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 0, number),
            _ => Ipv4Addr::new(239, 1, high, low).to_ipv6_mapped(),
        };
        for end in ends {
            let driver = &mut self.fabric.host_mut(end.host).driver;
            let request = member(end.qpn, group.octets());
            driver.run(CNUAS_CMD_ATTACH_MULTICAST, request).unwrap();
        }
        let sender = self.fabric.host_mut(ends[0].host);
        let vector = cnuas_address_vector {
            dgid: group.octets(),
            ..sender.vector(path.addressing, path.priority)
        };
        sender.set_handle(ends[0].qpn, vector);
        group.octets()
    }

    fn choose_path(&mut self) -> Path {
        let rng = &mut self.rng;
        let mut path = Path::new(pick(rng, Addressing::on(self.fabric.layer)));
        let psn = match rng.bool() {
            true => rng.u32(..1 << 24),
            false => (1 << 24) - rng.u32(1..50),
        };
        let reads = pick(rng, &[1, 2, 16]);
        path.priority = rng.u8(..3);
        path.attributes = cnuas_qp_attributes {
            path_mtu: 256 << rng.u32(..5),
            sq_psn: psn,
            rq_psn: psn,
            timeout: rng.u8(11..15),
            rnr_retry: pick(rng, &[2, 7, 7, 7, 7, 7]),
            min_rnr_timer: rng.u8(14..20),
            max_rd_atomic: reads,
            max_dest_rd_atomic: reads,
            ..path.attributes
        };
        path
    }

    fn make_end(&mut self, host: usize, service: u32) -> ConnectionEnd {
        let has_srq = service == CNUAS_QP_RC && self.rng.u8(..4) == 0;
        let mut spares = self.spares.iter();
        let qp = match spares.position(|it| (it.0, it.1, it.2.service) == (host, has_srq, service))
        {
            Some(spare) => self.spares.swap_remove(spare).2,
            None => {
                let flags = if has_srq {
                    CNUAS_QP_SRQ
                } else {
                    CNUAS_QP_PRIVILEGED
                };
                self.fabric.create_qp(host, service, flags)
            }
        };
        ConnectionEnd {
            host,
            qpn: qp.qpn,
            qp: Some(qp),
            shared: (service == CNUAS_QP_XRC_TARGET)
                .then_some(1)
                .or(has_srq.then_some(0)),
            requests: Default::default(),
            receives: Default::default(),
            messages: Default::default(),
            targets: Default::default(),
            keys: Vec::new(),
            grants: Default::default(),
            word: Some(self.guests[host].arena.lend(&mut self.rng, 8, 1)),
            values: [u64::from_le_bytes([BLANK; 8])].into(),
            is_doomed: false,
            has_failed: false,
            has_reached_last_wqe: false,
        }
    }

    /// Moves a queue pair to SQD, back to RTS, or to Error, if its present state allows that.
    pub(super) fn modify(&mut self, index: usize, side: usize, state: u32) {
        // Check the completions so far first, so that this change cannot excuse an earlier failure.
        self.poll();
        let connection = &mut self.connections[index];
        let end = &connection.ends[side];
        let verbs = self.fabric.host_mut(end.host);
        let from = end.qp.as_ref().map(|qp| verbs.query(qp.qpn).state);
        if let (Some(CNUAS_QPS_RTS), CNUAS_QPS_SQD)
        | (Some(CNUAS_QPS_SQD), CNUAS_QPS_RTS)
        | (Some(_), CNUAS_QPS_ERROR) = (from, state)
        {
            log::debug!("{}: to state {state}", end.qpn);
            connection.is_disturbed |= state == CNUAS_QPS_ERROR;
            // A timer may fail the queue pair just after it has answered the query.
            if verbs.modify(end.qpn, state, 0, Default::default()).is_err() {
                assert_eq!(verbs.query(end.qpn).state, CNUAS_QPS_ERROR);
            }
        }
    }

    /// Destroys or resets the queue pair on `side`, or its peer if that one is already closed.
    /// Takes back all of the queue pair's memory at once.
    pub(super) fn close(&mut self, index: usize, side: usize) {
        let is_open = self.connections[index].ends[side].qp.is_some();
        let side = if is_open { side } else { 1 - side };
        if self.connections[index].ends[side].shared.is_some() {
            self.release_shared_queue(index, side);
        }
        self.poll();
        self.connections[index].is_disturbed = true;
        let group = self.connections[index].group;
        let (end, peer) = self.connections[index].ends_from(side);
        let (verbs, arena) = (
            self.fabric.host_mut(end.host),
            &mut self.guests[end.host].arena,
        );
        let mut qp = end.qp.take().unwrap();
        if self.rng.bool() {
            log::debug!("{}: destroyed", qp.qpn);
            verbs.driver.run_on(CNUAS_CMD_DESTROY_QP, qp.qpn).unwrap();
        } else {
            log::debug!("{}: reset", qp.qpn);
            verbs
                .modify(qp.qpn, CNUAS_QPS_RESET, 0, Default::default())
                .unwrap();
            if let Some(member) = group.map(|group| member(qp.qpn, group)) {
                verbs
                    .driver
                    .run(CNUAS_CMD_DETACH_MULTICAST, member)
                    .unwrap();
            }
            qp.send.reset();
            qp.receive.reset();
            self.resting.push((end.host, end.shared == Some(0), qp));
        }
        verbs.cq.retain(|cqe| cqe.qpn != end.qpn);

        self.counts.abandoned += end.requests.len() as u64;
        for request in end.requests.drain(..) {
            request.cancel(arena);
        }
        for offer in end.grants.offered.drain(..) {
            offer.withdraw(arena);
        }
        for (_, lease) in end.receives.drain(..) {
            arena.reclaim(lease);
        }
        for target in end.targets.values_mut() {
            target.loan.end(arena);
        }
        for key in mem::take(&mut end.keys) {
            verbs.driver.run_on(CNUAS_CMD_DESTROY_MR, key).unwrap();
        }
        let word = arena.reclaim(end.word.take().unwrap());
        let word = u64::from_le_bytes(word.try_into().unwrap());
        assert!(
            end.values.contains(&word),
            "an atomic ran twice, or not at all"
        );
        if peer.qp.is_none() {
            self.connections.remove(index);
        }
    }

    /// Takes a queue pair that uses a shared receive queue through the Error state. The
    /// specification asks for that before destroying it, so that no shared receive is lost.
    fn release_shared_queue(&mut self, index: usize, side: usize) {
        self.modify(index, side, CNUAS_QPS_ERROR);
        let driver = &mut self
            .fabric
            .host_mut(self.connections[index].ends[side].host)
            .driver;
        while driver.nic.deadline() == Some(Time::ZERO) {
            driver.nic.service(driver.now);
        }
        self.poll();
        let end = &self.connections[index].ends[side];
        assert!(
            end.has_reached_last_wqe,
            "{} has no LAST_WQE_REACHED",
            end.qpn
        );
    }

    /// Destroys a key while a peer's request is using it, and takes back that memory at once.
    pub(super) fn revoke(&mut self, index: usize, side: usize) {
        self.poll();
        let connection = &mut self.connections[index];
        let end = &mut connection.ends[side];
        let mut targets = end.targets.iter_mut();
        let Some((id, target)) =
            targets.find(|(_, it)| it.own_key.is_some() && !it.loan.has_ended())
        else {
            return;
        };
        log::debug!("{}: the key of request {id} is destroyed", end.qpn);
        let key = target.own_key.unwrap();
        self.fabric
            .host_mut(end.host)
            .driver
            .run_on(CNUAS_CMD_DESTROY_MR, key)
            .unwrap();
        end.keys.retain(|&it| it != key);
        target.loan.end(&mut self.guests[end.host].arena);
        connection.is_disturbed = true;
    }
}
