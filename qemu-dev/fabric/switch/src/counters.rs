// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each port counts.

use std::collections::BTreeMap;

use cnuas_ib_mad::PortState;
use cnuas_wire::{PerPriority, Priorities};

use crate::queues::Lane;

macro_rules! drop_reasons {
    ($($(#[$doc:meta])* $reason:ident = $name:literal,)*) => {
        /// Why a frame was dropped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum DropReason {
            $($(#[$doc])* $reason,)*
        }

        impl DropReason {
            /// Every reason.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$reason),*];

            /// The name under which users see it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$reason => $name,)*
                }
            }
        }
    };
}

drop_reasons! {
    /// It came without a link header that the port understands.
    BadLinkHeader = "bad_link_header",
    /// It was longer than the longest frame, with its VLAN tag if it needed one, or than its link's MTU.
    TooLong = "too_long",
    /// It was shorter than its Ethernet header.
    TooShort = "too_short",
    /// Its source was a group address, or zero.
    BadSource = "bad_source",
    /// Its destination was one that IEEE 802.1Q keeps to a single link.
    LinkLocal = "link_local",
    /// Its destination was behind the port that it came from, or no other port could take it.
    NoEgress = "no_egress",
    /// The link went down before it left.
    LinkDown = "link_down",
    /// The port that it was to leave by had stopped taking frames, or those of its priority.
    Stalled = "stalled",
    /// It was of the link layer that the port does not carry.
    WrongLayer = "wrong_layer",
    /// The port does not carry its VLAN.
    WrongVlan = "wrong_vlan",
    /// It came by a port that is blocked to break a loop.
    Blocked = "blocked",
    /// Its queue was full.
    BufferFull = "buffer_full",
    /// A fault lost it by chance.
    FaultLoss = "fault_loss",
    /// It was the one packet that a fault was to drop.
    FaultDrop = "fault_drop",
    /// It failed its link's CRC.
    BadCrc = "bad_crc",
    /// Its route headers were wrong, or it was on a virtual lane that it may not use.
    Malformed = "malformed",
    /// It was sent without credit.
    Overrun = "overrun",
    /// The subnet manager had not yet brought the port far enough for data.
    NotActive = "not_active",
    /// The forwarding tables had no port for its DLID, or that port no lane for its service level.
    NoRoute = "no_route",
    /// A port that enforces partitions was not in the packet's.
    WrongPartition = "wrong_partition",
    /// It waited for credit longer than the head-of-queue lifetime.
    Lifetime = "lifetime",
    /// It was for the switch itself, which refused it or had no use for it.
    Unwanted = "unwanted",
}

/// Frames dropped, by reason.
#[derive(Clone, Debug, Default)]
struct DropCounts(BTreeMap<DropReason, u64>);

impl DropCounts {
    fn get(&self, reason: DropReason) -> u64 {
        self.0.get(&reason).copied().unwrap_or(0)
    }

    fn count(&mut self, reason: DropReason) {
        *self.0.entry(reason).or_default() += 1;
    }
}

/// One port's traffic, apart from pauses, credits and loop probes.
#[derive(Clone, Debug, Default)]
pub struct PortCounters {
    /// Frames that the switch received.
    pub rx_frames: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Frames that the switch sent.
    pub tx_frames: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    /// Frames that a fault doubled.
    pub duplicated: u64,
    /// Frames that a fault held back, to be overtaken.
    pub reordered: u64,
    /// Frames in which a fault flipped a bit.
    pub corrupted: u64,
    /// The part of each Ethernet priority, or data virtual lane.
    pub priorities: PerPriority<LaneCounters>,
    /// The part of VL15.
    pub management: LaneCounters,
    drops: DropCounts,
}

impl PortCounters {
    /// The frames dropped for `reason`.
    pub fn drops(&self, reason: DropReason) -> u64 {
        self.drops.get(reason)
    }

    #[inline]
    pub(crate) fn lane(&mut self, lane: Lane) -> &mut LaneCounters {
        match lane {
            Lane::Data(priority) => &mut self.priorities[priority],
            Lane::Management => &mut self.management,
        }
    }

    #[inline]
    pub(crate) fn count_received(&mut self, lane: Lane, len: usize) {
        self.rx_frames += 1;
        self.rx_bytes += len as u64;
        let lane = self.lane(lane);
        lane.rx_frames += 1;
        lane.rx_bytes += len as u64;
    }

    #[inline]
    pub(crate) fn count_sent(&mut self, lane: Lane, len: usize) {
        self.tx_frames += 1;
        self.tx_bytes += len as u64;
        let lane = self.lane(lane);
        lane.tx_frames += 1;
        lane.tx_bytes += len as u64;
    }

    /// `lane` is `None` for a frame that was never read.
    pub(crate) fn count_drop(&mut self, lane: Option<Lane>, reason: DropReason) {
        self.drops.count(reason);
        if let Some(lane) = lane.map(|lane| self.lane(lane)) {
            lane.dropped += 1;
            lane.drops.count(reason);
        }
    }
}

/// The traffic of one priority or virtual lane at one port.
#[derive(Clone, Debug, Default)]
pub struct LaneCounters {
    /// Frames that the switch received.
    pub rx_frames: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Frames that the switch sent.
    pub tx_frames: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    /// Frames that wait to leave by the port.
    pub queue_frames: u64,
    /// Their bytes.
    pub queue_bytes: u64,
    /// The most bytes that ever waited.
    pub peak_queue_bytes: u64,
    /// Pause frames received that began or renewed a pause.
    pub rx_pauses: u64,
    /// Such frames sent.
    pub tx_pauses: u64,
    /// Frames that left with a congestion mark from this queue.
    pub marks: u64,
    /// Frames dropped for any reason.
    pub dropped: u64,
    drops: DropCounts,
}

impl LaneCounters {
    /// The frames dropped for `reason`.
    pub fn drops(&self, reason: DropReason) -> u64 {
        self.drops.get(reason)
    }
}

/// What keeps a port from forwarding, if anything does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortStatus {
    /// Its peer has stopped taking frames.
    pub stalled: bool,
    /// It forwards no Ethernet frames, to break a loop.
    pub blocked: bool,
    /// Its mode and its peer insist on different layers.
    pub mismatched: bool,
    /// The lanes that it may not send: they are paused, or out of credit.
    pub paused: Priorities,
    /// The priorities that it has asked its peer to pause.
    pub pausing: Priorities,
    /// Its InfiniBand port state, if that is its layer.
    pub infiniband: Option<PortState>,
}
