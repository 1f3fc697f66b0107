// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The management agents of an InfiniBand node, be it an adapter or a switch.
//!
//! An [`Agent`] owns all that a subnet manager sets, and the counters. The node's data plane reads
//! the first and adds to the second. It hands each packet for the node's QP0 or QP1 to
//! [`Agent::receive`] and acts on the [`Outcome`]. After any call that takes `&mut self`, there may
//! be [`Agent::take_changes`] to pass on, and an [`Agent::deadline`] at which to send a trap.
//!
//! Ports have InfiniBand's numbers. An adapter has port 1. A switch has its own port 0, and
//! external ports from 1. The *end port* is the one with the node's address.
//!
//! A packet passes [`dispatch`](Agent::receive), the rules of `directed` routes and the `m_key`
//! check, and then reaches the subnet management agent, `sma`, or that of performance, `pma`.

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
pub use counters::{Counter, Counters};
pub use forwarding::{ForwardingTables, PortSet};
pub use outcome::{DropReason, Outcome, Verdict};
pub use port::{ManagedPort, PortChanges};
