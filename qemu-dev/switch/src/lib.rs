// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A lossless learning Ethernet switch. It does no I/O and reads no clock.
//!
//! Its driver offers a port's frames to [`Switch::receive`] while [`Switch::can_receive`] allows,
//! and asks [`Switch::transmit`] for a frame whenever the port's link has room.
//!
//! A queued frame counts against the port that it came from, as with priority flow control. So a
//! slow receiver holds back only those who send to it, and they share it evenly. A port's sending
//! never waits for its receiving, and a port that takes nothing for [`STALL_TIMEOUT`] loses its
//! queue, so nobody is held for good.

mod counters;
mod fdb;
mod switch;

use std::fmt;

pub use counters::{Counters, DropReason};
pub use fdb::{FdbEntry, AGEING_TIME, FDB_CAPACITY};
pub use switch::{Switch, INGRESS_FRAMES, STALL_TIMEOUT};

/// The number of a port, from 0. A port that the switch lacks behaves as one whose link is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortId(pub u8);

impl PortId {
    /// The port's place in a list of all ports.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for PortId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "port {}", self.0)
    }
}
