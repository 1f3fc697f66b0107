// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The InfiniBand transport of one port, on either link layer: queue pairs, keys, and the RC, XRC,
//! UC, UD and raw packet services.
//!
//! This crate does no I/O and reads no clock. The caller hands doorbells, frames and the time to a
//! [`Transport`], and gets frames and the next deadline back. The transport reaches rings and
//! memory through a [`Host`].
//!
//! An RDMA write passes through these files, in order:
//!
//! | File | Step |
//! |---|---|
//! | `transport.rs` | A doorbell makes the queue pair runnable, and the link pulls a frame. |
//! | `rc/requester.rs` | The request enters the window, and gets its PSNs. |
//! | `request.rs` | Each packet is built from the guest's memory. |
//! | `protocol.rs` | At the far end, the packet's state, partition and addresses are checked. |
//! | `rc/responder.rs` | Its PSN is the expected one. |
//! | `inbound.rs` | Its key is checked, and its data stored. |
//! | `rc/responder.rs` | The link pulls an ACK. |
//! | `rc/requester/completer.rs` | The ACK completes the request. |

mod alarms;
mod attributes;
mod backlog;
mod completion;
mod context;
mod counters;
mod dcqcn;
mod diagnosis;
mod host;
mod inbound;
mod keys;
mod memory;
mod multicast;
mod port;
mod protocol;
mod qp;
mod raw;
mod rc;
mod refusal;
mod report;
mod request;
mod scheduler;
mod table;
mod transport;
mod uc;
mod ud;
mod verbs;
mod waits;
mod work;

pub use attributes::{QpAttributes, QpChanges, QpConfig, QpKind, QpState, Xrcd, MAX_RD_ATOMIC};
pub use completion::{Completion, CompletionOpcode, DatagramOrigin, DatagramSource, Status};
pub use counters::{Counters, Drops, PayloadBytes};
pub use diagnosis::Note;
pub use host::{
    AsyncEvent, CqOverrun, EventKind, Host, MemoryFault, PageMiss, PageTable, SharedQueue,
};
pub use keys::{
    Access, Bind, FastRegistration, KeyKind, KeyOperation, Pd, Region, RegionTranslation,
};
pub use multicast::MulticastGroup;
pub use port::{GidEntry, Subnet, NOMINAL_RATE, PKEYS};
pub use refusal::ModifyRefusal;
pub use report::{Peer, QpReport};
pub use scheduler::Lane;
pub use table::Table;
pub use transport::{Transport, TransportLimits};
pub use verbs::Error;
pub use waits::Wait;
pub use work::{
    AddressVector, BadRequest, Destination, Immediate, InlineData, ReceiveRequest, RemoteAddress,
    SendData, SendFlags, SendOpcode, SendRequest, Sge, SgeList, MAX_INLINE, MAX_MESSAGE, MAX_SGES,
};
