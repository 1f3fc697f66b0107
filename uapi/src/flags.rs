// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The flag words of ABI 1, as types.

use crate::abi::*;
use bitflags::bitflags;

bitflags! {
    /// The optional features that a device has.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u64 {
        /// Shared receive queues.
        const SRQ = CNUAS_CAP_SRQ as u64;
        /// Compare-and-swap and fetch-and-add.
        const ATOMIC = CNUAS_CAP_ATOMIC as u64;
        /// Unreliable connections.
        const UC = CNUAS_CAP_UC as u64;
        /// Extended reliable connections.
        const XRC = CNUAS_CAP_XRC as u64;
        /// Memory windows of both types.
        const MEMORY_WINDOW = CNUAS_CAP_MEMORY_WINDOW as u64;
        /// Local invalidate and send with invalidate.
        const INVALIDATE = CNUAS_CAP_INVALIDATE as u64;
        /// Completion timestamps.
        const TIMESTAMP = CNUAS_CAP_TIMESTAMP as u64;
        /// Resizing a completion queue.
        const RESIZE_CQ = CNUAS_CAP_RESIZE_CQ as u64;
        /// UD multicast.
        const MULTICAST = CNUAS_CAP_MULTICAST as u64;
        /// Flushing a peer's memory to global visibility.
        const FLUSH = CNUAS_CAP_FLUSH as u64;
        /// Writing a peer's word in one piece.
        const ATOMIC_WRITE = CNUAS_CAP_ATOMIC_WRITE as u64;
        /// Reports to the debugger, and its hooks.
        const DEBUGGER = CNUAS_CAP_DEBUGGER as u64;
        /// Regions whose pages are not pinned.
        const ON_DEMAND = CNUAS_CAP_ON_DEMAND as u64;
        /// Memory in the adapter.
        const DEVICE_MEMORY = CNUAS_CAP_DEVICE_MEMORY as u64;
        /// Raw packet queue pairs, work queues, flow steering and receive-side scaling.
        const RAW_PACKET = CNUAS_CAP_RAW_PACKET as u64;
        /// Resizing a shared receive queue.
        const RESIZE_SRQ = CNUAS_CAP_RESIZE_SRQ as u64;
        /// Enhanced connection establishment.
        const ECE = CNUAS_CAP_ECE as u64;
    }

    /// How a send request is carried out.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        /// Wait for earlier reads and atomics.
        const FENCE = CNUAS_SEND_FENCE;
        /// Make a completion.
        const SIGNALED = CNUAS_SEND_SIGNALED;
        /// Set the solicited event bit.
        const SOLICITED = CNUAS_SEND_SOLICITED;
        /// The data is in the ring entry itself.
        const INLINE = CNUAS_SEND_INLINE;
    }

    /// The rights that the bind of a window may name. Regions and queue pairs can also have the
    /// rights to flush, which are not listed here.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u32 {
        /// The device may write received data and read responses to the memory.
        const LOCAL_WRITE = CNUAS_ACCESS_LOCAL_WRITE;
        /// A peer may write.
        const REMOTE_WRITE = CNUAS_ACCESS_REMOTE_WRITE;
        /// A peer may read.
        const REMOTE_READ = CNUAS_ACCESS_REMOTE_READ;
        /// A peer may use atomics.
        const REMOTE_ATOMIC = CNUAS_ACCESS_REMOTE_ATOMIC;
        /// Windows may be bound to the region.
        const MW_BIND = CNUAS_ACCESS_MW_BIND;
        /// Addresses count from the start of the region or window.
        const ZERO_BASED = CNUAS_ACCESS_ZERO_BASED;
    }

    /// Which optional fields of a completion are valid.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct CqeFlags: u32 {
        /// The buffer starts with a GRH.
        const GRH = CNUAS_CQE_GRH;
        /// `immediate` is immediate data.
        const WITH_IMM = CNUAS_CQE_WITH_IMM;
        /// `immediate` is the key that was invalidated.
        const WITH_INV = CNUAS_CQE_WITH_INV;
        /// The tag is a shared receive queue's.
        const SRQ = CNUAS_CQE_SRQ;
        /// The last 20 bytes of the GRH are an IPv4 header.
        const IPV4 = CNUAS_CQE_IPV4;
        /// The GRH is an IPv6 header.
        const IPV6 = CNUAS_CQE_IPV6;
        /// `vlan_id` is valid.
        const VLAN = CNUAS_CQE_VLAN;
        /// With `IPV6`: the header is the GRH of RoCEv1.
        const ROCE_V1 = CNUAS_CQE_ROCE_V1;
    }
}
