// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Checks completions and events against the model.

use std::hash::Hasher;
use std::iter;

use cnuas_uapi::abi::*;
use cnuas_wire::{infiniband::GRH_LEN, Service};
use zerocopy::IntoBytes;

use super::arena::is_blank;
use super::fault_level::FaultLevel;
use super::model::{
    completion_of, is_atomic, needs_receive, ExpectedMessage, PostedRequest, RequestId,
};
use super::Trial;
use crate::verbs::OK;

impl Trial {
    /// Takes and checks all completions and events that the adapters have reported.
    pub(super) fn poll(&mut self) {
        let (mut completions, mut events) = (Vec::new(), Vec::<cnuas_eqe>::new());
        for (host, guest) in self.guests.iter_mut().enumerate() {
            let host = self.fabric.host_mut(host);
            let batches = iter::repeat_with(|| host.driver.events());
            events.extend(batches.take_while(|batch| !batch.is_empty()).flatten());
            let announcements = events.extract_if(.., |it| it.event == CNUAS_EVENT_PAGE_FAULT);
            if announcements.count() != 0 {
                guest.paging.as_mut().unwrap().take_faults(host);
            }
            completions.extend(iter::from_fn(|| host.cq.pop()));
        }
        // Check causes before their effects. Sort by time, with a receive before the send that
        // completes at the same time. Failed receives go last, after the failures that explain
        // them.
        completions.sort_by_key(|cqe| (cqe.timestamp, cqe.opcode & CNUAS_WC_RECV == 0));
        let is_failed_receive =
            |cqe: &cnuas_cqe| cqe.opcode & CNUAS_WC_RECV != 0 && cqe.status != OK;
        completions.sort_by_key(is_failed_receive);
        for cqe in completions {
            self.hasher.write(cqe.as_bytes());
            let Some((index, side)) = self.find(cqe.qpn) else {
                panic!("a queue pair that is gone has completed: {cqe:?}");
            };
            match cqe.opcode & CNUAS_WC_RECV {
                0 => self.judge_send(index, side, &cqe),
                _ => self.judge_receive(index, side, &cqe),
            }
        }
        events.iter().for_each(|event| self.judge_event(event));
    }

    /// The checks that hold only when no request is under way: nothing is lost, and nothing has
    /// failed without a reason.
    pub(super) fn check_at_rest(&mut self, index: usize, side: usize) {
        let connection = &self.connections[index];
        let (end, qpn) = (&connection.ends[side], connection.ends[side].qpn);
        let state = end
            .qp
            .as_ref()
            .map(|_| self.fabric.host_mut(end.host).query(qpn).state);
        if state == Some(CNUAS_QPS_ERROR) {
            assert!(
                end.receives.is_empty(),
                "{qpn} has not flushed its receives"
            );
        }
        if !connection.is_disturbed {
            assert_eq!(state, Some(CNUAS_QPS_RTS), "{qpn} has failed for no reason");
            if self.is_exact(index) {
                assert!(end.messages.is_empty(), "a message to {qpn} was lost");
                self.check_landed(index, side, RequestId::MAX);
            }
        }
    }

    fn find(&self, qpn: u32) -> Option<(usize, usize)> {
        self.sides().into_iter().find(|&(index, side)| {
            let end = &self.connections[index].ends[side];
            end.qpn == qpn && end.qp.is_some()
        })
    }

    fn judge_send(&mut self, index: usize, side: usize, cqe: &cnuas_cqe) {
        let end = &mut self.connections[index].ends[side];
        let Some(id) = end.qp.as_mut().unwrap().send.complete(cqe.tag) else {
            panic!("a request has completed twice: {cqe:?}");
        };
        log::debug!(
            "{}: request {id} ends with status {} at {}",
            cqe.qpn,
            cqe.status,
            cqe.timestamp
        );
        let request = loop {
            let request = self.connections[index].ends[side]
                .requests
                .pop_front()
                .unwrap();
            if request.id == id {
                break request;
            }
            assert!(
                !request.is_signalled,
                "request {} has no completion",
                request.id
            );
            self.judge_success(index, side, request);
        };
        if cqe.status == OK {
            assert!(request.is_signalled, "request {id} asked for no completion");
            assert_eq!(cqe.opcode, completion_of(request.opcode), "request {id}");
            self.judge_success(index, side, request);
        } else {
            self.judge_failure(index, side, request, cqe.status);
        }
    }

    fn judge_success(&mut self, index: usize, side: usize, request: PostedRequest) {
        let (id, is_reliable) = (request.id, self.connections[index].is_reliable());
        let (end, peer) = self.connections[index].ends_from(side);
        assert!(
            !request.is_doomed && !end.has_failed,
            "request {id} should have failed"
        );
        if let Some(mut loan) = request.local {
            assert!(
                loan.end(&mut self.guests[end.host].arena),
                "request {id} lacks its data"
            );
        }
        self.counts.succeeded += 1;
        if !is_reliable {
            return;
        }
        let has_arrived = peer.messages.iter().all(|message| message.id != id);
        assert!(
            has_arrived,
            "request {id} has succeeded, and has not arrived"
        );
        if let Some(mut target) = peer.targets.remove(&id) {
            let has_landed = target.loan.end(&mut self.guests[peer.host].arena);
            assert!(has_landed, "request {id} has succeeded, and has not landed");
            peer.grants.spent.extend(target.grant);
        }
        if let Some(effect) = request.effect {
            effect.apply(end, peer);
            self.counts.key_changes += 1;
        }
        if is_atomic(request.opcode) {
            peer.values.pop_front();
        }
    }

    fn judge_failure(&mut self, index: usize, side: usize, request: PostedRequest, status: u32) {
        let connection = &mut self.connections[index];
        let (id, end, peer) = (
            request.id,
            &connection.ends[side],
            &connection.ends[1 - side],
        );
        let is_revoked = peer.targets.get(&id).is_some_and(|it| it.loan.has_ended());
        let has_reason = match status {
            CNUAS_WC_WR_FLUSH_ERR => connection.is_disturbed,
            _ if end.has_failed => false,
            CNUAS_WC_RETRY_EXC_ERR => {
                connection.is_disturbed || self.fault_level == FaultLevel::Harsh
            }
            CNUAS_WC_RNR_RETRY_EXC_ERR => {
                let may_lack_page = self.guests[peer.host].paging.is_some();
                connection.has_finite_rnr_retry && (needs_receive(request.opcode) || may_lack_page)
            }
            CNUAS_WC_REM_ACCESS_ERR if is_revoked => true,
            _ => request.error == Some(status),
        };
        assert!(has_reason, "request {id} has no reason for status {status}");
        request.cancel(&mut self.guests[end.host].arena);
        connection.ends[side].has_failed = true;
        connection.is_disturbed = true;
        self.counts.failed += 1;
    }

    fn judge_receive(&mut self, index: usize, side: usize, cqe: &cnuas_cqe) {
        let end = &mut self.connections[index].ends[side];
        let guest = &mut self.guests[end.host];
        let receive = match end.shared.map(|queue| &mut guest.shared[queue]) {
            Some(shared) => {
                let id = shared.queue.complete(cqe.tag);
                id.and_then(|id| shared.receives.remove_entry(&id))
            }
            None => {
                let id = end.qp.as_mut().unwrap().receive.complete(cqe.tag);
                end.receives
                    .pop_front()
                    .filter(|oldest| Some(oldest.0) == id)
            }
        };
        let Some((id, lease)) = receive else {
            panic!("a receive has completed twice, or out of turn: {cqe:?}");
        };
        log::debug!(
            "{}: receive {id} ends with status {} at {}",
            cqe.qpn,
            cqe.status,
            cqe.timestamp
        );
        let content = guest.arena.reclaim(lease);
        match cqe.status {
            OK => self.judge_message(index, side, cqe, &content),
            _ => assert!(
                self.connections[index].is_disturbed,
                "receive {id} has failed"
            ),
        }
    }

    fn judge_message(&mut self, index: usize, side: usize, cqe: &cnuas_cqe, content: &[u8]) {
        let is_exact = self.is_exact(index);
        let connection = &mut self.connections[index];
        let header = if connection.service == Service::Ud {
            GRH_LEN
        } else {
            0
        };
        let is_write = cqe.opcode == CNUAS_WC_RECV_RDMA_WITH_IMM;
        let (filled, rest) = content.split_at(if is_write {
            0
        } else {
            cqe.byte_length as usize
        });
        let flags = cqe.flags & (CNUAS_CQE_WITH_IMM | CNUAS_CQE_WITH_INV);
        self.counts.multicast += u64::from(connection.group.is_some());
        let is_it = |message: &ExpectedMessage| {
            (message.is_write, message.extra) == (is_write, (flags, cqe.immediate))
                && header + message.data.len() == cqe.byte_length as usize
                && (is_write || filled[header..] == message.data)
        };
        let messages = &mut connection.ends[side].messages;
        if !is_exact {
            return assert!(messages.iter().any(is_it), "nobody sent this: {cqe:?}");
        }
        let Some(message) = messages.pop_front().filter(is_it) else {
            panic!("this is not the next message: {cqe:?}");
        };
        assert!(
            is_blank(rest),
            "request {} has brought too much",
            message.id
        );
        self.check_landed(index, side, message.id);
    }

    /// Checks that the writes to `side` have landed in full, up to and including the request
    /// `last`.
    fn check_landed(&self, index: usize, side: usize, last: RequestId) {
        let end = &self.connections[index].ends[side];
        for (id, target) in end.targets.range(..=last) {
            let has_landed = target.loan.is_whole(&self.guests[end.host].arena);
            assert!(has_landed, "request {id} has not landed in its turn");
        }
    }

    fn judge_event(&mut self, event: &cnuas_eqe) {
        let place = self.find(event.object);
        match (event.event, place) {
            (CNUAS_EVENT_PORT_CHANGE, _) => {}
            (CNUAS_EVENT_LAST_WQE_REACHED, Some((index, side))) => {
                self.connections[index].ends[side].has_reached_last_wqe = true;
            }
            (CNUAS_EVENT_QP_ACCESS_ERROR, Some((index, _)))
                if self.connections[index].is_disturbed => {}
            _ => panic!("there is no reason for {event:?}"),
        }
    }
}
