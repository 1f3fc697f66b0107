// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fabric engine: a graph of nodes and links, and the loop that moves frames along the links.
//!
//! The engine does no I/O and reads no clock. Both daemons, the adapter threads, the simulation and
//! the tests all drive it in the same way:
//!
//! ```text
//! loop {
//!     unless engine.has_work(), sleep until engine.deadline() or an outside event
//!     hand each outside event to its node: engine[&handle].something()
//!     engine.turn(now)
//! }
//! ```
//!
//! A [`Node`] is anything that sends frames, takes frames or has timers: a [`SwitchNode`], a
//! [`ManagerNode`], an adapter, a socket. A node may have any number of links, or none.
//!
//! The engine visits only the nodes that have something to do, so idle ports and nodes cost nothing.
//! A node gets attention when a frame or an [`Announcement`] reaches it, when its deadline comes, or
//! when the caller borrows it mutably.

mod batch;
mod engine;
mod handshake;
mod manager;
mod node;
mod switch;

pub use engine::{Engine, Handle, NodeId, NodePort, Side, DEFAULT_ROUNDS};
pub use handshake::{AdapterHandshake, AdapterLink, Announcement};
pub use manager::ManagerNode;
pub use node::Node;
pub use switch::{ManagedSwitch, SwitchNode};
