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
    /// The number of its queue pair, or of the shared receive queue.
    pub number: u32,
    /// Its kind.
    pub side: Side,
}

impl QueueId {
    /// The queue whose tag `cqe` claims to carry.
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

    /// The completion that software gives a queue pair's request in place of a dead device.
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
