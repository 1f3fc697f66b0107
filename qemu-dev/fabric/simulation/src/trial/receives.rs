// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The steps that post receive requests.

use cnuas_uapi::abi::*;
use cnuas_wire::Service;

use cnuas_uapi::ring::Geometry;

use super::arena::MAX_MESSAGE;
use crate::connection::XRC_SRQN;
use crate::verbs::SRQN;

use super::Trial;

const MAX_RECEIVES: usize = 6;

impl Trial {
    /// Posts a receive request, if there is room for it.
    pub(super) fn offer_receive(&mut self, index: usize, side: usize) {
        let connection = &self.connections[index];
        let side = if connection.service == Service::Xrc {
            1
        } else {
            side
        };
        let has_room = self.guests[connection.ends[side].host].arena.has_room();
        if has_room && self.posted_receives(index, side) < MAX_RECEIVES {
            self.post_receive(index, side);
        }
    }

    /// Posts a receive request, unless one is certain to be there for the next message. On a shared
    /// queue, each other queue pair may be holding one for a message that will never end.
    pub(super) fn ensure_receive(&mut self, index: usize, side: usize) {
        let end = &self.connections[index].ends[side];
        if end.qp.is_none()
            || self.fabric.host_mut(end.host).query(end.qpn).state == CNUAS_QPS_ERROR
        {
            return;
        }
        let ends = self.connections.iter().flat_map(|it| &it.ends);
        let users = ends.filter(|it| (it.host, it.shared) == (end.host, end.shared));
        if self.posted_receives(index, side) < end.shared.map_or(1, |_| users.count()) {
            self.post_receive(index, side);
        }
    }

    fn posted_receives(&self, index: usize, side: usize) -> usize {
        let end = &self.connections[index].ends[side];
        match end.shared {
            Some(queue) => self.guests[end.host].shared[queue].receives.len(),
            None => end.receives.len(),
        }
    }

    /// Moves one of a host's shared queues to a new ring, whatever the adapter is doing with it.
    pub(super) fn resize_shared_queue(&mut self) {
        let (host, queue) = (self.rng.usize(..self.guests.len()), self.rng.usize(..2));
        let geometry = Geometry::receive_queue(self.rng.u32(16..=64), 3).unwrap();
        let (srqn, shared) = (
            [SRQN, XRC_SRQN][queue],
            &mut self.guests[host].shared[queue],
        );
        log::debug!("host {host} resizes the shared queue {srqn}");
        assert!(self
            .fabric
            .host_mut(host)
            .resize_srq(srqn, &mut shared.queue, geometry));
    }

    pub(super) fn post_receive(&mut self, index: usize, side: usize) {
        let (id, pieces) = (self.next_id(), self.rng.usize(1..=3));
        let end = &mut self.connections[index].ends[side];
        let (Some(qp), guest) = (&mut end.qp, &mut self.guests[end.host]) else {
            return;
        };
        log::debug!("{}: receive {id}", qp.qpn);
        let lease = guest.arena.lend(&mut self.rng, MAX_MESSAGE, pieces);
        if let Some(shared) = end.shared.map(|queue| &mut guest.shared[queue]) {
            shared.queue.post_receive(id, lease.sges()).unwrap();
            shared.receives.insert(id, lease);
        } else {
            self.fabric
                .host_mut(end.host)
                .receive(qp, id, &lease.sges());
            end.receives.push_back((id, lease));
        }
    }
}
