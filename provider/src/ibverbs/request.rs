// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A program's work requests, whose unions and pointers are read only where they are valid.

use super::{ah::AhObject, sys};
use crate::ah::Ah;
use std::{ffi::c_int, iter, slice};

/// Where a send request goes.
pub enum Destination {
    /// To the receive queue of the connected queue pair.
    Peer,
    /// To or from the memory of the connected queue pair.
    Memory { address: u64, rkey: u32 },
    /// To any UD queue pair.
    Datagram { ah: Ah, qpn: u32, qkey: u32 },
}

/// A request that a program has posted to a send queue. It keeps the verbs' contract.
pub struct SendRequest<'a> {
    wr: &'a sys::ibv_send_wr,
    /// Whether the queue pair is of type UD, which decides what the request's union holds.
    datagram: bool,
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
        let datagram = unsafe { (*qp).qp_type } == sys::IBV_QPT_UD;
        iter::from_fn(move || {
            // SAFETY: The caller's promise.
            let wr = unsafe { next.as_ref() }?;
            next = wr.next;
            Some(Self { wr, datagram })
        })
    }

    pub(super) fn raw(&self) -> &'a sys::ibv_send_wr {
        self.wr
    }

    /// The program's name for the request.
    pub fn id(&self) -> u64 {
        self.wr.wr_id
    }

    /// What is to be done.
    pub fn opcode(&self) -> sys::ibv_wr_opcode {
        self.wr.opcode
    }

    /// How it is to be done.
    pub fn flags(&self) -> u32 {
        self.wr.send_flags
    }

    /// The immediate data in the wire's byte order, if the opcode has any.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        matches!(
            self.opcode(),
            sys::IBV_WR_SEND_WITH_IMM | sys::IBV_WR_RDMA_WRITE_WITH_IMM
        )
        // SAFETY: The opcode selects this member.
        .then(|| unsafe { self.wr.__bindgen_anon_1.imm_data })
    }

    /// Where it goes, unless the transport lacks the opcode or a datagram lacks its address.
    #[inline]
    pub fn destination(&self) -> Option<Destination> {
        let send = matches!(self.opcode(), sys::IBV_WR_SEND | sys::IBV_WR_SEND_WITH_IMM);
        match (self.datagram, send) {
            (false, true) => Some(Destination::Peer),
            (false, false) if self.opcode() <= sys::IBV_WR_RDMA_READ => {
                // SAFETY: The opcode is a write or a read, which select this member.
                let rdma = unsafe { self.wr.wr.rdma };
                Some(Destination::Memory {
                    address: rdma.remote_addr,
                    rkey: rdma.rkey,
                })
            }
            (true, true) => {
                // SAFETY: The transport selects this member.
                let ud = unsafe { self.wr.wr.ud };
                (!ud.ah.is_null()).then(|| Destination::Datagram {
                    // SAFETY: The verbs' contract.
                    ah: *unsafe { AhObject::state(ud.ah) },
                    qpn: ud.remote_qpn,
                    qkey: ud.remote_qkey,
                })
            }
            _ => None,
        }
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

    /// The program's name for the request.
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

/// A C array, unless its length is negative or it is missing.
///
/// # Safety
///
/// Otherwise `first` points at `length` elements that do not change during `'a`.
#[inline]
unsafe fn array<'a, T>(first: *const T, length: c_int) -> Option<&'a [T]> {
    match usize::try_from(length).ok()? {
        0 => Some(&[]),
        // SAFETY: The caller's promise.
        length => (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, length) }),
    }
}
