// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What becomes of a management packet.

use cnuas_ib_mad::{Datagram, Mad};

/// What the node is to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// Send this directed-route packet out of this port, whose link is up.
    Transmit(u8, Datagram),
    /// Send this from the end port to its DLID, which may be the node's own. Unless it is on VL15,
    /// its lane is still to be chosen by [`Agent::lane`](crate::Agent::lane).
    Route(Datagram),
    /// Give this to the node's software: a guest's QP0 or QP1, or a switch's manager.
    Software(Datagram),
    /// Nothing: the packet has done its work.
    Consumed,
    /// Nothing: the packet is dropped, and counted on its port.
    Dropped(DropReason),
}

/// What the agents make of a datagram that has reached their node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::large_enum_variant, reason = "most datagrams get a reply")]
pub enum Verdict {
    /// This is the response.
    Reply(Mad),
    /// It is for the node's software.
    Pass,
    /// It needs no response.
    Consumed,
    /// It is dropped, and counted.
    Dropped(DropReason),
}

/// Why a management packet was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// It is not a datagram of 256 bytes, or its class, queue pair and lane do not belong together.
    Malformed,
    /// Its directed route is invalid, or leads over a link that is down.
    BadRoute,
    /// It lacks the port's M_Key.
    MKey,
    /// The port is not in its partition.
    PKey,
    /// It lacks the Q_Key of QP1.
    QKey,
    /// Nothing here waits for it, and its method has no response that could say so.
    Unexpected,
}
