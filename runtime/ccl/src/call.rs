// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a program asks of a communicator.

use std::ops::Range;

use cnuasgpu_uapi::abi;

use crate::error::{Error, Result};

/// The type of a buffer's elements. The GPU has NCCL's numbers for them too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element(pub(crate) u32);

impl Element {
    /// The type with this `cnuascclDataType_t`.
    pub fn new(number: u32) -> Result<Self> {
        match number {
            ..=abi::CNUASGPU_TYPE_BF16 => Ok(Self(number)),
            _ => Err(Error::argument(format_args!(
                "there is no data type {number}"
            ))),
        }
    }

    /// In bytes.
    pub fn size(self) -> usize {
        match self.0 {
            abi::CNUASGPU_TYPE_I8 | abi::CNUASGPU_TYPE_U8 => 1,
            abi::CNUASGPU_TYPE_F16 | abi::CNUASGPU_TYPE_BF16 => 2,
            abi::CNUASGPU_TYPE_I32 | abi::CNUASGPU_TYPE_U32 | abi::CNUASGPU_TYPE_F32 => 4,
            _ => 8,
        }
    }
}

/// How elements of different ranks become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    Average,
}

/// A function of `cnuasccl.h`, with its root or its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    Broadcast { root: usize },
    Reduce { root: usize, reduction: Reduction },
    AllReduce(Reduction),
    AllGather,
    ReduceScatter(Reduction),
    AllToAll,
    Send { peer: usize },
    Receive { peer: usize },
}

/// One call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// What it does.
    pub operation: Operation,
    /// The device pointer of its input.
    pub send: usize,
    /// The device pointer of its output.
    pub receive: usize,
    /// The count that the function takes.
    pub count: usize,
    /// The type of the elements.
    pub element: Element,
}

impl Call {
    /// The bytes of `count` elements.
    pub(crate) fn size(&self) -> usize {
        self.count.saturating_mul(self.element.size())
    }

    /// The one rank that a send or a receive involves.
    pub(crate) fn peer(&self) -> Option<usize> {
        match self.operation {
            Operation::Send { peer } | Operation::Receive { peer } => Some(peer),
            _ => None,
        }
    }

    /// The memory that `rank` reads, and that it writes. A buffer that it does not use is empty.
    pub fn buffers(&self, rank: usize, ranks: usize) -> [Range<usize>; 2] {
        let (sends, receives) = match self.operation {
            Operation::Broadcast { root } => ((rank == root).into(), 1),
            Operation::Reduce { root, .. } => (1, (rank == root).into()),
            Operation::AllReduce(_) => (1, 1),
            Operation::AllGather => (1, ranks),
            Operation::ReduceScatter(_) => (ranks, 1),
            Operation::AllToAll => (ranks, ranks),
            Operation::Send { .. } => (1, 0),
            Operation::Receive { .. } => (0, 1),
        };
        let range =
            |start: usize, parts| start..start.saturating_add(self.size().saturating_mul(parts));
        [range(self.send, sends), range(self.receive, receives)]
    }

    /// Checks all that does not depend on where the buffers are.
    pub(crate) fn check(&self, rank: usize, ranks: usize) -> Result {
        let [input, output] = self.buffers(rank, ranks);
        let own_part = self.size().saturating_mul(rank);
        let (other, is_in_place) = match self.operation {
            Operation::Broadcast { root } | Operation::Reduce { root, .. } => {
                (root, input == output)
            }
            Operation::AllReduce(_) => (0, input == output),
            Operation::AllGather => (0, input.start == output.start.saturating_add(own_part)),
            Operation::ReduceScatter(_) => {
                (0, output.start == input.start.saturating_add(own_part))
            }
            Operation::AllToAll => (0, false),
            Operation::Send { peer } | Operation::Receive { peer } => (peer, false),
        };
        if other >= ranks {
            return Err(Error::argument(format_args!(
                "the root or the peer must be from 0 to {}",
                ranks - 1
            )));
        }
        match input.start.max(output.start) < input.end.min(output.end) && !is_in_place {
            true => Err(Error::argument(
                "the buffers overlap, and not as they may for a call in place",
            )),
            false => Ok(()),
        }
    }
}
