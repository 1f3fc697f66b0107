// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a port counts.

use std::ops::{Index, IndexMut};

use cnuas_wire::Lid;

/// A counter of a port, by its name in the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Times that the link has gone down.
    LinkDowned,
    /// Packets that came malformed or with a wrong CRC.
    RcvErrors,
    /// Packets that a switch could not forward: no route, no lane, or back where they came from.
    RcvSwitchRelayErrors,
    /// Packets that could not leave: the port was not active, or they were too long or too late.
    XmitDiscards,
    /// Packets that a switch did not send, for their partition.
    XmitConstraintErrors,
    /// Packets that a switch did not take, for their partition.
    RcvConstraintErrors,
    /// Packets that came without credit.
    ExcessiveBufferOverruns,
    /// Packets of subnet management that were dropped.
    Vl15Dropped,
    /// Other management packets that were dropped.
    Qp1Dropped,
    /// Words of 4 bytes sent.
    XmitData,
    /// Words of 4 bytes received.
    RcvData,
    /// Packets sent.
    XmitPackets,
    /// Packets received.
    RcvPackets,
    /// Packets sent to one port.
    UnicastXmitPackets,
    /// Packets received for one port.
    UnicastRcvPackets,
    /// Packets sent to a group.
    MulticastXmitPackets,
    /// Packets received for a group.
    MulticastRcvPackets,
}

/// A value for each [`Counter`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; Counter::MulticastRcvPackets as usize + 1]);

impl Counters {
    /// Counts one event.
    #[inline]
    pub fn count(&mut self, counter: Counter) {
        self[counter] += 1;
    }

    /// Counts a packet that left, in a frame of `len` bytes. Flow control packets do not count.
    #[inline]
    pub fn count_sent(&mut self, len: usize, destination: Lid) {
        self[Counter::XmitData] += words(len);
        self.count(Counter::XmitPackets);
        self.count(if destination.is_multicast() {
            Counter::MulticastXmitPackets
        } else {
            Counter::UnicastXmitPackets
        });
    }

    /// Counts a packet that came, in a frame of `len` bytes. Flow control packets do not count.
    #[inline]
    pub fn count_received(&mut self, len: usize, destination: Lid) {
        self[Counter::RcvData] += words(len);
        self.count(Counter::RcvPackets);
        self.count(if destination.is_multicast() {
            Counter::MulticastRcvPackets
        } else {
            Counter::UnicastRcvPackets
        });
    }
}

/// Rounding down leaves out the VCRC, which does not count.
#[inline]
fn words(frame_len: usize) -> u64 {
    frame_len as u64 / 4
}

#[expect(clippy::indexing_slicing, reason = "each counter has an element")]
impl Index<Counter> for Counters {
    type Output = u64;

    #[inline]
    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

#[expect(clippy::indexing_slicing, reason = "each counter has an element")]
impl IndexMut<Counter> for Counters {
    #[inline]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}
