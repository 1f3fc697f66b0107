// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! InfiniBand's credit-based flow control: on each data lane, a port sends only what the other end
//! has buffer space for.
//!
//! Each end counts the 64-byte blocks that it has sent. A flow control packet carries that total,
//! and a credit limit: the total up to which the other end may send.
//!
//! Hardware repeats its flow control packets constantly. We send one only when there is something
//! new to report, so that an idle link costs nothing. The link must therefore never lose a flow
//! control packet, nor reorder it with data packets.
//!
//! Data packets may be lost. A sender that runs out of credit reports its total, and the receiver
//! then returns the credit for the blocks that never arrived.

use cnuas_wire::infiniband::{FlowControl, MAX_PACKET};
use cnuas_wire::{Frame, PerPriority, Priorities, Priority};

/// The unit of credit, in bytes.
const BLOCK: usize = 64;
/// Each lane's receive buffer, in blocks. This is half the range of the 12-bit counters, and so the
/// most that they can grant.
const BUFFER: u16 = 2048;
/// Each lane's receive buffer, in bytes.
pub const LANE_BUFFER: usize = BUFFER as usize * BLOCK;
/// The blocks in the longest packet. A lane counts as open only while it has this much credit,
/// because its next packet may not be built yet, and so has no known length.
const LONGEST: u16 = 66;
const _: () = assert!(LONGEST as usize == MAX_PACKET.div_ceil(BLOCK));
/// The receiver announces freed space once this many blocks have built up. It announces less only
/// if the sender is blocked.
const WORTH_TELLING: u16 = BUFFER / 4;

/// The block counts of one lane, for both directions. All but `held` wrap around.
#[derive(Clone, Copy, Debug, Default)]
struct LaneCredits {
    /// The blocks that we have sent. The specification calls this FCTBS.
    total_sent: u16,
    /// The credit limit (FCCL) that the other end has granted us.
    may_send_up_to: u16,
    /// The blocks that we have received. The specification calls this ABR.
    total_received: u16,
    /// The blocks in our buffer: received, and not yet freed.
    held: u16,
    /// The credit limit that we last announced to the other end.
    told: u16,
}

impl LaneCredits {
    fn credit_limit(&self) -> u16 {
        self.total_received.wrapping_add(BUFFER - self.held)
    }

    /// Whether to announce a new credit limit: either much space has been freed, or the sender is
    /// blocked and the free space would unblock it.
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
    /// The lanes that need to send a flow control packet.
    due: Priorities,
    /// The lanes that have not yet sent their first flow control packet, which has the `init` flag.
    starting: Priorities,
}

impl Default for Credits {
    /// The state of a link that has just come up. No data may be sent until the other end grants
    /// credit.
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
    /// The lanes that have enough credit for a packet of any length.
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

    /// Reserves buffer space for a packet that has arrived, until [`Self::freed`] releases it.
    ///
    /// Returns `false`, and reserves nothing, if the packet does not fit. That is a buffer overrun:
    /// the sender had no credit for it.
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

    /// Releases the buffer space of a packet that has been consumed, forwarded or dropped.
    #[inline]
    pub fn freed(&mut self, vl: Priority, len: usize) {
        let lane = &mut self.lanes[vl];
        lane.held = lane.held.saturating_sub(blocks(len));
        self.note_news(vl);
    }

    /// Handles a flow control packet from the other end.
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
        // Answer with our own packet in three cases:
        // - `init`: the other end has just come up, and may have missed our first packet.
        // - `was_wrong`: its total differed from what we received, so our credit limit has moved.
        // - `is_too_much`: it grants more than its whole buffer. So it has counted a duplicated
        //   packet twice, and needs our total to correct that.
        let is_too_much = lane.may_send_up_to.wrapping_sub(lane.total_sent) & 0xfff > BUFFER;
        if packet.init || was_wrong || is_too_much {
            self.due.set(vl, true);
        }
    }

    /// Whether [`Self::next_packet`] has a packet to send.
    #[inline]
    pub fn has_packet(&self) -> bool {
        !self.due.is_empty()
    }

    /// Returns the next flow control packet that is due. Send it before any data packet.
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

/// Returns the credit that is left: the blocks from `total` up to `limit`, or 0 if `total` is
/// already past `limit`.
#[inline]
fn credit(limit: u16, total: u16) -> u16 {
    let blocks = limit.wrapping_sub(total) & 0xfff;
    if blocks <= BUFFER {
        blocks
    } else {
        0
    }
}
