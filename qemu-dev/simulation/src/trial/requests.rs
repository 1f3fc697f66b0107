// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The steps that post work requests, right and wrong.

use cnuas_uapi::abi::*;
use cnuas_wire::Service;

use super::arena::{noise, Lease, Loan, BLANK, MAX_MESSAGE};
use super::model::{completion_of, is_atomic, needs_receive, Id, Message, Request, Target};
use super::{pick, Trial};
use crate::machine::PAGE;
use crate::verbs::{wqe, CONTEXT, IOVA, KEY, PD, START};

/// The slots that random steps leave alone, for words and for the receives that end an episode.
const RESERVE: usize = 24;
/// Of a send queue's 64 entries, one stays free for [`Trial::signal_last_request`].
const MAX_REQUESTS: usize = 63;
const MAX_RECEIVES: usize = 6;
const MAX_INLINE: usize = 40;

/// UD has the first two, and UC the first four. Reliable services pick the likely ones more often.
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
enum Flaw {
    LocalKey,
    RemoteKey,
    /// It is one byte longer than its R_Key allows.
    Range,
    /// Its R_Key allows reads and not writes, or the reverse.
    Rights,
    /// It is one byte longer than a receive request.
    Length,
}

impl Flaw {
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
            Self::RemoteKey | Self::Range | Self::Rights => CNUAS_WC_REM_ACCESS_ERR,
            Self::Length => CNUAS_WC_REM_INV_REQ_ERR,
        }
    }
}

/// A request in the making.
struct Plan {
    id: Id,
    wqe: cnuas_send_wqe,
    /// What it sends or fetches.
    data: Vec<u8>,
    flaw: Option<Flaw>,
    is_doomed: bool,
}

impl Plan {
    /// What its destination should hold afterwards.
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
        let connection = &self.connections[index];
        let side = if connection.service == Service::Xrc {
            0
        } else {
            side
        };
        let (end, peer) = (&connection.ends[side], &connection.ends[1 - side]);
        let has_room = |host: usize| self.guests[host].arena.free_slots() > RESERVE;
        if end.qp.is_none() || end.requests.len() >= MAX_REQUESTS {
            return;
        }
        if !has_room(end.host) || !has_room(peer.host) {
            return;
        }
        // An unreliable message does not wait for its receive request.
        let lacks_receive = !connection.is_reliable() && peer.receives.len() <= peer.messages.len();
        let mut plan = self.plan(index, side);
        if lacks_receive && needs_receive(plan.wqe.opcode) {
            self.post_receive(index, 1 - side);
        }
        match completion_of(plan.wqe.opcode) {
            CNUAS_WC_RDMA_WRITE | CNUAS_WC_RDMA_READ => {
                self.lend_target(index, 1 - side, &mut plan)
            }
            _ if is_atomic(plan.wqe.opcode) => self.aim_at_word(index, 1 - side, &mut plan),
            _ => {}
        }
        self.submit(index, side, plan);
    }

    /// Makes sure that a completion will tell the fate of every request.
    pub(super) fn signal_last_request(&mut self, index: usize, side: usize) {
        let end = &self.connections[index].ends[side];
        if end.requests.back().is_some_and(|last| !last.is_signalled) {
            let plan = Plan {
                wqe: wqe(CNUAS_WR_RDMA_WRITE),
                data: Vec::new(),
                flaw: None,
                is_doomed: end.is_doomed,
                id: self.next_id(),
            };
            self.submit(index, side, plan);
        }
    }

    fn plan(&mut self, index: usize, side: usize) -> Plan {
        let (id, rng) = (self.next_id(), &mut self.rng);
        let connection = &mut self.connections[index];
        let (opcodes, longest) = match connection.service {
            Service::Ud => (&OPCODES[..2], PAGE),
            Service::Uc => (&OPCODES[..4], MAX_MESSAGE),
            _ => (&OPCODES[..], MAX_MESSAGE),
        };
        let opcode = pick(rng, opcodes);
        let is_flawed = connection.is_reliable() && rng.u8(..100) == 0;
        let flaw = rng.choice(Flaw::of(opcode)).copied().filter(|_| is_flawed);
        let length = match rng.u8(..8) {
            0..2 => rng.usize(..64),
            2..4 => (256 << rng.u32(..6)) + rng.usize(..3) - 1,
            _ => rng.usize(..=longest),
        };
        let length = match flaw {
            Some(Flaw::Length) => MAX_MESSAGE + 1,
            Some(_) => length.max(2),
            None => length.min(longest),
        };
        let is_signalled = !connection.is_reliable() || rng.u8(..4) > 0;
        let flags = if is_signalled { CNUAS_SEND_SIGNALED } else { 0 };
        connection.is_disturbed |= flaw.is_some();
        connection.ends[side].is_doomed |= flaw.is_some();
        Plan {
            id,
            wqe: cnuas_send_wqe {
                flags: flags | pick(rng, &[0, 0, 0, CNUAS_SEND_FENCE, CNUAS_SEND_SOLICITED]),
                immediate: rng.u32(..),
                ..wqe(opcode)
            },
            data: noise(rng, length),
            flaw,
            is_doomed: connection.ends[side].is_doomed,
        }
    }

    /// Gives a write or a read its memory at the responder, which is on `side`.
    fn lend_target(&mut self, index: usize, side: usize, plan: &mut Plan) {
        let is_read = plan.wqe.opcode == CNUAS_WR_RDMA_READ;
        let connection = &self.connections[index];
        let (host, is_open) = (
            connection.ends[side].host,
            connection.ends[side].qp.is_some(),
        );
        let wants_key = matches!(plan.flaw, Some(Flaw::Range | Flaw::Rights))
            || (connection.is_reliable() && !plan.data.is_empty() && self.rng.bool());
        let lease = self.guests[host]
            .arena
            .lend(&mut self.rng, plan.data.len(), 1);
        let own_key = (wants_key && is_open).then(|| self.register(host, &lease, plan));
        plan.wqe.remote_address = lease.address();
        plan.wqe.rkey = own_key.unwrap_or(KEY) ^ u32::from(plan.flaw == Some(Flaw::RemoteKey));

        let (end, arena) = (
            &mut self.connections[index].ends[side],
            &mut self.guests[host].arena,
        );
        if is_read {
            arena.fill(&lease, &plan.data);
        }
        let mut loan = Loan::new(
            lease,
            if is_read {
                plan.data.clone()
            } else {
                plan.outcome()
            },
        );
        if !is_open {
            loan.end(arena);
        }
        end.keys.extend(own_key);
        end.targets.insert(plan.id, Target { loan, own_key });
    }

    /// Makes a region of just this lease, with just the right that the request needs.
    fn register(&mut self, host: usize, lease: &Lease, plan: &Plan) -> u32 {
        let verbs = &mut self.fabric.hosts[host];
        let start = START + (lease.address() - IOVA) as usize;
        let length = plan.data.len() - usize::from(plan.flaw == Some(Flaw::Range));
        let pages = &verbs.region.pages[start / PAGE..(start + length).div_ceil(PAGE)];
        let may_read = (plan.wqe.opcode == CNUAS_WR_RDMA_READ) != (plan.flaw == Some(Flaw::Rights));
        let region = cnuas_create_mr {
            key: (0x100 + plan.id as u32) << CNUAS_KEY_TAG_BITS,
            pd: PD,
            access: match may_read {
                true => CNUAS_ACCESS_REMOTE_READ,
                false => CNUAS_ACCESS_REMOTE_WRITE | CNUAS_ACCESS_LOCAL_WRITE,
            },
            list: verbs.driver.load_pages(0, pages).unwrap(),
            offset: (start % PAGE) as u64,
            iova: lease.address(),
            length: length as u64,
        };
        verbs.driver.run(CNUAS_CMD_CREATE_MR, region).unwrap();
        region.key
    }

    /// Gives an atomic its operands, and works out what it finds and leaves at `side`.
    fn aim_at_word(&mut self, index: usize, side: usize, plan: &mut Plan) {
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

    fn submit(&mut self, index: usize, side: usize, plan: Plan) {
        let (end, peer) = self.connections[index].ends_from(side);
        let (qp, arena) = (end.qp.as_mut().unwrap(), &mut self.guests[end.host].arena);
        let (id, opcode, length) = (plan.id, plan.wqe.opcode, plan.data.len());
        log::debug!(
            "{}: request {id}: opcode {opcode}, {length} bytes, {:?}",
            qp.qpn,
            plan.flaw
        );
        let (wqe, mut local) = (qp.aim(peer.qpn, plan.wqe), None);
        let sends_data = matches!(completion_of(opcode), CNUAS_WC_SEND | CNUAS_WC_RDMA_WRITE);
        let posted = if opcode == CNUAS_WR_FLUSH {
            let segment = cnuas_flush_segment {
                length: length as u64,
                placement: 1,
                selectivity: 0,
            };
            qp.send.post_segment(id, wqe, &segment)
        } else if opcode == CNUAS_WR_ATOMIC_WRITE || length == 0 {
            qp.send.post_send(id, wqe, [])
        } else if sends_data && length <= MAX_INLINE && plan.flaw.is_none() {
            qp.send.post_inline(id, wqe, [&plan.data[..]])
        } else {
            let pieces = self.rng.usize(1..=3);
            let lease = arena.lend(&mut self.rng, length, pieces);
            let mut sges = lease.sges();
            let spoilt = sges.iter_mut().rfind(|sge| sge.length > 0).unwrap();
            spoilt.lkey ^= u32::from(plan.flaw == Some(Flaw::LocalKey));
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
        let verbs = &mut self.fabric.hosts[end.host];
        qp.send
            .publish(|| verbs.doorbell(CONTEXT, CNUAS_DOORBELL_SEND, end.qpn));

        end.requests.push_back(Request {
            id,
            opcode,
            is_signalled: wqe.flags & CNUAS_SEND_SIGNALED != 0,
            local,
            error: plan.flaw.map(Flaw::status),
            is_doomed: plan.is_doomed,
        });
        if needs_receive(opcode) && !plan.is_doomed {
            peer.messages.push_back(Message {
                id,
                is_write: opcode == CNUAS_WR_RDMA_WRITE_WITH_IMM,
                data: plan.data,
                immediate: (opcode != CNUAS_WR_SEND).then_some(wqe.immediate),
            });
        }
    }

    /// Posts a receive request, if there is room for it.
    pub(super) fn offer_receive(&mut self, index: usize, side: usize) {
        let connection = &self.connections[index];
        let side = if connection.service == Service::Xrc {
            1
        } else {
            side
        };
        let has_room = self.guests[connection.ends[side].host].arena.free_slots() > RESERVE;
        if has_room && self.posted_receives(index, side) < MAX_RECEIVES {
            self.post_receive(index, side);
        }
    }

    /// Posts a receive request unless the next message is sure of one. Each other user of a shared
    /// queue may be holding one for a message that will never end.
    pub(super) fn ensure_receive(&mut self, index: usize, side: usize) {
        let end = &self.connections[index].ends[side];
        if end.qp.is_none() || self.fabric.hosts[end.host].query(end.qpn).state == CNUAS_QPS_ERROR {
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

    fn post_receive(&mut self, index: usize, side: usize) {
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
            self.fabric.hosts[end.host].receive(qp, id, &lease.sges());
            end.receives.push_back((id, lease));
        }
    }
}
