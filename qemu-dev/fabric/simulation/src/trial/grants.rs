// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The steps in the life of windows and fast regions, as storage protocols use them.
//!
//! One end opens a piece of its memory with a work request. Its peer writes or reads that piece.
//! Then either end invalidates the key, which may be granted again with another tag.

use cnuas_nic::Bus;
use cnuas_uapi::abi::*;
use cnuas_wire::Service;
use zerocopy::IntoBytes;

use super::arena::{is_blank, RegionArena, MAX_MESSAGE};
use super::model::{key_for, ConnectionEnd, Grant, KeyEffect, OfferedGrant};
use super::requests::{RequestDraft, RequestFlaw, Segment};
use super::{pick, Trial};
use crate::verbs::{KEY, PD};

/// The key with the next tag.
fn successor(key: u32) -> u32 {
    const TAG: u32 = (1 << CNUAS_KEY_TAG_BITS) - 1;
    (key & !TAG) | ((key + 1) & TAG)
}

impl Trial {
    /// Posts a request on `side` that takes the next step in the life of a key, which may be either
    /// end's.
    pub(super) fn work_on_keys(&mut self, index: usize, side: usize) {
        if self.connections[index].service != Service::Rc || !self.can_post(index, side) {
            return;
        }
        self.poll();
        let (end, peer) = self.connections[index].ends_from(side);
        if let Some(offer) = peer.grants.offered.pop() {
            self.accept(index, side, offer);
        } else if let Some(grant) = peer.grants.ended.pop().filter(|_| self.rng.u8(..4) == 0) {
            let mut plan = self.plan(index, side, grant.opcode, 1, Some(RequestFlaw::EndedKey));
            (plan.wqe.remote_address, plan.wqe.rkey) = (grant.address, grant.key);
            self.submit(index, side, plan);
        } else if let Some(grant) = end.grants.spent.pop() {
            self.end_grant(index, side, grant);
        } else {
            self.offer(index, side);
        }
    }

    /// Binds a window or registers a fast region, for one write or one read.
    fn offer(&mut self, index: usize, side: usize) {
        let (key, kind) = self.free_key(index, side);
        let host = self.connections[index].ends[side].host;
        let (opcode, access) = match self.rng.bool() {
            true => (CNUAS_WR_RDMA_READ, CNUAS_ACCESS_REMOTE_READ),
            false => (CNUAS_WR_RDMA_WRITE, CNUAS_ACCESS_REMOTE_WRITE),
        };
        let length = self.rng.usize(1..=MAX_MESSAGE);
        let lease = self.guests[host].arena.lend(&mut self.rng, length, 1);
        let is_zero_based = kind != CNUAS_KEY_WINDOW_1 && self.rng.bool();
        let (access, address) = match is_zero_based {
            true => (access | CNUAS_ACCESS_ZERO_BASED, 0),
            false => (access, lease.address()),
        };
        let mut plan = if kind == CNUAS_KEY_FAST_REGION {
            let mut plan = self.plan(index, side, CNUAS_WR_FAST_REG, 0, None);
            let (pages, offset) = self.guests[host].arena.pages(&lease, length);
            let machine = &self.fabric.host(host).driver.machine;
            let table = machine.allocate(size_of_val(pages));
            machine.write(table, pages.as_bytes()).unwrap();
            (plan.wqe.remote_address, plan.wqe.rkey) = (lease.address(), successor(key));
            plan.segment = Some(Segment::FastRegistration(cnuas_fast_reg_segment {
                pages: table,
                length: length as u64,
                offset: offset as u32,
                count: pages.len() as u32,
                page_shift: 12,
                access: access | CNUAS_ACCESS_LOCAL_WRITE,
            }));
            plan
        } else {
            self.plan_bind(index, side, key, (lease.address(), length), access)
        };
        let grant = Grant {
            key: successor(key),
            kind,
            address,
            opcode,
        };
        plan.effect = Some(KeyEffect::Offers(OfferedGrant {
            grant,
            lease,
            length,
        }));
        self.submit(index, side, plan);
    }

    /// Returns a key that can be granted, and its kind. It reuses a key whose grant has ended, if
    /// there is one.
    fn free_key(&mut self, index: usize, side: usize) -> (u32, u32) {
        if let Some(free) = self.connections[index].ends[side].grants.free.pop() {
            return free;
        }
        let key = key_for(self.next_id());
        let end = &mut self.connections[index].ends[side];
        let kinds = [
            CNUAS_KEY_WINDOW_1,
            CNUAS_KEY_WINDOW_2,
            CNUAS_KEY_FAST_REGION,
        ];
        // A fast region needs a privileged queue pair, and those with a shared receive queue are
        // not.
        let kind = pick(&mut self.rng, &kinds[..end.shared.map_or(3, |_| 2)]);
        let request = cnuas_create_key {
            key,
            pd: PD,
            kind,
            reserved: 0,
        };
        let driver = &mut self.fabric.host_mut(end.host).driver;
        driver.run(CNUAS_CMD_CREATE_KEY, request).unwrap();
        end.keys.push(key);
        (key, kind)
    }

    fn plan_bind(
        &mut self,
        index: usize,
        side: usize,
        key: u32,
        (address, length): (u64, usize),
        access: u32,
    ) -> RequestDraft {
        let mut plan = self.plan(index, side, CNUAS_WR_BIND_MW, 0, None);
        plan.segment = Some(Segment::Bind(cnuas_bind_segment {
            address,
            length: length as u64,
            window_key: key,
            new_key: successor(key),
            region_key: KEY,
            access,
        }));
        plan
    }

    /// Writes or reads the memory that the peer has offered. Sometimes a send with invalidate
    /// follows at once.
    fn accept(&mut self, index: usize, side: usize, offer: OfferedGrant) {
        let grant = offer.grant;
        let mut plan = self.plan(index, side, grant.opcode, offer.length, None);
        (plan.wqe.remote_address, plan.wqe.rkey) = (grant.address, grant.key);
        let invalidates = grant.kind != CNUAS_KEY_WINDOW_1 && self.rng.bool();
        let target = self.add_target(index, 1 - side, &plan, offer.lease);
        target.grant = (!invalidates).then_some(grant);
        self.submit(index, side, plan);
        if invalidates {
            let length = self.rng.usize(..=MAX_MESSAGE / 4);
            let mut plan = self.plan(index, side, CNUAS_WR_SEND_WITH_INV, length, None);
            plan.wqe.immediate = grant.key;
            if grant.opcode == CNUAS_WR_RDMA_READ {
                plan.wqe.flags |= CNUAS_SEND_FENCE;
            }
            plan.effect = Some(KeyEffect::EndsPeers(grant));
            self.submit(index, side, plan);
        }
    }

    /// Invalidates a key. A type 1 window cannot be invalidated, so it is bound to an empty range.
    fn end_grant(&mut self, index: usize, side: usize, grant: Grant) {
        let (mut plan, next) = if grant.kind == CNUAS_KEY_WINDOW_1 {
            let plan = self.plan_bind(index, side, grant.key, (0, 0), 0);
            (plan, successor(grant.key))
        } else {
            let plan = self.plan(index, side, CNUAS_WR_LOCAL_INV, 0, None);
            (plan, grant.key)
        };
        plan.wqe.immediate = grant.key;
        plan.effect = Some(KeyEffect::Ends { grant, next });
        self.submit(index, side, plan);
    }
}

impl KeyEffect {
    /// Updates the model after the request with this effect has succeeded on `end`.
    pub fn apply(self, end: &mut ConnectionEnd, peer: &mut ConnectionEnd) {
        let (grants, grant, next) = match self {
            Self::Offers(offer) => return end.grants.offered.push(offer),
            Self::Ends { grant, next } => (&mut end.grants, grant, next),
            Self::EndsPeers(grant) => (&mut peer.grants, grant, grant.key),
        };
        grants.ended.push(grant);
        grants.free.push((next, grant.kind));
    }
}

impl OfferedGrant {
    /// Takes back the memory of an offer that was never accepted, and checks that it is untouched.
    pub fn withdraw(self, arena: &mut RegionArena) {
        let content = arena.reclaim(self.lease);
        assert!(is_blank(&content), "an offer was used, and never accepted");
    }
}
