// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Valid work requests of every kind.

use cnuas_simulation::verbs::{sge, wqe, Qp, IOVA, KEY};
use cnuas_uapi::abi::*;
use zerocopy::IntoBytes;

/// The keys that a user has besides its region's.
pub const READ_ONLY: u32 = 0x200;
pub const WINDOW_1: u32 = 0x300;
pub const WINDOW_2: u32 = 0x400;
pub const FAST_REGION: u32 = 0x500;

/// An entry of a send queue: its header, and the scatter list, data or segment that follows.
pub type Request = Vec<u8>;

/// The requests that `qp` can send to the queue pair `peer`. They all succeed if both ends post
/// them in this order.
pub fn valid_requests(qp: &Qp, peer: u32) -> Vec<Request> {
    let raw = |wqe, rest: &[u8]| [qp.aim(peer, wqe).as_bytes(), rest].concat();
    let with = |wqe, sges: &[cnuas_sge]| {
        let num_sge = sges.len() as u16;
        raw(cnuas_send_wqe { num_sge, ..wqe }, sges.as_bytes())
    };
    let naming = |opcode, immediate| cnuas_send_wqe {
        immediate,
        ..wqe(opcode)
    };
    let atomic = |opcode| cnuas_send_wqe {
        remote_address: IOVA.next_multiple_of(8),
        swap_add: 1,
        ..wqe(opcode)
    };
    let bind = |window_key, tag| {
        let segment = cnuas_bind_segment {
            address: IOVA + 50,
            length: 100,
            window_key,
            new_key: (window_key & !0xff) | tag,
            region_key: KEY,
            access: CNUAS_ACCESS_REMOTE_WRITE,
        };
        raw(wqe(CNUAS_WR_BIND_MW), segment.as_bytes())
    };
    let inline = cnuas_send_wqe {
        flags: CNUAS_SEND_INLINE | CNUAS_SEND_SOLICITED,
        inline_length: 5,
        ..naming(CNUAS_WR_SEND_WITH_IMM, 7)
    };
    let flush = cnuas_flush_segment {
        length: 8,
        placement: 1,
        selectivity: 0,
    };
    let (pieces, word) = ([sge(0, 10), sge(3900, 500), sge(16_380, 4)], [sge(64, 8)]);

    let datagrams = [with(wqe(CNUAS_WR_SEND), &pieces), raw(inline, b"hello")];
    let connected = [
        with(wqe(CNUAS_WR_RDMA_WRITE), &pieces),
        with(wqe(CNUAS_WR_RDMA_WRITE_WITH_IMM), &word),
        bind(WINDOW_1, 1),
        bind(WINDOW_2, 1),
        raw(naming(CNUAS_WR_LOCAL_INV, WINDOW_2 + 1), &[]),
    ];
    let reliable = [
        with(wqe(CNUAS_WR_RDMA_READ), &pieces),
        with(atomic(CNUAS_WR_COMPARE_SWAP), &word),
        with(atomic(CNUAS_WR_FETCH_ADD), &word),
        raw(atomic(CNUAS_WR_ATOMIC_WRITE), &[]),
        raw(wqe(CNUAS_WR_FLUSH), flush.as_bytes()),
    ];
    let mutual = [
        bind(WINDOW_2 + 1, 2),
        with(naming(CNUAS_WR_SEND_WITH_INV, WINDOW_2 + 2), &word),
    ];
    let groups: [&[Request]; 4] = [&datagrams, &connected, &reliable, &mutual];
    let count = match qp.service {
        CNUAS_QP_XRC_TARGET => 0,
        CNUAS_QP_UD => 1,
        CNUAS_QP_UC => 2,
        CNUAS_QP_XRC_INITIATOR => 3,
        _ => 4,
    };
    groups[..count].concat()
}

/// A receive request that fits any of those messages, without the tag at its start.
pub fn valid_receive() -> Vec<u8> {
    let header = cnuas_receive_wqe {
        num_sge: 2,
        ..Default::default()
    };
    let sges = [sge(8000, 300), sge(9000, 4096)];
    [&header.as_bytes()[size_of::<u32>()..], sges.as_bytes()].concat()
}
