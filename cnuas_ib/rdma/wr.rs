// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work requests of kernel consumers.

use super::{
    ah, bindings,
    device::{Device, Driver},
    mr::FastRegistration,
    qp::Service,
};
use crate::common::error::not_supported;
use core::marker::PhantomData;
use kernel::prelude::*;

/// A scatter entry: `addr`, `length` and `lkey`.
pub(crate) type Sge = bindings::ib_sge;

/// A request for a send queue.
pub(crate) struct Send<'a, T: Driver> {
    pub(crate) wr_id: u64,
    pub(crate) operation: Operation<'a, T>,
    /// In the wire's byte order.
    pub(crate) immediate: Option<u32>,
    pub(crate) fence: bool,
    pub(crate) signaled: bool,
    pub(crate) solicited: bool,
    pub(crate) data: Data<'a>,
}

/// What a send request does.
pub(crate) enum Operation<'a, T: Driver> {
    /// A send on a connection.
    Send,
    /// A send of a datagram.
    SendTo(Destination<'a, T>),
    Write(Remote),
    Read(Remote),
    /// A send that has the receiver invalidate one of its keys.
    SendInvalidate {
        rkey: u32,
    },
    CompareSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    FetchAdd {
        remote: Remote,
        add: u64,
    },
    /// Stores a word in one piece. It has no data besides `value`.
    AtomicWrite {
        remote: Remote,
        value: u64,
    },
    /// Makes earlier writes to a range of the peer's memory globally visible. It has no data.
    Flush {
        remote: Remote,
        length: u64,
    },
    /// A local operation, with no data.
    Register(FastRegistration<'a, T>),
    /// A local operation, with no data.
    Invalidate {
        key: u32,
    },
}

/// The `ib_placement_type` of [`Operation::Flush`].
pub(crate) const FLUSH_PLACEMENT: u32 = bindings::IB_FLUSH_GLOBAL;
/// The `ib_selectivity_level` of [`Operation::Flush`].
pub(crate) const FLUSH_SELECTIVITY: u32 = bindings::IB_FLUSH_RANGE;

/// Where a datagram goes.
pub(crate) struct Destination<'a, T: Driver> {
    pub(crate) ah: &'a T::Ah,
    pub(crate) qpn: u32,
    pub(crate) qkey: u32,
    /// Zero, except on the GSI queue pair.
    pub(crate) pkey_index: u16,
}

/// Memory of the peer.
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) rkey: u32,
}

/// A send request's local memory.
pub(crate) enum Data<'a> {
    /// Registered memory, which the device reads or writes later.
    Registered(&'a [Sge]),
    /// Bytes that must be copied before the post returns.
    Inline(Inline<'a>),
}

impl Data<'_> {
    /// The value of an atomic write, which must be exactly one word of inline data.
    fn into_word(self) -> Result<u64> {
        let Self::Inline(pieces) = self else {
            return Err(EINVAL);
        };
        let (mut bytes, mut word) = (pieces.flatten(), [0; size_of::<u64>()]);
        for byte in &mut word {
            *byte = *bytes.next().ok_or(EINVAL)?;
        }
        let value = u64::from_ne_bytes(word);
        bytes.next().is_none().then_some(value).ok_or(EINVAL)
    }
}

/// The pieces of inline data.
///
/// # Invariants
///
/// Each entry holds the kernel address of bytes that can be read during `'a`.
pub(crate) struct Inline<'a>(core::slice::Iter<'a, Sge>);

impl<'a> Iterator for Inline<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let piece = self.0.find(|piece| piece.length != 0)?;
        // SAFETY: By the invariant.
        Some(unsafe { core::slice::from_raw_parts(piece.addr as *const u8, piece.length as usize) })
    }
}

/// # Safety
///
/// If `count` is positive, `first` must point to that many entries, unchanged during `'a`.
unsafe fn scatter_list<'a>(first: *const Sge, count: c_int) -> Result<&'a [Sge]> {
    Ok(match usize::try_from(count)? {
        0 => &[],
        // SAFETY: By the caller's promise.
        count => unsafe { core::slice::from_raw_parts(first, count) },
    })
}

/// The send requests of one post that are not posted yet.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid during `'a`. As the verbs demand, each request is
/// embedded in the structure that its opcode and `service` call for.
///
/// Linux has no structure for an atomic write or a flush, so both are an `ib_rdma_wr`. An atomic
/// write carries its 8 bytes inline. The range of a flush is as long as the sum of the lengths in
/// its scatter list.
pub(crate) struct SendList<'a, T: Driver> {
    device: &'a Device<T>,
    service: Service,
    next: *const bindings::ib_send_wr,
}

impl<'a, T: Driver> SendList<'a, T> {
    /// # Safety
    ///
    /// The arguments must meet the type's invariants.
    pub(super) unsafe fn new(
        device: &'a Device<T>,
        service: Service,
        next: *const bindings::ib_send_wr,
    ) -> Self {
        Self {
            device,
            service,
            next,
        }
    }

    pub(super) fn rest(&self) -> *const bindings::ib_send_wr {
        self.next
    }

    /// Calls `post` for each request in turn, until one fails. The consumer is told which one that
    /// was.
    pub(crate) fn post_each(&mut self, mut post: impl FnMut(Send<'_, T>) -> Result) -> Result {
        // SAFETY: By the invariant.
        while let Some(raw) = unsafe { self.next.as_ref() } {
            post(self.decode(raw)?)?;
            self.next = raw.next;
        }
        Ok(())
    }

    /// `raw` is the request at `self.next`.
    fn decode(&self, raw: &'a bindings::ib_send_wr) -> Result<Send<'a, T>> {
        let flag = |bit| raw.send_flags & bit != 0;
        let immediate = match raw.opcode {
            bindings::IB_WR_SEND_WITH_IMM | bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                // SAFETY: These opcodes use this member.
                Some(unsafe { raw.ex.imm_data })
            }
            _ => None,
        };
        let sges = match raw.opcode {
            // Consumers need not initialise a list for these.
            bindings::IB_WR_REG_MR | bindings::IB_WR_LOCAL_INV => &[],
            // SAFETY: By the invariant the request is valid, and so is its scatter list.
            _ => unsafe { scatter_list(raw.sg_list, raw.num_sge) }?,
        };
        let mut data = if flag(bindings::IB_SEND_INLINE) {
            // INVARIANT: With `IB_SEND_INLINE`, the scatter entries hold kernel addresses.
            Data::Inline(Inline(sges.iter()))
        } else {
            Data::Registered(sges)
        };
        let mut take_data = || core::mem::replace(&mut data, Data::Registered(&[]));
        let operation = match raw.opcode {
            bindings::IB_WR_ATOMIC_WRITE => Operation::AtomicWrite {
                // SAFETY: The opcode calls for that structure.
                remote: unsafe { self.remote() },
                value: take_data().into_word()?,
            },
            bindings::IB_WR_FLUSH => {
                take_data();
                Operation::Flush {
                    // SAFETY: The opcode calls for that structure.
                    remote: unsafe { self.remote() },
                    length: sges.iter().map(|sge| u64::from(sge.length)).sum(),
                }
            }
            opcode => self.operation(opcode)?,
        };
        Ok(Send {
            // SAFETY: Both members are 64 bits that the consumer wants back.
            wr_id: unsafe { raw.__bindgen_anon_1.wr_id },
            operation,
            immediate,
            fence: flag(bindings::IB_SEND_FENCE),
            signaled: flag(bindings::IB_SEND_SIGNALED),
            solicited: flag(bindings::IB_SEND_SOLICITED),
            data,
        })
    }

    /// The peer's memory that the request at `self.next` names.
    ///
    /// # Safety
    ///
    /// There is such a request, and its opcode calls for an `ib_rdma_wr`.
    unsafe fn remote(&self) -> Remote {
        // SAFETY: By the invariant and the caller's promise.
        let raw = unsafe { &*self.next.cast::<bindings::ib_rdma_wr>() };
        Remote {
            address: raw.remote_addr,
            rkey: raw.rkey,
        }
    }

    /// Decodes the operation. The opcode matters before the service does, because `ib_drain_sq`
    /// posts an RDMA write to a queue pair of any type.
    fn operation(&self, opcode: bindings::ib_wr_opcode) -> Result<Operation<'a, T>> {
        // SAFETY: Only the opcodes of an `ib_rdma_wr` call this.
        let remote = || unsafe { self.remote() };
        // SAFETY: By the invariant, for the opcodes that call this.
        let invalidated = || unsafe { (*self.next).ex.invalidate_rkey };
        Ok(match opcode {
            bindings::IB_WR_RDMA_WRITE | bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                Operation::Write(remote())
            }
            bindings::IB_WR_RDMA_READ => Operation::Read(remote()),
            bindings::IB_WR_ATOMIC_CMP_AND_SWP | bindings::IB_WR_ATOMIC_FETCH_AND_ADD => {
                // SAFETY: By the invariant.
                let raw = unsafe { &*self.next.cast::<bindings::ib_atomic_wr>() };
                let remote = Remote {
                    address: raw.remote_addr,
                    rkey: raw.rkey,
                };
                if opcode == bindings::IB_WR_ATOMIC_FETCH_AND_ADD {
                    Operation::FetchAdd {
                        remote,
                        add: raw.compare_add,
                    }
                } else {
                    Operation::CompareSwap {
                        remote,
                        compare: raw.compare_add,
                        swap: raw.swap,
                    }
                }
            }
            // SAFETY: By the invariant; and the consumer leaves the region alone until the request
            // completes.
            bindings::IB_WR_REG_MR => Operation::Register(unsafe {
                FastRegistration::from_raw(self.device, &*self.next.cast())
            }?),
            bindings::IB_WR_LOCAL_INV => Operation::Invalidate { key: invalidated() },
            bindings::IB_WR_SEND_WITH_INV => Operation::SendInvalidate {
                rkey: invalidated(),
            },
            bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM => match self.service {
                Service::Rc | Service::Uc => Operation::Send,
                // Only programs have these.
                Service::XrcInitiator | Service::XrcTarget | Service::RawPacket => {
                    return Err(not_supported())
                }
                Service::Ud | Service::Smi | Service::Gsi => {
                    // SAFETY: By the invariant, for a send on these services.
                    let raw = unsafe { &*self.next.cast::<bindings::ib_ud_wr>() };
                    Operation::SendTo(Destination {
                        // SAFETY: The consumer keeps the handle until the request completes.
                        ah: unsafe { ah::data(self.device, raw.ah) }.ok_or(EINVAL)?,
                        qpn: raw.remote_qpn,
                        qkey: raw.remote_qkey,
                        pkey_index: if self.service == Service::Gsi {
                            raw.pkey_index
                        } else {
                            0
                        },
                    })
                }
            },
            _ => return Err(not_supported()),
        })
    }
}

/// The receive requests of one post that are not posted yet.
///
/// # Invariants
///
/// `next` is null or starts a list that is valid during `'a`.
pub(crate) struct ReceiveList<'a> {
    next: *const bindings::ib_recv_wr,
    list: PhantomData<&'a bindings::ib_recv_wr>,
}

impl ReceiveList<'_> {
    /// Runs a verb that posts the list at `first`, and tells the consumer how far it got.
    ///
    /// # Safety
    ///
    /// `first` must meet the type's invariant, and `refused` must be valid for a write.
    pub(super) unsafe fn post(
        first: *const bindings::ib_recv_wr,
        refused: *mut *const bindings::ib_recv_wr,
        verb: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        let mut list = Self {
            next: first,
            list: PhantomData,
        };
        let Err(error) = verb(&mut list) else {
            return 0;
        };
        // SAFETY: By the caller's promise.
        unsafe { refused.write(list.next) };
        error.to_errno()
    }

    /// Calls `post` with the `wr_id` and the scatter list of each request in turn, until one fails.
    /// The consumer is told which one that was.
    pub(crate) fn post_each(&mut self, mut post: impl FnMut(u64, &[Sge]) -> Result) -> Result {
        // SAFETY: By the invariant.
        while let Some(raw) = unsafe { self.next.as_ref() } {
            // SAFETY: The request's scatter list is valid too, and both members of the union are 64
            // bits that the consumer wants back.
            let (wr_id, sges) = unsafe {
                (
                    raw.__bindgen_anon_1.wr_id,
                    scatter_list(raw.sg_list, raw.num_sge)?,
                )
            };
            post(wr_id, sges)?;
            self.next = raw.next;
        }
        Ok(())
    }
}
