// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What is wrong with a call, in the words that `cnuas explain` shows.
//!
//! A flaw is looked for only after its call has failed, so nothing here costs a correct program any
//! time.

use crate::context::Limits;
use crate::errno::Errno;
use crate::ibverbs::{locked_memory_limit, sys};
use cnuas_uapi::{abi, ring::Side};
use std::fmt;

/// The reason for a refusal, or a misuse that `--check` has found.
#[derive(Clone, Copy)]
pub enum Flaw {
    /// The adapter must work out what is wrong with these attributes.
    Attributes(abi::cnuas_attributes_report),
    /// The queue was made before a fork.
    Inherited,
    /// The queue pair has no such queue.
    NoQueue(Side),
    /// This state does not permit posting to this queue.
    State(sys::ibv_qp_state, Side),
    /// This type of queue pair does not take this opcode.
    Opcode(sys::ibv_wr_opcode, sys::ibv_qp_type),
    /// The request has these unknown flags.
    Flags(u32),
    /// A datagram or an XRC request names no destination.
    NoDestination,
    /// The scatter list is null, or its length is negative.
    BadList,
    /// The list's length is over the named capability, which has this value.
    TooManySges(usize, &'static str, u32),
    /// The inline data's length is over this limit.
    InlineTooLong(usize, u32),
    /// A read or an atomic is inline.
    InlineFetch,
    /// A bind's window, region or rights are wrong.
    Binding,
    /// A batch is longer than its queue, which has this length.
    BatchTooLong(u32),
    /// The `ibv_wr_*` calls are in a wrong order.
    BatchOrder,
    /// The named size has a value outside this least and this greatest one.
    OutOfRange(&'static str, u32, u32, u32),
    /// The named CQ is null.
    NoCq(&'static str),
    /// The adapter has no port of this number.
    Port(u8),
    /// A region that peers may change lacks `IBV_ACCESS_LOCAL_WRITE`.
    NeedsLocalWrite,
    /// A region at this address and of this length is not mapped as its rights need.
    NotMapped(u64, usize),
    /// This file is no dma-buf, or does not have the range or the rights.
    DmaBuf(i32),
    /// Locked memory has this limit.
    LockedMemory(u64),
    /// The object of this destroy verb is still in use.
    InUse(u32),
    /// The adapter lacks a feature.
    Unsupported,
    /// Nothing is known.
    Unknown,
    /// The memory at this address, under this key, is gone or was replaced.
    Unmapped(u64, u32),
}

impl Flaw {
    /// Inline data of `length` bytes, if that is over `limit`.
    #[cold]
    pub fn inline_too_long(length: usize, limit: u32) -> Option<Self> {
        (length > limit as usize).then_some(Self::InlineTooLong(length, limit))
    }

    /// The size `name`, unless its `value` is from `least` to `most`.
    pub fn out_of_range(name: &'static str, value: u32, least: u32, most: u32) -> Option<Self> {
        (!(least..=most).contains(&value)).then_some(Self::OutOfRange(name, value, least, most))
    }

    /// Rings and regions are pinned, which counts against the limit on locked memory.
    fn of_pinning(errno: Errno) -> Option<Self> {
        let is_shortage = errno == Errno::NO_ROOM || errno.0 == libc::EPERM;
        is_shortage
            .then(locked_memory_limit)?
            .map(Self::LockedMemory)
    }

    /// Why a CQ could not be created.
    pub fn of_new_cq(
        limits: &Limits,
        init: &sys::ibv_cq_init_attr_ex,
        errno: Errno,
    ) -> Option<Self> {
        Self::out_of_range("cqe", init.cqe, 1, limits.max_cqe).or_else(|| Self::of_pinning(errno))
    }

    /// Why a shared receive queue could not be created.
    pub fn of_new_srq(limits: &Limits, size: &sys::ibv_srq_attr, errno: Errno) -> Option<Self> {
        Self::out_of_range("max_wr", size.max_wr, 1, limits.max_wr)
            .or(Self::out_of_range(
                "max_sge",
                size.max_sge,
                0,
                limits.max_sge,
            ))
            .or_else(|| Self::of_pinning(errno))
    }

    /// Why a queue pair could not be created.
    pub fn of_new_qp(
        limits: &Limits,
        init: &sys::ibv_qp_init_attr_ex,
        errno: Errno,
    ) -> Option<Self> {
        match errno {
            Errno::INVALID
                if init.qp_type != sys::IBV_QPT_XRC_RECV
                    && init.comp_mask & sys::IBV_QP_INIT_ATTR_IND_TABLE == 0 => {}
            Errno::INHERITED if locked_memory_limit() != Some(0) => return Some(Self::Inherited),
            _ => return Self::of_pinning(errno),
        }
        let (cap, receives) = (init.cap, init.qp_type != sys::IBV_QPT_XRC_SEND);
        let sizes = [
            ("max_send_wr", cap.max_send_wr, limits.max_wr),
            ("max_send_sge", cap.max_send_sge, limits.max_sge),
            ("max_inline_data", cap.max_inline_data, limits.max_inline),
            ("max_recv_wr", cap.max_recv_wr, limits.max_wr),
            ("max_recv_sge", cap.max_recv_sge, limits.max_sge),
        ];
        let used = sizes
            .into_iter()
            .take(if receives && init.srq.is_null() { 5 } else { 3 });
        (used
            .filter_map(|(name, value, most)| Self::out_of_range(name, value, 0, most))
            .next())
        .or(init.send_cq.is_null().then_some(Self::NoCq("send_cq")))
        .or((receives && init.recv_cq.is_null()).then_some(Self::NoCq("recv_cq")))
    }

    /// Why a region could not be registered.
    pub fn of_new_region(start: u64, length: usize, access: u32, errno: Errno) -> Option<Self> {
        let changes = sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_ATOMIC;
        match errno.0 {
            libc::EINVAL if access & changes != 0 && access & sys::IBV_ACCESS_LOCAL_WRITE == 0 => {
                Some(Self::NeedsLocalWrite)
            }
            libc::EFAULT => Some(Self::NotMapped(start, length)),
            _ => Self::of_pinning(errno),
        }
    }

    /// The name under which `cnuas explain` lists it, and what to do about it. Scripts depend on
    /// the names.
    pub fn name_and_remedy(&self) -> (&'static str, &'static str) {
        match self {
            Self::Inherited => ("queue-inherited", "Make the queues in the process that uses them, after the fork."),
            Self::NoQueue(_) => ("no-such-queue", "Post receives for a shared queue with ibv_post_srq_recv."),
            Self::State(_, Side::Send) => ("send-before-rts", "Move the queue pair to RTS before posting sends."),
            Self::State(..) => ("receive-before-init", "Move the queue pair to INIT before posting receives."),
            Self::Opcode(..) => ("opcode-not-supported", "UD takes only sends, and UC no reads or atomics. See ibv_post_send(3)."),
            Self::Flags(_) => ("unknown-send-flags", "Zero the request before filling it in."),
            Self::NoDestination => ("no-destination", "Give each datagram an address handle, and each XRC request a remote_srqn."),
            Self::BadList => ("bad-scatter-list", "Point sg_list at num_sge entries."),
            Self::TooManySges(..) => ("too-many-scatter-entries", "Ask for more when creating the queue, or post a shorter list."),
            Self::InlineTooLong(..) => ("inline-too-long", "Ask for more max_inline_data, or send from a region without IBV_SEND_INLINE."),
            Self::InlineFetch => ("inline-read", "Take IBV_SEND_INLINE out of the request's flags."),
            Self::Binding => ("bad-bind", "Bind a window of type 1 with ibv_bind_mw, and one of type 2 with a request."),
            Self::BatchTooLong(_) => ("batch-too-long", "Call ibv_wr_complete more often, or create a longer queue."),
            Self::BatchOrder => ("batch-malformed", "Follow each operation with one call that sets its data. See ibv_wr_post(3)."),
            Self::OutOfRange(..) => ("size-out-of-range", "Stay within the limits from ibv_query_device."),
            Self::NoCq(_) => ("no-cq", "Give the queue pair both CQs, which may be the same."),
            Self::Port(_) => ("no-such-port", "Ports are numbered from 1."),
            Self::NeedsLocalWrite => ("needs-local-write", "Add IBV_ACCESS_LOCAL_WRITE."),
            Self::NotMapped(..) => ("region-not-mapped", "Register mapped memory, which must be writable for any right to write. GPU memory needs ibv_reg_dmabuf_mr."),
            Self::DmaBuf(_) => ("bad-dma-buf", "Give ibv_reg_dmabuf_mr an open dma-buf, a range inside it, and an iova with the offset's place in its page."),
            Self::LockedMemory(_) => ("locked-memory-limit", "Raise the limit, as with `ulimit -l unlimited`, or register less."),
            Self::InUse(_) => ("still-in-use", "Destroy objects in the reverse order of their making."),
            Self::Unsupported => ("not-supported", "Ask ibv_query_device_ex what the adapter has. docs/verbs.md lists it too."),
            Self::Unknown | Self::Attributes(_) => ("call-refused", "See the verb's manual page, and `dmesg` in the guest."),
            Self::Unmapped(..) => ("region-unmapped", "Deregister a region before its memory is freed or unmapped, and register new memory anew."),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Inherited => out.write_str("the queue was made before a fork, and belongs to the parent"),
            Self::NoQueue(Side::Send) => out.write_str("an XRC target has no send queue"),
            Self::NoQueue(_) => out.write_str("the queue pair has no receive queue of its own"),
            Self::State(state, side) => {
                let state = ["RESET", "INIT", "RTR"].get(state as usize).unwrap_or(&"another state");
                let requests = if side == Side::Send { "sends" } else { "receives" };
                write!(out, "the queue pair is in {state}, where it takes no {requests}")
            }
            Self::Opcode(opcode, qp_type) => {
                let service = match qp_type {
                    sys::IBV_QPT_RC => "RC",
                    sys::IBV_QPT_UC => "UC",
                    sys::IBV_QPT_UD => "UD",
                    _ => "XRC",
                };
                match OPCODES.get(opcode as usize) {
                    Some(name) => write!(out, "{service} does not take IBV_WR_{name}"),
                    None => write!(out, "this call does not take the opcode {opcode}"),
                }
            }
            Self::Flags(flags) => write!(out, "send_flags has the unsupported bits {flags:#x}"),
            Self::NoDestination => out.write_str("the request has no address handle, or no remote queue"),
            Self::BadList => out.write_str("sg_list is null, or num_sge is negative"),
            Self::TooManySges(count, name, limit) => write!(out, "num_sge is {count}, and the queue's {name} is {limit}"),
            Self::InlineTooLong(length, limit) => write!(out, "{length} bytes are inline, and the queue's max_inline_data is {limit}"),
            Self::InlineFetch => out.write_str("a read or an atomic cannot be inline"),
            Self::Binding => out.write_str("the window is of the other type, its region is null, or its rights are unknown"),
            Self::BatchTooLong(limit) => write!(out, "the batch has more requests than the queue's max_send_wr of {limit}"),
            Self::BatchOrder => out.write_str("a call does not suit the request before it, or has a null pointer"),
            Self::OutOfRange(name, value, least, most) => write!(out, "{name} is {value}, and must be from {least} to {most}"),
            Self::NoCq(name) => write!(out, "{name} is null"),
            Self::Port(port) => write!(out, "port_num is {port}, and the adapter's only port is 1"),
            Self::NeedsLocalWrite => out.write_str("peers may write the region or use atomics on it, but it lacks IBV_ACCESS_LOCAL_WRITE"),
            Self::NotMapped(start, length) => write!(out, "the {length} bytes at {start:#x} are not all mapped, or are read-only"),
            Self::DmaBuf(file) => write!(out, "file {file} is no dma-buf, or the range or the rights do not suit it"),
            Self::LockedMemory(limit) => write!(out, "memory could not be pinned, and the process may lock only {} KiB in all", limit / 1024),
            Self::InUse(verb) => out.write_str(match verb {
                abi::CNUAS_VERB_DEALLOC_PD => "the protection domain still has regions, queues or address handles",
                abi::CNUAS_VERB_DESTROY_CQ => "a queue pair or a shared receive queue still uses the CQ",
                abi::CNUAS_VERB_DESTROY_SRQ => "a queue pair still uses the shared receive queue",
                abi::CNUAS_VERB_DESTROY_QP => "the queue pair is still in a multicast group",
                abi::CNUAS_VERB_DEREG_MR | abi::CNUAS_VERB_REREG_MR => "a window is still bound to the region",
                _ => "another object still uses this one",
            }),
            Self::Unsupported => out.write_str("the call asks for a feature that the adapter lacks"),
            Self::Unknown | Self::Attributes(_) => out.write_str("the provider or the kernel has refused its arguments"),
            Self::Unmapped(address, key) => write!(
                out,
                "the memory at {address:#x} is no longer what was registered under L_Key {key:#x}: it was unmapped or replaced, and the adapter uses the old pages"
            ),
        }
    }
}

/// The names of the opcodes that `ibv_post_send` takes on some type of queue pair, by number.
const OPCODES: [&str; 10] = [
    "RDMA_WRITE",
    "RDMA_WRITE_WITH_IMM",
    "SEND",
    "SEND_WITH_IMM",
    "RDMA_READ",
    "ATOMIC_CMP_AND_SWP",
    "ATOMIC_FETCH_AND_ADD",
    "LOCAL_INV",
    "BIND_MW",
    "SEND_WITH_INV",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_the_longest_flaws_fit_a_report() {
        let room = abi::CNUAS_REPORT_SIZE as usize - size_of::<abi::cnuas_finding_report>();
        for flaw in [
            Flaw::Unmapped(u64::MAX, u32::MAX),
            Flaw::NotMapped(u64::MAX, usize::MAX),
            Flaw::InlineTooLong(usize::MAX, u32::MAX),
            Flaw::LockedMemory(u64::MAX),
            Flaw::Binding,
            Flaw::BatchOrder,
        ] {
            let (name, remedy) = flaw.name_and_remedy();
            assert!(
                format!("{name}\0{flaw}\0{remedy}\0").len() <= room,
                "{name}"
            );
        }
    }
}
