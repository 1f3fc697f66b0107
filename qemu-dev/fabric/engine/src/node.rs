// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the engine asks of a node.

use std::any::Any;

use cnuas_switch::{DropReason, FrameInFlight, PortId};
use cnuas_wire::{Frame, Time};

use crate::Announcement;

/// A vertex of the engine's graph.
///
/// The engine asks about a node's ports and deadline only after it has called one of the node's
/// mutable methods, or has woken the node. So the answers must not change at other times: if another
/// thread or process changes what a node can do, [`Engine::wake`](crate::Engine::wake) must follow.
///
/// The defaults describe a node without links or timers. A node with one link can ignore `port`.
#[expect(unused_variables, reason = "the defaults name their arguments")]
pub trait Node: Any {
    /// Whether the node has a frame to send on `port`.
    fn has_frames(&self, port: PortId) -> bool {
        false
    }

    /// Returns the next frame to send on `port`. The engine calls this only while the other end has
    /// room, but also when [`Self::has_frames`] is false.
    ///
    /// `None` ends the batch. The engine comes back later if [`Self::has_frames`] is still true.
    fn transmit(&mut self, port: PortId, now: Time) -> Option<Frame> {
        None
    }

    /// For a timed link: appends all frames that have started on `port` to `frames`, each with the
    /// time at which it will arrive. Returns `false` if the link is not timed, and the engine then
    /// calls [`Self::transmit`].
    ///
    /// A link can be timed only if both ends [announce](Announcement::shaping) that they can be.
    fn hand_over(&mut self, port: PortId, frames: &mut Vec<FrameInFlight>, now: Time) -> bool {
        false
    }

    /// Takes all of `frames`, which the other end of `port` has handed over.
    fn take_over(&mut self, port: PortId, frames: &mut Vec<FrameInFlight>, now: Time) {
        for FrameInFlight { mut frame, .. } in frames.drain(..) {
            frame.restore();
            self.receive(port, frame, now);
        }
    }

    /// Whether all of the node's links are timed. Nothing that arrives in a turn can then matter to
    /// that turn's timers, so the engine services the node as soon as its deadline has come.
    fn is_timed(&self) -> bool {
        false
    }

    /// Starts to fetch into the cache what [`Self::take_over`] needs for `port`.
    fn prefetch(&self, port: PortId) {}

    /// Whether the node has room for a frame on `port`.
    fn can_receive(&self, port: PortId) -> bool {
        true
    }

    /// Takes a frame that has arrived on `port`.
    fn receive(&mut self, port: PortId, frame: Frame, now: Time) {}

    /// What the node says of its end of the link on `port`. `None` means that nobody is there, as
    /// when a socket has no connection.
    ///
    /// The engine looks for a change after it has woken or serviced the node, and after
    /// [`Self::transmit`] has returned `None`. The other end hears of the change before it gets
    /// another frame.
    fn announcement(&self, port: PortId) -> Option<Announcement> {
        None
    }

    /// Takes the other end's [`Self::announcement`], whenever that changes. Removing the link gives
    /// `None`.
    fn hear(&mut self, port: PortId, theirs: Option<Announcement>, now: Time) {}

    /// Tells a node that was woken the time, before the engine looks at its ports.
    fn set_time(&mut self, now: Time) {}

    /// Ends a turn in which the node was involved. This is where timers run and interrupts are
    /// raised.
    fn service(&mut self, now: Time) {}

    /// When [`Self::service`] is due, even if nothing else happens.
    fn deadline(&self) -> Option<Time> {
        None
    }

    /// Checks again whether a full port has room. The engine calls this when a timer of the waiting
    /// sender is due, since a switch is then about to give up on the port.
    fn look_for_room(&mut self, port: PortId) {}

    /// Returns a frame's cause of loss, once for each frame that was lost on its way to or from the
    /// link on `port`. The other end's [`Self::count_loss`] gets it.
    fn take_loss(&mut self, port: PortId) -> Option<DropReason> {
        None
    }

    /// Counts a frame that the other end of `port` has lost.
    fn count_loss(&mut self, port: PortId, reason: DropReason) {}

    /// Whether the node forwards frames among many ports. The answer must never change.
    ///
    /// The engine delivers a switch's frames at once, while they are still in the cache. It never
    /// scans a switch's ports, and relies on the next two methods.
    fn is_switch(&self) -> bool {
        false
    }

    /// For a switch: a port whose [`Self::has_frames`] or [`Self::can_receive`] may have become true.
    fn next_ready_port(&mut self) -> Option<PortId> {
        None
    }

    /// For a switch: a port whose [`Self::announcement`] may have changed.
    fn next_changed_port(&mut self) -> Option<PortId> {
        None
    }
}
