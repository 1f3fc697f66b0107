// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The transport services, and the work requests that each takes.

use crate::errno::{Errno, Result};
use crate::flaw::Flaw;
use crate::ibverbs::sys;
use cnuas_uapi::SendFlags;

// Sets of opcodes, in which bit N stands for opcode N.
const SENDS: u32 = sys::IBV_QP_EX_WITH_SEND | sys::IBV_QP_EX_WITH_SEND_WITH_IMM;
const WRITES: u32 = sys::IBV_QP_EX_WITH_RDMA_WRITE | sys::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
const READS: u32 = sys::IBV_QP_EX_WITH_RDMA_READ;
const ATOMICS: u32 =
    sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
const INVALIDATES: u32 = sys::IBV_QP_EX_WITH_LOCAL_INV | sys::IBV_QP_EX_WITH_SEND_WITH_INV;
const BINDS: u32 = sys::IBV_QP_EX_WITH_BIND_MW;
const LOCAL: u32 = sys::IBV_QP_EX_WITH_LOCAL_INV | BINDS;
/// The opcodes that `ibv_post_send` takes on at least one type of queue pair.
const POSTABLE: u32 = SENDS | WRITES | READS | ATOMICS | INVALIDATES | BINDS;
const FLUSHES: u32 = 1 << sys::IBV_WR_FLUSH;
const ATOMIC_WRITES: u32 = 1 << sys::IBV_WR_ATOMIC_WRITE;
/// The opcodes that only the `ibv_wr_*` calls can post, because `ibv_send_wr` has no room for their
/// operands.
const PLACEMENTS: u32 = FLUSHES | ATOMIC_WRITES;
/// In `send_ops_flags`, the bits for [`PLACEMENTS`] are this many places lower than their opcodes.
const PLACEMENT_SHIFT: u32 = sys::IBV_WR_FLUSH - sys::IBV_QP_EX_WITH_FLUSH.ilog2();

/// What one type of queue pair can do on this device.
#[derive(Clone, Copy)]
pub struct Service {
    /// The type of queue pair.
    pub qp_type: sys::ibv_qp_type,
    /// The opcodes that `ibv_post_send` takes on this type.
    taken: u32,
    /// The further opcodes that the `ibv_wr_*` calls take on this type.
    placements: u32,
}

impl Service {
    /// A work queue, which is like a raw packet queue pair that sends nothing.
    pub const WORK_QUEUE: Self = Self {
        qp_type: sys::IBV_QPT_RAW_PACKET,
        taken: 0,
        placements: 0,
    };

    /// Fails unless the device has queue pairs of this type.
    pub fn new(qp_type: sys::ibv_qp_type) -> Result<Self> {
        let (taken, placements) = match qp_type {
            sys::IBV_QPT_RC | sys::IBV_QPT_XRC_SEND => (POSTABLE, PLACEMENTS),
            sys::IBV_QPT_UC => (SENDS | WRITES | INVALIDATES | BINDS, 0),
            sys::IBV_QPT_UD => (SENDS, 0),
            sys::IBV_QPT_RAW_PACKET => (sys::IBV_QP_EX_WITH_SEND, 0),
            sys::IBV_QPT_XRC_RECV => (0, 0),
            _ => return Err(Errno::UNSUPPORTED),
        };
        Ok(Self {
            qp_type,
            taken,
            placements,
        })
    }

    /// Whether its queue pairs have a send queue.
    pub fn sends(self) -> bool {
        self.taken != 0
    }

    /// Whether its queue pairs have a receive queue, their own or a shared one.
    pub fn receives(self) -> bool {
        !matches!(self.qp_type, sys::IBV_QPT_XRC_SEND | sys::IBV_QPT_XRC_RECV)
    }

    /// Whether this type takes all operations in the `send_ops_flags` of `ibv_create_qp_ex`.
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

    /// Fails unless this type takes a request with this opcode and these flags.
    #[inline]
    pub fn check(self, opcode: sys::ibv_wr_opcode, flags: u32) -> Result {
        if holds(self.taken, opcode) && flags & !SendFlags::all().bits() == 0 {
            Ok(())
        } else {
            Err(self.refusal(opcode, flags))
        }
    }

    /// Why [`Self::check`] has failed.
    #[cold]
    pub fn flaw(self, opcode: sys::ibv_wr_opcode, flags: u32) -> Flaw {
        match holds(self.taken, opcode) {
            true => Flaw::Flags(flags & !SendFlags::all().bits()),
            false => Flaw::Opcode(opcode, self.qp_type),
        }
    }

    /// Chooses the error: `EOPNOTSUPP` for a feature that the verbs define and this device lacks,
    /// such as TSO, and `EINVAL` for a request that makes no sense, such as a read on UD.
    #[cold]
    fn refusal(self, opcode: sys::ibv_wr_opcode, flags: u32) -> Errno {
        let defined_opcode = matches!(
            opcode,
            0..=sys::IBV_WR_DRIVER1 | sys::IBV_WR_FLUSH | sys::IBV_WR_ATOMIC_WRITE
        );
        let defined_flags = SendFlags::all().bits() | sys::IBV_SEND_IP_CSUM;
        let wrong_type = holds(POSTABLE & !self.taken, opcode);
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

/// Whether the set `opcodes` holds `opcode`. A bit test is cheaper under emulation than the jump
/// table of a `match`.
#[inline]
fn holds(opcodes: u32, opcode: sys::ibv_wr_opcode) -> bool {
    opcodes
        .checked_shr(opcode)
        .is_some_and(|rest| rest & 1 != 0)
}
