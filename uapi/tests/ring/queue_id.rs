// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names of queues.

use cnuas_uapi::abi::{self, cnuas_cqe};
use cnuas_uapi::ring::{QueueId, Side};

#[test]
fn a_completion_names_the_queue_that_its_tag_belongs_to() {
    for (opcode, flags, number, side) in [
        (abi::CNUAS_WC_SEND, 0, 1, Side::Send),
        (abi::CNUAS_WC_FAST_REG, abi::CNUAS_CQE_SRQ, 1, Side::Send),
        (abi::CNUAS_WC_RECV, abi::CNUAS_CQE_GRH, 1, Side::Receive),
        (abi::CNUAS_WC_RECV, abi::CNUAS_CQE_SRQ, 2, Side::Shared),
        (
            abi::CNUAS_WC_RECV_RDMA_WITH_IMM,
            abi::CNUAS_CQE_SRQ,
            2,
            Side::Shared,
        ),
    ] {
        let cqe = cnuas_cqe {
            qpn: 1,
            srqn: 2,
            opcode,
            flags,
            ..Default::default()
        };
        assert_eq!(QueueId::of(&cqe), QueueId { number, side });
    }
}

#[test]
fn a_flush_in_software_names_its_queue() {
    for side in [Side::Send, Side::Receive] {
        let id = QueueId { number: 7, side };
        assert_eq!(QueueId::of(&id.flushed()), id);
        assert_eq!(id.flushed().status, abi::CNUAS_WC_WR_FLUSH_ERR);
    }
}
