// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's flow control: a port sends on a data lane only what the other end has room for.
//!
//! Hardware repeats its flow control packets all the time. We send one only when it has news, so
//! that an idle link costs nothing. They must therefore arrive, and in order with the data packets.
//! Data packets may be lost: a sender that runs out of credit says how much it has sent, and the
//! receiver gives back what never came.

use cnuas_wire::infiniband::{FlowControl, MAX_PACKET};
use cnuas_wire::{Frame, PerPriority, Priorities, Priority};

const BLOCK: usize = 64;
/// The most blocks that 12 bits can grant.
const BUFFER: u16 = 2048;
/// The room of each lane at the receiver, in bytes.
pub const LANE_BUFFER: usize = BUFFER as usize * BLOCK;
/// A lane is open while it has credit for this, since its next packet may not be built yet.
const LONGEST: u16 = 66;
const _: () = assert!(LONGEST as usize == MAX_PACKET.div_ceil(BLOCK));
/// Less new room than this is not worth a packet, unless the sender is waiting for it.
const WORTH_TELLING: u16 = BUFFER / 4;

/// Counts of blocks. Those with the specification's names wrap.
#[derive(Clone, Copy, Debug, Default)]
struct LaneCredits {
    /// FCTBS.
    total_sent: u16,
    /// The other end's FCCL.
    may_send_up_to: u16,
    /// ABR.
    total_received: u16,
    /// Received, and not yet freed.
    held: u16,
    /// Our FCCL, as the other end knows it.
    told: u16,
}

impl LaneCredits {
    fn credit_limit(&self) -> u16 {
        self.total_received.wrapping_add(BUFFER - self.held)
    }

    fn has_news(&self) -> bool {
        let (room, known) = (BUFFER - self.held, credit(self.told, self.total_received));
        room >= known + WORTH_TELLING || (known < LONGEST && room >= LONGEST)
    }
}

/// One port's credits, for both directions.
#[derive(Clone, Debug)]
pub struct Credits {
    lanes: PerPriority<LaneCredits>,
    open: Priorities,
    /// The lanes for which a flow control packet is to be sent.
    due: Priorities,
    /// Those of them for which it is the first.
    starting: Priorities,
}

impl Default for Credits {
    /// The state when the link comes up: nothing may be sent until the other end has spoken.
    fn default() -> Self {
        Self {
            lanes: PerPriority::default(),
            open: Priorities::NONE,
            due: Priorities::ALL,
            starting: Priorities::ALL,
        }
    }
}

impl Credits {
    /// The lanes that have credit for any packet.
    #[inline]
    pub fn open(&self) -> Priorities {
        self.open
    }

    /// Spends credit on a packet of `len` bytes.
    #[inline]
    pub fn sent(&mut self, vl: Priority, len: usize) {
        let lane = &mut self.lanes[vl];
        lane.total_sent = lane.total_sent.wrapping_add(blocks(len));
        if credit(lane.may_send_up_to, lane.total_sent) < LONGEST {
            self.open.set(vl, false);
            self.due.set(vl, true);
        }
    }

    /// Takes room for a packet that has arrived, until [`Self::freed`]. Returns `false`, and takes
    /// none, if the sender had no credit for it: that is a buffer overrun.
    #[inline]
    #[must_use]
    pub fn received(&mut self, vl: Priority, len: usize) -> bool {
        let (lane, blocks) = (&mut self.lanes[vl], blocks(len));
        let fits = blocks <= BUFFER - lane.held;
        if fits {
            lane.held += blocks;
            lane.total_received = lane.total_received.wrapping_add(blocks);
            self.note_news(vl);
        }
        fits
    }

    /// Gives back the room of a packet that has been consumed, forwarded or dropped.
    #[inline]
    pub fn freed(&mut self, vl: Priority, len: usize) {
        let lane = &mut self.lanes[vl];
        lane.held = lane.held.saturating_sub(blocks(len));
        self.note_news(vl);
    }

    /// Takes the other end's flow control packet.
    pub fn hear(&mut self, packet: &FlowControl) {
        let Some(vl) = packet.vl.data() else {
            return;
        };
        let lane = &mut self.lanes[vl];
        let was_wrong = (lane.total_received ^ packet.total_sent) & 0xfff != 0;
        lane.total_received = packet.total_sent;
        lane.may_send_up_to = packet.credit_limit;
        let is_open = credit(lane.may_send_up_to, lane.total_sent) >= LONGEST;
        self.open.set(vl, is_open);
        // The other end may have come up after our own first packet went by.
        // And if it grants more than it has, it has counted a packet twice and must hear our total.
        let is_too_much = lane.may_send_up_to.wrapping_sub(lane.total_sent) & 0xfff > BUFFER;
        if packet.init || was_wrong || is_too_much {
            self.due.set(vl, true);
        }
    }

    /// Whether [`Self::next_packet`] has one.
    #[inline]
    pub fn has_packet(&self) -> bool {
        !self.due.is_empty()
    }

    /// The flow control packet to send now, before any data packet.
    #[inline]
    pub fn next_packet(&mut self) -> Option<Frame> {
        let vl = self.due.highest()?;
        let lane = &mut self.lanes[vl];
        lane.told = lane.credit_limit();
        let packet = FlowControl {
            init: self.starting.contains(vl),
            vl: vl.into(),
            total_sent: lane.total_sent,
            credit_limit: lane.told,
        };
        self.due.set(vl, false);
        self.starting.set(vl, false);
        packet.frame()
    }

    #[inline]
    fn note_news(&mut self, vl: Priority) {
        if self.lanes[vl].has_news() {
            self.due.set(vl, true);
        }
    }
}

#[inline]
fn blocks(len: usize) -> u16 {
    len.div_ceil(BLOCK).try_into().unwrap_or(u16::MAX)
}

/// The blocks from `total` up to `limit`, or none if `total` is past it.
#[inline]
fn credit(limit: u16, total: u16) -> u16 {
    let blocks = limit.wrapping_sub(total) & 0xfff;
    if blocks <= BUFFER {
        blocks
    } else {
        0
    }
}
