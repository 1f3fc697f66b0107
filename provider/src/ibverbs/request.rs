// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program's work requests, whose unions and pointers are read only where they are valid.

use super::{ah::AhObject, mw, sys};
use crate::errno::Result;
use crate::service::is_rdma;
use cnuas_uapi::abi::{cnuas_bind_segment, cnuas_send_wqe};
use std::{iter, slice};

/// A request that a program has posted to a send queue. It keeps the verbs' contract.
pub struct SendRequest<'a> {
    wr: &'a sys::ibv_send_wr,
    /// With the opcode, this decides what the request's unions hold.
    qp_type: sys::ibv_qp_type,
}

impl<'a> SendRequest<'a> {
    /// The requests from `next` on.
    ///
    /// # Safety
    ///
    /// The list is as `ibv_post_send` demands for `qp`, and stays so during `'a`.
    #[inline]
    pub(super) unsafe fn list(
        qp: *mut sys::ibv_qp,
        mut next: *mut sys::ibv_send_wr,
    ) -> impl Iterator<Item = Self> {
        // SAFETY: The caller's promise.
        let qp_type = unsafe { (*qp).qp_type };
        iter::from_fn(move || {
            // SAFETY: The caller's promise.
            let wr = unsafe { next.as_ref() }?;
            next = wr.next;
            Some(Self { wr, qp_type })
        })
    }

    pub(super) fn raw(&self) -> &'a sys::ibv_send_wr {
        self.wr
    }

    /// The request's `wr_id`.
    pub fn id(&self) -> u64 {
        self.wr.wr_id
    }

    /// The request's opcode.
    pub fn opcode(&self) -> sys::ibv_wr_opcode {
        self.wr.opcode
    }

    /// The request's `send_flags`.
    pub fn flags(&self) -> u32 {
        self.wr.send_flags
    }

    /// Builds the ring entry's header from the fields that the opcode and the transport use.
    /// Returns `None` for a datagram with no address handle.
    #[inline(always)]
    pub fn header(&self) -> Option<cnuas_send_wqe> {
        let (wr, opcode) = (self.wr, self.opcode());
        let mut wqe = cnuas_send_wqe {
            opcode,
            flags: self.flags(),
            ..Default::default()
        };
        // SAFETY: The opcode or the transport selects each member that is read. A datagram's
        // address handle keeps the verbs' contract.
        unsafe {
            if matches!(
                opcode,
                sys::IBV_WR_SEND_WITH_IMM
                    | sys::IBV_WR_RDMA_WRITE_WITH_IMM
                    | sys::IBV_WR_SEND_WITH_INV
                    | sys::IBV_WR_LOCAL_INV
            ) {
                // The key to invalidate shares its place with the immediate data, in both
                // structures.
                wqe.immediate = wr.__bindgen_anon_1.imm_data;
            }
            if self.qp_type == sys::IBV_QPT_UD {
                let ud = wr.wr.ud;
                wqe.ah = (!ud.ah.is_null()).then(|| AhObject::state(ud.ah).index)?;
                (wqe.remote_qpn, wqe.remote_qkey) = (ud.remote_qpn, ud.remote_qkey);
            } else if is_rdma(opcode) {
                (wqe.remote_address, wqe.rkey) = (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey);
            } else if opcode == sys::IBV_WR_ATOMIC_CMP_AND_SWP {
                (wqe.remote_address, wqe.rkey) = (wr.wr.atomic.remote_addr, wr.wr.atomic.rkey);
                (wqe.compare, wqe.swap_add) = (wr.wr.atomic.compare_add, wr.wr.atomic.swap);
            } else if opcode == sys::IBV_WR_ATOMIC_FETCH_AND_ADD {
                (wqe.remote_address, wqe.rkey) = (wr.wr.atomic.remote_addr, wr.wr.atomic.rkey);
                wqe.swap_add = wr.wr.atomic.compare_add;
            }
            if self.qp_type == sys::IBV_QPT_XRC_SEND {
                wqe.remote_qpn = wr.qp_type.xrc.remote_srqn;
            }
        }
        Some(wqe)
    }

    /// The bind segment, if the request is a bind. Only a window of type 2 can be bound this way.
    pub fn binding(&self) -> Option<Result<cnuas_bind_segment>> {
        // SAFETY: The opcode selects this member, whose pointers keep the verbs' contract.
        (self.opcode() == sys::IBV_WR_BIND_MW).then(|| unsafe {
            let bind = &self.wr.__bindgen_anon_2.bind_mw;
            mw::binding(bind.mw, sys::IBV_MW_TYPE_2, bind.rkey, &bind.bind_info)
        })
    }

    /// The scatter list, unless it is malformed.
    #[inline]
    pub fn sges(&self) -> Option<&'a [sys::ibv_sge]> {
        // SAFETY: The verbs' contract.
        unsafe { array(self.wr.sg_list, self.wr.num_sge) }
    }

    /// The data that the scatter list points at, if the request is inline.
    #[inline]
    pub fn inline_data(&self) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
        if self.flags() & sys::IBV_SEND_INLINE == 0 {
            return None;
        }
        let pieces = self.sges()?.iter().filter(|sge| sge.length != 0);
        // SAFETY: In an inline request, each entry that has a length is the program's own memory.
        Some(pieces.map(|sge| unsafe { slice::from_raw_parts(sge.addr as _, sge.length as _) }))
    }
}

/// A request that a program has posted to a receive queue. It keeps the verbs' contract.
pub struct ReceiveRequest<'a>(&'a sys::ibv_recv_wr);

impl<'a> ReceiveRequest<'a> {
    /// The requests from `next` on.
    ///
    /// # Safety
    ///
    /// The list is as `ibv_post_recv` demands, and stays so during `'a`.
    #[inline]
    pub(super) unsafe fn list(mut next: *mut sys::ibv_recv_wr) -> impl Iterator<Item = Self> {
        iter::from_fn(move || {
            // SAFETY: The caller's promise.
            let wr = unsafe { next.as_ref() }?;
            next = wr.next;
            Some(Self(wr))
        })
    }

    pub(super) fn raw(&self) -> &'a sys::ibv_recv_wr {
        self.0
    }

    /// The request's `wr_id`.
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// The scatter list, unless it is malformed.
    #[inline]
    pub fn sges(&self) -> Option<&'a [sys::ibv_sge]> {
        // SAFETY: The verbs' contract.
        unsafe { array(self.0.sg_list, self.0.num_sge) }
    }
}

/// Returns a C array as a slice. Returns `None` if `length` is negative, or is positive and `first`
/// is null.
///
/// # Safety
///
/// In any other case, `first` must point to `length` elements that do not change during `'a`.
#[inline]
pub(super) unsafe fn array<'a, T>(first: *const T, length: impl TryInto<isize>) -> Option<&'a [T]> {
    match usize::try_from(length.try_into().ok()?).ok()? {
        0 => Some(&[]),
        // SAFETY: The caller's promise.
        length => (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, length) }),
    }
}
