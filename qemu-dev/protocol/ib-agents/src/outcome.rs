// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The results of handing a management packet to the agents.

use cnuas_ib_mad::{Datagram, Mad};

/// What the node must do after the agents have handled a packet, including where to send the
/// result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// Send this directed-route packet out of the given port. That port's link is up.
    Transmit(u8, Datagram),
    /// Send this datagram from the end port to its destination LID, which may be the node's own.
    /// Unless it is on VL15, the node must first choose its lane with
    /// [`Agent::lane`](crate::Agent::lane).
    Route(Datagram),
    /// Give this datagram to the node's software: the guest's QP0 or QP1 on an adapter, or the
    /// subnet manager on a switch.
    Software(Datagram),
    /// Do nothing. The agents have acted on the packet, and it needs no response.
    Consumed,
    /// Do nothing. The agents have dropped the packet, and counted the drop on its port.
    Dropped(DropReason),
}

/// The agents' decision on a MAD that has reached its destination. Unlike an [`Outcome`], it says
/// nothing about routing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::large_enum_variant, reason = "most datagrams get a reply")]
pub enum Verdict {
    /// The agents answer with this response.
    Reply(Mad),
    /// The MAD is for the node's software.
    Pass,
    /// The agents have acted on the MAD, and it needs no response.
    Consumed,
    /// The agents have dropped the MAD, and counted the drop.
    Dropped(DropReason),
}

/// Why a management packet was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// The packet is not a 256-byte datagram, or its class, queue pair and lane do not belong
    /// together. An SMP outside VL15 is one example.
    Malformed,
    /// The directed route is invalid, or leads over a link that is down.
    BadRoute,
    /// The SMP's M_Key is not the port's.
    MKey,
    /// The packet's P_Key matches none of the port's.
    PKey,
    /// The packet's Q_Key is not the one that QP1 requires.
    QKey,
    /// The node has no use for the packet, and cannot say so because its method takes no response.
    /// A response that nobody asked for is one example.
    Unexpected,
}
