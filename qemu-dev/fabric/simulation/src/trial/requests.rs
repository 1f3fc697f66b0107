// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The steps that post send requests, some of them wrong on purpose.

use cnuas_uapi::abi::*;
use cnuas_wire::{Qpn, Service};

use super::arena::{noise, Lease, Loan, BLANK, MAX_MESSAGE};
use super::model::{
    completion_of, is_atomic, key_for, needs_receive, ExpectedMessage, KeyEffect, PostedRequest,
    RemoteBuffer, RequestId,
};
use super::{pick, Trial};
use crate::machine::PAGE;
use crate::verbs::{wqe, CONTEXT, IOVA, KEY, PD};

/// A send queue has 64 entries. A step may post two requests, and one entry must stay free for
/// [`Trial::signal_last_request`].
const MAX_REQUESTS: usize = 62;
const MAX_INLINE: usize = 40;

/// The opcodes to pick from. UD uses the first two, and UC the first four. Writes and reads are
/// repeated so that reliable services pick them more often.
const OPCODES: [u32; 13] = [
    CNUAS_WR_SEND,
    CNUAS_WR_SEND_WITH_IMM,
    CNUAS_WR_RDMA_WRITE,
    CNUAS_WR_RDMA_WRITE_WITH_IMM,
    CNUAS_WR_RDMA_WRITE,
    CNUAS_WR_RDMA_WRITE,
    CNUAS_WR_RDMA_READ,
    CNUAS_WR_RDMA_READ,
    CNUAS_WR_RDMA_READ,
    CNUAS_WR_FETCH_ADD,
    CNUAS_WR_COMPARE_SWAP,
    CNUAS_WR_ATOMIC_WRITE,
    CNUAS_WR_FLUSH,
];

/// What is wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestFlaw {
    LocalKey,
    RemoteKey,
    /// The R_Key has been invalidated, or its window bound again.
    EndedKey,
    /// The request is one byte longer than its R_Key allows.
    Range,
    /// The R_Key allows reads and not writes, or the reverse.
    Rights,
    /// The message is one byte longer than a receive buffer.
    Length,
}

impl RequestFlaw {
    fn of(opcode: u32) -> &'static [Self] {
        match completion_of(opcode) {
            CNUAS_WC_SEND => &[Self::LocalKey, Self::Length],
            CNUAS_WC_RDMA_WRITE | CNUAS_WC_RDMA_READ => {
                &[Self::LocalKey, Self::RemoteKey, Self::Range, Self::Rights]
            }
            _ => &[],
        }
    }

    fn status(self) -> u32 {
        match self {
            Self::LocalKey => CNUAS_WC_LOC_PROT_ERR,
            Self::RemoteKey | Self::EndedKey | Self::Range | Self::Rights => {
                CNUAS_WC_REM_ACCESS_ERR
            }
            Self::Length => CNUAS_WC_REM_INV_REQ_ERR,
        }
    }
}

/// A request that is being built, and has not been posted yet.
pub struct RequestDraft {
    pub id: RequestId,
    pub wqe: cnuas_send_wqe,
    /// The data that the request sends or fetches.
    pub data: Vec<u8>,
    pub segment: Option<Segment>,
    pub effect: Option<KeyEffect>,
    flaw: Option<RequestFlaw>,
    is_doomed: bool,
}

/// The segment that follows a request in its ring entry, for opcodes that have no scatter list.
pub enum Segment {
    Flush(cnuas_flush_segment),
    Bind(cnuas_bind_segment),
    FastRegistration(cnuas_fast_reg_segment),
}

impl RequestDraft {
    /// What the request's destination should hold afterwards.
    fn outcome(&self) -> Vec<u8> {
        match self.is_doomed {
            true => vec![BLANK; self.data.len()],
            false => self.data.clone(),
        }
    }
}

impl Trial {
    /// Posts a random send request, if there is room for it.
    pub(super) fn post_request(&mut self, index: usize, side: usize) {
        let side = self.connections[index].sender(side);
        if !self.can_post(index, side) {
            return;
        }
        let mut plan = self.random_plan(index, side);
        for side in self.connections[index].receivers(side) {
            // An unreliable message is dropped if no receive request is there, so post one first.
            let connection = &self.connections[index];
            let end = &connection.ends[side];
            let lacks_one = !connection.is_reliable() && end.receives.len() <= end.messages.len();
            if lacks_one && needs_receive(plan.wqe.opcode) {
                self.post_receive(index, side);
            }
        }
        match completion_of(plan.wqe.opcode) {
            CNUAS_WC_RDMA_WRITE | CNUAS_WC_RDMA_READ => {
                self.lend_target(index, 1 - side, &mut plan)
            }
            CNUAS_WC_FLUSH => {
                plan.segment = Some(Segment::Flush(cnuas_flush_segment {
                    length: plan.data.len() as u64,
                    placement: 1,
                    selectivity: 0,
                }));
            }
            _ if is_atomic(plan.wqe.opcode) => self.aim_at_word(index, 1 - side, &mut plan),
            _ => {}
        }
        self.submit(index, side, plan);
    }

    /// Whether there is room for a step's requests, and for their memory at both ends.
    pub(super) fn can_post(&self, index: usize, side: usize) -> bool {
        let ends = &self.connections[index].ends;
        ends[side].qp.is_some()
            && ends[side].requests.len() < MAX_REQUESTS
            && ends
                .iter()
                .all(|end| self.guests[end.host].arena.has_room())
    }

    /// Posts a signalled request if the last one is unsignalled, so that a completion reports on
    /// every request.
    pub(super) fn signal_last_request(&mut self, index: usize, side: usize) {
        let end = &self.connections[index].ends[side];
        if end.requests.back().is_some_and(|last| !last.is_signalled) {
            let mut plan = self.plan(index, side, CNUAS_WR_RDMA_WRITE, 0, None);
            plan.wqe.flags |= CNUAS_SEND_SIGNALED;
            self.submit(index, side, plan);
        }
    }

    fn random_plan(&mut self, index: usize, side: usize) -> RequestDraft {
        let (rng, connection) = (&mut self.rng, &self.connections[index]);
        let (opcodes, longest) = match connection.service {
            Service::Ud => (&OPCODES[..2], PAGE),
            Service::Uc => (&OPCODES[..4], MAX_MESSAGE),
            _ => (&OPCODES[..], MAX_MESSAGE),
        };
        let opcode = pick(rng, opcodes);
        let is_flawed = connection.is_reliable() && rng.u8(..100) == 0;
        let flaw = rng
            .choice(RequestFlaw::of(opcode))
            .copied()
            .filter(|_| is_flawed);
        let length = match rng.u8(..8) {
            0..2 => rng.usize(..64),
            2..4 => (256 << rng.u32(..6)) + rng.usize(..3) - 1,
            _ => rng.usize(..=longest),
        };
        let length = match flaw {
            Some(RequestFlaw::Length) => MAX_MESSAGE + 1,
            Some(_) => length.max(2),
            None => length.min(longest),
        };
        self.plan(index, side, opcode, length, flaw)
    }

    /// Starts a request with random flags and data.
    pub(super) fn plan(
        &mut self,
        index: usize,
        side: usize,
        opcode: u32,
        length: usize,
        flaw: Option<RequestFlaw>,
    ) -> RequestDraft {
        let (id, rng) = (self.next_id(), &mut self.rng);
        let connection = &mut self.connections[index];
        let is_signalled = !connection.is_reliable() || rng.u8(..4) > 0;
        let flags = if is_signalled { CNUAS_SEND_SIGNALED } else { 0 };
        connection.is_disturbed |= flaw.is_some();
        // A read's L_Key is checked when its data arrives, and later requests have left by then.
        let fails_late = opcode == CNUAS_WR_RDMA_READ && flaw == Some(RequestFlaw::LocalKey);
        connection.ends[side].is_doomed |= flaw.is_some() && !fails_late;
        RequestDraft {
            id,
            wqe: cnuas_send_wqe {
                flags: flags | pick(rng, &[0, 0, 0, CNUAS_SEND_FENCE, CNUAS_SEND_SOLICITED]),
                immediate: rng.u32(..),
                ..wqe(opcode)
            },
            data: noise(rng, length),
            segment: None,
            effect: None,
            flaw,
            is_doomed: connection.ends[side].is_doomed || fails_late,
        }
    }

    /// Lends the memory that a write or read names. The responder is on `side`.
    fn lend_target(&mut self, index: usize, side: usize, plan: &mut RequestDraft) {
        let connection = &self.connections[index];
        let (host, is_open) = (
            connection.ends[side].host,
            connection.ends[side].qp.is_some(),
        );
        let wants_key = matches!(plan.flaw, Some(RequestFlaw::Range | RequestFlaw::Rights))
            || (connection.is_reliable() && !plan.data.is_empty() && self.rng.bool());
        let lease = self.guests[host]
            .arena
            .lend(&mut self.rng, plan.data.len(), 1);
        let own_key = (wants_key && is_open).then(|| self.register(host, &lease, plan));
        plan.wqe.remote_address = lease.address();
        plan.wqe.rkey =
            own_key.unwrap_or(KEY) ^ u32::from(plan.flaw == Some(RequestFlaw::RemoteKey));
        self.connections[index].ends[side].keys.extend(own_key);
        self.add_target(index, side, plan, lease).own_key = own_key;
    }

    /// Notes that a write or read names `lease`, which belongs to `side`.
    pub(super) fn add_target(
        &mut self,
        index: usize,
        side: usize,
        plan: &RequestDraft,
        lease: Lease,
    ) -> &mut RemoteBuffer {
        let end = &mut self.connections[index].ends[side];
        let arena = &mut self.guests[end.host].arena;
        let mut loan = if plan.wqe.opcode == CNUAS_WR_RDMA_READ {
            arena.fill(&lease, &plan.data);
            Loan::new(lease, plan.data.clone())
        } else {
            Loan::new(lease, plan.outcome())
        };
        if end.qp.is_none() {
            loan.end(arena);
        }
        end.targets.entry(plan.id).or_insert(RemoteBuffer {
            loan,
            own_key: None,
            grant: None,
        })
    }

    /// Registers a region that covers exactly `lease`, with only the right that the request needs.
    /// A flaw makes the region too short, or gives it the wrong right.
    fn register(&mut self, host: usize, lease: &Lease, plan: &RequestDraft) -> u32 {
        let verbs = self.fabric.host_mut(host);
        let length = plan.data.len() - usize::from(plan.flaw == Some(RequestFlaw::Range));
        let (pages, offset) = self.guests[host].arena.pages(lease, length);
        let may_read =
            (plan.wqe.opcode == CNUAS_WR_RDMA_READ) != (plan.flaw == Some(RequestFlaw::Rights));
        let region = cnuas_create_mr {
            key: key_for(plan.id),
            pd: PD,
            access: match may_read {
                true => CNUAS_ACCESS_REMOTE_READ,
                false => CNUAS_ACCESS_REMOTE_WRITE | CNUAS_ACCESS_LOCAL_WRITE,
            },
            list: verbs.driver.load_pages(0, pages).unwrap(),
            offset: offset as u64,
            iova: lease.address(),
            length: length as u64,
            ..Default::default()
        };
        verbs.driver.run(CNUAS_CMD_CREATE_MR, region).unwrap();
        region.key
    }

    /// Gives an atomic its operands, and works out the word's value on `side` before and after it.
    fn aim_at_word(&mut self, index: usize, side: usize, plan: &mut RequestDraft) {
        let end = &mut self.connections[index].ends[side];
        let (before, operand) = (*end.values.back().unwrap(), self.rng.u64(..));
        plan.wqe.remote_address = end.word.as_ref().map_or(IOVA, Lease::address);
        plan.wqe.swap_add = operand;
        plan.wqe.compare = before ^ self.rng.u64(..2);
        plan.data = before.to_le_bytes().to_vec();
        if !plan.is_doomed {
            end.values.push_back(match plan.wqe.opcode {
                CNUAS_WR_FETCH_ADD => before.wrapping_add(operand),
                CNUAS_WR_COMPARE_SWAP if plan.wqe.compare != before => before,
                _ => operand,
            });
        }
    }

    pub(super) fn submit(&mut self, index: usize, side: usize, plan: RequestDraft) {
        let is_multicast = self.connections[index].group.is_some();
        let (end, peer) = self.connections[index].ends_from(side);
        let (qp, arena) = (end.qp.as_mut().unwrap(), &mut self.guests[end.host].arena);
        let (id, opcode, length) = (plan.id, plan.wqe.opcode, plan.data.len());
        log::debug!(
            "{}: request {id}: opcode {opcode}, {length} bytes, {:?}",
            qp.qpn,
            plan.flaw
        );
        let to = match is_multicast {
            true => Qpn::MULTICAST.get(),
            false => peer.qpn,
        };
        let (wqe, mut local) = (qp.aim(to, plan.wqe), None);
        let sends_data = matches!(completion_of(opcode), CNUAS_WC_SEND | CNUAS_WC_RDMA_WRITE);
        let posted = if let Some(segment) = &plan.segment {
            match segment {
                Segment::Flush(it) => qp.send.post_segment(id, wqe, it),
                Segment::Bind(it) => qp.send.post_segment(id, wqe, it),
                Segment::FastRegistration(it) => qp.send.post_segment(id, wqe, it),
            }
        } else if opcode == CNUAS_WR_ATOMIC_WRITE || length == 0 {
            qp.send.post_send(id, wqe, [])
        } else if sends_data && length <= MAX_INLINE && plan.flaw.is_none() {
            qp.send.post_inline(id, wqe, [&plan.data[..]])
        } else {
            let pieces = self.rng.usize(1..=3);
            let lease = arena.lend(&mut self.rng, length, pieces);
            let mut sges = lease.sges();
            let spoilt = sges.iter_mut().rfind(|sge| sge.length > 0).unwrap();
            spoilt.lkey ^= u32::from(plan.flaw == Some(RequestFlaw::LocalKey));
            if sends_data {
                arena.fill(&lease, &plan.data);
            }
            local = Some(Loan::new(
                lease,
                if sends_data {
                    plan.data.clone()
                } else {
                    plan.outcome()
                },
            ));
            qp.send.post_send(id, wqe, sges)
        };
        posted.unwrap();
        let verbs = self.fabric.host_mut(end.host);
        qp.send
            .publish(|| verbs.doorbell(CONTEXT, CNUAS_DOORBELL_SEND, end.qpn));

        end.requests.push_back(PostedRequest {
            id,
            opcode,
            is_signalled: wqe.flags & CNUAS_SEND_SIGNALED != 0,
            local,
            error: plan.flaw.map(RequestFlaw::status),
            is_doomed: plan.is_doomed,
            effect: plan.effect,
        });
        if needs_receive(opcode) && !plan.is_doomed {
            let message = ExpectedMessage {
                id,
                is_write: opcode == CNUAS_WR_RDMA_WRITE_WITH_IMM,
                data: plan.data,
                extra: match opcode {
                    CNUAS_WR_SEND => (0, 0),
                    CNUAS_WR_SEND_WITH_INV => (CNUAS_CQE_WITH_INV, wqe.immediate),
                    _ => (CNUAS_CQE_WITH_IMM, wqe.immediate),
                },
            };
            end.messages.extend(is_multicast.then(|| message.clone()));
            peer.messages.push_back(message);
        }
    }
}
