// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A port's performance counters.

use std::ops::{Index, IndexMut};

use cnuas_wire::{Lid, MacAddr};

/// The link-level address to which a packet is sent.
pub trait Destination {
    /// Whether it is a group's.
    fn is_multicast(&self) -> bool;
}

impl Destination for Lid {
    #[inline]
    fn is_multicast(&self) -> bool {
        Self::is_multicast(*self)
    }
}

impl Destination for MacAddr {
    #[inline]
    fn is_multicast(&self) -> bool {
        Self::is_multicast(*self)
    }
}

/// A counter of a port, by its name in the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Times that the link has gone down.
    LinkDowned,
    /// Packets that arrived malformed or with a wrong CRC.
    RcvErrors,
    /// Packets that a switch could not forward: they had no route or no lane, or their route led
    /// back out of the port that they arrived by.
    RcvSwitchRelayErrors,
    /// Packets that could not be sent: the port was not active, they exceeded the MTU, or they
    /// waited too long.
    XmitDiscards,
    /// Packets that a switch refused to send because of their P_Key.
    XmitConstraintErrors,
    /// Packets that a switch refused to receive because of their P_Key.
    RcvConstraintErrors,
    /// Packets that arrived without flow control credit.
    ExcessiveBufferOverruns,
    /// Subnet management packets that were dropped.
    Vl15Dropped,
    /// Other management packets that were dropped.
    Qp1Dropped,
    /// Data sent, in 4-byte words.
    XmitData,
    /// Data received, in 4-byte words.
    RcvData,
    /// Packets sent.
    XmitPackets,
    /// Packets received.
    RcvPackets,
    /// Unicast packets sent.
    UnicastXmitPackets,
    /// Unicast packets received.
    UnicastRcvPackets,
    /// Multicast packets sent.
    MulticastXmitPackets,
    /// Multicast packets received.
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

    /// Counts a sent packet whose frame is `len` bytes long. Do not call this for flow control
    /// packets.
    #[inline]
    pub fn count_sent(&mut self, len: usize, destination: impl Destination) {
        self[Counter::XmitData] += words(len);
        self.count(Counter::XmitPackets);
        self.count(if destination.is_multicast() {
            Counter::MulticastXmitPackets
        } else {
            Counter::UnicastXmitPackets
        });
    }

    /// Counts a received packet whose frame is `len` bytes long. Do not call this for flow control
    /// packets.
    #[inline]
    pub fn count_received(&mut self, len: usize, destination: impl Destination) {
        self[Counter::RcvData] += words(len);
        self.count(Counter::RcvPackets);
        self.count(if destination.is_multicast() {
            Counter::MulticastRcvPackets
        } else {
            Counter::UnicastRcvPackets
        });
    }
}

/// Returns a packet's length in 4-byte words. The counters exclude the 2-byte VCRC, and rounding
/// down removes it.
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
