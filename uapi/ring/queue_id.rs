// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The names by which completions refer to queues.

use super::abi::{self, cnuas_cqe};

/// A kind of queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// A queue pair's send queue.
    Send,
    /// A queue pair's own receive queue.
    Receive,
    /// A shared receive queue.
    Shared,
}

/// Names a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    /// The number of the queue pair, or of the shared receive queue.
    pub number: u32,
    /// The kind of queue.
    pub side: Side,
}

impl QueueId {
    /// The queue that `cqe` says its tag belongs to.
    #[inline]
    pub fn of(cqe: &cnuas_cqe) -> Self {
        let (number, side) = if cqe.opcode & abi::CNUAS_WC_RECV == 0 {
            (cqe.qpn, Side::Send)
        } else if cqe.flags & abi::CNUAS_CQE_SRQ == 0 {
            (cqe.qpn, Side::Receive)
        } else {
            (cqe.srqn, Side::Shared)
        };
        Self { number, side }
    }

    /// The flush error with which software completes a request of this queue once the device is
    /// dead.
    pub fn flushed(self) -> cnuas_cqe {
        cnuas_cqe {
            qpn: self.number,
            opcode: match self.side {
                Side::Send => abi::CNUAS_WC_SEND,
                Side::Receive | Side::Shared => abi::CNUAS_WC_RECV,
            },
            status: abi::CNUAS_WC_WR_FLUSH_ERR,
            ..Default::default()
        }
    }
}
