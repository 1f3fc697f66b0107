// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What each port counts.

use std::collections::BTreeMap;

/// Why a frame was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropReason {
    /// It came without a link header that the port understands.
    BadLinkHeader,
    /// It was longer than the longest frame.
    TooLong,
    /// It was shorter than its Ethernet header.
    TooShort,
    /// Its source was a group address, or zero.
    BadSource,
    /// Its destination was one that IEEE 802.1Q keeps to a single link.
    LinkLocal,
    /// Its destination was behind the port that it came from, or no other link was up.
    NoEgress,
    /// The link went down before it left.
    LinkDown,
    /// The port that it was to leave by had stopped taking frames.
    Stalled,
}

impl DropReason {
    /// Every reason.
    pub const ALL: [Self; 8] = [
        Self::BadLinkHeader,
        Self::TooLong,
        Self::TooShort,
        Self::BadSource,
        Self::LinkLocal,
        Self::NoEgress,
        Self::LinkDown,
        Self::Stalled,
    ];

    /// The name under which users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::BadLinkHeader => "bad_link_header",
            Self::TooLong => "too_long",
            Self::TooShort => "too_short",
            Self::BadSource => "bad_source",
            Self::LinkLocal => "link_local",
            Self::NoEgress => "no_egress",
            Self::LinkDown => "link_down",
            Self::Stalled => "stalled",
        }
    }
}

/// One port's traffic.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// Frames that the switch received.
    pub rx_frames: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Frames that the switch sent.
    pub tx_frames: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    drops: BTreeMap<DropReason, u64>,
}

impl Counters {
    /// The frames dropped for `reason`.
    pub fn drops(&self, reason: DropReason) -> u64 {
        self.drops.get(&reason).copied().unwrap_or(0)
    }

    pub(crate) fn count_drop(&mut self, reason: DropReason) {
        *self.drops.entry(reason).or_default() += 1;
    }
}
