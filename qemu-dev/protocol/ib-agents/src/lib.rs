// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management agents of an InfiniBand node, for both adapters and switches. The subnet
//! management agent (SMA) lets a subnet manager read and configure the node. The performance
//! management agent (PMA) reports the ports' counters.
//!
//! Start with [`Agent`], which holds both agents, everything that a manager sets, and the counters.
//! The node's data plane uses it like this:
//!
//! 1. It reads the settings, such as LIDs and forwarding tables, and adds to the counters.
//! 2. It passes each packet for the node's QP0 or QP1 to [`Agent::receive`], and acts on the
//!    [`Outcome`].
//! 3. After any call that takes `&mut self`, it asks [`Agent::take_changes`] what has changed, and
//!    [`Agent::deadline`] when to send the next trap.
//!
//! Ports have InfiniBand's numbers. An adapter has only port 1. A switch has an internal port 0,
//! and external ports from 1. The *end port* is the one that has the node's address: an adapter's
//! port 1, or a switch's port 0.
//!
//! To follow a packet, read `dispatch.rs`. It follows directed routes with `directed.rs`, and hands
//! requests to `sma.rs`, which first checks the key in `m_key.rs`, or to `pma.rs`.

mod agent;
mod counters;
mod directed;
mod dispatch;
mod forwarding;
mod lanes;
mod m_key;
mod outcome;
mod pma;
mod port;
mod port_info;
mod sma;
#[cfg(test)]
mod tests;
mod traps;

pub use agent::{Agent, ADAPTER_PORT};
pub use counters::{Counter, Counters, Destination};
pub use forwarding::{ForwardingTables, PortSet};
pub use outcome::{DropReason, Outcome, Verdict};
pub use port::{ManagedPort, PortChanges};
