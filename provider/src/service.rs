// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport services, and the work requests that each takes.

use crate::errno::{Errno, Result};
use crate::ibverbs::sys;
use cnuas_uapi::{Capabilities, SendFlags};

// Sets of opcodes, in which bit N stands for opcode N.
const SENDS: u32 = sys::IBV_QP_EX_WITH_SEND | sys::IBV_QP_EX_WITH_SEND_WITH_IMM;
const WRITES: u32 = sys::IBV_QP_EX_WITH_RDMA_WRITE | sys::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
const READS: u32 = sys::IBV_QP_EX_WITH_RDMA_READ;
const ATOMICS: u32 =
    sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
const INVALIDATES: u32 = sys::IBV_QP_EX_WITH_LOCAL_INV | sys::IBV_QP_EX_WITH_SEND_WITH_INV;
const BINDS: u32 = sys::IBV_QP_EX_WITH_BIND_MW;
const LOCAL: u32 = sys::IBV_QP_EX_WITH_LOCAL_INV | BINDS;
const FLUSHES: u32 = 1 << sys::IBV_WR_FLUSH;
const ATOMIC_WRITES: u32 = 1 << sys::IBV_WR_ATOMIC_WRITE;
/// Only the `ibv_wr_*` calls have room for the operands of these.
const PLACEMENTS: u32 = FLUSHES | ATOMIC_WRITES;
/// Their `send_ops_flags` are this many bits below their opcodes.
const PLACEMENT_SHIFT: u32 = sys::IBV_WR_FLUSH - sys::IBV_QP_EX_WITH_FLUSH.ilog2();

/// What one type of queue pair can do on this device.
#[derive(Clone, Copy)]
pub struct Service {
    /// The type.
    pub qp_type: sys::ibv_qp_type,
    /// The opcodes that the device has.
    known: u32,
    /// Those of them that this type takes.
    taken: u32,
    /// What it takes besides, in a batch.
    placements: u32,
}

impl Service {
    /// Fails unless the device has queue pairs of this type.
    pub fn new(qp_type: sys::ibv_qp_type, device: Capabilities) -> Result<Self> {
        let (needed, opcodes) = match qp_type {
            sys::IBV_QPT_RC => (Capabilities::empty(), u32::MAX),
            sys::IBV_QPT_UD => (Capabilities::empty(), SENDS),
            sys::IBV_QPT_UC => (Capabilities::UC, SENDS | WRITES | INVALIDATES | BINDS),
            sys::IBV_QPT_XRC_SEND => (Capabilities::XRC, u32::MAX),
            sys::IBV_QPT_XRC_RECV => (Capabilities::XRC, 0),
            _ => return Err(Errno::UNSUPPORTED),
        };
        let with = |capability, opcodes| {
            if device.contains(capability) {
                opcodes
            } else {
                0
            }
        };
        let known = (SENDS | WRITES | READS)
            | with(Capabilities::ATOMIC, ATOMICS)
            | with(Capabilities::INVALIDATE, INVALIDATES)
            | with(Capabilities::MEMORY_WINDOW, BINDS);
        let service = Self {
            qp_type,
            known,
            taken: known & opcodes,
            placements: opcodes
                & (with(Capabilities::FLUSH, FLUSHES)
                    | with(Capabilities::ATOMIC_WRITE, ATOMIC_WRITES)),
        };
        device
            .contains(needed)
            .then_some(service)
            .ok_or(Errno::UNSUPPORTED)
    }

    /// Whether its queue pairs have a send queue.
    pub fn sends(self) -> bool {
        self.qp_type != sys::IBV_QPT_XRC_RECV
    }

    /// Whether its queue pairs have a receive queue, their own or a shared one.
    pub fn receives(self) -> bool {
        !matches!(self.qp_type, sys::IBV_QPT_XRC_SEND | sys::IBV_QPT_XRC_RECV)
    }

    /// Whether it takes all operations of `ibv_create_qp_ex`'s `send_ops_flags`.
    pub fn takes_all(self, operations: u64) -> bool {
        operations & !u64::from(self.taken | (self.placements >> PLACEMENT_SHIFT)) == 0
    }

    /// The service as the `ibv_wr_*` calls see it.
    pub fn in_batches(self) -> Self {
        Self {
            taken: self.taken | self.placements,
            ..self
        }
    }

    /// Fails unless it takes such a request.
    #[inline]
    pub fn check(self, opcode: sys::ibv_wr_opcode, flags: u32) -> Result {
        if holds(self.taken, opcode) && flags & !SendFlags::all().bits() == 0 {
            Ok(())
        } else {
            Err(self.refusal(opcode, flags))
        }
    }

    /// Tells what the verbs define and this device lacks from what makes no sense.
    #[cold]
    fn refusal(self, opcode: sys::ibv_wr_opcode, flags: u32) -> Errno {
        let defined_opcode = matches!(
            opcode,
            0..=sys::IBV_WR_DRIVER1 | sys::IBV_WR_FLUSH | sys::IBV_WR_ATOMIC_WRITE
        );
        let defined_flags = SendFlags::all().bits() | sys::IBV_SEND_IP_CSUM;
        let wrong_type = holds(self.known & !self.taken, opcode);
        if defined_opcode && flags & !defined_flags == 0 && !wrong_type {
            Errno::UNSUPPORTED
        } else {
            Errno::INVALID
        }
    }
}

/// Whether such a request works on keys alone, and so has neither data nor destination.
#[inline]
pub fn is_local(opcode: sys::ibv_wr_opcode) -> bool {
    holds(LOCAL, opcode)
}

/// Whether such a request has a scatter list or inline data.
#[inline]
pub fn has_data(opcode: sys::ibv_wr_opcode) -> bool {
    !holds(LOCAL | PLACEMENTS, opcode)
}

/// Whether such a request's data comes back from the peer, and so cannot be inline.
#[inline]
pub fn fetches(opcode: sys::ibv_wr_opcode) -> bool {
    holds(READS | ATOMICS, opcode)
}

/// Whether such a request names a range of the peer's memory.
#[inline]
pub fn is_rdma(opcode: sys::ibv_wr_opcode) -> bool {
    holds(WRITES | READS, opcode)
}

/// A test of one bit, where a `match` would jump through a table.
#[inline]
fn holds(opcodes: u32, opcode: sys::ibv_wr_opcode) -> bool {
    opcodes
        .checked_shr(opcode)
        .is_some_and(|rest| rest & 1 != 0)
}
